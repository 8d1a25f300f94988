"""What is particular to models with recurrent layers. test_architectures.py has what they share with all others."""

import json
import re

import pytest
import torch
from peft import PeftModel
from pytest import approx
from safetensors.torch import load_file, save_file

from tests.support.layouts import THREE_STEPS, plan_of, request, train_in_process
from tests.support.models import VOCABULARY, edit_json, load_model, make_adapter, make_model, make_text_model
from tests.support.oracle import (
    assert_tensors_close,
    assert_trains_like,
    braid_row_losses,
    checkpoint_tensors,
    column,
    metrics,
    row_losses,
)
from tests.support.programs import WHOLE_CPU, braid, refusal, write_rows
from tests.support.rows import chat


def as_published(folder):
    """Stacks the experts, keeps the scans' own weights in fp32, and adds a multi-token head."""
    model = load_model(folder)
    in_fp32 = re.compile(r"A_log|linear_attn\.norm")
    tensors = {name: value if in_fp32.search(name) else value.bfloat16() for name, value in model.state_dict().items()}
    tensors |= {"mtp.fc.weight": torch.randn(60, 120).bfloat16(), "mtp.layers.0.mlp.gate.weight": torch.ones(6, 60)}
    save_file(tensors, folder / "model.safetensors", dict(format="pt"))
    return folder


@pytest.mark.parametrize("variant", ["qwen3_5_moe", "qwen3_5"])
def test_a_published_models_tower_and_multi_token_head_reach_the_export(variant, job, rows, data, tmp_path):
    base, out = as_published(make_model(tmp_path / "base", variant)), job["output_dir"]
    assert braid_row_losses(base, data) == approx(row_losses(load_model(base), rows), rel=1e-5)
    braid("train", **job | dict(model=base), max_steps=2, lora_r=2)
    theirs = PeftModel.from_pretrained(load_model(base), out)
    braid("merge", model=out, output_dir=tmp_path / "merged", save_dtype="fp32")
    assert row_losses(load_model(tmp_path / "merged"), rows) == approx(row_losses(theirs, rows), rel=1e-5)

    def carried(folder):
        return {
            name: value
            for name, value in load_file(folder / "model.safetensors").items()
            if re.search("mtp|visual", name)
        }

    torch.testing.assert_close(carried(tmp_path / "merged"), carried(base), rtol=0, atol=0, check_dtype=True)


def test_qwen3_5s_experts_are_adapted_only_by_target_parameters(job, rows, tmp_path):
    base = make_model(tmp_path / "base", "qwen3_5_moe_text")
    message = refusal("train", **job | dict(model=base), lora_r=2, lora_target_modules="gate")
    assert "no linear layer's name ends in gate" in message
    experts = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]
    make_adapter(tmp_path / "adapter", base, target_modules=["up_proj"], target_parameters=experts)
    job["model"] = tmp_path / "adapter"
    assert_trains_like(PeftModel.from_pretrained(load_model(base), job["model"], is_trainable=True), job, rows)


def test_a_text_model_may_keep_the_tensor_names_of_its_wrapper(rows, data, tmp_path):
    base = make_model(tmp_path / "base", "qwen3_5_text")
    tensors = load_file(base / "model.safetensors")
    renamed = {name.replace("model.", "model.language_model.", 1): value.clone() for name, value in tensors.items()}
    save_file(renamed, base / "model.safetensors", dict(format="pt"))
    assert braid_row_losses(base, data) == approx(row_losses(load_model(base), rows), rel=1e-5)


def test_a_few_fp32_weights_do_not_make_a_frozen_bf16_model_fp32(job, tmp_path):
    folders = dict(mixed=as_published(make_model(tmp_path / "mixed", "qwen3_5")))
    folders["bf16"] = make_model(tmp_path / "bf16", "qwen3_5", torch.bfloat16)
    for name, folder in folders.items():
        braid("train", **job | dict(model=folder, output_dir=tmp_path / f"{name}-out"), max_steps=1, lora_r=2)
    assert plan_of(tmp_path / "mixed-out")["state_bytes"] == plan_of(tmp_path / "bf16-out")["state_bytes"]


def test_the_card_of_a_wrappers_adapter_loads_what_was_trained(tmp_path, capsys):
    base, out = make_text_model(tmp_path / "base", "qwen3_5", "qwen3"), tmp_path / "out"
    data = write_rows(tmp_path / "rows.jsonl", [{"messages": chat("Hello!", "the")}])
    braid(
        "train", model=base, data=data, output_dir=out, lora_r=8, max_steps=30, global_batch_size=1, learning_rate=2e-2
    )
    code = re.search(r"^```python\n(.*?)^```$", (out / "README.md").read_text(), re.S | re.M)[1]
    exec(code.replace("THIS FOLDER OR REPOSITORY", str(out)), {})
    assert capsys.readouterr().out.splitlines()[-1] == "the"


@pytest.mark.sampled(3)
@pytest.mark.parametrize("variant", ["qwen3_5_text", "granite4", "lfm2"])
def test_a_rows_loss_does_not_depend_on_its_neighbours(variant, tmp_path):
    """The lengths fall on both sides of the chunk sizes, and the last row is long, with strongly decaying heads."""
    model = make_model(tmp_path / "model", variant, max_position_embeddings=8192)
    tensors = load_file(model / "model.safetensors")
    decays = {name: torch.linspace(-7, 3, len(value)) for name, value in tensors.items() if name.endswith("A_log")}
    save_file({name: value.clone() for name, value in tensors.items()} | decays, model / "model.safetensors")
    torch.manual_seed(0)
    lengths = [2, 3, 32, 33, 34, 64, 65, 66, 129, 8192]
    rows = [dict.fromkeys(["input_ids", "labels"], torch.randint(VOCABULARY, [n]).tolist()) for n in lengths]
    data = write_rows(tmp_path / "rows.jsonl", rows)
    expected = approx(row_losses(load_model(model), rows), rel=1e-5)
    for options in (dict(micro_batch_tokens=10_000), dict(micro_batch_tokens=1), dict(kernels="portable")):
        assert braid_row_losses(model, data, **options) == expected


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("variant", "layout"),
    [
        ("qwen3_5", dict(precision="bf16", zero=3, sequence_parallel=2, recompute=True)),
        ("granite4", dict(precision="fp16", zero=1, pipeline_stages=2, offload_optimizer="disk")),
        ("qwen3_next", dict(precision="bf16", zero=3, quantize="nf4", lora_r=4, expert_parallel=2)),
        ("lfm2", dict(precision="bf16", zero=2, kernels="portable", sequence_parallel=4)),
    ],
)
def test_16_bit_and_quantised_training_stay_close_and_resume_exactly(variant, layout, job, tmp_path):
    job |= THREE_STEPS | dict(model=make_model(tmp_path / "model", variant), lora_r=layout.get("lora_r"))
    first = job | layout | dict(output_dir=tmp_path / "first")
    again = first | dict(output_dir=tmp_path / "again", resume=tmp_path / "first/checkpoints/step-000001")
    train_in_process(request(1, job), request(4, first), request(4, again, stress_seed=0), env=WHOLE_CPU)
    assert_tensors_close(checkpoint_tensors(tmp_path / "again", 3), checkpoint_tensors(tmp_path / "first", 3), 0)
    for key, tolerance in dict(loss=0.01, grad_norm=0.05).items():
        exact = approx(column(metrics(job["output_dir"]), key), rel=tolerance * (5 if "quantize" in layout else 1))
        assert column(metrics(tmp_path / "first"), key) == exact


@pytest.mark.parametrize(
    ("variant", "fields", "cause"),
    [
        ("qwen3_5", dict(layer_types=["linear_attention", "sliding_attention"]), "only full_attention and linear_att"),
        ("qwen3_5_text", dict(linear_num_value_heads=3), "a multiple of linear_num_key_heads"),
        ("granite4", dict(time_step_limit=[0.0, 0.5]), "time_step_limit"),
        ("granite4", dict(num_local_experts=4), "without experts"),
        ("lfm2", dict(conv_L_cache=1), "conv_L_cache"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused_by_name(variant, fields, cause, data, tmp_path):
    edit_json(make_model(tmp_path, variant) / "config.json", **fields)
    assert cause in refusal("eval", model=tmp_path, data=data)


def test_a_config_may_leave_the_layer_types_and_the_rotated_share_to_their_defaults(rows, data, tmp_path):
    path = make_model(tmp_path, "qwen3_5", num_hidden_layers=4, full_attention_interval=4) / "config.json"
    rope = dict(rope_type="default", rope_theta=1e7, mrope_section=[1, 1, 0], mrope_interleaved=True)
    edit_json(path, drop=["layer_types", "partial_rotary_factor", "full_attention_interval"], rope_parameters=rope)
    assert "layer_types" not in json.loads(path.read_text())["text_config"]
    assert braid_row_losses(tmp_path, data) == approx(row_losses(load_model(tmp_path), rows), rel=1e-5)
