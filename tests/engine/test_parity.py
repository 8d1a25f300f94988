"""Losses, gradients and weights, against transformers and PEFT with torch's AdamW."""

import pytest
import torch
from peft import PeftModel

from tests.support.models import load_model, make_adapter, make_model
from tests.support.oracle import assert_same_metrics, assert_trains_like, column, label_count, metrics, reference_run
from tests.support.programs import ROOT, braid, json_lines

KERNELS = ["auto", "portable"]


ADAPTERS = {
    "every layer, over bf16": ("qwen3", torch.bfloat16, {}),
    "rsLoRA, over fp16": (
        "qwen2",
        torch.float16,
        dict(use_rslora=True, target_modules=["q_proj", "v_proj", "up_proj"]),
    ),
    "saved modules": ("llama3", torch.bfloat16, dict(modules_to_save=["embed_tokens", "lm_head", "norm", "k_proj"])),
    "the head, and rank 1": ("mistral", torch.float32, dict(r=1, target_modules=["lm_head", "o_proj"])),
    "a tied matrix": ("llama", torch.float32, dict(modules_to_save=["embed_tokens"], ensure_weight_tying=True)),
    "DoRA": ("qwen2", torch.bfloat16, dict(use_dora=True)),
    "DoRA beside a saved module": (
        "llama3",
        torch.float32,
        dict(use_dora=True, target_modules=["q_proj", "v_proj", "lm_head"], modules_to_save=["k_proj"]),
    ),
    "experts, router and shared expert": ("qwen2_moe", torch.bfloat16, {}),
    "experts and latents": ("deepseek_v3", torch.float32, dict(use_rslora=True)),
    "the experts' second matrix alone": ("mixtral", torch.float32, dict(target_modules=["w2"], lora_alpha=30)),
    "their first, as a parameter": (
        "qwen3_moe",
        torch.float32,
        dict(target_modules=["v_proj"], target_parameters=["mlp.experts.gate_up_proj"], lora_alpha=15),
    ),
}


@pytest.mark.sampled(9)
@pytest.mark.gpu_too
@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize("case", ADAPTERS)
def test_continuing_an_adapter_equals_peft(case, kernels, job, rows, tmp_path):
    variant, dtype, fields = ADAPTERS[case]
    base = make_model(tmp_path / "base", variant, dtype)
    job["model"] = tmp_path / "adapter"
    make_adapter(job["model"], base, **fields)
    assert_trains_like(
        PeftModel.from_pretrained(load_model(base), job["model"], is_trainable=True), job, rows, kernels=kernels
    )


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    "schedule, warmup, options",
    [
        ("cosine", 2, dict(warmup_steps=2)),
        ("linear", 3, dict(warmup_steps=0.3)),
        ("constant_with_warmup", 4, dict(warmup_ratio=0.5)),
        ("inverse_sqrt", 2, dict(warmup_steps=2)),
        ("constant", 0, {}),
    ],
)
def test_schedules_and_adam_settings(schedule, warmup, options, job, rows):
    adam = dict(adam_beta1=0.5, adam_beta2=0.8, adam_epsilon=1e-3, max_grad_norm=0 if warmup else 0.01)
    braid("train", **job, max_steps=7, shuffle=False, lr_scheduler_type=schedule, **adam, **options)
    expected, _, _ = reference_run(
        load_model(job["model"]),
        rows,
        7,
        4,
        1e-3,
        0,
        adam["max_grad_norm"],
        schedule,
        warmup,
        betas=(0.5, 0.8),
        eps=1e-3,
    )
    assert_same_metrics(job["output_dir"], expected)


def test_an_epoch_ends_with_a_short_step_of_its_own_token_count(job, rows):
    braid("train", **job, num_train_epochs=1.5, shuffle=False)
    batches = [rows[0:4], rows[4:8], rows[8:], rows[0:4], rows[4:8]]
    lines = metrics(job["output_dir"])
    assert column(lines, "step") == [1, 2, 3, 4, 5]
    assert column(lines, "label_tokens") == [label_count(batch) for batch in batches]
    assert column(lines, "tokens") == [sum(len(row["input_ids"]) for row in batch) for batch in batches]


def assert_real_model_trains_like_transformers(model, data, out, batch_size, rate, **options):
    rows = json_lines(braid("data", model=model, data=data, max_samples=5 * batch_size, json=True).stdout)
    job = dict(model=model, data=data, output_dir=out, global_batch_size=batch_size, learning_rate=rate)
    braid("train", **job, max_steps=5, shuffle=False, precision="fp32", save_steps=0, **options)
    expected, _, _ = reference_run(load_model(model), rows, 5, batch_size, rate)
    assert_same_metrics(out, expected, loss=1e-4, norm=1e-3)


def test_real_model_on_short_chats(real_model, tmp_path):
    assert_real_model_trains_like_transformers(real_model, ROOT / "examples" / "captain.jsonl", tmp_path, 2, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kernels", KERNELS)
def test_real_model_on_real_chats(kernels, real_model, public_data, tmp_path):
    data = public_data / "datasets" / "openai_gsm8k_chat_train.jsonl"
    assert_real_model_trains_like_transformers(real_model, data, tmp_path, 8, 1e-4, kernels=kernels)
