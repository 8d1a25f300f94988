"""Common pitfalls of expert parallelism. test_layout_sweep.py covers the rest."""

import itertools

import pytest
import torch
from pytest import approx

from tests.support.layouts import EXPERT_OPTIONS, exported, request, train_in_process
from tests.support.models import load_model
from tests.support.oracle import (
    assert_tensors_close,
    checkpoint_tensors,
    column,
    first_gradients,
    metrics,
    reference_run,
)
from tests.support.programs import json_lines
from tests.support.routers import Routers


@pytest.fixture(scope="module")
def autograd(jobs):
    job = jobs["idle_experts"]
    model = load_model(job["model"])
    routers = Routers(model, **EXPERT_OPTIONS["idle_experts"])
    return reference_run(
        model, json_lines(job["data"].read_text()), 3, 11, 1e-3, 0.1, schedule="constant", routers=routers
    )


@pytest.mark.sampled(3)
@pytest.mark.parametrize(("zero", "experts"), [(0, 2), (1, 2), (2, 2), (2, 4), (3, 2)])
def test_gradient_norm_gradients_and_idle_experts_match_autograd(zero, experts, jobs, autograd, tmp_path):
    """The gradient norm counts each element once, and no gradient is scaled by the number of expert ranks.

    Ranks whose experts get no token still join every collective. In the last step, one rank also has no row.
    """
    train_in_process(request(4, jobs["idle_experts"] | dict(zero=zero, expert_parallel=experts, output_dir=tmp_path)))
    expected, gradients, weights = autograd
    assert column(metrics(tmp_path), "grad_norm") == approx(column(expected, "grad_norm"), rel=1e-4)
    assert column(metrics(tmp_path), "aux_loss") == approx(column(expected, "aux_loss"), rel=1e-5)
    ours = first_gradients(tmp_path)
    assert_tensors_close(ours, gradients, 1e-5)
    assert_tensors_close(checkpoint_tensors(tmp_path, 3), weights, 1e-4)

    for line in metrics(tmp_path, "experts.jsonl"):
        assert all(load[6:] == [0] * 6 for load in line["loads"].values())
    name = "model.layers.2.mlp.experts.down_proj"
    assert ours[name][:6].flatten(1).any(1).all() and not ours[name][6:].any()
    # Idle experts get a zero gradient rather than none, so weight decay still applies.
    before = load_model(jobs["idle_experts"]["model"]).get_parameter(name)[6:]
    assert torch.allclose(checkpoint_tensors(tmp_path, 3)[name][6:], before * (1 - 1e-4) ** 3, rtol=1e-6, atol=0)


RESUMED = {
    "one": (1, {}),
    "two": (4, dict(expert_parallel=2, zero=3)),
    "three": (6, dict(expert_parallel=3, zero=1, shard_size=2)),
    "staged": (4, dict(expert_parallel=2, pipeline_stages=2, offload_optimizer="disk")),
}


@pytest.mark.slow
@pytest.mark.parametrize("model", ["idle_experts", "expert_lora"])
def test_a_checkpoint_resumes_on_any_number_of_expert_ranks(model, jobs, tmp_path):
    job, alone = jobs[model] | dict(eval_data=None), jobs[model]["output_dir"]

    def leg(layout, folder, resume=None):
        ranks, options = RESUMED[layout]
        return request(ranks, job | options | dict(output_dir=tmp_path / folder, resume=resume))

    pairs = list(itertools.product(RESUMED, repeat=2))
    train_in_process(
        *(leg(saver, saver) for saver in RESUMED),
        *(leg(reader, f"{saver}-{reader}", tmp_path / saver / "checkpoints/step-000002") for saver, reader in pairs),
    )
    for saver, reader in pairs:
        folder = tmp_path / f"{saver}-{reader}"
        assert metrics(folder, "experts.jsonl") == metrics(alone, "experts.jsonl")
        assert_tensors_close(exported(folder), exported(tmp_path / saver), 0 if saver == reader else 1e-4)
        assert_tensors_close(exported(folder), exported(alone), 1e-4)


def test_low_precision_moments_round_alike_on_any_number_of_expert_ranks(jobs, tmp_path):
    job = jobs["idle_experts"] | dict(optimizer_state_dtype="bf16", max_steps=1, eval_data=None, zero=0)
    train_in_process(
        *(request(2, job | dict(expert_parallel=size, output_dir=tmp_path / str(size))) for size in (1, 2))
    )
    one, two = (checkpoint_tensors(tmp_path / size, 1, "first_moments") for size in "12")
    name = "model.layers.1.mlp.experts.gate_up_proj"
    assert (one[name] != two[name]).float().mean() < 0.01


def test_quantised_collectives_apply_to_expert_shards(jobs, tmp_path):
    job = jobs["idle_experts"]
    lossy = dict(zero_quantized_weights=True, zero_quantized_gradients=True, expert_parallel=2, nodes=2)
    train_in_process(request(4, job | lossy | dict(output_dir=tmp_path)))
    assert column(metrics(tmp_path), "loss") == approx(column(metrics(job["output_dir"]), "loss"), rel=0.01)
    name = "model.layers.1.mlp.experts.gate_up_proj"
    assert_tensors_close(
        {name: first_gradients(tmp_path)[name]}, {name: first_gradients(job["output_dir"])[name]}, 0.35
    )
