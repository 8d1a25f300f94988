"""braid eval, and evaluation during a run."""

import json
import math

import pytest
from pytest import approx

from tests.support.models import load_model, make_model, uneven_rows
from tests.support.oracle import braid_row_losses, checkpoint_folder, column, label_count, metrics, row_losses
from tests.support.programs import braid, write_rows
from tests.support.variants import VARIANTS


@pytest.mark.sampled(4)
@pytest.mark.parametrize("variant", VARIANTS)
def test_each_rows_loss_equals_transformers(variant, rows, data, tmp_path):
    model = make_model(tmp_path, variant)
    expected = row_losses(load_model(model), rows)
    result = json.loads(braid("eval", "--json", "--per-row", model=model, data=data, micro_batch_tokens=150).stdout)
    assert column(result["rows"], "loss") == approx(expected, rel=1e-5)
    assert result["rows"][2]["origin"] == f"{data}:3"
    mean = sum(loss * label_count([row]) for loss, row in zip(expected, rows, strict=True)) / label_count(rows)
    assert result["loss"] == approx(mean, rel=1e-6) and result["perplexity"] == approx(math.exp(mean), rel=1e-5)
    assert result["label_tokens"] == label_count(rows)


def test_a_head_of_several_tiles_equals_transformers(chat_model, tmp_path):
    rows = uneven_rows(2, longest=1100)
    rows[1]["labels"] = rows[1]["input_ids"]
    data = write_rows(tmp_path / "long.jsonl", rows)
    losses = braid_row_losses(chat_model, data, max_length=2048)
    assert losses == approx(row_losses(load_model(chat_model), rows), rel=1e-5)


@pytest.fixture
def overfitting(job, tmp_path):
    """A job that overfits random tokens: the held-out loss falls while the logits shrink, and then rises."""
    held_out = write_rows(tmp_path / "held_out.jsonl", uneven_rows(6, seed=5))
    return job | dict(eval_data=held_out, learning_rate=1e-2, max_steps=40, eval_steps=2, save_total_limit=1)


def test_the_best_model_is_kept_and_patience_ends_the_run(overfitting):
    out = overfitting["output_dir"]
    overfitting |= dict(load_best_model_at_end=True, early_stopping_patience=3)
    assert "Stopped early" in braid("train", **overfitting).stderr
    evaluations = metrics(out, "eval.jsonl")
    best = min(evaluations, key=lambda line: line["loss"])
    assert 2 < best["step"] == evaluations[-4]["step"] and metrics(out)[-1]["step"] == best["step"] + 6 < 40
    assert json.loads(braid("eval", model=out, data=overfitting["eval_data"], json=True).stdout)["loss"] == best["loss"]
    assert sorted(out.glob("checkpoints/*")) == [checkpoint_folder(out, best["step"] + later) for later in (0, 6)]

    again = out.with_name("again")
    braid("train", **overfitting | dict(output_dir=again, resume=checkpoint_folder(out, best["step"] + 6)))
    assert (again / "model.safetensors").read_bytes() == (out / "model.safetensors").read_bytes()


def test_evaluating_leaves_training_as_it_was(job, data, tmp_path):
    job |= dict(lora_r=2, lora_dropout=0.5, max_steps=7)
    braid("train", **job, eval_data=data, eval_steps="epoch")
    braid("train", **job | dict(output_dir=tmp_path / "plain"))
    assert column(metrics(job["output_dir"]), "loss") == column(metrics(tmp_path / "plain"), "loss")
    evaluations = metrics(job["output_dir"], "eval.jsonl")
    assert column(evaluations, "step") == [3, 6, 7]
    assert (
        json.loads(braid("eval", model=job["output_dir"], data=data, json=True).stdout)["loss"]
        == evaluations[-1]["loss"]
    )


def test_held_out_rows_are_not_trained_on(job, rows):
    braid("train", **job, val_split=0.25, num_train_epochs=1)
    lines = metrics(job["output_dir"])
    assert len(lines) == 2
    assert sum(column(lines, "label_tokens")) + metrics(job["output_dir"], "eval.jsonl")[0][
        "label_tokens"
    ] == label_count(rows)
