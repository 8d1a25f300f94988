"""SIGKILL at seeded random times. `./dev kills` runs this with many more kills."""

import os
import random
import shutil
import signal
import time
from collections import Counter
from contextlib import suppress

import pytest

from tests.support.processes import ending, is_alive, running, wait_until
from tests.support.programs import command
from tests.support.saves import assert_tidy, children_of, kill_job, record_of, result_of, steps_logged, undisturbed

JOBS = [
    dict(snapshot_steps=1, save_steps=7),
    dict(save_steps=1, lora_r=2, lora_dropout=0.1),
    dict(ranks=2, zero=3, snapshot_steps=1, save_steps=5, zero_quantized_gradients=True),
    dict(ranks=2, pipeline_stages=2, snapshot_steps=2, save_steps=3, save_total_limit=1),
    dict(snapshot_steps=1, save_steps=0, offload_optimizer="disk", val_split=0.2, load_best_model_at_end=True),
]


def wait_for_moment(launcher, job, draw):
    """Waits for a random time to kill. A quarter fall in worker startup, when the launcher also rescues snapshots."""

    def workers():
        return [pid for pid in children_of(launcher.pid) if is_alive(pid)]

    def is_training():
        with suppress(FileNotFoundError):
            return len(workers()) == job.get("ranks", 1) and set(record_of(job["output_dir"])["pids"]) == set(workers())

    starting = draw.random() < 0.25
    wait_until(lambda: launcher.poll() is not None or (workers() if starting else is_training()))
    if starting:
        time.sleep(draw.uniform(0, 0.8))
    else:
        step = steps_logged(job["output_dir"]) + draw.randint(1, 6)
        wait_until(
            lambda: launcher.poll() is not None or steps_logged(job["output_dir"]) >= min(step, job["max_steps"])
        )
        # Use a wider window after the last step, or the run would be killed there every time and never finish.
        time.sleep(draw.uniform(0, 0.03 if step < job["max_steps"] else 0.5))
    return workers(), "starting" if starting else "training"


def run_under_fire(job, draw, kills, wanted):
    while True:
        with running(command("train", **job, max_restarts=1000), start_new_session=True) as launcher:
            while launcher.poll() is None and kills.total() < wanted:
                workers, moment = wait_for_moment(launcher, job, draw)
                if workers and draw.random() < 0.5:
                    kill_job(launcher)
                    kills[f"the job, {moment}"] += 1
                elif workers:
                    with suppress(ProcessLookupError):
                        os.kill(draw.choice(workers), signal.SIGKILL)
                        kills[f"a worker, {moment}"] += 1
                    wait_until(lambda workers=workers: not any(map(is_alive, workers)))
            status, said = ending(launcher)
        assert "damaged" not in said and "warning: the last snapshot" not in said, said
        if status != -signal.SIGKILL:
            assert status == 0, said
            return


@pytest.mark.parametrize("seed", range(len(JOBS)))
def test_killed_runs_are_bitwise_equal_to_an_uninterrupted_run(seed, job, pytestconfig):
    job |= JOBS[seed] | dict(max_steps=30, threads=1)
    expected, draw, kills = undisturbed(job), random.Random(seed), Counter()
    wanted, runs = pytestconfig.getoption("--kills") / len(JOBS), 0
    while kills.total() < wanted:
        run_under_fire(job, draw, kills, wanted)
        assert result_of(job["output_dir"]) == expected
        assert_tidy(job["output_dir"])
        shutil.rmtree(job["output_dir"])
        runs += 1
    print(f"{kills.total()} kills in {runs} runs: {dict(kills)}")
