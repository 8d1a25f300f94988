"""ZeRO++: int8 weight all-gathers, int4 gradient reductions, hpZ partitioning, and the traffic they save."""

import shutil

import pytest
import torch
from pytest import approx
from safetensors.torch import load_file, save_file

from tests.support.layouts import THREE_STEPS, exported, plan_of, request, train_in_process
from tests.support.models import VOCABULARY, make_model
from tests.support.oracle import assert_tensors_close, checkpoint_tensors, column, first_gradients, metrics
from tests.support.programs import WHOLE_CPU, braid, refusal, write_rows

ALL_THREE = dict(zero_hpz_partition_size=2, zero_quantized_weights=True, zero_quantized_gradients=True)


def run_each(ranks, job, tmp_path, **layouts):
    requests = [request(ranks, job | layout | dict(output_dir=tmp_path / name)) for name, layout in layouts.items()]
    train_in_process(*requests, env=WHOLE_CPU)
    return [tmp_path / name for name in layouts]


def test_hpz_is_bitwise_exact_after_a_start_or_a_resume(jobs, tmp_path):
    job = jobs["tied"] | dict(zero=3, nodes=2, micro_batch_tokens=140)
    partition = dict(zero_hpz_partition_size=2)
    resumed = partition | dict(resume=tmp_path / "plain/checkpoints/step-000001")
    plain, *others = run_each(4, job, tmp_path, plain={}, partitioned=partition, resumed=resumed)
    for folder in others:
        assert column(metrics(folder), "loss") == column(metrics(plain), "loss")
        assert metrics(folder, "eval.jsonl") == metrics(plain, "eval.jsonl")
        assert_tensors_close(exported(folder), exported(plain), 0)


def test_int8_weights_train_as_the_rounded_model_would_and_keep_exact_masters(job, tmp_path):
    model = make_model(tmp_path / "model", hidden_size=64, intermediate_size=96, head_dim=16, num_attention_heads=4)
    weights = load_file(model / "model.safetensors")
    rounded = {}
    for name, tensor in weights.items():
        blocks = tensor.view(-1, 64)
        scales = blocks.abs().amax(1, keepdim=True).clamp(min=1e-20) * (1 / 127)
        rounded[name] = ((blocks / scales).round() * scales).view_as(tensor)
    save_file(rounded, shutil.copytree(model, tmp_path / "rounded") / "model.safetensors")

    job |= THREE_STEPS | dict(model=model, learning_rate=0, precision="fp32", zero_quantized_weights=True)
    (expected,) = run_each(1, job, tmp_path, expected=dict(model=tmp_path / "rounded", zero_quantized_weights=None))
    layouts = dict(one=dict(zero=1, nodes=2), two=dict(zero=2, pipeline_stages=2, kernels="portable"))
    for folder in run_each(4, job, tmp_path, **layouts, three=dict(zero_hpz_partition_size=2, sequence_parallel=2)):
        assert_tensors_close(first_gradients(folder), first_gradients(expected), 1e-5)
        assert_tensors_close(exported(folder), weights, 0)


def test_error_feedback_gives_back_what_int4_rounds_away(jobs, tmp_path):
    # With learning rate 0 every step has the same gradient, and the first moment averages the received gradients.
    job = jobs["tied"] | dict(
        precision="fp32",
        max_samples=11,
        eval_data=None,
        learning_rate=0,
        max_grad_norm=0,
        adam_beta1=0.999,
        max_steps=12,
    )
    (exact,) = run_each(1, job, tmp_path, exact={})
    job |= dict(zero_quantized_gradients=True, nodes=2)
    for folder in run_each(4, job, tmp_path, one=dict(zero=1), three=dict(zero=3, kernels="portable")):
        errors = []
        for step in (1, 12):
            ours, theirs = (
                torch.cat([tensor.flatten() for tensor in checkpoint_tensors(run, step, "first_moments").values()])
                for run in (folder, exact)
            )
            errors.append(((ours - theirs).norm() / theirs.norm()).item())
        assert 0.03 < errors[0] < 0.2 and errors[1] < errors[0] / 6


@pytest.mark.sampled(4)
@pytest.mark.parametrize(
    ("model", "ranks", "layout"),
    [
        ("tied", 4, dict(precision="bf16", grad_accum_dtype="bf16")),
        ("deep_tied", 8, dict(precision="fp32", pipeline_stages=2, sequence_parallel=2)),
        ("untied_lora_and_head", 8, dict(precision="fp16", shard_size=4, zero=2)),
        ("tied_lora", 4, dict(precision="bf16", recompute=True)),
    ],
)
def test_neither_stress_nor_a_resume_changes_a_bit(model, ranks, layout, jobs, tmp_path):
    job = jobs[model] | ALL_THREE | layout | dict(micro_batch_tokens=140)
    (calm,) = run_each(ranks, job, tmp_path, calm={})
    again = job | dict(output_dir=tmp_path / "again", resume=calm / "checkpoints/step-000001")
    train_in_process(request(ranks, again, stress_seed=1), env=WHOLE_CPU)
    assert_tensors_close(checkpoint_tensors(tmp_path / "again", 3), checkpoint_tensors(calm, 3), 0)
    assert_tensors_close(first_gradients(calm), first_gradients(jobs[model]["output_dir"]), 0.5)


def test_any_other_layout_or_precision_resumes_with_no_error_feedback(jobs, tmp_path):
    job = jobs["tied"] | dict(eval_data=None, precision="fp32")
    lossy = dict(zero_quantized_gradients=True, nodes=2)
    (saved,) = run_each(4, job | lossy, tmp_path, saved=dict(precision="fp16"))
    job["resume"] = saved / "checkpoints/step-000001"
    others = dict(exact={}, unscaled=lossy, piped=lossy | dict(precision="fp16", pipeline_stages=2))
    for folder in run_each(4, job, tmp_path, **others):
        assert column(metrics(folder), "grad_norm") == approx(column(metrics(saved), "grad_norm"), rel=0.1)


def test_a_frozen_base_is_rounded_only_if_that_saves_bytes_between_nodes(job, tmp_path):
    job |= dict(lora_r=2, max_steps=1, zero=3, nodes=2, precision="fp32")
    int8 = dict(zero_quantized_weights=True)
    exact, kept, sent = run_each(4, job, tmp_path, exact={}, kept=int8 | dict(zero_hpz_partition_size=2), sent=int8)
    # A new adapter has no effect yet, so the first loss is the base model's.
    assert metrics(kept)[0]["loss"] == metrics(exact)[0]["loss"] != metrics(sent)[0]["loss"]
    assert metrics(sent)[0]["loss"] == approx(metrics(exact)[0]["loss"], rel=0.01)


@pytest.mark.parametrize(
    ("layout", "words"),
    [
        (dict(ranks=2, zero_hpz_partition_size=2), "no second copy to keep"),
        (dict(ranks=4, zero_hpz_partition_size=2, zero=1), "only sets which ranks exchange first"),
        (dict(ranks=2, shard_size=1), "nothing is sharded"),
        (dict(ranks=2, pipeline_stages=2, zero=3), "nothing to divide"),
    ],
)
def test_an_option_that_does_less_than_it_seems_to_says_so(layout, words, job):
    assert words in braid("train", **job | layout, print_launch="braid").stderr


def test_quantisation_is_reported_as_lossy_and_may_change_over_a_resume(job, tmp_path):
    job |= THREE_STEPS
    assert braid("train", **job | ALL_THREE, ranks=4).stderr.count("is lossy") == 2
    assert plan_of(job["output_dir"])["zero"] == 3
    resume = dict(resume=job["output_dir"] / "checkpoints/step-000002")
    moved = braid("train", **job | resume | dict(output_dir=tmp_path / "two"), ranks=2, zero_quantized_gradients=True)
    assert "starts again from zero" in moved.stderr
    exact = braid("train", **job | resume | dict(output_dir=tmp_path / "one"))
    assert "Resuming after step 2" in exact.stderr and "is lossy" not in exact.stderr


def test_a_non_finite_gradient_propagates_and_does_not_persist(job, rows, tmp_path):
    model = make_model(tmp_path / "model", "mistral")
    weights = load_file(model / "model.safetensors")
    weights["model.embed_tokens.weight"][VOCABULARY - 1] = float("nan")
    save_file(weights, model / "model.safetensors")
    bad = {"input_ids": [VOCABULARY - 1, 1], "labels": [-100, 1]}
    data = write_rows(tmp_path / "once.jsonl", [*rows[2:5], bad, *rows[5:7]])
    job |= THREE_STEPS | dict(model=model, data=data, global_batch_size=2, zero_quantized_gradients=True, nodes=2)
    for folder in run_each(4, job, tmp_path, one=dict(zero=1), three=dict(zero=3)):
        assert [line.get("skipped", False) for line in metrics(folder)] == [False, True, False]


def test_bytes_are_counted_inside_and_across_nodes(job, tmp_path):
    job["model"] = make_model(
        tmp_path / "model", "mistral", hidden_size=192, intermediate_size=512, num_hidden_layers=6
    )
    job |= dict(zero=3, nodes=2, precision="bf16", grad_accum_dtype="bf16", max_steps=1)
    layouts = dict(plain={}, reduced=ALL_THREE, one_node=dict(nodes=1), idle=dict(zero_hpz_partition_size=4))
    plain, reduced, one_node, idle = run_each(4, job, tmp_path, **layouts)
    model_bytes = 2 * plan_of(plain)["parameters"]

    def sent(folder):
        return [metrics(folder)[0][f"bytes_sent_{where}_nodes"] / model_bytes for where in ("inside", "across")]

    # Two all-gathers and a reduce-scatter. Each sends the model once between the nodes and once inside each node.
    assert sent(idle) == sent(plain) == approx([6, 3], rel=0.02)
    assert sent(one_node) == approx([9, 0], rel=0.02)
    assert sent(reduced) == approx([4 + 2 * 36 / 128, (68 + 36) / 128], rel=0.02)


@pytest.mark.parametrize("layout", [{}, dict(ranks=2, zero=0), dict(ranks=2, pipeline_stages=2)])
@pytest.mark.parametrize("option", ["zero_quantized_weights", "zero_quantized_gradients"])
def test_zero_plus_plus_is_refused_where_nothing_is_sharded(option, layout, job):
    assert f"{option} has no effect" in refusal("train", **job | layout | {option: True})
