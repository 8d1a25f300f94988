"""Training progress survives user mistakes, moved folders, kills and full disks."""

import os
import resource
import signal
import subprocess
import time

import pytest

from tests.support.oracle import checkpoint_folder, column, metrics, snapshot
from tests.support.processes import ending, running, wait_until
from tests.support.programs import braid, command, environment_with, refusal
from tests.support.saves import (
    assert_tidy,
    at_point,
    record_of,
    result_of,
    steps_logged,
    steps_saved,
    undisturbed,
    with_mounts,
)
from tests.support.tasks import make_policy, write_prompts


def test_the_old_run_is_deleted_only_after_the_new_one_takes_a_step(job, tmp_path):
    out = job["output_dir"]
    braid("train", **job, max_steps=2)
    before = snapshot(out)
    mistyped = dict(model=make_policy(tmp_path / "policy"), data=write_prompts(tmp_path / "prompts.jsonl"))
    mistyped |= dict(task="grpo", reward="exec:./no-such-grader", num_generations=2, max_completion_length=2)
    assert "no-such-grader" in braid("train", **job | mistyped, overwrite_output_dir=True, status=1).stderr
    assert snapshot(out) == before

    said = braid("train", **job, max_steps=3, lora_r=2, ranks=2, overwrite_output_dir=True).stderr
    (removed,) = [line for line in said.splitlines() if "Removed: " in line]
    assert "model.safetensors" in removed and "checkpoints/step-000002" in removed
    assert column(metrics(out), "step") == [1, 2, 3] and steps_saved(out) == [3]


def test_overwrite_output_dir_in_a_trl_config_deletes_nothing(job, tmp_path):
    out = job["output_dir"]
    braid("train", **job, max_steps=1)
    before = snapshot(out)
    config = tmp_path / "trl.yaml"
    config.write_text(f"model_name_or_path: {job['model']}\noutput_dir: {out}\noverwrite_output_dir: true\n")
    assert "holds another run" in refusal("train", config, data=job["data"], max_steps=1, precision="fp32")
    assert snapshot(out) == before


def test_a_requeued_job_that_overwrites_resumes(job):
    job |= dict(max_steps=2, resume="never", overwrite_output_dir=True)
    braid("train", **job, max_runtime=0.001, status=75)
    assert "Resuming after step 1" in braid("train", **job).stderr
    assert "Resuming" not in braid("train", **job).stderr


@pytest.mark.parametrize("overwrite", [None, True])
def test_going_back_to_a_checkpoint_keeps_the_later_ones(overwrite, job):
    out = job["output_dir"]
    job |= dict(max_steps=3, save_steps=1, save_total_limit=0)
    braid("train", **job)
    before = snapshot(out)
    said = refusal("train", **job, resume=checkpoint_folder(out, 1), overwrite_output_dir=overwrite)
    assert "step-000003, step-000002" in said and snapshot(out) == before


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "generation_config.json"])
def test_a_truncated_export_is_written_again(name, job):
    job |= dict(max_steps=1)
    braid("train", **job)
    path = job["output_dir"] / name
    whole = path.read_bytes()
    path.write_bytes(whole[:-10])
    said = braid("train", **job).stderr
    assert name in said and "Resuming after step 1" in said and path.read_bytes() == whole


@pytest.mark.sampled(2)
@pytest.mark.parametrize("snapshot_steps", [0, 1])
def test_a_run_keeps_writing_to_its_folder_after_it_is_moved(snapshot_steps, job, tmp_path):
    out, moved, gate = job["output_dir"], tmp_path / "out.old", tmp_path / "gate"
    job |= dict(max_steps=3, save_steps=1, snapshot_steps=snapshot_steps)
    gate.touch()
    with running(command("train", **job), at_point("piece written", "wait", gate)) as first:
        wait_until(lambda: list(out.glob("checkpoints/*/rank-*")))
        out.rename(moved)
        braid("train", **job, seed=1, lora_r=2)
        before = snapshot(out)
        gate.unlink()
        status, said = ending(first)
    assert status == 0 and f"Wrote the model to {moved}" in said, said
    assert snapshot(out) == before and result_of(moved) == undisturbed(job)
    assert record_of(moved)["status"] == "finished" and steps_saved(moved) == [2, 3]
    assert_tidy(out)


def test_a_restart_does_not_overwrite_the_run_that_has_taken_its_folders_name(job, tmp_path):
    out, moved, hung = job["output_dir"], tmp_path / "out.old", tmp_path / "hung"
    job |= dict(max_steps=1)
    with running(command("train", **job, overwrite_output_dir=True), at_point("export written", "hang", hung)) as first:
        wait_until(hung.exists)
        out.rename(moved)
        # Start times are recorded in whole seconds.
        time.sleep(2.2)
        braid("train", **job, seed=1)
        before = snapshot(out)
        os.kill(record_of(moved)["pids"][0], signal.SIGKILL)
        status, said = ending(first)
    assert status == 2 and "holds another run" in said and snapshot(out) == before


@pytest.mark.sampled(2)
@pytest.mark.parametrize("layout", [{}, dict(ranks=2, zero=3)])
def test_the_state_outlives_a_failed_export(layout, job, tmp_path):
    out, gate = job["output_dir"], tmp_path / "gate"
    job |= layout | dict(max_steps=2, save_steps=0)
    gate.touch()
    with running(command("train", **job), at_point("step ended", "wait", gate)) as run:
        wait_until(lambda: steps_logged(out) == 1)
        (out / "config.json").write_text("mine")
        gate.unlink()
        status, said = ending(run)
    assert status == 1 and "config.json" in said and "/proc/" not in said
    assert (out / "config.json").read_text() == "mine"
    (out / "config.json").unlink()
    assert "Resuming after step 2" in braid("train", **job).stderr
    assert result_of(out) == undisturbed(job)


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    "ranks, point, sign", [(1, "export written", "*/generation_config.json"), (2, "step ended", "metrics.jsonl")]
)
def test_the_state_outlives_a_disk_that_fills_before_the_export(ranks, point, sign, job, tmp_path):
    disk, gate = tmp_path / "disk", tmp_path / "gate"
    disk.mkdir()
    gate.touch()
    out = disk / "out"
    job |= dict(output_dir=out, max_steps=2, save_steps=0, ranks=ranks)
    # The disk has room for the export but not for a checkpoint.
    size = 2 * (job["model"] / "model.safetensors").stat().st_size + 200_000
    script = f"""
        "$@" & run=$!
        while [ ! -s {out}/{sign} ]; do kill -0 $run || exit 1; sleep 0.02; done
        cat /dev/zero > {disk}/filler; rm {gate}
        wait $run && exit 1
        rm {disk}/filler; "$@" && cp {out}/model.safetensors {tmp_path}
    """
    words = ["bash", "-c", script, "-", *command("train", **job)]
    words = with_mounts([["-t", "tmpfs", "-o", f"size={size}", "tmpfs", disk]], words)
    with running(words, at_point(point, "wait", gate)) as run:
        status, said = ending(run)
    assert status == 0 and "Resuming after step 2" in said, said
    assert (tmp_path / "model.safetensors").read_bytes() == undisturbed(job | dict(output_dir=tmp_path / "out"))[0]


def test_logs_that_cannot_be_written_do_not_end_a_run(job):
    job |= dict(max_steps=150, save_steps=0, lora_r=1, lora_target_modules="q_proj", max_length=8, global_batch_size=1)
    limit = 20_000
    run = subprocess.run(
        command("train", **job),
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert run.returncode == 0 and (job["output_dir"] / "adapter_model.safetensors").exists(), run.stderr
    assert run.stderr.count("without TensorBoard's events") == 1 and "metrics.jsonl lacks its last" in run.stderr


def test_a_full_braid_home_is_a_warning(job, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    words = ["bash", "-c", f'cat /dev/zero > {home}/filler; exec "$@"', "-", *command("train", **job, max_steps=2)]
    words = with_mounts([["-t", "tmpfs", "-o", "size=16k", "tmpfs", home]], words)
    run = subprocess.run(words, capture_output=True, text=True, env=environment_with(dict(BRAID_HOME=home)))
    assert run.returncode == 0 and "The tokenized data stays in memory" in run.stderr, run.stderr
    assert column(metrics(job["output_dir"]), "step") == [1, 2]


@pytest.mark.sampled(2)
@pytest.mark.parametrize("snapshot_steps", [0, 1])
def test_timed_saves_do_not_displace_step_checkpoints(snapshot_steps, job, tmp_path):
    out = job["output_dir"]
    job |= dict(max_steps=6, save_steps=5, save_total_limit=0, save_interval=0.001, snapshot_steps=snapshot_steps)
    variables = at_point("committed", "hang", tmp_path / "hung", 3)
    with running(command("train", **job), variables, start_new_session=True) as launcher:
        wait_until(lambda: (tmp_path / "hung").exists() or launcher.poll() is not None)
        os.killpg(launcher.pid, signal.SIGKILL)
    assert steps_saved(out) == [2, 3]
    braid("train", **job | dict(output_dir=tmp_path / "whole"))
    assert steps_saved(tmp_path / "whole") == [5, 6]
    assert "Resuming after step" in braid("train", **job).stderr
    assert result_of(out) == result_of(tmp_path / "whole")
