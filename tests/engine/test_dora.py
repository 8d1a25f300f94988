"""DoRA cases beyond test_parity and test_adapters: initialisation, and dropout, whose masks differ from PEFT's."""

import shutil

import torch
from peft import LoraConfig, get_peft_model
from pytest import approx
from safetensors.torch import load_file, save_file

from tests.support.models import load_model, make_adapter
from tests.support.oracle import assert_tensors_close, checkpoint_tensors, first_gradients, metrics, plain_name
from tests.support.programs import braid, refusal


def magnitudes(tensors):
    return {name: tensor for name, tensor in tensors.items() if "magnitude" in name}


def first_loss(job, folder, **options):
    braid("train", **job | options | dict(output_dir=folder), max_steps=1)
    return metrics(folder)[0]["loss"]


def test_initial_magnitudes_match_peft_on_any_rank(job):
    braid("train", **job | dict(learning_rate=0), lora_r=2, use_dora=True, max_steps=1, ranks=3, zero=3)
    theirs = get_peft_model(load_model(job["model"]), LoraConfig(use_dora=True, target_modules="all-linear"))
    expected = magnitudes({plain_name(name): value for name, value in theirs.named_parameters()})
    assert_tensors_close(magnitudes(checkpoint_tensors(job["output_dir"], 1)), expected, 1e-6)


def test_dropped_inputs_go_through_the_base_only(job, tmp_path):
    make_adapter(tmp_path / "adapter", job["model"], use_dora=True)
    all_dropped = first_loss(job, tmp_path / "dropped", model=tmp_path / "adapter", lora_dropout=1 - 1e-9)
    assert all_dropped == approx(first_loss(job, tmp_path / "base"), rel=1e-5)


def test_the_magnitude_gradient_matches_finite_differences_under_dropout(job, tmp_path):
    adapter = tmp_path / "adapter"
    make_adapter(adapter, job["model"], use_dora=True, lora_dropout=0.3)
    first_loss(job, tmp_path / "start", model=adapter)
    gradients = magnitudes(first_gradients(tmp_path / "start"))
    length = torch.cat(list(gradients.values())).norm().item()

    def loss_after(step):
        moved = shutil.copytree(adapter, tmp_path / f"moved{step}")
        tensors = load_file(adapter / "adapter_model.safetensors")
        for name, gradient in gradients.items():
            tensors["base_model.model." + name] = tensors["base_model.model." + name] + step * gradient / length
        save_file(tensors, moved / "adapter_model.safetensors")
        return first_loss(job, tmp_path / f"out{step}", model=moved)

    assert (loss_after(0.01) - loss_after(-0.01)) / 0.02 == approx(length, rel=2e-3)


def test_dora_needs_an_adapter_and_cannot_be_added_to_an_existing_one(job, tmp_path):
    assert "use_dora has no effect without lora_r" in refusal("train", **job, use_dora=True)
    make_adapter(tmp_path / "adapter", job["model"])
    assert "being continued" in refusal("train", **job | dict(model=tmp_path / "adapter"), use_dora=True)


def test_generation_equals_that_of_the_merged_model(chat_model, tmp_path):
    make_adapter(tmp_path / "adapter", chat_model, use_dora=True)
    braid("merge", model=tmp_path / "adapter", output_dir=tmp_path / "merged")
    answers = [
        braid("generate", model=model, prompt="Hi", max_tokens=8).stdout
        for model in (tmp_path / "adapter", tmp_path / "merged", chat_model)
    ]
    assert answers[0] == answers[1] != answers[2]
