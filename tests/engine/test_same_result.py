"""Settings that must not change a run's result, and settings that must."""

import json

import pytest
from pytest import approx

from tests.support.models import make_adapter
from tests.support.oracle import assert_tensors_close, checkpoint_tensors, column, first_gradients, metrics
from tests.support.programs import braid


@pytest.mark.sampled(2)
@pytest.mark.parametrize("lora", [False, True])
def test_micro_batch_tokens_threads_and_kernels_change_nothing(lora, job, tmp_path):
    if lora:
        make_adapter(tmp_path / "adapter", job["model"], lora_dropout=0.2)
        job["model"] = tmp_path / "adapter"

    def run(name, **layout):
        out = tmp_path / name
        braid(
            "train",
            **job | dict(output_dir=out),
            max_steps=3,
            shuffle=False,
            save_steps=1,
            save_total_limit=0,
            **layout,
        )
        return out

    whole = run("whole", micro_batch_tokens=100_000, threads=1)
    layouts = [
        dict(micro_batch_tokens=1),
        dict(micro_batch_tokens=97, threads=3),
        dict(micro_batch_tokens=200, kernels="portable"),
    ]
    for index, layout in enumerate(layouts):
        cut = run(str(index), **layout)
        assert json.loads((cut / "run.json").read_text())["plan"]["micro_batch_tokens"] == layout["micro_batch_tokens"]
        assert column(metrics(cut), "loss") == approx(column(metrics(whole), "loss"), rel=1e-6)
        assert_tensors_close(first_gradients(cut), first_gradients(whole), 1e-5)
        assert_tensors_close(checkpoint_tensors(cut, 3), checkpoint_tensors(whole, 3), 1e-4)


def weights_of(job, name, **options):
    out = job["output_dir"] / name
    braid("train", **job | dict(output_dir=out, max_steps=4) | options)
    return next(out.glob("*.safetensors")).read_bytes()


def test_gradient_accumulation_is_only_a_way_to_say_the_batch_size(job):
    parts = dict(global_batch_size=None, per_device_train_batch_size=1, gradient_accumulation_steps=4)
    assert weights_of(job, "parts", **parts) == weights_of(job, "whole")


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    "options", [{}, dict(kernels="portable"), dict(init="random"), dict(lora_r=2, lora_dropout=0.1)]
)
def test_the_same_command_gives_the_same_bits_and_another_seed_does_not(options, job):
    first = weights_of(job, "first", **options)
    assert weights_of(job, "second", **options) == first
    assert weights_of(job, "other", seed=7, **options) != first


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    "change",
    [
        dict(lora_dropout=0.3),
        dict(lora_alpha=1),
        dict(use_rslora=True),
        dict(max_length=9),
        dict(max_samples=5),
        dict(shuffle=False),
    ],
)
def test_option_takes_effect(change, job):
    assert weights_of(job, "changed", lora_r=4, **change) != weights_of(job, "plain", lora_r=4)


def test_each_epoch_has_every_row_once_in_a_new_order(job, rows):
    braid("train", **job | dict(global_batch_size=1), num_train_epochs=2)
    lengths = column(metrics(job["output_dir"]), "tokens")
    in_file = [len(row["input_ids"]) for row in rows]
    assert sorted(lengths[:11]) == sorted(lengths[11:]) == sorted(in_file)
    assert in_file != lengths[:11] != lengths[11:]
