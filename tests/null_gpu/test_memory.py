"""Planned memory, compared with what LibTorch's real caching allocator reserves."""

import json

import pytest
from pytest import approx

from tests.support.programs import ROOT, braid, json_lines, write_rows

GIB = 1 << 30
NO_OFFLOADING = dict(offload_activations="none", offload_optimizer="none", offload_params="none")


def reserved(job):
    return [line["peak_memory_bytes"] for line in json_lines((job["output_dir"] / "metrics.jsonl").read_text())]


def plan_of(job):
    return json.loads((job["output_dir"] / "run.json").read_text())["plan"]


def reserved_over_rollouts(grpo, card, steps, **settings):
    """Returns (reserved memory, address space reservations so far) after the tenth step and after the last."""
    # With this reward every completion is trained on, so all steps have the same size.
    grpo |= dict(max_steps=steps, max_completion_length=3, reward=f"{ROOT}/tests/train/tasks/rewards.py:alternating")
    card.run("train", **grpo, card=settings)
    segments = [step.counts()["reserve"] for step in card.worker.steps()]
    return (reserved(grpo)[9], sum(segments[:10])), (reserved(grpo)[-1], sum(segments))


def test_reserved_memory_is_flat_over_200_rollouts(grpo, card):
    early, late = reserved_over_rollouts(grpo, card, 200)
    assert early == late


def test_reserved_memory_is_flat_when_cuda_graphs_are_recaptured(grpo, card):
    early, late = reserved_over_rollouts(grpo, card, 40, planted="moving_cache")
    assert early == late and sum(step.counts()["capture"] > 0 for step in card.worker.steps()) > 30


def test_a_private_pool_for_each_graph_is_caught(grpo, card):
    early, late = reserved_over_rollouts(grpo, card, 40, planted="moving_cache private_pools")
    assert late[0] > early[0] and late[1] > early[1]


@pytest.mark.parametrize(
    ("model", "length", "options"),
    [
        ("Qwen/Qwen3-8B", 2048, dict(lora_r=16, micro_batch_tokens=8192)),
        ("Qwen/Qwen3-8B", 8193, dict(lora_r=16, recompute=True, micro_batch_tokens=8193)),
        ("Qwen/Qwen3-8B", 2048, dict(lora_r=16, quantize="nf4", memory_limit="12GiB", micro_batch_tokens=None)),
        ("Qwen/Qwen3-8B", 2048, dict(ranks=2, zero=3, micro_batch_tokens=None)),
        ("Qwen/Qwen2.5-1.5B-Instruct", 1024, dict(micro_batch_tokens=4096)),
        ("Qwen/Qwen3-0.6B", 2048, dict(lora_r=16, micro_batch_tokens=16384)),
        ("Qwen/Qwen3-0.6B", 200, dict(lora_r=16, task="grpo", reward="length:3", micro_batch_tokens=4096)),
    ],
    ids=["8b-lora", "8b-long", "8b-qlora", "8b-zero3", "1.5b-full", "0.6b-lora", "0.6b-grpo"],
)
def test_the_planned_peak_is_within_5_percent_of_the_allocators(model, length, options, job, card, published):
    (job["model"] / "config.json").write_text(json.dumps(published(model)))
    if options.get("task"):
        write_rows(job["data"], [dict(prompt=f"{n:02}" * (length // 2)) for n in range(32)])
        job |= dict(global_batch_size=32, max_completion_length=4)
    else:
        write_rows(job["data"], [dict(input_ids=[3 + n] * length) for n in range(16)])
        job |= dict(global_batch_size=16, max_length=length)
    # Stop before the export, which would be gigabytes of zeros. Offloading would use up this machine's RAM.
    job |= options | NO_OFFLOADING | dict(max_restarts=0)
    card.run("train", **job, status=1, card=dict(planted="killed", count=options.get("ranks", 1)))
    predicted = plan_of(job)["predicted"]
    assert predicted["peak_memory_bytes"] == approx(reserved(job)[-1], rel=0.05)
    assert reserved(job)[-1] <= predicted["memory"]["device"]["needed"]
    if "ranks" in options or "memory_limit" in options:
        return
    described = json.loads(braid("plan", **job | dict(device=None), hardware="H100", json=True).stdout)
    assert described["peak_memory_bytes"] == approx(reserved(job)[-1], rel=0.05)


def test_communicator_memory_is_measured_and_planned_for(job, card, published, tmp_path):
    (job["model"] / "config.json").write_text(json.dumps(published("Qwen/Qwen3-0.6B")))
    write_rows(job["data"], [dict(input_ids=[3 + n] * 2048) for n in range(8)])
    job |= NO_OFFLOADING | dict(lora_r=16, global_batch_size=8, micro_batch_tokens=None, max_steps=2, zero=0)
    plans = []
    for taken in (300, 5000):
        job["output_dir"] = tmp_path / str(taken)
        card.run("train", **job, card=dict(count=2, mib=10240, nccl_mib=taken))
        plans.append(plan_of(job))
    limits = [plan["predicted"]["memory"]["device"]["limit"] for plan in plans]
    assert limits[0] == 8.5 * GIB and 4 * GIB < limits[1] < (10240 - 5000 - 520) << 20
    assert plans[0]["predicted"]["peak_memory_bytes"] > limits[1] > reserved(job)[-1]


def test_too_large_a_job_is_refused_before_it_loads(job, card):
    huge = dict(hidden_size=1 << 20, vocab_size=1 << 20)
    assert "the job does not fit" in card.run("train", **job, model_overrides=huge, lora_r=1, status=2).stderr
