"""Offloading cases beyond the layout sweep: large shards, disk I/O modes and disk failures."""

import os
import resource
import subprocess
from pathlib import Path

import pytest

from tests.support.layouts import THREE_STEPS, assert_same_result, exported, request, train_in_process
from tests.support.models import make_model
from tests.support.oracle import assert_tensors_close, checkpoint_tensors, metrics
from tests.support.processes import ending, running, wait_until, workers_once_training
from tests.support.programs import BUILD, braid, command, refusal

ON_DISK = dict(offload_activations="disk", offload_optimizer="disk", offload_params="disk")
NO_RING = dict(LD_PRELOAD=BUILD / "tests" / "libno_ring_shim.so")


@pytest.fixture(scope="module")
def wide_job(tmp_path_factory, data):
    """A job whose embedding and head each span many optimizer update slices and many disk requests."""
    model = make_model(tmp_path_factory.mktemp("wide"), "llama3", vocab_size=17_500, num_hidden_layers=3)
    return THREE_STEPS | dict(model=model, data=data, global_batch_size=6, learning_rate=1e-3, weight_decay=0.1)


@pytest.mark.threads
def test_gradients_are_exact_while_every_buffer_is_reused(wide_job, tmp_path):
    cases = [
        (1, {}),
        (1, ON_DISK),
        (2, dict(zero=2, offload_optimizer="host")),
        (2, dict(zero=0, offload_optimizer="disk", offload_params="host")),
        (3, dict(zero=3, offload_params="disk")),
    ]
    job = wide_job | dict(micro_batch_tokens=1)
    train_in_process(
        *(
            request(ranks, job | layout | dict(output_dir=tmp_path / str(index)), stress_seed=index)
            for index, (ranks, layout) in enumerate(cases)
        )
    )
    for index in range(1, len(cases)):
        assert_same_result(tmp_path / str(index), tmp_path / "0")


@pytest.mark.sampled(2)
@pytest.mark.parametrize("moments", ["bf16", "int8"])
def test_slices_round_as_whole_shards_do_also_after_a_resume(moments, wide_job, tmp_path):
    job = wide_job | dict(precision="bf16", optimizer_state_dtype=moments, micro_batch_tokens=10_000)
    first = tmp_path / "disk/checkpoints/step-000001"
    train_in_process(
        request(1, job | dict(output_dir=tmp_path / "device")),
        request(1, job | ON_DISK | dict(output_dir=tmp_path / "disk")),
        request(1, job | ON_DISK | dict(output_dir=tmp_path / "resumed", resume=first)),
    )
    for name in ("disk", "resumed"):
        for kind in ("weights", "second_moments"):
            assert_tensors_close(*(checkpoint_tensors(tmp_path / run, 3, kind) for run in (name, "device")), 0)


def test_threads_take_over_where_io_uring_is_forbidden_and_say_so(job, tmp_path):
    job |= ON_DISK | THREE_STEPS
    said = braid("train", **job | dict(output_dir=tmp_path / "threads"), env=NO_RING).stderr
    assert "threads do its reads and writes (io_uring: Operation not permitted)" in said
    braid("train", **job)
    assert_tensors_close(exported(tmp_path / "threads"), exported(job["output_dir"]), 0)


def scratch_file_of(pid):
    def is_scratch(link):
        try:
            return ".braid-offload-" in link.readlink().name
        except FileNotFoundError:
            return False

    return next(filter(is_scratch, Path(f"/proc/{pid}/fd").iterdir()))


def test_the_file_bypasses_the_page_cache_and_is_removed_with_its_process(job, tmp_path):
    folder = tmp_path / "scratch"
    with running(command("train", **job | ON_DISK, offload_dir=folder, max_steps=10**6, save_steps=0)) as process:
        link = scratch_file_of(workers_once_training(job["output_dir"])[0])
        assert link.readlink().parent == folder
        flags = int((link.parents[1] / "fdinfo" / link.name).read_text().split("flags:")[1].split()[0], 8)
        process.kill()
        said = ending(process)[1]
    assert bool(flags & os.O_DIRECT) != ("no O_DIRECT" in said or "is in memory" in said)
    assert not list(folder.iterdir())


@pytest.mark.sampled(2)
@pytest.mark.parametrize("env", [{}, NO_RING], ids=["ring", "threads"])
def test_a_disk_that_fails_mid_run_is_named_and_the_run_resumes(env, job, tmp_path):
    out = job["output_dir"]
    job |= ON_DISK | dict(max_steps=600, save_steps=2, lr_scheduler_type="constant", save_total_limit=0)
    with running(command("train", **job, offload_dir=tmp_path / "failing"), env) as process:
        wait_until((out / "checkpoints/step-000002").exists)
        # This file size limit is larger than a checkpoint file but smaller than the offloaded state.
        resource.prlimit(workers_once_training(out)[0], resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))
        status, said = ending(process)
    assert status == 1 and f"offload_dir: cannot write in {tmp_path / 'failing'}" in said

    last = max((out / "checkpoints").glob("step-??????"))
    step = int(last.name.removeprefix("step-")) + 2
    for name, resume in (("resumed", last), ("undisturbed", None)):
        with running(command("train", **job | dict(output_dir=tmp_path / name), resume=resume)):
            wait_until((tmp_path / name / f"checkpoints/step-{step:06}").exists)
    assert_tensors_close(*(checkpoint_tensors(tmp_path / name, step) for name in ("resumed", "undisturbed")), 0)


def test_a_full_disk_shows_before_the_first_step(job, tmp_path):
    words = command("train", **job | ON_DISK, offload_dir=tmp_path / "full")
    braid("plan", **job, offload_dir=tmp_path / "full")
    result = subprocess.run(
        words,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000)),
    )
    assert result.returncode == 1 and "offload_dir: cannot take" in result.stderr
    assert not (job["output_dir"] / "run.json").exists()


def test_options_that_would_do_nothing_are_refused_or_warned_of(job, tmp_path):
    off = dict.fromkeys(ON_DISK, "none")
    assert "offload_dir has no effect" in refusal("train", **job | off, offload_dir=tmp_path)
    assert "no effect with recompute false" in refusal("train", **job, recompute=False, recompute_blocks=1)
    assert "host_memory_limit has no effect on CPU" in refusal("train", **job, host_memory_limit="1GiB")
    assert "saves no memory" in braid("train", **job, offload_optimizer="host", max_steps=1).stderr
    assert len(metrics(job["output_dir"])) == 1
