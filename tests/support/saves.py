"""Helpers that interrupt runs while they save, and read the files left behind."""

import json
import os
import shlex
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
import xxhash

from tests.support.oracle import metrics
from tests.support.processes import ending, is_alive, running, wait_until
from tests.support.programs import BUILD, braid, command


def result_of(folder):
    """Returns everything in a run's result that does not depend on timing."""
    timeless = [
        {key: line[key] for key in line if key not in ("step_seconds", "peak_memory_bytes")} for line in metrics(folder)
    ]
    evaluations = metrics(folder, "eval.jsonl") if (folder / "eval.jsonl").exists() else None
    return next(folder.glob("*.safetensors")).read_bytes(), timeless, evaluations


def undisturbed(job):
    """Returns the result of the same run without checkpointing, made in a sibling folder."""
    folder = job["output_dir"].with_name("undisturbed")
    braid("train", **job | dict(output_dir=folder, save_steps=0, snapshot_steps=0))
    return result_of(folder)


def record_of(folder):
    return json.loads((folder / "run.json").read_text())


def steps_logged(folder):
    log = folder / "metrics.jsonl"
    return log.read_text().count("\n") if log.exists() else 0


def steps_saved(folder):
    return sorted(int(path.name[5:]) for path in folder.glob("checkpoints/step-??????"))


def snapshot_folder(folder):
    """The snapshot folder, named as docs/checkpoints.md describes."""
    return Path(f"/dev/shm/braid-{os.geteuid()}-{xxhash.xxh3_64_hexdigest(str(folder.resolve()).encode())}")


def assert_tidy(folder):
    assert not list(folder.rglob("*.partial")) and not snapshot_folder(folder).exists()


def flip_a_bit(path):
    contents = bytearray(path.read_bytes())
    contents[len(contents) // 2] ^= 1
    path.write_bytes(contents)


def at_point(point, action, file, visit=1):
    """The environment variables for points_shim."""
    shim = BUILD / "tests" / "libpoints_shim.so"
    return dict(LD_PRELOAD=shim, POINT=point, POINT_ACTION=action, POINT_FILE=file, POINT_VISIT=visit)


def children_of(pid):
    with suppress(OSError):
        return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]
    return []


def kill_job(launcher):
    """Kills a job that was started in its own session."""
    workers = children_of(launcher.pid)
    os.killpg(launcher.pid, signal.SIGKILL)
    launcher.wait()
    wait_until(lambda: not any(map(is_alive, workers)))


def leave_snapshots(job, step):
    """Kills the job just as one rank has copied that step, so the previous step is the last complete snapshot."""
    proof = job["output_dir"].with_name(f"{job['output_dir'].name}-killed")
    variables = at_point("slot filled", "kill-job", proof, step)
    with running(command("train", **job), variables, start_new_session=True) as launcher:
        assert ending(launcher)[0] == -signal.SIGKILL
    proof.unlink()


def with_mounts(mounts, words):
    """Returns a command that first runs `mount` with each of these arguments, in a private mount namespace."""
    unshare = ["unshare", "--map-root-user", "--mount", "bash", "-ec"]
    script = "".join(f"mount {shlex.join(map(str, mount))}; " for mount in mounts)
    trial = subprocess.run([*unshare, script], capture_output=True, text=True)
    if trial.returncode != 0:
        pytest.skip(f"no namespaces here: {trial.stderr}")
    return [*unshare, script + 'exec "$@"', "-", *words]
