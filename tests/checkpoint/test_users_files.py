"""Braid changes only the files that it wrote."""

import json
import shutil

import pytest

from tests.support.models import make_text_model
from tests.support.oracle import checkpoint_folder, snapshot
from tests.support.programs import braid, refusal, write_rows
from tests.support.saves import record_of, steps_saved

MODEL_FILES = [
    "config.json", "generation_config.json", "model.safetensors", "model.safetensors.index.json",
    "model-00001-of-00002.safetensors", "adapter_config.json", "adapter_model.safetensors", "braid_base.json",
    "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "vocab.json",
    "merges.txt", "tokenizer.model", "chat_template.jinja",
]  # fmt: skip
GGUF_FILES = ["model.gguf", "Modelfile"]
RUN_FILES = ["run.json", "metrics.jsonl", "checkpoints/step-000002/manifest.json"]
# Names that a plain run either does not write or can do without.
SPARE_NAMES = [
    "eval.jsonl", "samples.jsonl", "completions.jsonl", "experts.jsonl", "reference.json", "README.md", "report.html",
    "trace.json", ".lock", "events.out.tfevents.1.host", "braid.yaml", "examples/captain.yaml", "run.json.partial",
    "metrics.jsonl.partial", "config.json.partial", "export.partial/notes.txt", "checkpoints/notes.txt",
    "checkpoints/step-000001.partial/notes.txt", *GGUF_FILES,
]  # fmt: skip


def fill(folder, names):
    """Creates the named files and returns a dict from path to contents."""
    files = {folder / name: (json.dumps({"mine": name}) + "\n").encode() for name in names}
    for path, contents in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents)
    return files


def assert_whole(files):
    assert {path: path.read_bytes() for path in files if path.exists()} == files


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """The folder of a run that has trained an adapter."""
    folder = tmp_path_factory.mktemp("finished")
    rows = write_rows(folder / "rows.jsonl", [{"text": "The tide comes in."}])
    braid("train", model=make_text_model(folder / "base"), data=rows, output_dir=folder / "run", lora_r=2, max_steps=1)
    return folder / "run"


@pytest.mark.sampled(2)
@pytest.mark.parametrize("overwrite", [None, True])
def test_every_command_leaves_a_users_files_intact(overwrite, finished, job):
    out = job["output_dir"]
    fill(out, MODEL_FILES + RUN_FILES + SPARE_NAMES)
    before = snapshot(out)
    into = dict(output_dir=out, overwrite_output_dir=overwrite)
    for resume in ("auto", "never"):
        assert "config.json" in refusal("train", **job | into, resume=resume)
    assert "model.safetensors" in refusal("merge", model=finished, **into)
    assert "adapter_model.safetensors" in refusal("export", model=finished, format="hf", **into)
    assert "model.gguf" in refusal("export", model=finished, format="gguf", **into)
    assert "report.html" in refusal("report", runs=finished, output_dir=out)
    assert "braid.yaml" in refusal("init", cwd=out)
    assert "captain.yaml" in refusal("examples", cwd=out)
    assert snapshot(out) == before


@pytest.mark.sampled(3)
@pytest.mark.parametrize("name", MODEL_FILES + RUN_FILES)
def test_one_file_in_the_way_is_named(name, job):
    files = fill(job["output_dir"], [name])
    assert name.removesuffix("/manifest.json") in refusal("train", **job, overwrite_output_dir=True)
    assert snapshot(job["output_dir"]) == files


@pytest.mark.sampled(2)
@pytest.mark.parametrize("filled_first", [True, False])
def test_training_resuming_and_overwriting_go_around_files_that_are_not_in_the_way(filled_first, job):
    out = job["output_dir"]
    job |= dict(max_steps=2)
    files = fill(out, SPARE_NAMES) if filled_first else {}
    braid("train", **job, max_runtime=0.001, status=75)
    files |= fill(out, SPARE_NAMES)
    assert "Resuming after step 1" in braid("train", **job).stderr
    assert_whole(files)
    assert "already finished" in braid("train", **job).stderr
    braid("train", **job, lora_r=2, overwrite_output_dir=True)
    assert "eval.jsonl" in refusal("train", **job, eval_data=job["data"], overwrite_output_dir=True)
    assert_whole(files)


def test_merge_and_export_replace_their_own_files_alone(finished, tmp_path):
    files = fill(tmp_path, [name for name in SPARE_NAMES if name not in GGUF_FILES])
    into = dict(model=finished, output_dir=tmp_path, overwrite_output_dir=True)
    braid("merge", **into)
    braid("export", format="gguf", **into)
    braid("export", format="gguf", **into)
    braid("export", format="hf", **into)
    assert not (tmp_path / "config.json").exists() and (tmp_path / "model.gguf").exists()
    files |= fill(tmp_path, ["config.json"])
    assert "config.json" in refusal("merge", **into)
    assert_whole(files)


def test_weights_that_the_model_links_to_are_not_replaced(job, tmp_path):
    out, linked = job["output_dir"], tmp_path / "linked"
    braid("train", **job, max_steps=1)
    linked.mkdir()
    for name in ("config.json", "model.safetensors"):
        (linked / name).symlink_to(out / name)
    before = snapshot(out)
    assert "would replace it" in refusal("train", **job | dict(model=linked), overwrite_output_dir=True)
    assert snapshot(out) == before


def test_a_file_put_in_a_checkpoint_keeps_it_from_being_removed(job):
    out = job["output_dir"]
    job |= dict(max_steps=3, save_steps=1, save_total_limit=1)
    braid("train", **job, max_runtime=0.001, status=75)
    files = fill(checkpoint_folder(out, 1), ["scores.txt"])
    braid("train", **job)
    assert steps_saved(out) == [1, 3]
    assert "step-000001/scores.txt" in refusal("train", **job, seed=1, overwrite_output_dir=True)
    assert_whole(files)


def test_a_run_with_no_file_list_is_distinguished_from_the_users_files(finished, job):
    out = shutil.copytree(finished, job["output_dir"], ignore=shutil.ignore_patterns(".*"))
    files = fill(out, ["eval.jsonl", "samples.jsonl", "reference.json"])
    braid("train", **job, max_steps=1, overwrite_output_dir=True)
    assert record_of(out)["options"]["lora_r"] == 0 and not list(out.glob("adapter*"))
    assert_whole(files)
