"""Mixed precision in bf16 and fp16, using the CPU's native instructions where available."""

import json
import statistics

import pytest
import torch
from pytest import approx
from safetensors.torch import load_file, save_file

from tests.support.layouts import THREE_STEPS, exported, plan_of, request, train_in_process
from tests.support.models import VOCABULARY, make_adapter, make_model
from tests.support.oracle import assert_tensors_close, checkpoint_tensors, column, first_gradients, metrics
from tests.support.programs import ROOT, WHOLE_CPU, braid, write_rows


def train(job, name, **options):
    folder = job["output_dir"] / name
    braid("train", env=WHOLE_CPU, **job | THREE_STEPS | options | dict(output_dir=folder))
    return folder


@pytest.mark.sampled(4)
@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        (dict(precision="bf16"), 0.1),
        (dict(precision="bf16", kernels="portable", lora=True), 0.1),
        (dict(precision="bf16", ranks=2, zero=3, recompute=True, grad_accum_dtype="bf16", micro_batch_tokens=1), 0.1),
        (dict(precision="fp16", ranks=2, zero=1), 0.015),
        (dict(precision="fp16", lora=True), 0.015),
        (dict(precision="fp32", grad_accum_dtype="bf16"), 0.01),
    ],
)
def test_16_bit_results_differ_only_by_rounding(options, tolerance, job, tmp_path):
    options = dict(options)
    job["model"] = make_model(tmp_path / "model", "qwen3", attention_bias=True)
    if options.pop("lora", False):
        make_adapter(tmp_path / "adapter", job["model"], lora_dropout=0.1)
        job["model"] = tmp_path / "adapter"
    exact, rounded = train(job, "exact", precision="fp32"), train(job, "rounded", **options)
    assert column(metrics(rounded), "loss") == approx(column(metrics(exact), "loss"), rel=tolerance / 10)
    assert column(metrics(rounded), "grad_norm") != column(metrics(exact), "grad_norm")
    assert_tensors_close(first_gradients(rounded), first_gradients(exact), tolerance)
    if options["precision"] != "fp32":
        assert (
            plan_of(rounded)["units"]["model.layers.1"]["saved_bytes"]
            < 0.6 * plan_of(exact)["units"]["model.layers.1"]["saved_bytes"]
        )
    saved_as = torch.bfloat16 if options["precision"] == "bf16" else torch.float32
    assert {tensor.dtype for tensor in exported(rounded).values()} == {saved_as}


@pytest.mark.parametrize("targets", ["all-linear", ["q_proj", "v_proj", "up_proj"]], ids=["all", "some"])
def test_adapters_of_the_sizes_that_join_the_base_gemm_differ_only_by_rounding(targets, job, tmp_path):
    sizes = dict(hidden_size=64, intermediate_size=96, head_dim=16, num_attention_heads=3, num_key_value_heads=1)
    base = make_model(tmp_path / "model", "qwen3", **sizes)
    make_adapter(tmp_path / "adapter", base, r=4, target_modules=targets)
    job["model"] = tmp_path / "adapter"
    exact, rounded = train(job, "exact", precision="fp32"), train(job, "rounded", precision="bf16")
    assert_tensors_close(first_gradients(rounded), first_gradients(exact), 0.1)


def test_updates_too_small_for_bf16_reach_the_master_weights(job):
    folder = train(job, "small", precision="bf16", learning_rate=1e-5)
    before = load_file(job["model"] / "model.safetensors")["model.norm.weight"]
    after = checkpoint_tensors(folder, 3)["model.norm.weight"]
    assert (after != before).all()
    assert ((after - before).abs() < before.abs() * 2**-10).all()


@pytest.mark.parametrize("layout", [{}, dict(ranks=2, zero=3, kernels="portable")])
def test_updates_too_small_for_bf16_reach_the_layers_and_the_export(layout, job, tmp_path):
    model = make_model(tmp_path / "model", dtype=torch.bfloat16)
    job |= dict(model=model, learning_rate=1e-5, global_batch_size=11, eval_data=job["data"], max_grad_norm=0)
    exact, rounded = train(job, "exact", precision="fp32"), train(job, "rounded", precision="bf16", **layout)
    exact_fall, fall = (metrics(run)[0]["loss"] - metrics(run, "eval.jsonl")[-1]["loss"] for run in (exact, rounded))
    assert fall == approx(exact_fall, rel=0.5)
    scored = braid(
        "eval",
        model=rounded,
        data=job["data"],
        json=True,
        precision="bf16",
        kernels=layout.get("kernels"),
        env=WHOLE_CPU,
    )
    assert json.loads(scored.stdout)["loss"] == approx(metrics(rounded, "eval.jsonl")[-1]["loss"], abs=0.05 * fall)


def test_auto_is_bf16_only_where_the_cpu_has_it(job):
    native = json.loads(braid("doctor", json=True, env=WHOLE_CPU).stdout)["kernels"]["cpu bf16 in hardware"]["works"]
    assert plan_of(train(job, "auto"))["precision"] == ("bf16" if native else "fp32")


def test_fp16_lowers_its_scale_without_losing_a_step_and_keeps_it_over_a_resume(job, tmp_path):
    job["data"] = write_rows(tmp_path / "short.jsonl", [{"input_ids": [9, n], "labels": [9, n]} for n in range(3)])
    job["global_batch_size"] = 1
    exact, scaled = train(job, "exact", precision="fp32"), train(job, "scaled", precision="fp16")
    lines = metrics(scaled)
    assert 1 < lines[0]["loss_scale"] < 2**16
    assert column(lines, "grad_norm") == approx(column(metrics(exact), "grad_norm"), rel=0.02)
    manifest = json.loads((scaled / "checkpoints/step-000001/manifest.json").read_text())
    assert manifest["run"]["trainer"]["loss_scale"] == {"value": lines[0]["loss_scale"], "steps_without_overflow": 1}
    resumed = train(job, "resumed", precision="fp16", resume=scaled / "checkpoints/step-000001")
    assert_tensors_close(exported(resumed), exported(scaled), 0)


def test_fp16_doubles_its_scale_after_a_thousand_good_steps(job, tmp_path):
    model = make_model(tmp_path / "model", num_hidden_layers=1, initializer_range=0.02)
    data = write_rows(tmp_path / "row.jsonl", [{"input_ids": list(range(30)), "labels": list(range(30))}])
    options = dict(model=model, data=data, precision="fp16", max_steps=1001, learning_rate=0, save_steps=0)
    train_in_process(request(1, job | options))
    *_, before, after = column(metrics(job["output_dir"]), "loss_scale")
    assert after == 2 * before


@pytest.mark.sampled(2)
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_one_ranks_bad_gradient_makes_all_skip(precision, job, rows, tmp_path):
    model = make_model(tmp_path / "model", "mistral")
    weights = load_file(model / "model.safetensors")
    weights["model.embed_tokens.weight"][VOCABULARY - 1] = float("nan")
    save_file(weights, model / "model.safetensors")
    bad = {"input_ids": [VOCABULARY - 1, 1], "labels": [-100, 1]}
    job |= dict(model=model, global_batch_size=2, ranks=2, zero=2, precision=precision)

    folder = train(job, "once", data=write_rows(tmp_path / "once.jsonl", [*rows[2:5], bad, *rows[5:7]]))
    assert [line.get("skipped", False) for line in metrics(folder)] == [False, True, False]
    for kind in ("weights", "first_moments"):
        torch.testing.assert_close(
            checkpoint_tensors(folder, 2, kind), checkpoint_tensors(folder, 1, kind), rtol=0, atol=0, equal_nan=True
        )
    always = dict(
        data=write_rows(tmp_path / "always.jsonl", [rows[2], bad]), max_steps=20, output_dir=tmp_path / "always"
    )
    assert "not finite in 5 steps in a row" in braid("train", status=1, **job | always).stderr


@pytest.mark.sampled(2)
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_evaluation_and_generation_take_16_bits(precision, real_model):
    question, answer = "What is the capital of France?", "The capital of France is Paris."
    options = dict(model=real_model, data=ROOT / "examples" / "captain.jsonl", max_samples=6, json=True, env=WHOLE_CPU)
    exact, rounded = (
        json.loads(braid("eval", **options, precision=name).stdout)["loss"] for name in ("fp32", precision)
    )
    assert exact != rounded == approx(exact, rel=0.03)
    said = braid("generate", model=real_model, prompt=question, max_tokens=7, precision=precision, env=WHOLE_CPU).stdout
    assert said.strip() == answer


@pytest.mark.slow
def test_50_steps_in_bf16_end_within_2_percent_of_fp32(real_model, public_data, tmp_path):
    job = dict(model=real_model, data=public_data / "datasets" / "openai_gsm8k_chat_train.jsonl", output_dir=tmp_path)
    options = dict(global_batch_size=4, max_steps=50, save_steps=0)
    exact, rounded = (column(metrics(train(job, name, precision=name, **options)), "loss") for name in ("fp32", "bf16"))
    assert statistics.mean(exact[-10:]) < 0.9 * statistics.mean(exact[:10]), "it must have learnt something"
    assert rounded[-1] == approx(exact[-1], rel=0.02)
    assert statistics.mean(rounded[-10:]) == approx(statistics.mean(exact[-10:]), rel=0.02)
