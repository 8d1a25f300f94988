"""Checks the planner's memory predictions, its choices and its own speed, and how lossy options affect the loss."""

import json
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from bench.memory import Memory
from bench.runs import MIB, Row, flags, json_lines, output_of

Options = dict[str, object]

ON_DISK: Options = dict(offload_activations="disk", offload_optimizer="disk", offload_params="disk")
SETTINGS: list[Options] = [
    {},
    dict(recompute=True, tiled_mlp=True, tiled_vocabulary=True),
    dict(precision="bf16", grad_accum_dtype="bf16", optimizer_state_dtype="int8"),
    dict(offload_optimizer="disk", micro_batch_tokens=1),
    ON_DISK,
    dict(lora_r=16),
    dict(lora_r=16, use_dora=True, quantize="nf4", recompute_blocks=2),
    dict(lora_r=16, offload_params="disk", offload_activations="disk", cce_filter=True),
    dict(ranks=2, zero=1),
    dict(ranks=2, zero=3, offload_optimizer="disk"),
    dict(ranks=2, pipeline_stages=2),
    dict(ranks=2, sequence_parallel=2, lora_r=16, quantize="int8", zero=3),
]

PLAIN: Options = dict(
    recompute=False, tiled_mlp=False, tiled_vocabulary=False, micro_batch_tokens=1024,
    offload_activations="none", offload_optimizer="none", offload_params="none",
)  # fmt: skip
SAVINGS: list[Options] = [
    {},
    dict(micro_batch_tokens=512),
    dict(offload_optimizer="disk", micro_batch_tokens=512),
    dict(recompute=True),
    dict(tiled_mlp=True, tiled_vocabulary=True),
    dict(offload_activations="disk"),
    dict(offload_optimizer="disk"),
    dict(offload_optimizer="disk", recompute=True),
    dict(offload_optimizer="disk", offload_activations="disk"),
    ON_DISK,
]
MESHES: list[Options] = [dict(zero=1), dict(zero=2), dict(zero=3), dict(pipeline_stages=2), dict(sequence_parallel=2)]

LOSSY_STEPS = 50
LOSSY_ROW = 64
LOSSY: dict[str, list[Options]] = {
    "full": [
        dict(optimizer_state_dtype="bf16"),
        dict(optimizer_state_dtype="int8"),
        dict(grad_accum_dtype="bf16"),
        dict(cce_filter=True),
    ],
    "LoRA": [dict(quantize=coding) for coding in ("nf4", "int8", "fp8")],
}


def in_words(options: Options) -> str:
    return " ".join(map(str, flags(**options)))


class Planner(Memory):
    def prediction_error(self, options: Options) -> float:
        """Returns the planned peak's relative error, for a run that also saves and evaluates."""
        options = options | dict(global_batch_size=2, max_steps=1, save_steps=1, eval_data=self.data)
        planned, measured = self.plan(**options)["peak_memory_bytes"], self.peak_bytes(**options)
        print(f"{planned / MIB:.0f} planned, {measured / MIB:.0f} measured: {in_words(options)}", file=sys.stderr)
        return float(planned / measured - 1)

    @staticmethod
    def row_of_errors(name: str, errors: list[float]) -> Row:
        cells = f"{min(errors):+.1%} to {max(errors):+.1%} | the measured one | {max(map(abs, errors)):.1%} (5%)"
        return f"| Predicted peak, {name} | {cells} |", max(map(abs, errors)) <= 0.05

    def predictions(self) -> Iterator[Row]:
        """Checks predictions on two model shapes, cut to a few layers."""
        errors = []
        shapes: list[tuple[Path, int, int]] = [(self.model, 8, 256), (self.qwen, 2, 128)]
        for model, layers, length in shapes:
            self.write_random_rows(2, length)
            job: Options = dict(model=model, model_overrides=json.dumps(dict(num_hidden_layers=layers)))
            errors += [self.prediction_error(job | options) for options in SETTINGS]
        yield self.row_of_errors(f"{len(SETTINGS)} settings x 2 shapes", errors)

    def beside_rivals(self, name: str, job: Options, rivals: list[Options]) -> Row:
        """Runs each alternative config that fits once, then alternates the fastest with the planner's choice."""

        def seconds_with(options: Options) -> float:
            output_of(*self.command(**job | options))
            seconds = statistics.median(line["step_seconds"] for line in self.metrics())
            print(f"{name}: {seconds:.2f} s, {'a rival' if options else 'chosen'}: {self.planned()}", file=sys.stderr)
            return float(seconds)

        fitting = [rival for rival in rivals if self.plan(**job | rival)["fits"]]
        fastest = min(fitting, key=seconds_with)
        pairs = [(seconds_with({}), seconds_with(fastest)) for _ in range(self.arguments.rounds)]
        chosen, other = (statistics.median(side) for side in zip(*pairs, strict=True))
        ratio = statistics.median(ours / theirs for ours, theirs in pairs)
        cells = f"{chosen:.1f} s | {other:.1f} for the best of {len(fitting)} | {ratio:.2f}x (1.15x)"
        return f"| Chosen layout, {name} | {cells} |", ratio <= 1.15

    def choices(self) -> Iterator[Row]:
        self.write_random_rows(2 * self.arguments.steps, 512)
        job: Options = dict(model_overrides=json.dumps(dict(num_hidden_layers=8)), global_batch_size=2)
        alone = [PLAIN | savings for savings in SAVINGS]
        for limit in ("1250MiB", "850MiB"):
            yield self.beside_rivals(f"one rank in {limit}", job | dict(memory_limit=limit), alone)
        yield self.beside_rivals("two ranks", job | dict(ranks=2), [PLAIN | mesh for mesh in MESHES])

    def cluster(self) -> Iterator[Row]:
        seconds = []
        for rows in (8, 1024, 8192):
            start = time.perf_counter()
            output_of(
                self.braid, "plan", *flags(recipe="llama3-70b-full", hardware="1024xH100", global_batch_size=rows)
            )
            seconds.append(time.perf_counter() - start)
        yield f"| Planning 70B on 1,024 ranks | {max(seconds):.1f} s | | (5 s) |", max(seconds) < 5

    def lossy_options(self) -> Iterator[Row]:
        """Trains on real chats, concatenated and split into rows. The loss is measured on 8 more rows at the end."""
        tokens = [token for row in json_lines(self.tokenized_chats(2 * LOSSY_STEPS)) for token in row["input_ids"]]
        rows = [tokens[first:][:LOSSY_ROW] for first in range(0, len(tokens), LOSSY_ROW)]
        self.write_rows(rows[LOSSY_STEPS:][:8])
        held_out = self.data.rename(self.scratch / "held_out.jsonl")
        self.write_rows(rows[:LOSSY_STEPS])

        def loss_with(options: Options) -> float:
            output_of(*self.command(**options, global_batch_size=1, max_steps=LOSSY_STEPS, eval_data=held_out))
            losses = [line["loss"] for line in self.metrics()]
            print(f"{in_words(options)}: steps from {losses[0]:.4f} to {losses[-1]:.4f}", file=sys.stderr)
            return float(json_lines((self.out / "eval.jsonl").read_text())[-1]["loss"])

        for kind, variants in LOSSY.items():
            job: Options = dict(lora_r=16, learning_rate=5e-4) if kind == "LoRA" else dict(learning_rate=5e-5)
            exact = loss_with(job)
            for options in variants:
                ours = loss_with(job | options)
                cells = f"{ours:.4f} | {exact:.4f} exact | {ours / exact - 1:+.2%} (5%)"
                yield (
                    f"| Loss after {LOSSY_STEPS} steps, {kind}, `{in_words(options)}` | {cells} |",
                    abs(ours / exact - 1) <= 0.05,
                )


MEASURES = {
    "predicted": Planner.predictions,
    "choice": Planner.choices,
    "cluster": Planner.cluster,
    "rounding": Planner.lossy_options,
}
