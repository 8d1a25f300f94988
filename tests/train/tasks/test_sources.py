"""Losses reported per data source and per row."""

import json

import pytest
from pytest import approx

from tests.support.models import load_model, uneven_rows
from tests.support.oracle import column, label_count, metrics, summed_loss
from tests.support.programs import braid, json_lines, refusal, write_rows
from tests.support.tasks import make_policy, write_pairs


@pytest.fixture
def sources(tmp_path):
    rows = [uneven_rows(5, seed=1), uneven_rows(3, seed=2)]
    return {str(write_rows(tmp_path / f"{number}.jsonl", own)): own for number, own in enumerate(rows)}


def losses_in_transformers(folder, sources):
    model = load_model(folder)
    sums = {name: sum(summed_loss(model, row).item() for row in rows) for name, rows in sources.items()}
    return {name: approx(sums[name] / label_count(rows), rel=1e-5) for name, rows in sources.items()}


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    "layout", [{}, dict(ranks=2), dict(ranks=2, pipeline_stages=2), dict(ranks=2, sequence_parallel=2)]
)
def test_steps_and_evaluations_log_each_sources_loss(job, sources, layout):
    names, out = list(sources), job["output_dir"]
    braid("train", **job | layout | dict(data=names, eval_data=names, global_batch_size=8, max_steps=1))
    assert metrics(out)[0]["loss_by_source"] == losses_in_transformers(job["model"], sources)
    assert metrics(out, "eval.jsonl")[0]["loss_by_source"] == losses_in_transformers(out, sources)


def test_eval_gives_each_sources_loss_and_each_rows(tiny_model, sources):
    result = json.loads(braid("eval", model=tiny_model, data=list(sources), json=True, per_row=True).stdout)
    assert result["loss_by_source"] == losses_in_transformers(tiny_model, sources)
    by_row = {f"{name}:{line}": [row] for name, rows in sources.items() for line, row in enumerate(rows, 1)}
    assert {row["origin"]: row["loss"] for row in result["rows"]} == losses_in_transformers(tiny_model, by_row)
    assert "loss_by_source" not in braid("eval", model=tiny_model, data=next(iter(sources)), json=True).stdout


def test_weights_train_on_the_rows_that_braid_data_shows_and_are_part_of_the_run(job, sources, tmp_path):
    weighted = dict(data=list(sources), data_weights=[1, 2])
    shown = json_lines(braid("data", model=job["model"], json=True, **weighted).stdout)
    braid("train", **job | weighted, num_train_epochs=1)
    again = dict(data=write_rows(tmp_path / "shown.jsonl", shown), output_dir=tmp_path / "again")
    braid("train", **job | again, num_train_epochs=1)
    assert column(metrics(job["output_dir"]), "loss") == column(metrics(tmp_path / "again"), "loss")
    assert "data_weights was" in refusal("train", **job | weighted | dict(data_weights=[1, 3]), num_train_epochs=1)


def test_no_held_out_row_is_repeated_into_training(job, tmp_path):
    # Each row's label count is a different power of two, so a sum of counts identifies its rows.
    rows = [{"input_ids": [1] * (1 + 2**bit)} for bit in range(6)]
    data = [write_rows(tmp_path / "a.jsonl", rows[:3]), write_rows(tmp_path / "b.jsonl", rows[3:])]
    options = dict(data=data, data_weights=[1, 3], val_split=0.3, global_batch_size=1, num_train_epochs=1)
    braid("train", **job | options)
    trained = column(metrics(job["output_dir"]), "label_tokens")
    assert len(trained) > len(set(trained)) == 4
    assert sum(set(trained)) + metrics(job["output_dir"], "eval.jsonl")[0]["label_tokens"] == 63


def test_pairs_and_rewards_are_logged_by_source(tmp_path):
    data = [str(write_pairs(tmp_path / f"{count}.jsonl", count)) for count in (2, 4)]
    job = dict(model=make_policy(tmp_path / "policy", "qwen3"), data=data, max_steps=2, learning_rate=1e-2)
    grpo = dict(reward="length", num_generations=2, max_completion_length=8)
    for task, figure, options in [("dpo", "loss", {}), ("grpo", "reward", grpo)]:
        braid("train", **job | options, task=task, data_weights=[1, 1], global_batch_size=8, output_dir=tmp_path / task)
        last = metrics(tmp_path / task)[-1]
        first, second = (last[f"{figure}_by_source"][name] for name in data)
        assert first != second and (first + second) / 2 == approx(last[figure])
