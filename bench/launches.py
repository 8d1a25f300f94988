"""Counts the GPU calls of each kind of training step on the null GPU. The counts are exact and need no real GPU."""

import argparse
import tempfile
from pathlib import Path

from bench import null_gpu
from bench.gpu_works import WORKS, Work, prepare
from bench.runs import MIB, output_of

TABLE_HEAD = """\
| Work | Launches | Graph replays | Waits | Downloaded, MiB |
|---|---|---|---|---|"""


def even_routing(work: Work) -> dict[str, str]:
    """The null GPU computes no routing, so it is told that the experts' loads are even."""
    experts, chosen = work.config.get("num_experts"), work.config.get("num_experts_per_tok")
    if not (isinstance(experts, int) and isinstance(chosen, int)):
        return {}
    rows = work.micro_batch * (work.row_length - 1) * chosen // experts
    return dict(NULL_GPU_EXPERTS=str(experts), NULL_GPU_EXPERT_ROWS=str(rows))


def count(work: Work, build_dir: Path, scratch: Path) -> str:
    """Returns the table row for the third step, by which time the CUDA graphs have been captured."""
    runner, options = prepare(work, build_dir, scratch)
    card = null_gpu.variables(build_dir, scratch / "log") | even_routing(work)
    output_of(*runner.command(**options, device="cuda", max_steps=3), BRAID_HOME=str(scratch), **card)
    step = next(steps for log in null_gpu.read_logs(scratch / "log") if (steps := log.steps()))[-1]
    counts = step.counts()
    downloaded = sum(map(int, step.of_kind("download"))) / MIB
    cells = [counts["launch"], counts["replay"], counts["wait"], round(downloaded)]
    return f"| {work.title()} | {' | '.join(f'{cell:,}' for cell in cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench launches", description=__doc__)
    parser.add_argument("works", nargs="*", choices=WORKS, help="all of them by default")
    parser.add_argument("--build-dir", type=Path, required=True)
    arguments = parser.parse_args()
    print(TABLE_HEAD)
    for name in arguments.works or WORKS:
        with tempfile.TemporaryDirectory() as scratch:
            print(count(WORKS[name], arguments.build_dir, Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
