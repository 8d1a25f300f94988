"""Non-finite gradients, peak memory, untrained tokens and progress output."""

import json
import os
import pty
import re
import shutil
import subprocess

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support.models import VOCABULARY, edit_json, make_chat_model, make_model, uneven_rows
from tests.support.oracle import checkpoint_tensors, column, metrics
from tests.support.programs import NO_GENERATED_GEMMS, ROOT, braid, command, write_rows

CHATS = ROOT / "examples" / "captain.jsonl"
MIB = 1 << 20


def edit_row(model, row, value):
    tensors = {name: tensor.clone() for name, tensor in load_file(model / "model.safetensors").items()}
    table = tensors["model.embed_tokens.weight"]
    table[row] = value(table)
    save_file(tensors, model / "model.safetensors", {"format": "pt"})


@pytest.fixture
def poisoned(job, tmp_path):
    """A job whose model turns one token into NaN, and a row with that token."""
    model = make_model(tmp_path / "model", "mistral")
    edit_row(model, VOCABULARY - 1, lambda _: float("nan"))
    job |= dict(model=model, global_batch_size=1, shuffle=False, num_train_epochs=1, lr_scheduler_type="constant")
    return job, {"input_ids": [1, VOCABULARY - 1, 2, 3]}


@pytest.mark.sampled(2)
@pytest.mark.parametrize("kernels", ["auto", "portable"])
def test_a_non_finite_gradient_skips_its_step_and_says_so(kernels, poisoned, tmp_path):
    job, bad = poisoned
    good = uneven_rows(3)
    result = braid(
        "train", **job | dict(data=write_rows(tmp_path / "a.jsonl", [good[0], bad, *good[1:]])), kernels=kernels
    )
    assert "step 2: the gradient is not finite" in result.stderr
    assert "embed_tokens.weight has NaN or infinite values, as it had before training" in result.stderr
    assert [line.get("skipped", False) for line in metrics(job["output_dir"])] == [False, True, False, False]
    braid(
        "train",
        **job | dict(data=write_rows(tmp_path / "b.jsonl", good), output_dir=tmp_path / "clean"),
        kernels=kernels,
    )
    ours, clean = checkpoint_tensors(job["output_dir"], 4), checkpoint_tensors(tmp_path / "clean", 3)
    torch.testing.assert_close(ours, clean, rtol=0, atol=0, equal_nan=True)


def test_weights_that_training_made_infinite_are_not_exported(poisoned):
    job, _ = poisoned
    edit_row(job["model"], VOCABULARY - 1, lambda _: 3e38)
    # This weight decay multiplies the unused row by -2.
    said = braid("train", **job | dict(learning_rate=1, weight_decay=3, max_steps=1), status=1).stderr
    assert "has a value that is not finite, so nothing was written" in said
    assert not (job["output_dir"] / "model.safetensors").exists()


def test_several_non_finite_gradients_in_a_row_fail_the_run(poisoned, tmp_path):
    job, bad = poisoned
    result = braid("train", **job | dict(data=write_rows(tmp_path / "bad.jsonl", [bad] * 9)), status=1)
    assert "5 steps in a row" in result.stderr
    assert len(metrics(job["output_dir"])) == 5 and not (job["output_dir"] / "model.safetensors").exists()
    assert json.loads((job["output_dir"] / "run.json").read_text())["status"] == "failed"


def test_a_run_that_diverges_in_its_last_steps_fails(job):
    assert "3 steps in a row" in braid("train", **job | dict(learning_rate=2e9), max_steps=4, status=1).stderr


@pytest.mark.counts_memory
def test_neither_a_late_long_row_nor_evaluation_takes_more_memory_than_the_start(chat_model, job, tmp_path):
    long_row = {"input_ids": list(range(6000))}
    data = write_rows(tmp_path / "rows.jsonl", [*uneven_rows(4), long_row, *uneven_rows(2)])
    job |= dict(model=chat_model, data=data, global_batch_size=1, shuffle=False, num_train_epochs=1, max_length=6000)
    held_out = write_rows(tmp_path / "eval.jsonl", [long_row] * 2)
    braid("train", **job, eval_data=held_out, eval_steps=6, save_steps=0, env=NO_GENERATED_GEMMS)
    peaks = column(metrics(job["output_dir"]), "peak_memory_bytes")
    assert peaks[-1] - peaks[0] < 16 * MIB
    all_logits = 6000 * 49152 * 4
    assert peaks[-1] < 0.7 * all_logits


def test_an_untrained_end_of_turn_token_is_reported_and_exported_as_a_stop(real_model, job, tmp_path):
    model = make_chat_model(tmp_path / "base", real_model, eos_token_id=0)
    edit_json(model / "tokenizer_config.json", eos_token="<|endoftext|>")
    (model / "special_tokens_map.json").unlink()
    job |= dict(model=model, data=CHATS, lora_r=2, max_steps=1, resume="never", overwrite_output_dir=True)
    assert "is untrained" not in braid("train", **job).stderr
    for untrained in (lambda table: table[9] * 1.001, lambda _: 0):
        edit_row(model, 2, untrained)
        assert "<|im_end|> is untrained" in braid("train", **job).stderr
    assert "is untrained" not in braid("train", **job, modules_to_save="embed_tokens").stderr
    assert json.loads((job["output_dir"] / "generation_config.json").read_text())["eos_token_id"] == [0, 2]


@pytest.mark.slow
def test_the_real_base_models_chat_tokens_are_found_untrained(real_model, job, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text(json.loads((real_model / "tokenizer_config.json").read_text())["chat_template"])
    job |= dict(data=CHATS, lora_r=2, max_steps=1, chat_template=template, overwrite_output_dir=True)
    assert "<|im_end|> is untrained" in braid("train", **job | dict(model="HuggingFaceTB/SmolLM2-135M")).stderr
    assert "is untrained" not in braid("train", **job | dict(model=real_model)).stderr


def test_progress_is_plain_lines_in_a_log_and_a_bar_on_a_terminal(job):
    line = r"step 1/9  loss \d\.\d+  \d+ tokens/s  [\d.]+ MiB  \d+s left"
    logged = braid("train", **job)
    assert re.search(f"^{line}$", logged.stderr, re.MULTILINE) and "\033" not in logged.stderr and not logged.stdout

    shutil.rmtree(job["output_dir"])
    screen, terminal = pty.openpty()
    subprocess.run(command("train", **job), stderr=terminal, check=True, timeout=60)
    shown = b""
    while b"Wrote the model" not in shown:
        shown += os.read(screen, 1 << 16)
    assert re.search(rf"\[#\.+\] {line}", shown.decode())


@pytest.mark.parametrize("env", [dict(OMP_THREAD_LIMIT=1), dict(OMP_DYNAMIC="true")])
def test_fewer_threads_than_were_asked_for_give_the_same_loss(env, job, tmp_path):
    braid("train", **job, max_steps=1, threads=8, env=env)
    braid("train", **job | dict(output_dir=tmp_path / "plain"), max_steps=1, threads=1)
    assert metrics(job["output_dir"])[0]["loss"] == pytest.approx(metrics(tmp_path / "plain")[0]["loss"], rel=1e-5)
