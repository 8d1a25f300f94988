"""The parts of the check, with the most valuable first."""

import csv
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bench.gpu_works import BESIDE_PEER, WORKS, prepare
from tools.gpu_check.steps import Step, last_json_line


@dataclass(frozen=True)
class Setting:
    build_dir: Path  # the unpacked bundle
    device: str
    scratch: Path
    files: Path  # files written here are kept

    @property
    def rehearses(self) -> bool:
        return self.device == "cpu"

    @property
    def braid(self) -> Path:
        return self.build_dir / "bin" / "braid"


def benchmark(setting: Setting, work: str, seconds: int, *more: object) -> Step:
    command = [sys.executable, "-m", "bench.gpu", work, "--build-dir", setting.build_dir, "--device", setting.device]
    return Step(work, [*command, *more], seconds, read_figures=last_json_line)


def traced(setting: Setting, work: str, seconds: int) -> Step:
    return benchmark(setting, work, seconds, "--trace", setting.files / f"trace-{work}.json")


def tests(setting: Setting, name: str, seconds: int, *selection: str) -> Step:
    command = [sys.executable, "-m", "pytest", "--gpu", *(["--rehearse"] if setting.rehearses else []), *selection]
    command += ["--verbose", "--tb=short", "--numprocesses=auto", "--maxprocesses=8", "-p", "no:cacheprovider"]
    variables = dict(BRAID_BUILD_DIR=str(setting.build_dir), OMP_NUM_THREADS="2")
    return Step(name, command, seconds, variables, lambda printed: printed.strip().rpartition("\n")[2].strip("= "))


def kernel_verdicts(printed: str) -> Any:
    report = last_json_line(printed)
    if report is None:
        raise ValueError("braid doctor printed no report")
    verdicts = report["kernels"] | {"gpu nccl": report["io"]["nccl"]}
    failed = [
        f"{name}: {verdict['reason']}"
        for name, verdict in verdicts.items()
        if report["gpus"] and name.startswith("gpu") and not verdict["works"]
    ]
    if failed:
        raise ValueError("; ".join(failed))
    return report


def time_by_kernel(table: Path) -> list[dict[str, Any]]:
    """Reads the time per kernel, slowest first, from Nsight Compute's CSV. Skips the random weight initialisation."""
    rows = list(csv.DictReader(line for line in table.read_text().splitlines() if line.startswith('"')))
    if not rows or not {"Kernel Name", "Metric Value"} <= rows[0].keys():
        raise ValueError(f"{table.name} has no kernel's time")
    last_draw = max((index for index, row in enumerate(rows) if "draw_kernel" in row["Kernel Name"]), default=-1)
    nanoseconds: Counter[str] = Counter()
    launches: Counter[str] = Counter()
    for row in rows[last_draw + 1 :]:
        nanoseconds[row["Kernel Name"]] += round(float(row["Metric Value"].replace(",", "")))
        launches[row["Kernel Name"]] += 1
    return [
        dict(kernel=name[:160], launches=launches[name], microseconds=total / 1e3, share=total / nanoseconds.total())
        for name, total in nanoseconds.most_common(40)
    ]


def one_step(setting: Setting, name: str) -> list[object]:
    """The command for one micro-batch of a benchmark job, on two of its layers."""
    work = WORKS[name].shrunk() if setting.rehearses else WORKS[name]
    work = replace(work, config=work.config | dict(num_hidden_layers=2), rows_a_step=work.micro_batch)
    scratch = setting.scratch / f"one-step-{name}"
    scratch.mkdir(exist_ok=True)
    runner, options = prepare(work, setting.build_dir, scratch)
    return runner.command(**options, device=setting.device, ranks=1, max_restarts=0, heartbeat_timeout=600)


def train(setting: Setting) -> list[Step]:
    """Braid alone on the four benchmark jobs, with traces"""
    return [traced(setting, work, 150) for work in BESIDE_PEER]


def kernels(setting: Setting) -> list[Step]:
    """each kernel against its portable implementation, and training against transformers"""
    steps = [
        Step("doctor", [setting.braid, "doctor", "--verbose", "--json"], 90, read_figures=kernel_verdicts),
        tests(setting, "parity", 240, "tests/gpu/test_training.py", "tests/engine"),
        Step("ops", [setting.build_dir / "tests" / "ops_test"], 180),
    ]
    properties = [sys.executable, "-m", "tools.gpu_check.cudnn_device", setting.files / "cudnn-device.json"]
    return steps if setting.rehearses else [*steps, Step("cudnn-device", properties, 30)]


def tasks(setting: Setting) -> list[Step]:
    """GRPO, DPO, QLoRA, fp8, MoE and serving: correctness, then speed"""
    others = [traced(setting, work, 90) for work in WORKS if work not in BESIDE_PEER]
    return [tests(setting, "results", 240, "tests/gpu/test_tasks.py", "tests/gpu/test_vision.py"), *others]


def layouts(setting: Setting) -> list[Step]:
    """every layout with ranks that share the GPU, and two processes over NCCL"""
    return [tests(setting, "layouts", 450, "tests/gpu/test_layouts.py")]


def profile(setting: Setting) -> list[Step]:
    """each kernel's time by Nsight Compute, and memory errors by compute-sanitizer"""

    def under(*tool: object) -> list[object]:
        """Neither tool runs without a GPU, so a trial run on the CPU runs only the wrapped commands."""
        return [] if setting.rehearses else [*tool, "--target-processes=all"]

    def timed(work: str) -> Step:
        table = setting.files / f"kernels-{work}.csv"
        ncu = under("ncu", "--metrics=gpu__time_duration.sum", "--clock-control=none", "--cache-control=none", "--csv")
        ncu += [] if setting.rehearses else ["--print-units=base", f"--log-file={table}"]
        figures = None if setting.rehearses else lambda _: time_by_kernel(table)
        return Step(f"ncu-{work}", [*ncu, *one_step(setting, work)], 100, read_figures=figures)

    # Libraries probe the driver with calls that fail. Without the caching allocator, each tensor has its own bounds.
    sanitizer = under("compute-sanitizer", "--error-exitcode=1", "--report-api-errors=no")
    uncached = dict(PYTORCH_NO_CUDA_MEMORY_CACHING="1", PYTORCH_CUDA_ALLOC_CONF="expandable_segments:False")
    return [
        # Otherwise the first command would measure the machine under its tool, and later plans would keep those speeds.
        Step("measure", [setting.braid, "measure", "--device", setting.device], 60),
        Step("memcheck", [*sanitizer, setting.braid, "doctor", "--verbose", "--json"], 170, uncached, kernel_verdicts),
        timed("0.6b"),
        timed("1.5b"),
    ]


def peer(setting: Setting) -> list[Step]:
    """the four benchmark jobs against transformers, eager and compiled"""
    return [benchmark(setting, work, 220, "--peer") for work in BESIDE_PEER]


PARTS: dict[str, Callable[[Setting], list[Step]]] = {
    part.__name__: part for part in (train, kernels, tasks, layouts, profile, peer)
}
