"""Benchmarks LoRA on SmolVLM: beside TRL's SFTTrainer, and against its planned memory."""

import argparse
import json
import shutil
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from bench.peers import with_tcmalloc
from bench.planner import Planner
from bench.runs import MIB, Lines, Row, flags, json_lines, output_of

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
ROWS = 2
EPOCHS = 3
TARGETS = {1: 1.5, EPOCHS: 3.0}


class Vision(Planner):
    """Trains on photo-sized images, each of which the model's own processor makes into 13 views."""

    def __init__(self, arguments: argparse.Namespace, scratch: Path) -> None:
        super().__init__(argparse.Namespace(**vars(arguments) | dict(model=MODEL)), scratch)
        lines = []
        for index in range(ROWS):
            image = scratch / f"{index}.jpg"
            Image.effect_mandelbrot((640, 480), (-2, -1.2, 1, 1.2), 20 + index).convert("RGB").save(image)
            prompt = [dict(role="user", content="What is this, and how is it drawn?")]
            answer = [dict(role="assistant", content=f"It is the Mandelbrot set, after {20 + index} iterations.")]
            lines.append(json.dumps(dict(images=[str(image)], prompt=prompt, completion=answer)) + "\n")
        self.data.write_text("".join(lines))

    def run_braid(self, precision: str) -> Lines:
        """Each run starts with no cached features, but with the machine's measurements."""
        home = self.scratch / "home"
        shutil.rmtree(home / "features", ignore_errors=True)
        options = dict(lora_r=16, lora_alpha=32, global_batch_size=1, max_steps=EPOCHS * ROWS, precision=precision)
        output_of(*self.command(threads=self.arguments.threads, **options), BRAID_HOME=str(home))
        return self.metrics()

    def run_peer(self, precision: str) -> Lines:
        options = dict(model=self.model, data=self.data, epochs=EPOCHS, batch_size=1, threads=self.arguments.threads)
        words = flags(precision=precision, **options)
        return json_lines(output_of(sys.executable, "-m", "bench.vision_peer", *words, **with_tcmalloc()))

    def beside_trl(self, precision: str) -> Iterator[Row]:
        pairs = [(self.run_braid(precision), self.run_peer(precision)) for _ in range(self.arguments.rounds)]
        ours, theirs = (lines[0]["loss"] for lines in pairs[0])
        if abs(ours / theirs - 1) > (0.05 if precision == "bf16" else 0.001):
            sys.exit(f"The first losses differ, so the work does: {ours} and {theirs}.")
        peaks = [statistics.median(pair[side][-1]["peak_memory_bytes"] / MIB for pair in pairs) for side in (0, 1)]
        for epochs, target in TARGETS.items():
            # The peer's last epochs stand for its first, so that its warming up does not count against it.
            seconds = [
                [sum(line["step_seconds"] for line in lines) for lines in (own[: epochs * ROWS], peer[-ROWS:] * epochs)]
                for own, peer in pairs
            ]
            tokens = sum(line["tokens"] for line in pairs[0][0][: epochs * ROWS])
            speeds = [statistics.median(tokens / both[side] for both in seconds) for side in (0, 1)]
            ratio = statistics.median(peer / own for own, peer in seconds)
            name = f"SmolVLM, LoRA rank 16, {precision}, {'the first epoch' if epochs == 1 else f'{epochs} epochs'}"
            figures = " | ".join(f"{speed:.0f}, {peak:.0f}" for speed, peak in zip(speeds, peaks, strict=True))
            ratios = f"{ratio:.2f}x ({target}x) | {peaks[0] / peaks[1]:.2f}x (1.0x)"
            yield f"| {name} | {figures} | {ratios} | |", ratio >= target and peaks[0] < peaks[1]

    def predicted(self) -> Iterator[Row]:
        trained = dict(train_vision=True, max_pixels=512 * 512)
        settings = [
            dict(lora_r=16),
            dict(lora_r=16, **trained),
            trained,
            dict(recompute=True, recompute_attention=True, **trained),
        ]
        errors = [self.prediction_error(dict(options)) for options in settings]
        yield self.row_of_errors(f"{len(errors)} settings of SmolVLM", errors)


WORKS = {"vision": "fp32", "vision-bf16": "bf16"}
MEASURES = {"vision-predicted": lambda arguments, scratch: Vision(arguments, scratch).predicted()}
