"""Speed and memory on one GPU, beside transformers. docs/benchmarks.md explains the method."""

import argparse
import json
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bench.runs import Run, Runner, flags, json_lines, output_of


def qwen(kind: str, layers: int, hidden: int, mlp: int, heads: int, kv_heads: int, tied: bool) -> dict[str, object]:
    return dict(
        model_type=kind, num_hidden_layers=layers, hidden_size=hidden, intermediate_size=mlp, head_dim=128,
        num_attention_heads=heads, num_key_value_heads=kv_heads, tie_word_embeddings=tied, vocab_size=151936,
        max_position_embeddings=32768, rope_theta=1e6, rms_norm_eps=1e-6, initializer_range=0.02,
    )  # fmt: skip


@dataclass(frozen=True)
class Work:
    name: str
    config: dict[str, object]
    lora_r: int
    row_length: int
    rows_a_step: int
    micro_batch: int  # Braid's, in rows
    peer_micro_batches: tuple[int, ...]
    speed_target: float
    memory_target: float | None = None


WORKS = {
    "0.6b": Work("Qwen3-0.6B, LoRA 16", qwen("qwen3", 28, 1024, 3072, 16, 8, True), 16, 2048, 32, 8, (8,), 1.5),
    "8b": Work("Qwen3-8B, LoRA 16", qwen("qwen3", 36, 4096, 12288, 32, 8, False), 16, 2048, 16, 4, (2, 4), 1.2),
    "1.5b": Work("Qwen2.5-1.5B, full", qwen("qwen2", 28, 1536, 8960, 12, 2, True), 0, 1024, 32, 4, (8, 16), 1.2, 0.7),
}

TABLE_HEAD = """\
| Work | Braid tokens/s, MiB | Eager | Compiled | Speed (target) | Memory (target) |
|---|---|---|---|---|---|"""


def run_braid(runner: Runner, work: Work) -> Run:
    size = dict(global_batch_size=work.rows_a_step, micro_batch_tokens=work.micro_batch * work.row_length)
    output_of(*runner.command(device="cuda:0", precision="bf16", init="random", lora_r=work.lora_r, **size))
    return Run.from_metrics(runner.metrics())


def run_peer(runner: Runner, work: Work) -> dict[str, Run]:
    """Each mode at its fastest micro-batch."""
    options = flags(model=runner.model, lora_r=work.lora_r, rows=work.rows_a_step, row_length=work.row_length, steps=3)
    printed = output_of(
        sys.executable, Path(__file__).with_name("gpu_peer.py"), *options, "--micro-batches", *work.peer_micro_batches,
        PYTORCH_ALLOC_CONF="expandable_segments:True",
    )  # fmt: skip
    print(printed, end="", file=sys.stderr)
    lines = sorted(json_lines(printed), key=lambda line: line["run"]["tokens_per_second"])
    return {line["mode"]: Run(**line["run"]) for line in lines}


def compare(work: Work, arguments: argparse.Namespace, scratch: Path) -> tuple[str, bool]:
    """A row of the table, and whether it meets its targets."""
    (scratch / "config.json").write_text(json.dumps(work.config))
    runner = Runner(argparse.Namespace(**vars(arguments), model=scratch), scratch)
    runner.write_random_rows(work.rows_a_step, work.row_length)
    before, peers, after = run_braid(runner, work), run_peer(runner, work), run_braid(runner, work)
    print(f"{work.name}: Braid {before}, and then {after}", file=sys.stderr)
    if not peers:
        return f"| {work.name} | transformers does not fit on this GPU |", False
    ours = Run(statistics.median([before.tokens_per_second, after.tokens_per_second]), after.peak_mib, after.first_loss)
    best = max(peers.values(), key=lambda run: run.tokens_per_second)
    if abs(ours.first_loss / best.first_loss - 1) > 0.01:
        sys.exit("The first losses differ, so the two are not doing the same work.")
    speed, memory = ours.tokens_per_second / best.tokens_per_second, ours.peak_mib / best.peak_mib
    runs = [ours, peers.get("eager"), peers.get("compiled")]
    cells = [
        f"{work.name}, {work.rows_a_step} x {work.row_length:,}",
        *(f"{run.tokens_per_second:,.0f}, {run.peak_mib:,.0f}" if run else "does not fit" for run in runs),
        f"{speed:.2f}x ({work.speed_target}x)",
        f"{memory:.2f}x" + (f" ({work.memory_target}x)" if work.memory_target else ""),
    ]
    return f"| {' | '.join(cells)} |", speed >= work.speed_target and memory <= (work.memory_target or float("inf"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", help=f"of {', '.join(WORKS)}; all by default")
    parser.add_argument("--build-dir", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=4, help="in each of Braid's runs, the first untimed")
    arguments = parser.parse_args()
    rows = []
    for name in arguments.works or WORKS:
        with tempfile.TemporaryDirectory() as scratch:
            rows.append(compare(WORKS[name], arguments, Path(scratch)))
    print(TABLE_HEAD, *(row if met else f"{row} MISSED" for row, met in rows), sep="\n")
    return 0 if all(met for _, met in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
