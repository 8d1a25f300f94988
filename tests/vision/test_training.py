"""Training on images against transformers and PEFT, on tiny models of each family and on the real SmolVLM."""

import json
import re
import shutil
import subprocess

import pytest
import torch
import transformers as hf
from peft import PeftModel
from pytest import approx
from safetensors.torch import load_file, save_file

from tests.support.models import load_model
from tests.support.oracle import (
    assert_same_metrics,
    assert_tensors_close,
    braid_row_losses,
    checkpoint_folder,
    column,
    first_gradients,
    metrics,
)
from tests.support.programs import braid, command, refusal, write_rows
from tests.support.saves import with_mounts
from tests.support.vision import (
    FAMILIES,
    exchange,
    inputs_with_labels,
    label_count,
    picture,
    reference_steps,
    summed_loss,
)

TOWER = re.compile("vision|visual|connector|multi_modal")
STEPS = dict(
    global_batch_size=5, learning_rate=1e-3, lr_scheduler_type="constant", shuffle=False, save_steps=1,
    save_total_limit=0,
)  # fmt: skip


@torch.no_grad()
def row_losses(model, batch):
    return [summed_loss(model, inputs).item() / label_count([inputs]) for inputs in batch]


def without_idle_biases(gradients):
    """A softmax ignores a bias on its keys, so unless RoPE turns it, that bias's gradient is only rounding."""
    return {name: value for name, value in gradients.items() if not name.endswith("k_proj.bias")}


@pytest.mark.parametrize("family", FAMILIES)
def test_every_gradient_and_the_export_with_the_tower_trained(family, vision_model, mixed, tmp_path):
    model, (data, rows) = vision_model(family), mixed
    batch = inputs_with_labels(model, data, rows)
    no_balancing = dict(router_aux_loss_coef=0) if "moe" in family else {}
    braid("train", model=model, data=data, output_dir=tmp_path, train_vision=True, max_steps=3, **STEPS, **no_balancing)
    expected, gradients = reference_steps(load_model(model), batch, 3, 1e-3)
    assert any(TOWER.search(name) for name in gradients)
    tolerance = 5e-5 if family == "qwen3_5" else 2e-5  # its recurrence rounds more than attention does
    assert_tensors_close(without_idle_biases(first_gradients(tmp_path)), without_idle_biases(gradients), tolerance)
    assert_same_metrics(tmp_path, expected)

    theirs = row_losses(load_model(tmp_path), batch)
    assert theirs[0] != approx(theirs[1], rel=1e-4), "these two rows differ only in their image"
    for folder in (tmp_path, checkpoint_folder(tmp_path, 3)):
        assert braid_row_losses(folder, data) == approx(theirs, rel=1e-5)


@pytest.mark.parametrize("family", ["idefics3", "qwen3_vl", "gemma4"])
def test_a_frozen_tower_is_exported_as_it_was(family, vision_model, mixed, tmp_path):
    model, (data, rows) = vision_model(family), mixed
    braid("train", model=model, data=data, output_dir=tmp_path, max_steps=3, **STEPS)
    reference = load_model(model)
    for name, value in reference.named_parameters():
        value.requires_grad = not TOWER.search(name)
    expected, gradients = reference_steps(reference, inputs_with_labels(model, data, rows), 3, 1e-3)
    assert_tensors_close(first_gradients(tmp_path), gradients, 2e-5)
    assert_same_metrics(tmp_path, expected)
    before, after = (load_file(folder / "model.safetensors") for folder in (model, tmp_path))
    assert before.keys() == after.keys()
    assert all(torch.equal(after[name], value) for name, value in before.items() if TOWER.search(name))


@pytest.mark.parametrize(
    ("family", "train_vision"),
    [
        ("idefics3", False),
        ("idefics3", True),
        ("qwen3_vl", True),
        ("gemma3", True),
        ("gemma4", True),
        ("gemma4_unified", True),
    ],
)
def test_an_adapter_goes_on_as_in_peft_and_merges(family, train_vision, vision_model, mixed, tmp_path):
    model, (data, rows) = vision_model(family), mixed
    first, second, merged = tmp_path / "first", tmp_path / "second", tmp_path / "merged"
    options = STEPS | dict(data=data, train_vision=train_vision)
    braid("train", model=model, output_dir=first, lora_r=4, max_steps=2, **options | dict(learning_rate=2e-2))
    saved = load_file(first / "adapter_model.safetensors")
    assert any(TOWER.search(name) for name in saved) == train_vision

    batch = inputs_with_labels(first, data, rows)
    adapted = PeftModel.from_pretrained(load_model(model), first, is_trainable=True)
    assert sum(value.requires_grad for value in adapted.parameters()) == len(saved)
    theirs = row_losses(adapted, batch)
    braid("merge", model=first, output_dir=merged)
    assert row_losses(load_model(merged), batch) == approx(theirs, rel=1e-4)
    for folder in (first, checkpoint_folder(first, 2)):
        assert braid_row_losses(folder, data) == approx(theirs, rel=1e-5)

    braid("train", model=first, output_dir=second, max_steps=2, **options)
    expected, gradients = reference_steps(adapted, batch, 2, 1e-3)
    assert_tensors_close(first_gradients(second), gradients, 2e-5)
    assert_same_metrics(second, expected)
    if train_vision:
        assert "Go on with --train-vision" in refusal("train", model=first, data=data, output_dir=tmp_path / "third")


@pytest.mark.parametrize("family", ["idefics3", "qwen3_vl", "gemma4"])
def test_max_pixels_stays_with_the_export(family, vision_model, mixed, tmp_path):
    model, (data, rows) = shutil.copytree(vision_model(family), tmp_path / "model"), mixed
    if family == "gemma4":
        file = model / "processor_config.json"
        file.write_text(file.read_text().replace('"max_soft_tokens": 70', '"max_soft_tokens": 140'))
    braid("train", model=model, data=data, output_dir=tmp_path / "out", max_steps=1, max_pixels=1200, lora_r=2, **STEPS)
    lengths = [
        [inputs["input_ids"].numel() for inputs in inputs_with_labels(folder, data, rows)]
        for folder in (model, tmp_path / "out")
    ]
    assert sum(lengths[1]) == metrics(tmp_path / "out")[0]["tokens"] < sum(lengths[0])
    assert "needs at least" in refusal("data", model=model, data=data, max_pixels=100)


def test_qwens_experts_load_the_way_round_that_they_are_published(vision_model, mixed, tmp_path):
    model = shutil.copytree(vision_model("qwen3_vl_moe"), tmp_path / "model")
    expected = braid_row_losses(model, mixed[0])
    tensors = load_file(model / "model.safetensors")
    turned = {name: value.mT.contiguous() if ".experts." in name else value for name, value in tensors.items()}
    save_file(turned, model / "model.safetensors")
    assert braid_row_losses(model, mixed[0]) == expected


def test_a_frozen_towers_features_are_computed_once(vision_model, mixed, tmp_path):
    model, data = vision_model("qwen3_vl"), mixed[0]

    def train(name, **options):
        options |= dict(data=data, output_dir=tmp_path / name, max_steps=2, lora_r=2, **STEPS)
        braid("train", model=model, env=dict(BRAID_HOME=tmp_path / "home"), **options)
        return column(metrics(tmp_path / name), "loss")

    def cached():
        return {file: file.stat().st_mtime_ns for file in tmp_path.glob("home/features/*/*")}

    train("trained", train_vision=True)
    assert not cached()
    losses, files = train("first"), cached()
    assert len(files) == 4 and train("second") == losses and cached() == files

    # Features that are swapped for another image's show that they are read, and damaged ones are computed again.
    by_size = sorted(files, key=lambda file: file.stat().st_size)
    one, other = next(
        (a, b) for a, b in zip(by_size, by_size[1:], strict=False) if a.stat().st_size == b.stat().st_size
    )
    one.write_bytes(other.read_bytes())
    assert train("swapped") != losses
    one.write_bytes(one.read_bytes()[:-40])
    assert train("damaged") == losses


@pytest.mark.parametrize("shares_the_disk", [True, False])
def test_features_leave_room_for_checkpoints(vision_model, mixed, tmp_path, shares_the_disk):
    job = dict(model=vision_model("qwen3_vl"), data=mixed[0], max_steps=2, **STEPS)
    braid("train", **job, output_dir=tmp_path / "roomy")
    disk = tmp_path / "disk"
    disk.mkdir()
    # The output fills more than nine tenths of this disk, and the last tenth is left to other programs.
    size = sum(file.stat().st_blocks * 512 for file in (tmp_path / "roomy").rglob("*")) * 102 // 100
    train = command("train", **job, output_dir=(disk if shares_the_disk else tmp_path) / "out")
    script = 'BRAID_HOME="$0" "$@" && find "$0/features" -type f'
    words = with_mounts([["-t", "tmpfs", "-o", f"size={size}", "small", disk]], ["bash", "-c", script, disk, *train])
    result = subprocess.run(words, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("/features/") == (0 if shares_the_disk else 4)
    assert ("No more images' features are cached" in result.stderr) == shares_the_disk


def test_a_run_does_not_resume_on_other_images(vision_model, tmp_path):
    picture(0).save(tmp_path / "a.png")
    data = write_rows(tmp_path / "rows.jsonl", [exchange("What?", "That.", "a.png")])
    job = dict(model=vision_model("idefics3"), data=data, output_dir=tmp_path / "out", save_steps=1)
    braid("train", **job, max_steps=1)
    picture(1).save(tmp_path / "a.png")
    assert "the training rows have changed" in refusal("train", **job, max_steps=1)


def test_a_job_that_does_not_fit_is_not_told_to_cut_its_images_off(smolvlm, tmp_path):
    picture(0).save(tmp_path / "a.png")
    job = dict(model=smolvlm, data=write_rows(tmp_path / "rows.jsonl", [exchange("What?", "That.", "a.png")]))
    job |= dict(train_vision=True, hardware="laptop", json=True, recompute=False, recompute_attention=False)
    job |= dict(offload_params="none", offload_optimizer="none", offload_activations="none")
    adapted = json.loads(braid("plan", **job, lora_r=16).stdout)["memory"]["device"]["needed"]
    for share, lora_fits in [(1.02, True), (0.8, False)]:
        plan = json.loads(braid("plan", **job, memory_limit=int(share * adapted)).stdout)
        assert "max_pixels" in plan["reason"] and "--max-length" not in " ".join(plan["remedies"])
        assert ("--lora-r 16" in plan["remedies"]) == lora_fits


def test_options_that_need_images_are_refused_without_them(vision_model, tiny_model, mixed, tmp_path):
    text = write_rows(tmp_path / "rows.jsonl", [exchange("What?", "That.")])
    job = dict(model=vision_model("gemma3"), data=text, output_dir=tmp_path / "out")
    assert "train_vision has no effect, since no row has an image" in refusal("train", **job, train_vision=True)
    assert "max_pixels has no effect" in refusal("train", **job, max_pixels=10**6)
    assert "it has no vision tower" in refusal("train", **job | dict(model=tiny_model), max_pixels=10**6)
    distilled = job | dict(data=mixed[0], task="distill", teacher_model=job["model"])
    assert "teacher_model takes only text" in refusal("train", **distilled)


@pytest.mark.parametrize("train_vision", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_five_steps_of_the_real_smolvlm(train_vision, smolvlm, tmp_path):
    picture(0, 300, 200).save(tmp_path / "a.jpg")
    rows = [exchange("What is in it?", "Soft colours.", tmp_path / "a.jpg"), exchange("Who are you?", "A model.")]
    data = write_rows(tmp_path / "rows.jsonl", rows)
    # With the processor's own config, an image of this shape is 13 views.
    assert inputs_with_labels(smolvlm, data, rows)[0]["pixel_values"].shape[1] == 13

    model = shutil.copytree(smolvlm, tmp_path / "model")
    fields = json.loads((model / "preprocessor_config.json").read_text()) | dict(size=dict(longest_edge=512))
    (model / "preprocessor_config.json").write_text(json.dumps(fields))
    options = STEPS | dict(global_batch_size=2, learning_rate=1e-5, save_steps=0, precision="fp32", max_steps=5)
    braid("train", model=model, data=data, output_dir=tmp_path / "out", train_vision=train_vision, **options)
    reference = hf.AutoModelForImageTextToText.from_pretrained(model, dtype=torch.float32)
    batch = inputs_with_labels(model, data, rows)
    for name, value in reference.named_parameters():
        value.requires_grad = train_vision or not TOWER.search(name)
    assert_same_metrics(tmp_path / "out", reference_steps(reference, batch, 5, 1e-5)[0], loss=1e-4, norm=1e-3)
