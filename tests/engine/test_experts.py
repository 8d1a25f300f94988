"""MoE load balancing and token dropping, checked against autograd of the documented formulas and DeepSpeed's gate."""

import json

import pytest
from pytest import approx

from tests.support.layouts import PENALTIES, request, train_in_process
from tests.support.models import edit_json, load_model, make_model
from tests.support.oracle import (
    assert_tensors_close,
    checkpoint_tensors,
    column,
    first_gradients,
    metrics,
    reference_run,
    row_losses,
)
from tests.support.programs import braid, refusal, write_rows
from tests.support.routers import Routers, gate_by_deepspeed

SAVED = dict(shuffle=False, save_steps=1, save_total_limit=0)


@pytest.mark.sampled(3)
@pytest.mark.gpu_too
@pytest.mark.parametrize(
    ("variant", "balancing", "layout"),
    [
        ("qwen2_moe", PENALTIES, {}),
        ("qwen3_moe", dict(router_aux_loss_coef=2.0), dict(recompute=True, tiled_mlp=True)),
        ("mixtral", dict(router_z_loss_coef=0.1), dict(micro_batch_tokens=1)),
        ("deepseek_v3", PENALTIES | dict(moe_bias_update_rate=0.03), dict(recompute=True, recompute_attention=True)),
        ("deepseek_lite", PENALTIES | dict(moe_bias_update_rate=0.03), dict(kernels="portable")),
    ],
)
def test_penalties_loads_and_biases_follow_the_formulas(variant, balancing, layout, job, rows, tmp_path):
    """The rows differ in length, most end in unlabelled tokens, and the later ones share a prefix."""
    rows = [row | dict(labels=[*row["labels"][:-1], -100]) if len(row["labels"]) > 60 else row for row in rows[3:]]
    job |= dict(
        model=make_model(tmp_path / "model", variant), data=write_rows(tmp_path / "rows.jsonl", rows[1:] + rows[:1])
    )
    braid("train", **job, max_steps=4, **SAVED, **balancing, **layout)
    model = load_model(job["model"])
    expected, gradients, weights = reference_run(
        model, rows[1:] + rows[:1], 4, 4, 1e-3, routers=Routers(model, **balancing)
    )

    out = job["output_dir"]
    lines = metrics(out)
    for key, coefficient in dict(aux_loss="router_aux_loss_coef", z_loss="router_z_loss_coef").items():
        assert [line.get(key) for line in lines] == (
            approx(column(expected, key), rel=1e-5) if coefficient in balancing else [None] * 4
        )
    assert column(lines, "loss") == approx(column(expected, "loss"), rel=1e-5)
    assert column(metrics(out, "experts.jsonl"), "loads") == column(expected, "loads")
    busiest = max(max(load) * len(load) / sum(load) for load in expected[0]["loads"].values())
    assert (lines[0]["max_expert_load"], lines[0]["dropped_share"]) == (approx(busiest), 0)
    assert_tensors_close(first_gradients(out), gradients, 1e-5)
    assert_tensors_close(checkpoint_tensors(out, 4), weights, 1e-4)


@pytest.mark.parametrize(("variant", "key"), [("mixtral", "router_aux_loss_coef"), ("deepseek_v3", "aux_loss_alpha")])
def test_the_balance_loss_weight_defaults_to_the_model_config(variant, key, job, tmp_path):
    job["model"] = make_model(tmp_path / "model", variant, **{key: 0.25})
    braid("train", **job, max_steps=1)
    braid("train", **job | dict(output_dir=tmp_path / "off"), max_steps=1, router_aux_loss_coef=0)
    (on,), (off,) = metrics(job["output_dir"]), metrics(tmp_path / "off")
    assert on["loss"] == approx(off["loss"] + 0.25 * on["aux_loss"]) and on["aux_loss"] > 0.9


@pytest.mark.parametrize("policy", ["probs", "position"])
@pytest.mark.parametrize(("factor", "batch_size"), [(0.7, 1), (1.0, 4)])
def test_dropped_tokens_match_deepspeed_on_each_sequence(policy, factor, batch_size, job, rows, tmp_path):
    # Label every token. Late tokens may all keep at most one expert, which would give the last router no gradient.
    rows = [row | dict(labels=row["input_ids"]) for row in rows[1:]]
    job |= dict(model=make_model(tmp_path / "model", "qwen3_moe", mlp_only_layers=[]), global_batch_size=batch_size)
    job["data"] = write_rows(tmp_path / "rows.jsonl", rows)
    braid(
        "train", **job, max_steps=3, **SAVED, moe_capacity_factor=factor, moe_drop_policy=policy, eval_data=job["data"]
    )
    model = load_model(job["model"])
    counts = gate_by_deepspeed(model, factor, policy)
    expected, gradients, _ = reference_run(model, rows, 3, batch_size, 1e-3)

    lines = metrics(job["output_dir"])
    kept, chosen = map(sum, zip(*counts[: 2 * batch_size], strict=True))
    assert lines[0]["dropped_share"] == approx(1 - kept / chosen) and kept < 0.95 * chosen
    assert column(lines, "loss") == approx(column(expected, "loss"), rel=1e-5)
    assert_tensors_close(first_gradients(job["output_dir"]), gradients, 1e-5)

    # Evaluation uses the model as exported, which drops no tokens.
    labels = [sum(label != -100 for label in row["labels"][1:]) for row in rows]
    total = sum(map(float.__mul__, row_losses(load_model(job["output_dir"]), rows), map(float, labels)))
    assert metrics(job["output_dir"], "eval.jsonl")[-1]["loss"] == approx(total / sum(labels), rel=1e-5)


@pytest.mark.parametrize("variant", ["qwen2_moe", "deepseek_lite"])
def test_a_capacity_that_drops_nothing_leaves_unnormalised_routing_weights_unchanged(variant, job, tmp_path):
    job |= SAVED | dict(model=make_model(tmp_path / "model", variant, num_experts_per_tok=2), max_steps=1)
    train_in_process(request(1, job), request(1, job | dict(output_dir=tmp_path / "roomy", moe_capacity_factor=100)))
    assert_tensors_close(first_gradients(tmp_path / "roomy"), first_gradients(job["output_dir"]), 1e-5)


@pytest.mark.parametrize(
    ("variant", "options", "said"),
    [
        ("llama", dict(router_aux_loss_coef=0.1), "router_aux_loss_coef has no effect on this model"),
        ("llama", dict(moe_capacity_factor=1), "moe_capacity_factor has no effect on this model"),
        ("llama", dict(expert_parallel=2, ranks=2), "the model has no experts"),
        ("mixtral", dict(expert_parallel=2), "must divide the number of ranks, 1"),
        ("mixtral", dict(expert_parallel=3, ranks=3), "and that of the experts, 4"),
        ("mixtral", dict(moe_drop_policy="position"), "no effect without moe_capacity_factor"),
        ("mixtral", dict(moe_capacity_factor=1, task="dpo"), "moe_capacity_factor is for task sft"),
        ("mixtral", dict(moe_bias_update_rate=0.1), "routers have no bias"),
        ("mixtral", dict(lora_r=2, lora_target_modules="gate_proj"), "q_proj, v_proj, w1, w2, w3"),
        ("mixtral", dict(lora_r=2, lora_target_modules="w1"), "takes w1 and w3 together"),
        ("mixtral", dict(lora_r=2, lora_dropout=0.1), "PEFT has no lora_dropout for experts"),
        ("mixtral", dict(lora_r=2, use_dora=True), "PEFT has no DoRA for experts"),
        ("mixtral", dict(lora_r=2, modules_to_save="w2"), "modules_to_save: the model has no w2"),
        ("mixtral", dict(lora_r=2, quantize="nf4"), "must be whole blocks of 64"),
        ("mixtral", dict(model_overrides=dict(router_jitter_noise=0.1)), "router_jitter_noise is not implemented"),
        ("qwen2_moe", dict(lora_r=2, modules_to_save="experts"), "PEFT could not load it with down_proj in"),
        ("deepseek_v3", dict(lora_r=2, moe_bias_update_rate=0.1), "--modules-to-save gate"),
    ],
)
def test_what_cannot_take_effect_is_refused(variant, options, said, job, tmp_path):
    assert said in refusal("train", **job | dict(model=make_model(tmp_path / "model", variant)), **options)


@pytest.mark.parametrize(
    ("variant", "fields", "said"),
    [
        ("mixtral", dict(num_experts_per_tok=5), "there are only 4 experts"),
        ("qwen3_moe", dict(num_experts=7), "it conflicts with num_experts"),
        ("qwen3_moe", dict(mlp_only_layers=["1"]), "list of whole numbers"),
        ("deepseek_v3", dict(n_group=5), "must divide the 12 experts"),
        ("deepseek_v3", dict(topk_group=1, num_experts_per_tok=4), "enough of them to hold 4 experts"),
        ("deepseek_v3", dict(scoring_func="softmax"), 'only "sigmoid" is implemented'),
        ("deepseek_v3", dict(num_key_value_heads=3), "a key for each attention head"),
    ],
)
def test_a_config_that_cannot_route_is_refused(variant, fields, said, data, tmp_path):
    edit_json(make_model(tmp_path, variant) / "config.json", **fields)
    assert said in refusal("eval", model=tmp_path, data=data)


def test_the_plan_has_the_balanced_and_the_worst_peak(job, tmp_path):
    job |= dict(model=make_model(tmp_path / "model", "deepseek_lite"), ranks=4)
    alone, dealt = (json.loads(braid("plan", **job, expert_parallel=size, json=True).stdout) for size in (1, 4))
    assert alone["balanced_peak_memory_bytes"] == alone["peak_memory_bytes"]
    assert dealt["balanced_peak_memory_bytes"] < dealt["peak_memory_bytes"]
    assert dealt["model_state_bytes"] < alone["model_state_bytes"]
    page = braid("plan", **job, expert_parallel=4).stdout
    assert "with the experts partitioned over 4 ranks" in page and "that peak is the worst case" in page
