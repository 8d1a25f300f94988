"""The demo, the benchmark and the Slurm script."""

import os
import subprocess
import sys

import pytest

from tests.support.models import make_model
from tests.support.programs import BRAID, BUILD, ROOT, command, environment_with
from tests.support.saves import at_point


@pytest.mark.slow
def test_the_demo_changes_every_answer(tmp_path):
    path = f"{BRAID.parent}:{os.environ['PATH']}"
    shown = subprocess.check_output(
        [ROOT / "examples" / "demo.sh", tmp_path], env=os.environ | {"PATH": path}, text=True
    )
    before, after = shown.split("=== After")
    assert "Ahoy" not in before and after.count("Ahoy, matey!") == 3 and "Paris" in after


@pytest.mark.slow
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="two ranks need two CPUs")
@pytest.mark.parametrize(
    ("works", "names"),
    [
        (["lora"], ["LoRA rank 16"]),
        pytest.param(
            ["fsdp", "ulysses", "pipeline", "activations", "bytes", "save"],
            ["ZeRO-3", "Ulysses", "Pipeline", "Ulysses' activations", "ZeRO++'s bytes between 2 nodes of 2 ranks"]
            + ["A save blocks the loop", "The same"],
            marks=pytest.mark.slow,
        ),
        pytest.param(["experts", "expert-ranks"], ["Experts", "Expert parallel"], marks=pytest.mark.slow),
    ],
    ids=["one rank", "ranks and saves", "experts"],
)
def test_the_benchmark_runs_the_same_work_on_both_sides(works, names, tmp_path):
    model = make_model(tmp_path, "qwen3_moe" if "experts" in works else "llama")
    words = ["--build-dir", BUILD, "--model", model, "--rounds", "1", "--steps", "2", "--threads", "2"]
    result = subprocess.run(
        [sys.executable, "-m", "bench.train", *works, *words], cwd=ROOT, capture_output=True, text=True
    )
    rows = [line.split(",")[0] for line in result.stdout.splitlines() if "(" in line and "target" not in line]
    assert rows == [f"| {name}" for name in names], result.stderr


def test_the_slurm_script_requeues_a_stop_retries_a_lost_rank_and_gives_up_on_bad_input(job, tmp_path):
    for name, body in dict(srun='shift; exec "$@"', scontrol="").items():
        (tmp_path / name).write_text(f'#!/bin/sh\necho {name} "$1" "$2"\n{body}')
        (tmp_path / name).chmod(0o755)

    def submit(variables, **options):
        variables |= dict(PATH=f"{tmp_path}:{BRAID.parent}:{os.environ['PATH']}", SLURM_JOB_ID=7)
        words = [ROOT / "deploy" / "slurm.sh", *command(**job | options, max_restarts=0)[1:]]
        result = subprocess.run(words, env=environment_with(variables), capture_output=True, text=True)
        return result.returncode, result.stdout.count("srun"), "scontrol requeue 7" in result.stdout

    assert submit({}, max_runtime=0.001) == (0, 1, True)
    assert submit({}, seed=1) == (2, 1, False)
    assert submit(at_point("export written", "kill", tmp_path / "reached")) == (0, 2, False)
