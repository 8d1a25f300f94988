"""Runs Braid and reads its metrics."""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MIB = 1 << 20
LEARNING_RATE = 2e-5
ROW_LENGTH = 512

Lines = list[dict[str, Any]]
Row = tuple[str, bool]  # a table row, and whether it meets its target


def json_lines(text: str) -> Lines:
    return [json.loads(line) for line in text.splitlines()]


@dataclass(frozen=True)
class Run:
    tokens_per_second: float
    peak_mib: float
    first_loss: float

    @staticmethod
    def from_metrics(lines: Lines) -> "Run":
        speed = statistics.median(line["tokens"] / line["step_seconds"] for line in lines[1:] or lines)
        return Run(speed, lines[-1]["peak_memory_bytes"] / MIB, lines[0]["loss"])


def output_of(*words: object, **variables: str) -> str:
    result = subprocess.run([str(word) for word in words], capture_output=True, text=True, env=os.environ | variables)
    if result.returncode != 0:
        sys.exit(f"{' '.join(map(str, words))} failed:\n{result.stderr}")
    return result.stdout


def flags(**options: object) -> list[object]:
    return [
        word
        for name, value in options.items()
        for word in ("--" + name.replace("_", "-"), str(value).lower() if isinstance(value, bool) else value)
    ]


class Runner:
    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        self.arguments = arguments
        self.scratch = scratch
        self.braid = arguments.build_dir / "bin" / "braid"
        self.model = Path(output_of(self.braid, "download", arguments.model).strip())
        self.config = json.loads((self.model / "config.json").read_text())
        self.data = scratch / "rows.jsonl"
        self.out = scratch / "out"

    def has_bf16(self) -> bool:
        return bool(json.loads(output_of(self.braid, "doctor", "--json"))["kernels"]["cpu bf16 in hardware"]["works"])

    def write_rows(self, rows: list[list[int]]) -> None:
        self.data.write_text("".join(json.dumps({"input_ids": row, "labels": row}) + "\n" for row in rows))

    def write_random_rows(self, count: int, length: int = ROW_LENGTH) -> None:
        draw = random.Random(0)
        self.write_rows([draw.choices(range(3, self.config["vocab_size"]), k=length) for _ in range(count)])

    def tokenized_chats(self, count: int) -> str:
        return output_of(
            self.braid, "data", *flags(json=True, model=self.model, data=self.arguments.chats, max_samples=count)
        )

    def command(self, **options: object) -> list[object]:
        """Returns the command that trains on the most recently written rows, without shuffling."""
        usual = dict(
            model=self.model, data=self.data, device="cpu", precision="fp32", learning_rate=LEARNING_RATE,
            max_length=4096, max_steps=self.arguments.steps, shuffle=False, save_steps=0,
            output_dir=self.out, resume="never", overwrite_output_dir=True,
        )  # fmt: skip
        return [self.braid, "train", *flags(**usual | options)]

    def plan(self, **options: object) -> dict[str, Any]:
        return dict(json.loads(output_of(self.braid, "plan", "--json", *self.command(**options)[2:])))

    def peak_bytes(self, **options: object) -> int:
        """Returns the largest rank's peak memory as the OS counts it, including the last save and the export."""
        with subprocess.Popen([str(word) for word in self.command(**options)], stderr=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            sys.exit(f"{process.args!r} failed")
        return usage.ru_maxrss * 1024

    def metrics(self) -> Lines:
        return json_lines((self.out / "metrics.jsonl").read_text())

    def train(self, ranks: int = 1, **options: object) -> Run:
        """Runs training, with the threads divided among the ranks."""
        output_of(*self.command(ranks=ranks, threads=self.arguments.threads // ranks, **options))
        return Run.from_metrics(self.metrics())


def with_random_model(
    arguments: argparse.Namespace, scratch: Path, name: str, config: Mapping[str, object], **options: object
) -> argparse.Namespace:
    """Returns the arguments, with a model of that config in place of theirs. It is stored, for the baseline to load."""
    shape, stored = scratch / f"{name}-shape", scratch / name
    if not stored.exists():
        shape.mkdir()
        (shape / "config.json").write_text(json.dumps(config))
        runner = Runner(arguments, scratch)
        runner.write_rows([[1, 2]])
        output_of(
            *runner.command(model=shape, init="random", output_dir=stored, max_steps=1, learning_rate=0, **options)
        )
    return argparse.Namespace(**vars(arguments) | dict(model=stored))
