"""Measures how near bf16 comes to its GEMM limit, and the two ways past it: int8 products and shared prefixes."""

import argparse
import json
import random
import statistics
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from bench.gpu_works import QWEN3_06B
from bench.peers import Peers
from bench.runs import Row, json_lines, output_of, with_random_model

LORA = dict(lora_r=16, global_batch_size=2)


class LessWork(Peers):
    def bf16_shares(self, name: str) -> Iterator[Row]:
        self.write_random_rows(2 * self.arguments.steps)
        for tuning, lora_r in [("full", 0), ("LoRA 16", 16)]:
            limits, speeds = [self.gemm_limit("bf16", lora_r)], []
            for _ in range(self.arguments.rounds):
                speeds.append(self.train(lora_r=lora_r, global_batch_size=2, precision="bf16").tokens_per_second)
                limits.append(self.gemm_limit("bf16", lora_r))
            print(f"{name}, {tuning}: {speeds} tokens a second, between limits of {limits}", file=sys.stderr)
            share = statistics.median(speed / max(limits[i : i + 2]) for i, speed in enumerate(speeds))
            cells = f"{statistics.median(speeds):.0f} tokens/s | {statistics.median(limits):.0f} at the GEMM limit"
            yield f"| {name}, {tuning} in bf16, 2 x 512 | {cells} | {share:.0%} (80%) |", share >= 0.8

    def int8_speed(self, name: str) -> Iterator[Row]:
        self.write_random_rows(2 * self.arguments.steps)
        precision = "bf16" if self.has_bf16() else "fp32"
        rounds = []
        for _ in range(self.arguments.rounds):
            before = self.gemm_limit(precision, 16)
            ours = self.train(**LORA, precision=precision, int8_gemm="true").tokens_per_second
            limit = max(before, self.gemm_limit(precision, 16))
            rounds.append((ours, limit, self.train(**LORA, precision=precision).tokens_per_second))
            print(f"{name}: tokens a second in int8, at the limit and exact: {rounds[-1]}", file=sys.stderr)
        ours, limit, exact = (statistics.median(side) for side in zip(*rounds, strict=True))
        share, gain = (statistics.median(speeds[0] / speeds[i] for speeds in rounds) for i in (1, 2))
        has_vnni = "avx512_vnni" in Path("/proc/cpuinfo").read_text()
        cells = f"{name}, LoRA 16 with int8_gemm, 2 x 512 | {ours:.0f} tokens/s"
        yield f"| {cells} | {exact:.0f} in {precision} | {gain:.2f}x (1.3x with AVX2) |", has_vnni or gain >= 1.3
        yield (
            f"| | | {limit:.0f} at the {precision} GEMM limit | {share:.0%} (100% with VNNI) |",
            not has_vnni or share > 1,
        )

    def int8_loss(self) -> Iterator[Row]:
        steps, held_out = 200, 32
        rows = self.tokenized_chats(steps + held_out).splitlines(keepends=True)
        self.data.write_text("".join(rows[:steps]))
        (self.scratch / "held-out.jsonl").write_text("".join(rows[steps:]))

        def loss_with(mode: str) -> float:
            self.train(lora_r=16, global_batch_size=1, max_steps=steps, learning_rate=2e-4, int8_gemm=mode)
            evaluation = ["eval", "--json", "--model", self.out, "--data", self.scratch / "held-out.jsonl"]
            return float(json_lines(output_of(self.braid, *evaluation, "--precision", "fp32"))[-1]["loss"])

        exact = loss_with("false")
        for mode, target in [("true", 0.01), ("backward", 0.002)]:
            loss = loss_with(mode)
            cells = f"{loss:.4f} | {exact:.4f} exact | {loss / exact - 1:+.2%} ({target:.1%})"
            yield f"| Held-out loss after {steps} steps, int8_gemm {mode} | {cells} |", abs(loss / exact - 1) <= target

    def write_questions(self, shares: bool) -> None:
        """A step has 16 rows of 512 tokens: a system prompt of 256, one of four documents of 192, and 64 of its own."""
        draw = random.Random(0)

        def text(length: int) -> list[int]:
            return draw.choices(range(3, self.config["vocab_size"]), k=length)

        system, rows = text(256), []
        for _ in range(self.arguments.steps):
            for document in [text(192) for _ in range(4)] * 4:
                ids = (system + document if shares else text(448)) + text(64)
                rows.append(dict(input_ids=ids, labels=[-100] * 480 + ids[480:]))
        self.data.write_text("".join(json.dumps(row) + "\n" for row in rows))

    def prefix_gain(self, name: str) -> Iterator[Row]:
        def speed(shares: bool) -> float:
            self.write_questions(shares)
            return self.train(lora_r=16, global_batch_size=16, precision="auto").tokens_per_second

        pairs = [(speed(True), speed(False)) for _ in range(self.arguments.rounds)]
        print(f"{name}: tokens a second with and without shared prefixes: {pairs}", file=sys.stderr)
        shared, distinct = (statistics.median(side) for side in zip(*pairs, strict=True))
        gain = statistics.median(shared / distinct for shared, distinct in pairs)
        possible = 16 * 512 / (256 + 4 * 192 + 16 * 64)
        cells = f"{shared:.0f} tokens/s | {distinct:.0f} with nothing shared | {gain:.2f}x of {possible:.0f}x (80%)"
        yield f"| {name}, LoRA 16, shared prefixes, 16 x 512 | {cells} |", gain >= 0.8 * possible


def on_qwen3(arguments: argparse.Namespace, scratch: Path) -> LessWork:
    return LessWork(with_random_model(arguments, scratch, "qwen3", QWEN3_06B, save_dtype="bf16"), scratch)


MEASURES: dict[str, Callable[[argparse.Namespace, Path], Iterator[Row]]] = {
    "bf16-limit": lambda *where: LessWork(*where).bf16_shares("SmolLM2"),
    "bf16-limit-qwen3": lambda *where: on_qwen3(*where).bf16_shares("Qwen3-0.6B"),
    "int8": lambda *where: LessWork(*where).int8_speed("SmolLM2"),
    "int8-qwen3": lambda *where: on_qwen3(*where).int8_speed("Qwen3-0.6B"),
    "int8-loss": lambda *where: LessWork(*where).int8_loss(),
    "prefixes": lambda *where: LessWork(*where).prefix_gain("SmolLM2"),
    "prefixes-qwen3": lambda *where: on_qwen3(*where).prefix_gain("Qwen3-0.6B"),
}
