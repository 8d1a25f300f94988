"""Sample completions generated for the evaluation rows during training."""

import shutil

import pytest

from tests.support.layouts import exported, request, train_in_process
from tests.support.models import make_text_model
from tests.support.oracle import assert_tensors_close, checkpoint_folder, column, metrics
from tests.support.programs import braid, json_lines, refusal, write_rows
from tests.support.saves import steps_saved

WORDS = ["weather", "city", "question", "assistant", "degrees"]


@pytest.fixture
def job(tmp_path):
    rows = [{"question": f"{word} " * (1 + 3 * index), "answer": f"the {word}"} for index, word in enumerate(WORDS)]
    data = write_rows(tmp_path / "rows.jsonl", rows)
    return dict(
        model=make_text_model(tmp_path / "model", num_hidden_layers=3), data=data, eval_data=data, max_steps=4,
        output_dir=tmp_path / "out", learning_rate=3e-3, eval_steps=2, eval_generation_config={"max_tokens": 9},
    )  # fmt: skip


def samples(folder):
    return metrics(folder, "samples.jsonl")


def test_samples_match_what_each_checkpoint_generates(job):
    out = job["output_dir"]
    braid("train", **job | dict(max_steps=12, eval_steps=1), eval_limit=4, save_steps=1, save_total_limit=0)
    for step in (1, 12):
        said = braid("generate", model=checkpoint_folder(out, step), data=job["data"], max_samples=4, max_tokens=9)
        lines = [line for line in samples(out) if line["step"] == step]
        for ours, expected in zip(lines, json_lines(said.stdout), strict=True):
            del expected["question"]
            assert expected.items() <= ours.items()
    assert lines[0]["prompt"] == "<|im_start|>user\nweather <|im_end|>\n<|im_start|>assistant\n"
    matches = column(metrics(out, "eval.jsonl"), "exact_match")
    assert matches[0] < 1 and matches[-1] == 1


def test_every_layout_gives_the_same_samples_and_they_change_no_weight(job, tmp_path):
    job |= dict(eval_generation_config='{"max_new_tokens": 20, "do_sample": true, "top_k": 5}')
    layouts = [
        (1, dict()),
        (1, dict(offload_params="disk", offload_optimizer="disk")),
        (2, dict(zero=1)),
        (3, dict(zero=3)),
        (6, dict(zero=2)),
        (2, dict(sequence_parallel=2)),
        (2, dict(pipeline_stages=2, pipeline_interleave=2)),
        (8, dict(pipeline_stages=2, sequence_parallel=2, zero=3, zero_hpz_partition_size=2)),
    ]
    train_in_process(
        request(1, job | dict(eval_generation_config=None)),
        *(request(ranks, job | own | dict(output_dir=tmp_path / str(i))) for i, (ranks, own) in enumerate(layouts)),
    )
    assert len(samples(tmp_path / "0")) == 10 and not (job["output_dir"] / "samples.jsonl").exists()
    for index in range(len(layouts)):
        assert samples(tmp_path / str(index)) == samples(tmp_path / "0"), layouts[index]
        assert_tensors_close(exported(tmp_path / str(index)), exported(job["output_dir"]), 1e-4 if index else 0)


def test_a_resumed_run_has_each_sample_once(job):
    braid("train", **job, save_steps=2)
    before = samples(job["output_dir"])
    for later in steps_saved(job["output_dir"])[1:]:
        shutil.rmtree(checkpoint_folder(job["output_dir"], later))
    braid("train", **job, save_steps=2, resume=checkpoint_folder(job["output_dir"], 2))
    assert samples(job["output_dir"]) == before


def test_bad_settings_are_refused_before_training(job):
    for options, message in [
        (dict(eval_data=None, eval_steps=None), "need eval_data or val_split"),
        (dict(eval_generation_config={"num_beams": 2}), "eval_generation_config: num_beams"),
        (dict(eval_generation_config={"top_p": 0.5}), "no effect at temperature 0"),
        (dict(eval_generation_config={"max_tokens": 10**9}), "fit"),
    ]:
        assert message in refusal("train", **job | options)
    assert not (job["output_dir"] / "metrics.jsonl").exists()
