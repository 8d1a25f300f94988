"""Snapshots in shared memory: their ownership, use on resume, and cleanup."""

import json
import os
import shutil
import signal
import stat
from contextlib import ExitStack

import pytest

from tests.support.models import edit_json
from tests.support.oracle import checkpoint_folder
from tests.support.processes import ENDLESS, ending, free_port, running, wait_until
from tests.support.programs import braid, command, refusal
from tests.support.saves import (
    assert_tidy,
    at_point,
    flip_a_bit,
    kill_job,
    leave_snapshots,
    record_of,
    result_of,
    snapshot_folder,
    steps_logged,
    steps_saved,
    undisturbed,
    with_mounts,
)


@pytest.fixture
def job(job):
    yield job | dict(snapshot_steps=1, save_steps=0)
    shutil.rmtree(snapshot_folder(job["output_dir"]), ignore_errors=True)


def pieces_saved(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.glob("checkpoints/*/*.safetensors")}


def test_snapshots_are_private_and_the_next_start_resumes_from_the_last_complete_one(job):
    out = job["output_dir"]
    leave_snapshots(job, 5)
    assert steps_saved(out) == [] and steps_logged(out) == 5
    segments = [snapshot_folder(out), *snapshot_folder(out).iterdir()]
    assert {stat.S_IMODE(path.stat().st_mode) for path in segments} == {0o700, 0o600}
    assert f"Resuming after step 4, from {snapshot_folder(out)}" in braid("train", **job).stderr
    assert result_of(out) == undisturbed(job)
    assert_tidy(out)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("ranks", [1, 2])
def test_the_launcher_writes_the_last_complete_snapshot_to_disk_when_a_worker_dies(ranks, job, tmp_path):
    out, job = job["output_dir"], job | dict(ranks=ranks)
    variables = at_point("slot half filled", "kill", tmp_path / "reached", 5)
    assert "Wrote the snapshot of step 4" in braid("train", **job, max_restarts=0, env=variables, status=1).stderr
    assert steps_saved(out) == [4]
    assert_tidy(out)
    assert f"from {checkpoint_folder(out, 4)}" in braid("train", **job).stderr
    assert result_of(out) == undisturbed(job)


@pytest.mark.sampled(6)
@pytest.mark.parametrize("point", ["piece begun", "piece marked", "manifest written", "committed"])
def test_a_killed_rescue_is_retried(point, job, tmp_path):
    leave_snapshots(job, 5)
    with running(
        command("train", **job), at_point(point, "kill-job", tmp_path / "reached"), start_new_session=True
    ) as launcher:
        assert ending(launcher)[0] == -signal.SIGKILL
    assert "Resuming after step 4" in braid("train", **job).stderr
    assert result_of(job["output_dir"]) == undisturbed(job)
    assert_tidy(job["output_dir"])


@pytest.mark.sampled(2)
@pytest.mark.parametrize("kind", ["safetensors", "json"])
def test_a_corrupt_snapshot_falls_back_to_the_disk_checkpoint(kind, job):
    out, job = job["output_dir"], job | dict(save_steps=2)
    leave_snapshots(job, 4)
    (mark,) = snapshot_folder(out).glob("*.json")
    assert json.loads(mark.read_text())["step"] == 3 and steps_saved(out) == [2]
    flip_a_bit(mark.with_suffix(f".{kind}"))
    said = braid("train", **job).stderr
    assert "Resuming after step 2" in said and ("snapshot of step 3 is damaged" in said or kind == "json")
    assert result_of(out) == undisturbed(job)


def test_a_complete_snapshot_replaces_a_damaged_checkpoint(job, tmp_path):
    out, job = job["output_dir"], job | dict(save_steps=4, save_total_limit=0)
    with running(
        command("train", **job), at_point("slot unmarked", "hang", tmp_path / "hung", 5), start_new_session=True
    ) as launcher:
        wait_until(lambda: (tmp_path / "hung").exists() and steps_saved(out) == [4])
        kill_job(launcher)
    flip_a_bit(checkpoint_folder(out, 4) / "rank-00000.safetensors")
    said = braid("train", **job).stderr
    assert "step-000004 is damaged" in said and "Resuming after step 4, from /dev/shm" in said
    braid("eval", model=checkpoint_folder(out, 4), data=job["data"])
    assert result_of(out) == undisturbed(job)


def test_a_snapshot_is_not_used_for_a_folder_with_another_history(job):
    out = job["output_dir"]
    leave_snapshots(job, 5)
    assert "seed was 42" in refusal("train", **job, seed=1)
    assert snapshot_folder(out).exists()
    # Simulate a run that was restarted from the beginning on another machine and killed there.
    (out / "metrics.jsonl").write_text((out / "metrics.jsonl").read_text().splitlines(keepends=True)[0])
    assert "Resuming" not in braid("train", **job).stderr
    assert result_of(out) == undisturbed(job)

    shutil.rmtree(out)
    leave_snapshots(job, 5)
    shutil.rmtree(out)
    assert "Resuming" not in braid("train", **job).stderr
    assert_tidy(out)


def test_only_stale_snapshots_are_cleared(job, tmp_path):
    folders = gone, old, fresh, live = [tmp_path / name for name in ("gone", "old", "fresh", "live")]
    for folder in (gone, old, fresh):
        leave_snapshots(job | dict(output_dir=folder), 3)
    with running(command("train", **job | ENDLESS | dict(output_dir=live, threads=1))) as other:
        wait_until(lambda: steps_logged(live) > 2)
        shutil.rmtree(gone)
        os.utime(snapshot_folder(old), (0, 0))
        braid("train", **job)
        assert [snapshot_folder(folder).exists() for folder in folders] == [False, False, True, True]
        other.terminate()
        assert ending(other)[0] == 75
    assert steps_saved(old) == [2] and steps_saved(fresh) == []
    assert_tidy(live)
    shutil.rmtree(snapshot_folder(fresh))


def test_a_folder_that_others_can_write_to_is_not_used(job):
    snapshot_folder(job["output_dir"]).mkdir()
    snapshot_folder(job["output_dir"]).chmod(0o777)
    assert "is not a folder that is private to this user" in braid("train", **job).stderr
    assert not list(snapshot_folder(job["output_dir"]).iterdir())


def test_saves_go_straight_to_disk_with_too_little_shared_memory(job, tmp_path):
    out, job = job["output_dir"], job | dict(ranks=2, save_steps=4, save_total_limit=0)
    words = with_mounts([["-t", "tmpfs", "-o", "size=1m", "small", "/dev/shm"]], command("train", **job))
    with running(words, at_point("piece begun", "kill", tmp_path / "reached", 6)) as launcher:
        status, said = ending(launcher)
    assert status == 0 and "snapshots go straight to disk, for lack of shared memory" in said
    assert "Resuming after step 5" in said
    assert result_of(out) == undisturbed(job)
    assert steps_saved(out) == [4, 5, 8, 9]


def test_snapshot_memory_is_planned_and_dropped_to_fit_the_limit(job):
    def plan(**options):
        answer = braid("plan", json=True, **job | options)
        return json.loads(answer.stdout), answer.stderr

    leave_snapshots(job | dict(ranks=2), 2)
    slots = [path.stat().st_size for path in snapshot_folder(job["output_dir"]).glob("*rank-00000*.safetensors")]
    assert plan(ranks=2)[0]["memory"]["device"]["snapshots"] == pytest.approx(sum(slots), rel=0.05)

    large = dict(model_overrides=dict(vocab_size=1_000_000), init="random", offload_optimizer="disk")
    (without, _), (with_them, _) = plan(**large, snapshot_steps=0), plan(**large)
    assert with_them["peak_memory_bytes"] - without["peak_memory_bytes"] > 2 * 12 * 60_000_000
    limited, said = plan(**large, memory_limit=without["memory"]["device"]["needed"] + (64 << 20))
    assert limited["fits"] and limited["memory"]["device"]["snapshots"] == 0 and "no layout has room" in said


@pytest.mark.sampled(3)
@pytest.mark.parametrize("ranks, point", [(1, "piece begun"), (2, "piece begun"), (2, "manifest written")])
def test_a_slow_disk_saves_the_scheduled_step_and_blocks_no_snapshot(ranks, point, job, tmp_path):
    job |= dict(ranks=ranks, max_steps=30, save_steps=10, save_total_limit=0)
    braid("train", **job | dict(output_dir=tmp_path / "plain", snapshot_steps=0))
    (tmp_path / "slow").touch()
    braid("train", **job, env=at_point(point, "slow", tmp_path / "slow"))
    assert pieces_saved(job["output_dir"]) == pieces_saved(tmp_path / "plain")

    shutil.rmtree(job["output_dir"])
    with running(
        command("train", **job), at_point(point, "hang", tmp_path / "hung"), start_new_session=True
    ) as launcher:
        wait_until(lambda: steps_logged(job["output_dir"]) == 20)
        kill_job(launcher)
    assert "Resuming after step 19" in braid("train", **job).stderr
    assert steps_saved(job["output_dir"]) == [10, 19, 20, 30]
    assert pieces_saved(job["output_dir"]).items() >= pieces_saved(tmp_path / "plain").items()


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    "layout", [{}, dict(offload_optimizer="disk"), dict(ranks=2, zero=2, zero_quantized_gradients=True)]
)
def test_the_next_update_waits_for_a_slow_copy(layout, job, tmp_path):
    job |= layout | dict(max_steps=3, save_steps=1, save_total_limit=0)
    braid("train", **job | dict(output_dir=tmp_path / "plain"))
    (tmp_path / "slow").touch()
    braid("train", **job, env=at_point("slot unmarked", "slow", tmp_path / "slow"))
    assert pieces_saved(job["output_dir"]) == pieces_saved(tmp_path / "plain")
    assert record_of(job["output_dir"])["saving"]["saves"] == 3


def test_checkpoints_are_staged_in_memory_automatically_on_a_slow_disk(job, tmp_path):
    job |= dict(snapshot_steps=None, save_steps=2, threads=1)
    cache = dict(BRAID_HOME=tmp_path / "cache")
    braid("plan", **job, env=cache)
    (figures,) = (tmp_path / "cache").rglob("*.json")
    for rate, slots in ((1e9, 0), (1e5, 1)):
        edit_json(figures, disk_write_bandwidth=rate)
        variables = at_point("piece synced", "kill", tmp_path / f"reached-{slots}", 2)
        said = braid("train", **job, resume="never", overwrite_output_dir=True, env=cache | variables).stderr
        assert record_of(job["output_dir"])["plan"]["snapshot_slots"] == slots
        assert f"Resuming after step {4 if slots else 2}" in said
    assert result_of(job["output_dir"]) == undisturbed(job)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("survivors, resumed", [([0, 1], 5), ([0], 3), ([1], 3)])
def test_a_multi_node_snapshot_is_used_only_if_every_shard_survives(survivors, resumed, job, tmp_path):
    out = job["output_dir"]
    job |= dict(nnodes=2, master_addr="127.0.0.1", zero=3, save_steps=3)
    memories = [tmp_path / f"memory-{node}" for node in (0, 1)]

    def start(stack, variables):
        words = command("train", **job, master_port=free_port())
        for node, memory in enumerate(memories):
            memory.mkdir(exist_ok=True)
            own = with_mounts([["--bind", memory, "/dev/shm"]], [*words, f"--node-rank={node}"])
            yield stack.enter_context(running(own, variables(node), start_new_session=True))

    with ExitStack() as stack:
        nodes = list(start(stack, lambda node: at_point("slot filled", "hang", tmp_path / f"hung-{node}", 6)))
        wait_until(lambda: len(list(tmp_path.glob("hung-*"))) == 2)
        for node in nodes:
            node.send_signal(signal.SIGSTOP)
        for node in nodes:
            kill_job(node)
    for node in {0, 1} - set(survivors):
        shutil.rmtree(memories[node])
    with ExitStack() as stack:
        statuses, said = zip(*map(ending, list(start(stack, lambda node: {}))), strict=True)
    assert statuses == (0, 0) and f"Resuming after step {resumed}," in said[0], said
    assert result_of(out)[0] == undisturbed(job | dict(nnodes=None, master_addr=None, ranks=2))[0]
    assert not list(out.rglob("*.partial")) and not [path for memory in memories for path in memory.glob("braid-*")]
