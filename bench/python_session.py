"""Compares a step of the Python Session with the same step of `braid train`."""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import braid
from bench.runs import LEARNING_RATE, ROW_LENGTH, Lines, Row, Runner, json_lines, output_of

MOST_OVERHEAD = 0.03
BATCH_SIZE = 2


class PythonSession(Runner):
    def steps_of_session(self, rows: Lines, **options: Any) -> Lines:
        """Each step is timed in Python, from its rows to the end of its update."""
        steps = []
        with braid.Session(
            model=self.model, device="cpu", learning_rate=LEARNING_RATE, quiet=True, **options
        ) as session:
            for start in range(0, len(rows), BATCH_SIZE):
                began = time.perf_counter()
                batch = rows[start : start + BATCH_SIZE]
                loss = session.forward_backward(batch, 1 / session.count_labels(batch), is_last=True).loss
                session.optim_step()
                steps.append(dict(loss=loss, step_seconds=time.perf_counter() - began))
        return steps

    def steps_of_train(self, **options: Any) -> Lines:
        output_of(*self.command(lr_scheduler_type="constant", **options))
        return self.metrics()

    def overhead(self, name: str, ranks: int = 1, **options: Any) -> Row:
        self.write_random_rows(BATCH_SIZE * self.arguments.steps)
        rows = json_lines(self.data.read_text())
        options |= dict(ranks=ranks, threads=self.arguments.threads // ranks, precision="fp32")
        options |= dict(max_length=ROW_LENGTH, global_batch_size=BATCH_SIZE)
        sides = [partial(self.steps_of_session, rows, **options), partial(self.steps_of_train, **options)]
        seconds = []
        for number in range(self.arguments.rounds):
            order = 1 if number % 2 == 0 else -1
            session, train = [side() for side in sides[::order]][::order]
            if abs(session[-1]["loss"] / train[-1]["loss"] - 1) > 1e-4:
                raise SystemExit(f"{name}: the losses differ, so the two did not do the same work")
            seconds.append([statistics.median(step["step_seconds"] for step in run[1:]) for run in (session, train)])
        ours, theirs = map(statistics.median, zip(*seconds, strict=True))
        ratio = statistics.median(ours / theirs for ours, theirs in seconds)
        cells = f"{ours:.3f} s | {theirs:.3f} s in `braid train` | {ratio:.3f}x ({1 + MOST_OVERHEAD}x)"
        return f"| A Python `Session`'s step, {name} | {cells} |", ratio < 1 + MOST_OVERHEAD

    def all_rows(self) -> Iterator[Row]:
        yield self.overhead("full fine-tuning")
        yield self.overhead("LoRA 16", lora_r=16)
        yield self.overhead("ZeRO-3 on two ranks", ranks=2, zero=3)


MEASURES: dict[str, Callable[[argparse.Namespace, Path], Iterator[Row]]] = {
    "session": lambda *where: PythonSession(*where).all_rows(),
}
