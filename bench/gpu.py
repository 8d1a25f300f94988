"""Speed and memory of one job on one GPU, alone or against transformers. docs/benchmarks.md explains the method."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bench.gpu_works import WORKS, Work, prepare
from bench.runs import MIB, Run, Runner, flags, json_lines

# Braid traces five steps, and the sixth's time includes writing the file.
STEPS_SLOWED_BY_TRACE = 6
TIMED_STEPS = 3


def run_braid(runner: Runner, options: dict[str, object], trace: Path | None = None) -> Run:
    """Runs Braid, with its output sent to standard error."""
    untimed = STEPS_SLOWED_BY_TRACE if trace else 1
    words = runner.command(**options, max_steps=untimed + TIMED_STEPS, **(dict(trace=trace) if trace else {}))
    subprocess.run([str(word) for word in words], stdout=sys.stderr, check=True)
    lines = runner.metrics()
    return Run.from_metrics([lines[0], *lines[untimed:]])


def alone(runner: Runner, options: dict[str, object], trace: Path | None) -> dict[str, Any]:
    run = run_braid(runner, options, trace)
    predicted = json.loads((runner.out / "run.json").read_text())["plan"]["predicted"]
    return asdict(run) | {
        "step_seconds": [line["step_seconds"] for line in runner.metrics()],
        "predicted_peak_mib": predicted["peak_memory_bytes"] / MIB,
        "predicted_step_seconds": predicted["step_seconds"],
    }


def run_peer(runner: Runner, work: Work, device: str) -> dict[str, Run]:
    """Runs transformers in each mode that fits in memory, at its fastest micro-batch size."""
    sizes = dict(lora_r=work.lora_r, rows=work.rows_a_step, row_length=work.row_length, steps=3)
    options = flags(model=runner.model, device=device, **sizes)
    words = [sys.executable, Path(__file__).with_name("gpu_peer.py"), *options]
    words += ["--micro-batches", *work.peer_micro_batches]
    variables = os.environ | dict(PYTORCH_ALLOC_CONF="expandable_segments:True")
    printed = subprocess.check_output([str(word) for word in words], env=variables, text=True)
    lines = sorted(json_lines(printed), key=lambda line: line["run"]["tokens_per_second"])
    return {line["mode"]: Run(**line["run"]) for line in lines}


def beside_peer(runner: Runner, options: dict[str, object], work: Work, device: str) -> dict[str, Any]:
    before, peers, after = run_braid(runner, options), run_peer(runner, work, device), run_braid(runner, options)
    if not peers:
        sys.exit("transformers does not fit on this GPU.")
    ours = Run(statistics.median([before.tokens_per_second, after.tokens_per_second]), after.peak_mib, after.first_loss)
    best = max(peers.values(), key=lambda run: run.tokens_per_second)
    if abs(ours.first_loss / best.first_loss - 1) > 0.01:
        sys.exit(f"The first losses are {ours.first_loss} and {best.first_loss}, so the work is not the same.")
    speed, memory = ours.tokens_per_second / best.tokens_per_second, ours.peak_mib / best.peak_mib
    return {name: asdict(run) for name, run in (dict(braid=ours) | peers).items()} | {
        "speed": speed,
        "speed_target": work.speed_target,
        "memory": memory,
        "memory_target": work.memory_target,
        "meets_targets": speed >= work.speed_target and memory <= (work.memory_target or float("inf")),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", choices=WORKS)
    parser.add_argument("--build-dir", type=Path, required=True)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses at a tiny size")
    way = parser.add_mutually_exclusive_group()
    way.add_argument("--peer", action="store_true", help="run transformers too, between two of Braid's runs")
    way.add_argument("--trace", type=Path, help="write a timeline of the first steps to this file")
    arguments = parser.parse_args()
    work = WORKS[arguments.work] if arguments.device == "cuda" else WORKS[arguments.work].shrunk()
    with tempfile.TemporaryDirectory() as scratch:
        runner, options = prepare(work, arguments.build_dir, Path(scratch))
        options |= dict(device=arguments.device, ranks=1)
        if arguments.peer:
            figures = beside_peer(runner, options, work, arguments.device)
        else:
            figures = alone(runner, options, arguments.trace)
    print(json.dumps({"work": work.title()} | figures))
    return 0 if figures.get("meets_targets", True) else 1


if __name__ == "__main__":
    sys.exit(main())
