"""Folders, globs and the hub, and how several sources are mixed."""

import gzip
import json
from collections import Counter

import pytest
from huggingface_hub import hf_hub_download, scan_cache_dir

from tests.support.mock_hub import MockHub
from tests.support.programs import braid, json_lines, refusal, write_rows


def row(number):
    return json.dumps({"input_ids": [1, number]}).encode()


FILES = {
    "a.jsonl": row(1),
    "b.csv": b'input_ids\n"[1, 2]"',
    "deep/c.json.gz": gzip.compress(row(3)),
    "deep/er/[d].jsonl": row(4),
    "deep/empty.jsonl": b"",
    ".hidden/e.jsonl": row(5),
    "._a.jsonl": b"\0\5",
    "part-0": row(6),
    "README.md": b"# Rows",
    "LICENSE.txt": b"Free",
    "dataset_info.json": b"{}",
}
CHOICES = {
    "": [1, 2, 3, 4],
    "/": [1, 2, 3, 4],
    "/deep": [3, 4],
    "/*": [1, 2],
    "/**": [1, 2, 3, 4],
    "/*.jsonl": [1],
    "/**/*.jsonl": [1, 4],
    "/d*p/*.gz": [3],
    "/d*p": [3, 4],
    "/[ab].*": [1, 2],
    "/part-?": [6],
    "/deep/er/[d].jsonl": [4],
}


def numbers_in(result):
    return [sample["input_ids"][1] for sample in json_lines(result.stdout)]


@pytest.fixture
def folder(tmp_path):
    for name, contents in FILES.items():
        (tmp_path / "rows" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "rows" / name).write_bytes(contents)
    return tmp_path / "rows"


@pytest.fixture
def hub():
    server = MockHub()
    server.publish("datasets/owner/rows", FILES)
    yield server
    server.stop()


@pytest.fixture
def from_hub(hub, chatml, tmp_path):
    def run(name, status=0, **variables):
        env = dict(HF_ENDPOINT=hub.url, HF_HUB_CACHE=tmp_path / "cache", HF_TOKEN=None, no_proxy="*") | variables
        return braid("data", model=chatml.folder, data=f"hf://{name}", json=True, status=status, env=env)

    return run


@pytest.mark.sampled(3)
@pytest.mark.parametrize("pattern", CHOICES)
def test_a_folder_or_glob_names_the_same_files_here_and_on_the_hub(chatml, folder, from_hub, pattern):
    for data, cwd in [(f"{folder}{pattern}", None), (f"rows{pattern}", folder.parent)]:
        assert numbers_in(braid("data", model=chatml.folder, data=data, json=True, cwd=cwd)) == CHOICES[pattern]
    assert numbers_in(from_hub(f"datasets/owner/rows{pattern}")) == CHOICES[pattern]


def test_the_files_that_were_taken_are_named(chatml, folder):
    assert f"{folder}: 4 kept, from 5 files: a.jsonl, b.csv, c.json.gz," in chatml.run(folder).stdout


def test_a_source_with_no_files_or_with_several_splits_is_refused(chatml, folder):
    assert "*.parquet: no data file matches" in chatml.refusal(folder / "*.parquet")
    (folder / "none").mkdir()
    assert "none: holds no file that ends in" in chatml.refusal(folder / "none")
    for name in ("train-00000.jsonl", "test.jsonl"):
        (folder / name).write_bytes(row(7))
    assert "holds several splits, such as train-00000.jsonl and test.jsonl" in chatml.refusal(folder)
    assert len(chatml.samples(folder / "t*.jsonl")) == 2


@pytest.mark.parametrize("names", ["sums_train.jsonl sums_test.jsonl", "split=training/0.jsonl split=dev/0.jsonl"])
def test_a_split_is_known_by_any_word_of_its_path(chatml, tmp_path, names):
    for name in names.split():
        (tmp_path / "splits" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "splits" / name).write_bytes(row(7))
    assert "holds several splits" in chatml.refusal(tmp_path / "splits")


def test_only_chosen_files_are_fetched_once_and_a_part_never_passes_for_the_whole(hub, from_hub, tmp_path):
    assert numbers_in(from_hub("datasets/owner/rows/*.jsonl")) == [1]
    assert [file.name for file in (tmp_path / "cache").glob("datasets--owner--rows/snapshots/*/*")] == ["a.jsonl"]
    assert not scan_cache_dir(tmp_path / "cache").warnings
    hub.front.requests.clear()
    assert numbers_in(from_hub("datasets/owner/rows/a.jsonl")) == [1]
    assert [request.target for request in hub.front.requests] == ["/api/datasets/owner/rows/revision/main"]
    assert numbers_in(from_hub("datasets/owner/rows/*.jsonl", HF_HUB_OFFLINE=1)) == [1]
    assert "lacks some of the files" in from_hub("datasets/owner/rows", 2, HF_HUB_OFFLINE=1).stderr
    hub.stop()
    assert "using the cached copy" in from_hub("datasets/owner/rows/*.jsonl").stderr
    assert "cannot be downloaded" in from_hub("datasets/owner/rows", 1).stderr


def test_revisions_and_names_on_the_hub(hub, from_hub, tmp_path):
    hub.publish("datasets/owner/rows", {"a.jsonl": row(8) + b"\n{}", "b.jsonl": row(9), "../x.jsonl": row(1)}, "v2")
    assert "hf://datasets/owner/rows@v2/a.jsonl:2: " in from_hub("datasets/owner/rows@v2", 2).stderr
    assert numbers_in(from_hub("datasets/owner/rows@v2/b*")) == [9]
    assert "no such dataset" in from_hub("datasets/owner/absent", 2).stderr
    assert "no branch, tag or commit 'v3'" in from_hub("datasets/owner/rows@v3", 2).stderr
    assert "hf://datasets/OWNER/NAME/GLOB" in from_hub("owner/rows", 2).stderr
    env = dict(HF_ENDPOINT=hub.url, HF_HUB_CACHE=tmp_path / "cache", no_proxy="*")
    assert braid("download", "hf://datasets/owner/rows/*.csv", env=env).stdout.endswith("/b.csv\n")


def test_what_huggingface_hub_fetched_is_read_offline(hub, from_hub, tmp_path):
    for name in ("a.jsonl", "deep/c.json.gz"):
        hf_hub_download("owner/rows", name, repo_type="dataset", endpoint=hub.url, cache_dir=tmp_path / "cache")
    result = from_hub("datasets/owner/rows", HF_HUB_OFFLINE=1)
    assert numbers_in(result) == [1, 3] and "to be all that the data set has" in result.stderr


@pytest.fixture
def mixed(chatml, tmp_path):
    """Each row holds its source's index and its index in that source."""

    def run(sizes, **options):
        files = [
            write_rows(tmp_path / f"{source}.jsonl", [{"input_ids": [source, number]} for number in range(size)])
            for source, size in enumerate(sizes)
        ]
        result = braid("data", model=chatml.folder, data=files, json=True, **options)
        return [tuple(sample["input_ids"]) for sample in json_lines(result.stdout)] or result.stderr

    return run


@pytest.mark.parametrize(
    ("sizes", "weights", "counts"),
    [([8, 8], [3, 1], [24, 8]), ([40, 7], "0.8, 0.2", [40, 10]), ([5, 9, 2], [1, 1, 1], [9, 9, 9])],
)
def test_weights_are_shares_of_an_epoch_that_holds_every_row(mixed, sizes, weights, counts):
    rows = mixed(sizes, data_weights=weights)
    for source, size in enumerate(sizes):
        repeats = Counter(number for own, number in rows if own == source)
        assert len(repeats) == size and repeats.total() == counts[source]
        assert max(repeats.values()) - min(repeats.values()) <= 1
        for end in range(len(rows)):
            assert abs(sum(own == source for own, _ in rows[:end]) - end * counts[source] / len(rows)) <= 1


def test_weighted_sources_share_max_samples(mixed):
    assert Counter(source for source, _ in mixed([50, 2], data_weights=[3, 1], max_samples=12)) == {0: 9, 1: 3}


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1], "has 1 for 2"), ([1, 0], "above 0"), (["a", 1], "must be numbers"), ([1, 1e-12], "an epoch that holds")],
)
def test_bad_weights_are_refused(mixed, weights, message):
    assert message in mixed([2, 2], data_weights=weights, status=2)


def test_a_run_may_not_write_into_its_data(job, folder):
    assert "would become its data" in refusal("train", **job | dict(data=folder, output_dir=folder / "out"))
