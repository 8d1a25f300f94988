"""AdamW's moments in bf16 and in 8 bits."""

import pytest
from pytest import approx

from tests.support.layouts import exported, plan_of, request, train_in_process
from tests.support.oracle import assert_tensors_close, checkpoint_tensors, column, metrics
from tests.support.programs import braid, refusal

BYTES = {"bf16": 4, "int8": 2.125}


@pytest.mark.sampled(2)
@pytest.mark.gpu_too
@pytest.mark.parametrize("dtype", BYTES)
def test_low_precision_moments_learn_like_fp32_in_less_memory_and_resume_exactly(dtype, job, tmp_path):
    job |= dict(max_steps=40, save_steps=20, full_determinism=True)
    exact, narrow, portable, resumed = (tmp_path / name for name in ("exact", "narrow", "portable", "resumed"))
    rounded = job | dict(optimizer_state_dtype=dtype)
    train_in_process(
        request(1, job | dict(output_dir=exact)),
        request(1, rounded | dict(output_dir=narrow)),
        request(1, rounded | dict(output_dir=portable, kernels="portable")),
        request(1, rounded | dict(output_dir=resumed, resume=narrow / "checkpoints/step-000020")),
    )
    losses = column(metrics(exact), "loss")
    assert losses[-1] < 0.8 * losses[0]
    for folder in (narrow, portable):
        assert losses != column(metrics(folder), "loss") == approx(losses, rel=0.01)
    assert_tensors_close(exported(resumed), exported(narrow), 0)
    saved = (plan_of(exact)["state_bytes"] - plan_of(narrow)["state_bytes"]) / plan_of(exact)["parameters"]
    assert saved == approx(8 - BYTES[dtype], rel=0.02)


@pytest.mark.parametrize("dtype", BYTES)
def test_each_moment_is_rounded_alike_on_every_layout(dtype, job, tmp_path):
    """Uses one row per step, so that the gradients are bitwise equal for any number of ranks."""
    job |= dict(
        optimizer_state_dtype=dtype, max_steps=3, save_steps=1, save_total_limit=0, global_batch_size=1, max_grad_norm=0
    )
    first_step = tmp_path / "sharded/checkpoints/step-000001"
    train_in_process(
        request(1, job | dict(output_dir=tmp_path / "alone")),
        request(3, job | dict(output_dir=tmp_path / "sharded", zero=3)),
        request(4, job | dict(output_dir=tmp_path / "moved", shard_size=2, resume=first_step)),
    )
    for folder in ("sharded", "moved"):
        for kind in ("first_moments", "second_moments"):
            assert_tensors_close(
                checkpoint_tensors(tmp_path / folder, 3, kind), checkpoint_tensors(tmp_path / "alone", 3, kind), 1e-3
            )


def test_low_precision_moments_are_reported_as_lossy_and_cannot_change_within_a_run(job):
    assert "optimizer_state_dtype is lossy" in braid("train", **job, max_steps=1, optimizer_state_dtype="int8").stderr
    assert 'optimizer_state_dtype was "int8"' in refusal("train", **job, max_steps=1)


def test_fp8_is_refused_on_a_cpu_before_anything_is_written(job):
    assert "fp8_gemm needs an NVIDIA GPU" in refusal("train", **job, fp8_gemm=True)
    assert not list(job["output_dir"].glob("*.json*"))


@pytest.mark.slow
def test_the_real_model_learns_alike_with_low_precision_moments(real_model, public_data, tmp_path):
    job = dict(model=real_model, data=public_data / "datasets" / "openai_gsm8k_chat_train.jsonl", global_batch_size=2)
    losses = {}
    for dtype in ("fp32", *BYTES):
        braid(
            "train",
            **job,
            max_steps=30,
            learning_rate=1e-4,
            save_steps=0,
            output_dir=tmp_path / dtype,
            optimizer_state_dtype=dtype,
        )
        losses[dtype] = column(metrics(tmp_path / dtype), "loss")
    for dtype in BYTES:
        assert losses["fp32"] != losses[dtype] == approx(losses["fp32"], rel=0.01)
