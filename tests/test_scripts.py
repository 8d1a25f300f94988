"""The demo, the benchmark and the GPU check, as ./dev runs them."""

import os
import subprocess
import sys

import pytest

from tests.support.programs import BRAID, BUILD, ROOT


@pytest.mark.slow
def test_the_demo_changes_every_answer(tmp_path):
    path = f"{BRAID.parent}:{os.environ['PATH']}"
    shown = subprocess.check_output(
        [ROOT / "examples" / "demo.sh", tmp_path], env=os.environ | {"PATH": path}, text=True
    )
    before, after = shown.split("=== After")
    assert "Ahoy" not in before and after.count("Ahoy, matey!") == 3 and "Paris" in after


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="two ranks need two CPUs")
def test_the_benchmark_runs_the_same_work_on_both_sides(tiny_model):
    works = ["lora", "fsdp", "ulysses", "pipeline", "activations", "bytes"]
    words = ["--build-dir", BUILD, "--model", tiny_model, "--rounds", "1", "--steps", "2", "--threads", "2"]
    result = subprocess.run(
        [sys.executable, "-m", "bench.train", *works, *words], cwd=ROOT, capture_output=True, text=True
    )
    rows = [line.split(",")[0] for line in result.stdout.splitlines() if "(" in line and "target" not in line]
    names = ["LoRA rank 16", "ZeRO-3", "Ulysses", "Pipeline", "Ulysses' activations"]
    assert rows == [f"| {name}" for name in [*names, "ZeRO++'s bytes between 2 nodes of 2 ranks"]], result.stderr


def test_the_gpu_check_fails_where_there_is_no_gpu(tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho No devices were found; exit 6")
    (tmp_path / "nvidia-smi").chmod(0o755)
    result = subprocess.run(
        [ROOT / "dev", "gpu-check"],
        env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1 and "no NVIDIA GPU" in result.stderr
