"""push_to_hub and braid upload, through huggingface_hub, against a local stand-in for the hub."""

import fcntl
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from tests.support.clients import dead_port, upload_hub
from tests.support.models import make_text_model
from tests.support.processes import ending, running, wait_until
from tests.support.programs import braid, command, refusal, write_rows
from tests.support.saves import record_of, steps_logged
from tests.support.vision import make_vision_model

SECRET = "a sentence that only the data has"


@pytest.fixture
def hub(tmp_path):
    with upload_hub(tmp_path / "home", sys.executable) as stand_in:
        yield stand_in


@pytest.fixture(scope="module")
def text_job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    data = write_rows(folder / "rows.jsonl", [{"question": f"{SECRET} {i}", "answer": "the city"} for i in range(4)])
    return dict(
        model=make_text_model(folder / "model"), data=data, eval_data=data, max_steps=2,
        eval_generation_config={"max_tokens": 2},
    )  # fmt: skip


@pytest.fixture(scope="module")
def adapter(text_job, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapter")
    braid("train", **text_job, lora_r=2, output_dir=folder)
    return folder


def assert_holds(repository, folder, names):
    assert sorted(repository["files"]) == sorted(names)
    assert all(contents == (folder / name).read_bytes() for name, contents in repository["files"].items())


def model_files(folder, *weights):
    tokenizer = [path.name for path in folder.glob("tokenizer*")] + [path.name for path in folder.glob("*.jinja")]
    return [*weights, *tokenizer, "generation_config.json", "README.md"]


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.slow)])
def test_a_run_uploads_its_model_privately_and_nothing_else(hub, text_job, tmp_path, ranks):
    out = tmp_path / "tuned"
    out.mkdir()
    (out / "notes.txt").write_text(SECRET)
    braid("train", **text_job, output_dir=out, ranks=ranks, push_to_hub=True, env=hub.env)
    repository = hub.repositories["me/tuned"]
    assert repository["private"] and repository["commits"] == 1
    assert_holds(repository, out, model_files(out, "config.json", "model.safetensors"))
    assert SECRET in (out / "samples.jsonl").read_text() and list(out.glob("checkpoints/*"))
    assert not any(SECRET.encode() in contents for contents in [hub.received, *repository["files"].values()])


def test_an_adapter_replaces_a_model_and_leaves_other_files(hub, adapter):
    earlier = {"config.json": b"{}", "model-00001-of-00002.safetensors": b"", "LICENSE": b"mine"}
    earlier["processor_config.json"] = b"{}"
    repository = hub.repositories["team/name"] = dict(private=False, files=dict(earlier), commits=0)
    assert "team/name is public" in refusal("upload", adapter, hub_model_id="team/name", env=hub.env)
    assert repository["files"] == earlier and not hub.large_files

    said = braid("upload", adapter, hub_model_id="team/name", hub_private_repo=False, env=hub.env)
    assert said.stdout == f"{hub.url}/team/name\n" and "names its base by a local path" in said.stderr
    assert repository["files"].pop("LICENSE") == b"mine"
    weights = ["adapter_config.json", "adapter_model.safetensors", "braid_base.json"]
    assert_holds(repository, adapter, model_files(adapter, *weights))


@pytest.mark.parametrize("form", ["gguf", "gguf-adapter"])
def test_every_file_of_a_gguf_export_is_uploaded(form, hub, adapter, tmp_path):
    model, expected = adapter, ["adapter.gguf", "chat_template.jinja"]
    if form == "gguf":
        (tmp_path / "model").mkdir()
        model, expected = make_vision_model(tmp_path / "model", "idefics3"), ["model.gguf", "mmproj.gguf"]
    braid("export", model=model, format=form, output_dir=tmp_path / "gguf")
    braid("upload", tmp_path / "gguf", hub_model_id="small", env=hub.env)
    assert_holds(hub.repositories["me/small"], tmp_path / "gguf", [*expected, "Modelfile"])


@pytest.mark.slow
def test_a_gguf_export_is_uploaded_by_the_newest_client(chat_model, tmp_path):
    braid("export", model=chat_model, format="gguf", output_dir=tmp_path / "gguf")
    with upload_hub(tmp_path / "home", Path(os.environ["BRAID_TRACKERS"], "bin/python")) as hub:
        braid("upload", tmp_path / "gguf", hub_model_id="small", hub_private_repo=False, env=hub.env)
    assert not hub.repositories["me/small"]["private"]
    assert_holds(hub.repositories["me/small"], tmp_path / "gguf", ["model.gguf", "Modelfile"])


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("variables", "name", "cause"),
    [
        (dict(HF_TOKEN="hf_wrong"), "name", "the hub refused"),
        (dict(HF_TOKEN=None), "name", "Set HF_TOKEN"),
        ({}, "a/b/c", "a/b/c"),
        (dict(BRAID_PYTHON="no-such-python"), "name", "BRAID_PYTHON names another"),
        ({}, "team/read-only", "the hub refused"),
        (dict(HF_HUB_OFFLINE="1"), "name", "offline"),
    ],
)
def test_an_upload_that_cannot_work_is_refused_before_training(hub, job, variables, name, cause):
    hub.repositories["team/read-only"] = dict(private=True, files={}, read_only=True)
    assert cause in refusal("train", **job, push_to_hub=True, hub_model_id=name, env=hub.env | variables)
    assert steps_logged(job["output_dir"]) == 0


@pytest.mark.parametrize("is_down", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_same_command_repeats_only_a_failed_upload(hub, job, is_down):
    out = job["output_dir"]
    hub.broken_path = "/commit/"
    with dead_port() as nowhere:
        variables = hub.env | (dict(HF_ENDPOINT=nowhere) if is_down else {})
        said = braid("train", **job, push_to_hub=True, status=1, env=variables).stderr
    assert "the upload has failed" in said and record_of(out)["status"] == "finished"
    assert ("cannot be reached now" in said) == is_down
    hub.broken_path = None
    said = braid("train", **job, push_to_hub=True, hub_model_id="other", env=hub.env).stderr
    assert "already finished" in said
    assert hub.repositories["me/other"]["files"]["model.safetensors"] == (out / "model.safetensors").read_bytes()


@pytest.mark.slow
def test_a_run_that_is_stopped_uploads_nothing(hub, job):
    with running(command("train", **job, max_steps=10**6, push_to_hub=True), hub.env) as run:
        wait_until(lambda: steps_logged(job["output_dir"]) > 0)
        run.send_signal(signal.SIGTERM)
        assert ending(run)[0] == 75
    assert hub.repositories["me/out"]["commits"] == 0


def test_what_is_not_a_whole_model_is_refused(hub, adapter, tmp_path):
    def said(folder):
        return refusal("upload", folder, hub_model_id="name", env=hub.env)

    assert "hub_model_id is required" in refusal("upload", adapter, env=hub.env)
    assert "is not a folder" in said(tmp_path / "missing")
    assert "braid export makes one" in said(next(adapter.glob("checkpoints/*")))
    copy = shutil.copytree(adapter, tmp_path / "copy")
    with (copy / ".lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "another command is writing" in said(copy)
    os.truncate(copy / "adapter_model.safetensors", 100)
    assert "is damaged" in said(copy)
    assert not hub.received
