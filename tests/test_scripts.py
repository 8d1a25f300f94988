"""The demo and the benchmark, as ./dev runs them."""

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
    words = [
        "-m",
        "bench.train",
        "lora",
        "fsdp",
        "--build-dir",
        BUILD,
        "--model",
        tiny_model,
        "--rounds",
        "1",
        "--steps",
        "2",
    ]
    words += ["--threads", "2"]
    result = subprocess.run([sys.executable, *words], cwd=ROOT, capture_output=True, text=True)
    assert "| LoRA rank 16, 2 x 512 tokens |" in result.stdout, result.stderr
    assert "| ZeRO-3, 2 ranks, 2 x 512 |" in result.stdout, result.stderr
