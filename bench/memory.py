"""Measures how far a job's memory can be reduced, and what that costs."""

import json
import statistics
import sys
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from bench.runs import MIB, Row, Run, Runner, output_of

RECIPE_MODELS = Path(__file__).resolve().parents[1] / "recipes" / "models"
# For comparison: transformers and PEFT on the same job, with their lowest-memory settings.
PEER_MIB = 3850


class Memory(Runner):
    @cached_property
    def qwen(self) -> Path:
        """Qwen3-0.6B's shape, with random weights that are stored in bf16."""
        folder = self.scratch / "qwen"
        folder.mkdir()
        (folder / "config.json").write_text((RECIPE_MODELS / "Qwen" / "Qwen3-0.6B.json").read_text())
        self.write_random_rows(1, 2)
        stored = self.scratch / "qwen-bf16"
        output_of(*self.command(model=folder, init="random", output_dir=stored, max_steps=1, save_dtype="bf16"))
        return stored

    def planned(self) -> str:
        plan = json.loads((self.out / "run.json").read_text())["plan"]
        chosen = (
            "zero",
            "pipeline_stages",
            "sequence_parallel",
            "micro_batch_tokens",
            "recompute",
            "tiled_",
            "offload_",
        )
        return ", ".join(
            f"{name} {value}"
            for name, value in plan.items()
            if name.startswith(chosen) and value not in (False, None, "none")
        )

    def adapters(self) -> Iterator[Row]:
        model = self.qwen
        self.write_random_rows(1, 2048)
        no_offload = dict(offload_activations="none", offload_optimizer="none", offload_params="none")
        for coding, target in (("none", 0.6), ("nf4", 0.4)):
            job = dict(model=model, lora_r=16, recompute=True, quantize=coding, global_batch_size=1, max_steps=1)
            run = self.train(1, **job, **no_offload)
            print(f"{coding}: {run}, with {self.planned()}", file=sys.stderr)
            name = "Qwen3-0.6B, LoRA 16, 1 x 2,048, recompute" + (", NF4" if coding == "nf4" else "")
            cells = f"{run.peak_mib:,.0f} MiB | {PEER_MIB:,} for the peer | {run.peak_mib / PEER_MIB:.2f}x ({target}x)"
            yield f"| {name} | {cells} |", run.peak_mib <= target * PEER_MIB

    def offloaded_speed(self) -> Iterator[Row]:
        self.write_random_rows(8 * self.arguments.steps)
        pairs = []
        for _ in range(self.arguments.rounds):
            pairs.append((self.train(global_batch_size=8), self.train(global_batch_size=8, memory_limit="1GiB")))
            print(f"Unlimited and limited: {pairs[-1]}, with {self.planned()}", file=sys.stderr)
        free, tight = (statistics.median(run.tokens_per_second for run in side) for side in zip(*pairs, strict=True))
        share = statistics.median(tight.tokens_per_second / free.tokens_per_second for free, tight in pairs)
        peak = max(tight.peak_mib for _, tight in pairs)
        cells = f"{tight:.0f} tokens/s, {peak:,.0f} MiB | {free:.0f} with no limit | {share:.2f}x (0.6x)"
        yield f"| Full, 8 x 512, in 1 GiB | {cells} |", share >= 0.6 and peak <= 1024

    def one_step_within(self, name: str, gibibytes: int, length: int, **options: object) -> Row:
        self.write_random_rows(1, length)
        job = options | dict(global_batch_size=1, max_steps=1, max_length=length)
        peak = self.peak_bytes(**job, memory_limit=f"{gibibytes}GiB") / MIB
        print(f"{name}: {Run.from_metrics(self.metrics())}, with {self.planned()}", file=sys.stderr)
        unlimited = self.plan(**job, device="auto", hardware=self.roomy_machine())
        cells = f"{peak:,.0f} MiB | {unlimited['peak_memory_bytes'] / MIB:,.0f} MiB planned with no limit"
        return (
            f"| {name}, in {gibibytes} GiB | {cells} | {peak / 1024 / gibibytes:.0%} of the limit |",
            peak <= 1024 * gibibytes,
        )

    def roomy_machine(self) -> Path:
        path = self.scratch / "roomy.json"
        path.write_text(json.dumps(dict(like="laptop", host_memory_bytes=1 << 40)))
        return path

    def large_state(self) -> Iterator[Row]:
        yield self.one_step_within("Qwen3-0.6B, full, 1 x 1,024", 3, 1024, model=self.qwen)

    def long_row(self) -> Iterator[Row]:
        yield self.one_step_within("Full, 1 x 16,384", 2, 16384)


MEASURES = {
    "qlora": Memory.adapters,
    "offload": Memory.offloaded_speed,
    "state": Memory.large_state,
    "long": Memory.long_row,
}
