"""How rows longer than max_length are handled."""

import json
import re

import pytest

from tests.support.models import make_text_model
from tests.support.programs import braid, json_lines, refusal, write_rows
from tests.support.rows import NO_LABEL, Model, chat

ESSAY = " ".join(f"On day {day} the weather in the city was mild." for day in range(40))


def trained_ids(samples):
    return [label for sample in samples for label in sample["labels"][1:] if label != NO_LABEL]


@pytest.mark.sampled(3)
@pytest.mark.parametrize("family", ["qwen2", "llama3"])
@pytest.mark.parametrize("length", [2, 3, 64])
def test_every_token_of_a_long_text_is_trained_once(family, length, tmp_path):
    model = Model.small(tmp_path, family)
    (whole,) = model.samples([{"text": ESSAY}])
    chunks = model.samples([{"text": ESSAY}], max_length=length)
    assert trained_ids(chunks) == whole["input_ids"][1:]
    assert {len(chunk["input_ids"]) for chunk in chunks[:-1]} == {length}
    assert sum(chunk["input_ids"].count(whole["input_ids"][-1]) for chunk in chunks) == 1
    if family == "llama3" and length > 2:
        assert {chunk["input_ids"][0] for chunk in chunks} == {whole["input_ids"][0]}
    said = model.run([{"text": ESSAY}], max_length=length).stdout
    assert "1 row read, 1 kept, 0 truncated" in said and f"split into {len(chunks)} chunks" in said


def test_length_defaults_to_the_longest_row_within_the_context(chatml):
    rows = [{"messages": chat("Write it all.", ESSAY * 5)}]
    (whole,) = chatml.samples(rows)
    assert len(whole["input_ids"]) > 2048

    def by_default(**config):
        (chatml.folder / "config.json").write_text(json.dumps({"vocab_size": 1000} | config))
        return chatml.samples(rows, max_length=None)

    assert by_default(max_position_embeddings=32768) == [whole]
    assert by_default(max_position_embeddings=100) == [{key: ids[:100] for key, ids in whole.items()}]
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 100}
    assert len(by_default(max_position_embeddings=100, rope_scaling=yarn)[0]["input_ids"]) == 400


def test_share_that_is_cut_is_in_the_summary_and_the_report(tmp_path):
    model = make_text_model(tmp_path / "model")
    data = write_rows(tmp_path / "rows.jsonl", [{"messages": chat("Go.", text)} for text in [ESSAY[:200], "Gone."]])
    whole, kept = (
        len(trained_ids(json_lines(braid("data", model=model, data=data, max_length=length, json=True).stdout)))
        for length in [250, 40]
    )
    share = f"{whole - kept} of the {whole} tokens to train ({1 - kept / whole:.1%})"
    assert share in braid("train", model=model, data=data, max_length=40, output_dir=tmp_path / "out").stderr
    assert share in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.counts_memory
def test_default_length_that_does_not_fit_is_refused_with_one_that_does(tmp_path):
    model = make_text_model(tmp_path / "model", max_position_embeddings=1 << 20)
    data = write_rows(tmp_path / "book.jsonl", [{"text": ESSAY * 90}])
    job = dict(model=model, data=data, memory_limit="370MiB", offload_activations="none", output_dir=tmp_path / "out")
    length = int(re.search(r"--max-length (\d+)", refusal("train", **job))[1])
    assert json.loads(braid("plan", **job, max_length=length, json=True).stdout)["fits"]
