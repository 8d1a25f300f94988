"""Restarts, stops and a full disk, under Braid's own launcher."""

import os
import shlex
import shutil
import signal
import time

import pytest

from tests.support.processes import ENDLESS, ending, is_alive, running, wait_until, worker, workers_once_training
from tests.support.programs import braid, command, json_lines, refusal, write_rows
from tests.support.saves import (
    assert_tidy,
    at_point,
    children_of,
    record_of,
    result_of,
    steps_logged,
    steps_saved,
    undisturbed,
    with_mounts,
)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_stopped_worker_is_killed_and_started_again(ranks, job, tmp_path):
    job |= dict(ranks=ranks, snapshot_steps=1, heartbeat_timeout=3)
    with running(command("train", **job), at_point("slot marked", "hang", tmp_path / "reached", 4)) as launcher:
        wait_until((tmp_path / "reached").exists)
        pids = record_of(job["output_dir"])["pids"]
        os.kill(pids[-1], signal.SIGSTOP)
        status, said = ending(launcher)
    assert status == 0 and f"rank {ranks - 1} is frozen" in said and "restart 1 of 3" in said, said
    assert not any(map(is_alive, pids))
    assert result_of(job["output_dir"]) == undisturbed(job)


def test_an_evaluation_that_hangs_is_ended(job, tmp_path):
    job |= dict(eval_data=job["data"], eval_steps=2, save_steps=1, max_steps=3, step_timeout="3s")
    said = braid("train", **job, env=at_point("evaluating", "hang", tmp_path / "reached")).stderr
    assert "hung while evaluating step 2" in said and "Wrote the model" in said


def test_a_stop_does_not_wait_for_an_evaluation(job, tmp_path):
    job |= dict(eval_data=job["data"], eval_steps=1, max_steps=2)
    held = tmp_path / "held"
    held.touch()
    with running(command("train", **job), at_point("evaluating", "wait", held)) as launcher:
        os.kill(workers_once_training(job["output_dir"])[0], signal.SIGTERM)
        held.unlink()
        assert ending(launcher)[0] == 75
    evaluations = job["output_dir"] / "eval.jsonl"
    assert not evaluations.exists() or not evaluations.read_text()
    braid("train", **job)
    assert [line["step"] for line in json_lines(evaluations.read_text())] == [1, 2]


@pytest.mark.sampled(2)
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_step_that_hangs_despite_a_live_heartbeat_is_ended(ranks, job, tmp_path):
    job |= dict(ranks=ranks, snapshot_steps=1, step_timeout="3s")
    said = braid("train", **job, env=at_point("slot filled", "hang", tmp_path / "reached", 4)).stderr
    assert "hung while training step 5" in said and "Resuming after step 3" in said
    assert result_of(job["output_dir"]) == undisturbed(job)


def test_restarts_end_at_max_restarts(job):
    out = job["output_dir"]
    with running(command("train", **job | ENDLESS, snapshot_steps=1, max_restarts=2)) as launcher:
        killed = []
        for _ in range(3):
            wait_until(lambda killed=killed: workers_once_training(out)[0] not in killed)
            killed += record_of(out)["pids"]
            reached = steps_logged(out)
            wait_until(lambda reached=reached: steps_logged(out) > reached + 2)
            os.kill(killed[-1], signal.SIGKILL)
        status, said = ending(launcher)
    assert status == 1 and said.count("Starting the workers again") == 2 and "giving up after 2 restarts" in said
    assert steps_saved(out)[-1] >= steps_logged(out) - 1
    assert_tidy(out)


@pytest.mark.parametrize("ranks", [1, 2])
def test_bad_input_and_a_diverged_run_are_not_tried_again(ranks, job, tmp_path):
    bad = write_rows(tmp_path / "bad.jsonl", [{"input_ids": "words"}])
    assert refusal("train", **job | dict(data=bad), ranks=ranks).count("bad.jsonl:1") == 1
    said = braid("train", **job | dict(learning_rate=1e9, max_steps=50, precision="fp16"), ranks=ranks, status=1).stderr
    assert "not finite" in said and "Starting the workers again" not in said


def test_a_restart_never_replaces_its_own_run(job, tmp_path):
    job |= dict(snapshot_steps=1, resume="never", overwrite_output_dir=True)
    for attempt in range(2):
        said = braid("train", **job, env=at_point("slot marked", "kill", tmp_path / f"reached-{attempt}", 4)).stderr
        assert said.count("Resuming") == 1 and "Resuming after step 4" in said

    expected = result_of(job["output_dir"])
    job["data"] = shutil.copy(job["data"], tmp_path)
    with running(command("train", **job), at_point("slot marked", "hang", tmp_path / "hung", 4)) as launcher:
        wait_until((tmp_path / "hung").exists)
        write_rows(tmp_path / "rows.jsonl", [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}])
        os.kill(record_of(job["output_dir"])["pids"][0], signal.SIGKILL)
        status, said = ending(launcher)
    assert status == 0 and "Resuming after step 4" in said
    assert result_of(job["output_dir"]) == expected


def test_max_restarts_is_warned_of_where_it_has_no_effect(job):
    with worker(0, 1, 1, job | dict(max_restarts=2, max_steps=1)) as alone:
        status, said = ending(alone)
    assert status == 0 and "max_restarts has no effect under another launcher" in said


@pytest.mark.parametrize("whom", ["launcher", "worker"])
def test_sigusr1_saves_at_the_steps_end(whom, job):
    out = job["output_dir"]
    with running(command("train", **job | ENDLESS, ranks=2, snapshot_steps=5)) as launcher:
        pids = workers_once_training(out)
        os.kill(launcher.pid if whom == "launcher" else pids[1], signal.SIGUSR1)
        assert ending(launcher)[0] == 75
    assert steps_saved(out) == [steps_logged(out)] and record_of(out)["status"] == "stopped"
    assert_tidy(out)


def test_max_runtime_counts_from_each_commands_start(job):
    out = job["output_dir"]
    for step in (1, 2):
        assert "at max_runtime" in braid("train", **job, max_runtime="0.01s", status=75).stderr
        assert steps_saved(out)[-1] == steps_logged(out) == step
    braid("train", **job, max_runtime="01:00:00")
    assert result_of(out) == undisturbed(job)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("whom", ["launcher", "worker"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_second_signal_stops_at_once(number, whom, job, tmp_path):
    with running(
        command("train", **job | ENDLESS), at_point("piece written", "hang", tmp_path / "reached")
    ) as launcher:
        (pid,) = workers_once_training(job["output_dir"])
        os.kill(launcher.pid if whom == "launcher" else pid, number)
        wait_until((tmp_path / "reached").exists)
        time.sleep(0.6)
        os.kill(launcher.pid if whom == "launcher" else pid, number)
        status, said = ending(launcher)
    assert status == 128 + number and "Starting the workers again" not in said and not is_alive(pid)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_stop_before_the_first_step_loses_nothing(ranks, job):
    with running(command("train", **job | ENDLESS, ranks=ranks)) as launcher:
        wait_until(lambda: len(children_of(launcher.pid)) == ranks)
        launcher.terminate()
        assert ending(launcher)[0] == 75


@pytest.mark.parametrize("snapshot_steps", [0, 1])
def test_a_disk_with_no_room_to_spare_is_enough_to_recover_on(snapshot_steps, job, tmp_path):
    disk, out = tmp_path / "disk", tmp_path / "disk" / "out"
    disk.mkdir()
    job |= dict(output_dir=out, max_steps=12, save_steps=4, save_total_limit=1, snapshot_steps=snapshot_steps)
    script = f"""
        {shlex.join(command("train", **job))} &
        until [ -e {tmp_path}/hung ] && [ $(wc -l < {out}/metrics.jsonl) = 12 ]; do sleep 0.01; done
        kill -9 $(cat /proc/$!/task/$!/children)
        wait $!
    """
    # The disk has room for just two checkpoints and the logs.
    words = with_mounts([["-t", "tmpfs", "-o", "size=1700k", "small", disk]], ["bash", "-ec", script])
    with running(words, at_point("piece synced", "hang", tmp_path / "hung", 2)) as shell:
        status, said = ending(shell)
    assert status == 0 and f"Resuming after step {11 if snapshot_steps else 4}," in said and "needs" not in said, said


@pytest.mark.sampled(2)
@pytest.mark.parametrize("snapshot_steps", [0, 1])
def test_a_disk_that_fills_ends_the_run_with_its_last_checkpoint_whole(snapshot_steps, job, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    job |= dict(max_steps=12, save_steps=3, snapshot_steps=snapshot_steps)
    train = shlex.join(command("train", **job | dict(output_dir=disk / "out")))
    other = shlex.join(command("train", **job | dict(output_dir=disk / "other", max_steps=1)))
    (tmp_path / "held").touch()
    script = f"""
        {train} 2> {tmp_path}/said &
        until [ -e {disk}/out/checkpoints/step-000003 ]; do sleep 0.01; done
        head -c $(($(df --output=avail -B1 {disk} | tail -1) - 100000)) /dev/zero > {disk}/ballast
        rm {tmp_path}/held
        wait $! && exit 9 || [ $? = 1 ]
        rm {disk}/ballast
        # Another container's run, which cannot see this disk, leaves the snapshot alone.
        unshare --mount bash -c 'mount -t tmpfs other {disk}; "$@"' - {other} 2> /dev/null
        {train}
        cp -r {disk}/out {job["output_dir"]}
    """
    words = with_mounts([["-t", "tmpfs", "-o", "size=8m", "small", disk]], ["bash", "-ec", script])
    with running(words, at_point("committed", "wait", tmp_path / "held")) as shell:
        status, said = ending(shell)
    first = (tmp_path / "said").read_text()
    assert status == 0 and "Resuming after step" in said and "damaged" not in said, first + said
    assert "bytes, and its disk has" in first or "No space left on device" in first
    assert ("the last snapshot stays in /dev/shm" in first) == ("from /dev/shm" in said) == bool(snapshot_steps), said
    assert result_of(job["output_dir"]) == undisturbed(job)
