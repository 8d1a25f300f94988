"""The first real error stops every rank and is the one reported."""

import json
import os
import resource
import signal
import time

import pytest

from tests.support.processes import (
    ENDLESS,
    ending,
    free_port,
    is_alive,
    running,
    wait_until,
    worker,
    workers_once_training,
)
from tests.support.programs import braid, command, refusal, write_rows


def status_of(folder):
    return json.loads((folder / "run.json").read_text())["status"]


def small_files():
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("culprit", "save_steps", "stage"), [(1, 2, "saving step 2"), (0, 2, "saving step 2"), (0, 0, "exporting")]
)
def test_a_failed_write_on_one_rank_is_reported_by_all(culprit, save_steps, stage, job):
    port, job = free_port(), job | dict(zero=3, max_steps=3, save_steps=save_steps)
    limits = [dict(preexec_fn=small_files) if rank == culprit else {} for rank in (0, 1)]
    with worker(0, 2, port, job, **limits[0]) as first, worker(1, 2, port, job, **limits[1]) as second:
        for status, said in (ending(first), ending(second)):
            assert status == 1
            assert said.splitlines()[-1].startswith(f"braid: rank {culprit} failed while {stage}: ")
            assert said.endswith("cannot be written: File too large\n")
    assert status_of(job["output_dir"]) == "failed"
    if save_steps:
        # A slower rank must still find the folder, or its error would compete with the cause.
        (staged,) = job["output_dir"].glob("checkpoints/step-000002.*.partial")
        assert not (staged / f"rank-{culprit:05}.safetensors").exists()
    braid("train", **job)
    assert not list(job["output_dir"].rglob("*.partial"))


def test_a_checkpoint_that_cannot_be_read_is_not_taken_for_damaged(job):
    job |= dict(ranks=2, max_steps=2, save_steps=1)
    braid("train", **job)
    (job["output_dir"] / "model.safetensors").unlink()
    # A symlink to itself, which even root cannot open.
    piece = job["output_dir"] / "checkpoints/step-000002/rank-00001.safetensors"
    piece.unlink()
    piece.symlink_to(piece)
    assert "rank-00001.safetensors: cannot be read" in refusal("train", **job)
    assert piece.is_symlink()


def test_bad_input_is_shown_once_with_its_status(job, tmp_path):
    job["data"] = write_rows(tmp_path / "bad.jsonl", [{"input_ids": "words"}])
    (line,) = refusal("train", **job, ranks=3).splitlines()
    assert "failed while reading the data" in line and "bad.jsonl:1" in line


@pytest.mark.parametrize(
    ("change", "words"), [(dict(zero=2), "zero is 2 here"), (dict(output_dir="out"), "another job")]
)
def test_ranks_with_different_settings_are_refused(change, words, job, tmp_path):
    port = free_port()
    with worker(0, 2, port, job), worker(1, 2, port, job | change, cwd=tmp_path.parent) as second:
        status, said = ending(second)
    assert status == 2 and words in said


@pytest.mark.sampled(6)
@pytest.mark.parametrize(
    ("victim", "layout"),
    [(0, dict(ranks=3)), (2, dict(ranks=3)), (3, dict(ranks=4, pipeline_stages=2, sequence_parallel=2))],
)
@pytest.mark.parametrize(("how", "words"), [(signal.SIGKILL, "died"), (signal.SIGSTOP, "stopped responding")])
def test_a_dead_or_frozen_rank_is_named_and_none_is_left(how, words, victim, layout, job):
    with running(command("train", **job | ENDLESS | layout, zero=3, heartbeat_timeout=4, max_restarts=0)) as launcher:
        pids = workers_once_training(job["output_dir"])
        time.sleep(1)
        os.kill(pids[victim], how)
        status, said = ending(launcher)
    assert status == 1
    assert said.count(f"braid: rank {victim} {words} while training step") == 1
    assert "lost the connection" not in said
    assert not any(map(is_alive, pids))
    assert status_of(job["output_dir"]) == ("failed" if victim else "running")


def test_a_slow_rank_is_not_a_dead_one(job, tmp_path):
    os.mkfifo(tmp_path / "slow.jsonl")
    port, job = free_port(), job | dict(max_steps=1, heartbeat_timeout=2)
    with worker(0, 2, port, job) as first, worker(1, 2, port, job | dict(data=tmp_path / "slow.jsonl")) as second:
        with (tmp_path / "slow.jsonl").open("w") as pipe:
            time.sleep(5)
            pipe.write(job["data"].read_text())
        assert [ending(first)[0], ending(second)[0]] == [0, 0]


def test_workers_on_every_node_die_with_one_killed_launcher(job):
    words = command("train", **job | ENDLESS, ranks=2, nnodes=2, master_addr="127.0.0.1", master_port=free_port())
    with running([*words, "--node-rank=0"]) as first, running([*words, "--node-rank=1"]) as second:
        pids = workers_once_training(job["output_dir"])
        assert len(pids) == 2
        first.kill()
        wait_until(lambda: not any(map(is_alive, pids)))
        status, said = ending(second)
    assert status == 1 and "died while" in said
