"""The plan and memory limits, checked against real training processes."""

import json
import shlex
import subprocess

import pytest
from pytest import approx

from tests.support.layouts import assert_same_result, plan_of
from tests.support.models import make_model
from tests.support.oracle import metrics
from tests.support.processes import isolated, largest_peak_bytes
from tests.support.programs import NO_GENERATED_GEMMS, braid, command, refusal, write_rows

pytestmark = pytest.mark.counts_memory

MIB = 1 << 20


@pytest.fixture(scope="module")
def big_job(tmp_path_factory):
    """A job with 300 MiB of training state."""
    root = tmp_path_factory.mktemp("big")
    model = make_model(
        root / "model",
        hidden_size=384,
        intermediate_size=1024,
        num_hidden_layers=10,
        vocab_size=8000,
        initializer_range=0.05,
    )
    ids = [list(range(first, first + 128)) for first in range(6, 12)]
    data = write_rows(root / "rows.jsonl", [dict(input_ids=row, labels=row) for row in ids])
    return dict(model=model, data=data, global_batch_size=2, max_steps=1, learning_rate=1e-3, shuffle=False)


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    "options",
    [{}, dict(ranks=2, zero=3, recompute=True), dict(lora_r=8, quantize="nf4", offload_activations="disk")],
    ids=json.dumps,
)
def test_the_plan_matches_training_and_its_measured_peak(options, big_job, tmp_path):
    job = big_job | options | dict(output_dir=tmp_path)
    planned = json.loads(braid("plan", **job, json=True, env=NO_GENERATED_GEMMS).stdout)
    assert largest_peak_bytes(**job) == approx(planned["peak_memory_bytes"], rel=0.05)
    ran = plan_of(tmp_path)
    assert ran["predicted"]["peak_memory_bytes"] == planned["peak_memory_bytes"]
    assert all(
        ran[name] == planned["options"][name]
        for name in ran.keys() & planned["options"].keys() - {"device", "kernels", "ranks", "threads"}
    )


@pytest.mark.sampled(2)
@pytest.mark.parametrize("options", [{}, dict(precision="bf16", lora_r=8, lora_dropout=0.1)], ids=["full", "lora"])
def test_the_portable_ops_keep_within_the_least_limit_that_fits(options, tmp_path):
    sizes = dict(hidden_size=256, intermediate_size=1024, num_attention_heads=8, vocab_size=16000)
    model = make_model(tmp_path / "model", **sizes, max_position_embeddings=1024)
    data = write_rows(tmp_path / "rows.jsonl", [dict(input_ids=list(range(6, 1006)))])
    job = options | dict(model=model, data=data, output_dir=tmp_path / "out", max_steps=1, kernels="portable")
    planned = json.loads(braid("plan", **job, json=True, env=NO_GENERATED_GEMMS).stdout)
    limit = planned["memory"]["device"]["needed"]
    assert 0.85 * limit < largest_peak_bytes(**job, memory_limit=limit) <= limit


@pytest.mark.slow
def test_a_limit_holds_through_loading_evaluating_saving_and_resuming(big_job, tmp_path):
    job = big_job | dict(max_steps=3, save_steps=1, save_total_limit=0, eval_data=big_job["data"], max_samples=6)
    free = largest_peak_bytes(**job, output_dir=tmp_path / "free")
    limit = free - 270 * MIB
    assert largest_peak_bytes(**job, output_dir=tmp_path / "tight", memory_limit=limit) <= limit
    assert plan_of(tmp_path / "tight")["offload_optimizer"] == "disk"
    assert_same_result(tmp_path / "tight", tmp_path / "free")
    resume = tmp_path / "free/checkpoints/step-000002"
    assert largest_peak_bytes(**job, output_dir=tmp_path / "resumed", memory_limit=limit, resume=resume) <= limit


@pytest.mark.sampled(2)
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_job_that_cannot_fit_is_refused_before_any_weight_loads(ranks, big_job, tmp_path):
    """The model's weights would take 25 GiB."""
    job = big_job | dict(init="random", model_overrides=dict(vocab_size=18_000_000), output_dir=tmp_path, save_steps=0)
    said = refusal("train", **job, lora_r=4, ranks=ranks, memory_limit="1GiB")
    assert "does not fit" in said and "memory_limit is 1.0 GiB" in said


def test_the_nearest_limit_is_named_and_train_says_what_it_chose(big_job, tmp_path):
    job = big_job | dict(output_dir=tmp_path)
    limit = refusal("train", **job, memory_limit="100MiB").split("--memory-limit ")[1].split()[0]
    said = braid("train", **job, memory_limit=limit).stderr
    assert "Memory is saved by" in said and "to the disk" in said and "Expect a peak of" in said
    assert metrics(tmp_path)[0]["peak_memory_bytes"] <= int(limit.removesuffix("MiB")) * MIB


def in_own_mounts(setup, job, tmp_path):
    script = f"{setup}\nexec {shlex.join(command('train', **job))}"
    return subprocess.run(isolated(script), capture_output=True, text=True, cwd=tmp_path)


def test_the_containers_limit_counts(big_job, tmp_path):
    setup = """mount -t tmpfs none /sys/fs/cgroup; cd /sys/fs/cgroup; mkdir memory
        echo 104857600 | tee memory.max memory/memory.limit_in_bytes"""
    result = in_own_mounts(setup, big_job | dict(output_dir=tmp_path / "out", memory_limit="8GiB"), tmp_path)
    assert result.returncode == 2 and "machine or container leaves it 90.0 MiB" in result.stderr


def test_room_for_checkpoints_and_for_offloading_counts(big_job, tmp_path):
    (tmp_path / "small").mkdir()
    setup = "mount -t tmpfs -o size=100m none small"
    result = in_own_mounts(setup, big_job | dict(output_dir=tmp_path / "small/out"), tmp_path)
    assert result.returncode == 2 and "checkpoints and the result need" in result.stderr
    assert "--save-steps 0" in result.stderr
    unsaved = big_job | dict(output_dir=tmp_path / "small/out", save_steps=0)
    result = in_own_mounts("mount -t tmpfs -o size=1m none small", unsaved, tmp_path)
    assert result.returncode == 2 and "the result needs" in result.stderr and "--save" not in result.stderr
    offloading = dict(output_dir=tmp_path / "out", offload_dir=tmp_path / "small", offload_optimizer="disk")
    result = in_own_mounts(setup, big_job | offloading, tmp_path)
    assert result.returncode == 2 and "offload_dir's disk leaves it 100.0 MiB" in result.stderr
