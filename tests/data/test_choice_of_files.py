"""Which files of a folder or dataset are used for training, and how a text file is split into rows."""

import gzip
import json
import subprocess

import pytest

from tests.support.mock_hub import MockHub
from tests.support.oracle import column, metrics
from tests.support.programs import braid, command, environment_with, json_lines

STORY = "The ferry leaves at seven, and\nreaches the island by eight.\n\n  In winter it is late.\n"


def row(number):
    return json.dumps({"input_ids": [1, number]}) + "\n"


def fill(folder, files):
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(contents)
    return folder


def numbers_in(result):
    return [sample["input_ids"][1] for sample in json_lines(result.stdout)]


@pytest.mark.sampled(2)
@pytest.mark.parametrize("name", ["story.txt", "story.md", "story.py", "story.txt.gz"])
def test_a_text_file_is_one_document_with_its_line_breaks(chatml, tmp_path, name):
    saved = ("\ufeff" + STORY.replace("\n", "\r\n")).encode()
    (tmp_path / name).write_bytes(gzip.compress(saved) if name.endswith(".gz") else saved)
    assert chatml.samples(tmp_path / name) == chatml.samples([{"text": STORY}])
    paragraphs = [{"text": text} for text in STORY.rstrip().split("\n\n")]
    assert chatml.samples(tmp_path / name, text_unit="paragraph") == chatml.samples(paragraphs)


def test_text_unit_and_dataset_config_are_refused_where_they_do_nothing(chatml):
    assert "text_unit has no effect" in chatml.refusal([{"text": "Hi"}], text_unit="line")
    assert "dataset_config has no effect" in chatml.refusal([{"text": "Hi"}], dataset_config="en")


def test_a_folders_markdown_is_read_and_the_other_files_are_named(chatml, tmp_path):
    pages = {"state.md": "# State\nIt is kept.", "testing.md": "Run it.", "training.md": "Wait.", "z.txt": "Last"}
    folder = fill(tmp_path / "pages", pages | {"README.md": "About", "logo.png": "", "make.py": "pass"})
    assert chatml.samples(folder) == chatml.samples([{"text": text} for text in pages.values()])
    assert f"Passed over 3 files of {folder}: README.md, logo.png, make.py" in chatml.run(folder).stdout


@pytest.mark.sampled(2)
@pytest.mark.parametrize("data", ["d", "d/*.jsonl", ["d/eval.jsonl", "./d/train.jsonl"]])
def test_a_file_that_is_evaluated_is_not_trained(job, tmp_path, data):
    folder = fill(tmp_path / "d", {"train.jsonl": row(3) * 2, "eval.jsonl": row(4) * 3})
    job |= dict(data=data, eval_data=folder / "eval.jsonl", max_steps=1, global_batch_size=8)
    assert "no file is both trained and evaluated: d/eval.jsonl" in braid("train", **job, cwd=tmp_path).stderr
    assert column(metrics(job["output_dir"]), "label_tokens") == [2]
    preview = braid("data", model=job["model"], data=data, eval_data=job["eval_data"], json=True, cwd=tmp_path)
    assert len(preview.stdout.splitlines()) == 2


def test_a_training_file_in_the_evaluations_folder_is_not_evaluated(job, tmp_path):
    folder = fill(tmp_path / "d", {"train.jsonl": row(3) * 2, "eval.jsonl": row(4) * 3})
    braid("train", **job | dict(data=folder / "train.jsonl", eval_data=folder, max_steps=1))
    assert column(metrics(job["output_dir"], "eval.jsonl"), "label_tokens") == [3]


CARD = """---
configs:
- config_name: all
  default: true
  data_files:
  - split: train
    path: [b.jsonl, a*.jsonl]
  - split: test
    path: train_held.jsonl
- config_name: small
  data_files: a.jsonl
- config_name: nested
  data_dir: inner
---
# Rows
"""
DECLARED = {"README.md": CARD, "a.jsonl": row(1), "b.jsonl": row(2), "train_held.jsonl": row(3)}
DECLARED |= {"inner/train.jsonl": row(4), "inner/test.jsonl": row(5)}
SHARDS = {"data/train-00000-of-00001.jsonl": row(1), "data/train_extra-00000-of-00001.jsonl": row(2)}
FOLDERS = {"train/a.jsonl": row(1), "train/test_cases.jsonl": row(2), "test/train_wrecks.jsonl": row(3)}


@pytest.fixture
def read(chatml, tmp_path):
    """Reads the same files from a folder and from the hub."""
    hub = MockHub()
    env = dict(HF_ENDPOINT=hub.url, HF_HUB_CACHE=tmp_path / "cache", HF_TOKEN=None, no_proxy="*")

    def run(files, ending, **options):
        hub.publish("datasets/owner/rows", {name: text.encode() for name, text in files.items()})
        return [
            braid("data", model=chatml.folder, data=f"{root}{ending}", json=True, env=env, **options)
            for root in (fill(tmp_path / "rows", files), "hf://datasets/owner/rows")
        ]

    yield run
    hub.stop()


@pytest.mark.parametrize(
    ("files", "config", "split"),
    [
        (DECLARED, None, "train"),
        (DECLARED, None, "test"),
        (DECLARED, "small", "train"),
        (DECLARED, "nested", "test"),
        (SHARDS, None, "train"),
        (FOLDERS, None, "train"),
        (FOLDERS, None, "test"),
    ],
)
def test_subsets_and_splits_are_those_of_load_dataset(read, tmp_path, files, config, split):
    from datasets import load_dataset

    results = read(files, f"::{split}", **({"dataset_config": config} if config else {}))
    theirs = load_dataset(str(tmp_path / "rows"), config, split=split, cache_dir=str(tmp_path / "theirs"))
    for result in results:
        assert numbers_in(result) == [ids[1] for ids in theirs["input_ids"]]


def test_a_subset_may_follow_the_data_sets_name(read):
    assert [numbers_in(result) for result in read(DECLARED, "/small::train")] == [[1], [1]]


@pytest.mark.parametrize(
    ("card", "ending", "options", "message"),
    [
        (CARD.replace("  default: true\n", ""), "::train", {}, "--dataset-config: all, small, nested"),
        (CARD, "::train", dict(dataset_config="large"), "has no subset large"),
        (CARD, "::validation", {}, "has no split validation. Its README.md declares train, test"),
        (CARD, "", {}, "holds several splits: train, test"),
        (CARD.replace("b.jsonl", "c.jsonl"), "::train", {}, "puts c.jsonl in the split train"),
        (CARD.replace("config_name: small", "name: small"), "::train", {}, "README.md:10: its configs cannot be read"),
    ],
)
def test_a_subset_or_split_that_is_in_doubt_is_refused(read, card, ending, options, message):
    for result in read(DECLARED | {"README.md": card}, ending, status=2, **options):
        assert message in result.stderr


def test_training_reads_standard_input(job):
    job |= dict(data="/dev/stdin", max_steps=1)
    for words in ("Wrote the model", "already finished"):
        env = environment_with({})
        result = subprocess.run(command("train", **job), input=row(3) * 2, env=env, capture_output=True, text=True)
        assert result.returncode == 0 and words in result.stderr, result.stderr
