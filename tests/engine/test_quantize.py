"""A quantised base model behaves like one with the dequantised weights, which for NF4 match bitsandbytes."""

import json
import shutil

import pytest
import torch
from bitsandbytes.functional import dequantize_4bit, quantize_4bit
from peft import PeftModel
from pytest import approx
from safetensors.torch import load_file, save_file

from tests.support.layouts import THREE_STEPS, assert_same_result, plan_of, request, train_in_process
from tests.support.models import edit_json, load_model, make_adapter, make_model
from tests.support.oracle import (
    assert_tensors_close,
    braid_row_losses,
    checkpoint_tensors,
    column,
    first_gradients,
    metrics,
    reference_run,
    row_losses,
)
from tests.support.programs import braid, refusal


def decoded(weight, coding):
    if coding == "nf4":
        return dequantize_4bit(*quantize_4bit(weight, blocksize=64, quant_type="nf4"))
    blocks = torch.nn.functional.pad(weight.flatten(), (0, -weight.numel() % 64)).view(-1, 64)
    scales = blocks.abs().amax(1, keepdim=True) / (127 if coding == "int8" else 448)
    scaled = blocks * scales.reciprocal()
    levels = scaled.round() if coding == "int8" else scaled.to(torch.float8_e4m3fn).float()
    return (levels * scales).flatten()[: weight.numel()].view_as(weight)


def decoded_model(folder, coding):
    model = load_model(folder)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if name.endswith("_proj.weight"):
                weight.copy_(decoded(weight.detach().clone(), coding))
    return model


@pytest.mark.sampled(3)
@pytest.mark.parametrize("kernels", ["auto", "portable"])
@pytest.mark.parametrize(
    ("coding", "variant", "fields"),
    [
        ("nf4", "llama3", {}),
        ("int8", "qwen3", dict(use_dora=True)),
        ("fp8", "qwen2", dict(modules_to_save=["lm_head"])),
    ],
)
def test_training_matches_peft_on_the_dequantised_weights(coding, variant, fields, kernels, job, rows, tmp_path):
    base = make_model(tmp_path / "base", variant, torch.bfloat16)
    job["model"] = tmp_path / "adapter"
    make_adapter(job["model"], base, **fields)
    braid("train", **job | THREE_STEPS, quantize=coding, kernels=kernels)
    theirs = PeftModel.from_pretrained(decoded_model(base, coding), job["model"], is_trainable=True)
    expected, gradients, weights = reference_run(theirs, rows, 3, 4, 1e-3)
    assert column(metrics(job["output_dir"]), "loss") == approx(column(expected, "loss"), rel=1e-5)
    assert_tensors_close(first_gradients(job["output_dir"]), gradients, 1e-5)
    assert_tensors_close(checkpoint_tensors(job["output_dir"], 3), weights, 1e-4)


def test_nf4_gives_bitsandbytes_values_for_the_real_model(real_model, data, tmp_path):
    job = dict(model=real_model, model_overrides=dict(num_hidden_layers=2), data=data, max_samples=1, max_steps=1)
    braid("train", **job, lora_r=1, learning_rate=0, quantize="nf4", output_dir=tmp_path / "adapter")
    braid("merge", model=tmp_path / "adapter", output_dir=tmp_path / "merged")
    stored = load_file(real_model / "model.safetensors")
    for name, weight in load_file(tmp_path / "merged" / "model.safetensors").items():
        exact = stored[name].float()
        assert torch.equal(weight, decoded(exact, "nf4") if name.endswith("_proj.weight") else exact), name


@pytest.mark.sampled(2)
@pytest.mark.parametrize("coding", ["nf4", "fp8"])
def test_sharded_quantised_weights_give_one_ranks_result(coding, jobs, tmp_path):
    job = jobs["tied_lora"] | dict(quantize=coding)
    cases = [
        (1, {}),
        (3, dict(zero=3)),
        (4, dict(zero=3, zero_hpz_partition_size=2, recompute=True, tiled_mlp=True)),
        (4, dict(zero=3, pipeline_stages=2, offload_params="disk")),
        (4, dict(zero=3, nodes=2, offload_params="host")),
    ]
    train_in_process(
        *(
            request(ranks, job | layout | dict(output_dir=tmp_path / str(index)), stress_seed=index)
            for index, (ranks, layout) in enumerate(cases)
        )
    )
    for index in range(1, len(cases)):
        assert_same_result(tmp_path / str(index), tmp_path / "0")
    assert plan_of(tmp_path / "0")["state_bytes"] < 0.7 * plan_of(jobs["tied_lora"]["output_dir"])["state_bytes"]


def test_an_adapter_keeps_the_base_that_it_was_trained_on_and_a_merge_says_which(job, rows, data, tmp_path):
    out, base = job["output_dir"], job["model"]
    said = braid("train", **job | dict(learning_rate=0.01), lora_r=4, use_dora=True, quantize="nf4", max_steps=2).stderr
    assert "quantize is lossy" in said
    on_codes = row_losses(PeftModel.from_pretrained(decoded_model(base, "nf4"), out), rows)
    on_exact = row_losses(PeftModel.from_pretrained(load_model(base), out), rows)
    assert on_codes != approx(on_exact, rel=1e-3)
    assert braid_row_losses(out, data) == approx(on_codes, rel=1e-5)

    assert "quantised to nf4, as the adapter was trained" in braid("merge", model=out, output_dir=tmp_path / "a").stderr
    assert row_losses(load_model(tmp_path / "a"), rows) == approx(on_codes, rel=1e-5)
    said = braid("merge", model=out, output_dir=tmp_path / "b", quantize="none").stderr
    assert "trained on the nf4 base, and now gets the exact one" in said
    assert row_losses(load_model(tmp_path / "b"), rows) == approx(on_exact, rel=1e-5)

    braid("train", **job | dict(model=out, output_dir=tmp_path / "more"), max_steps=1)
    assert json.loads((tmp_path / "more" / "braid_base.json").read_text())["quantize"] == "nf4"


def test_a_new_dora_adapter_starts_at_the_quantised_model(job, tmp_path):
    for name, use_dora in (("dora", True), ("lora", False)):
        braid(
            "train", **job | dict(output_dir=tmp_path / name), lora_r=2, use_dora=use_dora, quantize="nf4", max_steps=1
        )
    assert metrics(tmp_path / "dora")[0]["loss"] == approx(metrics(tmp_path / "lora")[0]["loss"], rel=1e-6)


def test_packed_weights_without_their_scales_are_refused(tiny_model, tmp_path):
    make_adapter(tmp_path / "adapter", tiny_model)
    packed = shutil.copytree(tiny_model, tmp_path / "packed")
    tensors = load_file(tiny_model / "model.safetensors")
    name = "model.layers.0.mlp.up_proj.weight"
    save_file(tensors | {name: quantize_4bit(tensors[name], quant_type="nf4")[0]}, packed / "model.safetensors")
    merge = dict(model=tmp_path / "adapter", base_model=packed, output_dir=tmp_path / "merged")
    assert f"{name} is U8" in refusal("merge", **merge)
    edit_json(packed / "config.json", quantization_config={"quant_method": "bitsandbytes"})
    assert "use the original model" in refusal("merge", **merge)
    assert not (tmp_path / "merged").exists()


def test_quantisation_needs_an_adapter_and_cannot_change_in_a_run(job):
    assert "needs lora_r" in refusal("train", **job, quantize="int8")
    braid("train", **job, lora_r=2, max_steps=1)
    assert "already finished" in braid("train", **job, lora_r=2, max_steps=1, quantize="none").stderr
    assert 'quantize was null and is now "int8"' in refusal("train", **job, lora_r=2, max_steps=1, quantize="int8")
