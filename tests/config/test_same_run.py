"""Runs the same config in the tool that it was written for and in Braid, and compares the results."""

import json
from types import SimpleNamespace

import pytest
import torch
from deepspeed.runtime import lr_schedules
from pytest import approx
from safetensors.torch import load_file
from transformers import get_scheduler

from tests.config.support import chats, run_python, write, write_splits, write_yaml
from tests.support.oracle import assert_tensors_close, column, metrics
from tests.support.programs import braid
from tests.support.tasks import make_policy


def run_in_both(tmp_path, rows, **fields):
    config = write_yaml(
        tmp_path / "sft.yaml", model_name_or_path=make_policy(tmp_path / "model"),
        dataset_name=write_splits(tmp_path / "rows", rows, rows[:2]), train_sampling_strategy="sequential",
        per_device_train_batch_size=2, gradient_accumulation_steps=2, max_steps=5, logging_steps=1, use_cpu=True,
        bf16=False, report_to="none", **fields,
    )  # fmt: skip
    run_python("-m", "trl.scripts.sft", "--config", config, "--output_dir", "theirs", cwd=tmp_path)
    braid("train", "--config", config, "--output_dir", "ours", cwd=tmp_path)
    history = json.loads((tmp_path / "theirs/checkpoint-5/trainer_state.json").read_text())["log_history"]
    theirs, ours = [line for line in history if "loss" in line], metrics(tmp_path / "ours")
    assert len(theirs) == 5
    assert column(ours, "loss") == approx(column(theirs, "loss"), rel=1e-4)
    # DeepSpeed steps its scheduler before the Trainer reads it, so the Trainer logs the next step's learning rate.
    lag = int("deepspeed" in fields)
    assert column(ours, "learning_rate")[lag:] == approx(column(theirs, "learning_rate")[: 5 - lag], rel=1e-6)
    weights = [load_file(tmp_path / folder / "model.safetensors") for folder in ("ours", "theirs")]
    assert_tensors_close(weights[0], {name: weights[1][name] for name in weights[0]}, 1e-3)
    return history


def test_a_trl_config_gives_trls_losses_and_learning_rates(tmp_path):
    """With TRL's defaults, every turn is trained."""
    history = run_in_both(
        tmp_path, chats(20), learning_rate=3e-3, lr_scheduler_type="cosine_with_min_lr", warmup_steps=0.3,
        lr_scheduler_kwargs=dict(min_lr_rate=0.2), weight_decay=0.1, max_grad_norm=0.5, eval_strategy="steps",
        eval_steps=0.4,
    )  # fmt: skip
    evaluations = [line for line in history if "eval_loss" in line]
    ours = metrics(tmp_path / "ours", "eval.jsonl")
    assert column(ours, "step")[:2] == column(evaluations, "step")[:2] == [2, 4]
    assert column(ours, "loss")[:2] == approx(column(evaluations, "eval_loss")[:2], rel=1e-4)


@pytest.mark.slow
def test_a_deepspeed_config_gives_deepspeeds_losses_and_learning_rates(tmp_path):
    """DeepSpeed also applies weight decay to norms, and its warmup is logarithmic. TRL masks these rows' prompts."""
    deepspeed = {
        "train_batch_size": 4,
        "train_micro_batch_size_per_gpu": "auto",
        "gradient_accumulation_steps": "auto",
        "gradient_clipping": "auto",
        "zero_optimization": {"stage": 2, "reduce_bucket_size": "auto", "allgather_bucket_size": 2e8},
        "optimizer": {"type": "AdamW", "params": {"lr": "auto", "weight_decay": "auto", "torch_adam": True}},
        "scheduler": {
            "type": "WarmupDecayLR",
            "params": {
                "warmup_min_lr": 1e-3,
                "warmup_max_lr": "auto",
                "warmup_num_steps": 3,
                "total_num_steps": "auto",
            },
        },
    }
    rows = [dict(prompt=row["messages"][:1], completion=row["messages"][1:]) for row in chats(20)]
    run_in_both(
        tmp_path, rows, deepspeed=write(tmp_path / "ds.json", deepspeed), learning_rate=1e-2, warmup_steps=3,
        weight_decay=0.5, max_grad_norm=0.5,
    )  # fmt: skip


def rates_of(scheduler, optimizer, steps):
    for _ in range(steps):
        yield optimizer.param_groups[0]["lr"]
        optimizer.step()
        scheduler.step()


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    "kind, params",
    [
        ("WarmupLR", dict(warmup_max_lr=1e-3, warmup_num_steps=4)),
        ("WarmupLR", dict(warmup_max_lr=1e-3, warmup_min_lr=2e-4, warmup_num_steps=1, warmup_type="linear")),
        ("WarmupDecayLR", dict(warmup_max_lr=1e-3, warmup_num_steps=3, total_num_steps=7, warmup_type="linear")),
        ("WarmupCosineLR", dict(warmup_num_steps=3, total_num_steps=8, warmup_min_ratio=0.1)),
        ("WarmupCosineLR", dict(warmup_num_steps=2, total_num_steps=12, cos_min_ratio=0.3)),
    ],
)
def test_deepspeeds_schedulers(kind, params, job, tmp_path):
    braid(
        "train",
        **job,
        max_steps=10,
        deepspeed=write(tmp_path / "ds.json", dict(scheduler=dict(type=kind, params=params))),
    )
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1e-3)
    scheduler = getattr(lr_schedules, kind)(SimpleNamespace(optimizer=optimizer), **params)
    assert column(metrics(job["output_dir"]), "learning_rate") == approx(list(rates_of(scheduler, optimizer, 10)))


def test_cosine_schedule_with_a_minimum_learning_rate(job):
    kwargs = dict(min_lr=3e-4)
    braid(
        "train", **job, max_steps=6, lr_scheduler_type="cosine_with_min_lr", lr_scheduler_kwargs=kwargs, warmup_steps=2
    )
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1e-3)
    scheduler = get_scheduler("cosine_with_min_lr", optimizer, 2, 6, kwargs)
    assert column(metrics(job["output_dir"]), "learning_rate") == approx(list(rates_of(scheduler, optimizer, 6)))
