"""Compares Braid's parallel layouts: speed, activation memory, inter-node traffic and the loss under lossy options."""

import json
import socket
import statistics
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from bench.runs import MIB, ROW_LENGTH, Lines, Row, Runner, json_lines, output_of

TABLE_HEAD = """\
| Work | Braid | Beside | Ratio (target) |
|---|---|---|---|"""
ROWS_A_STEP = 8
LOSSY_STEPS = 50
ZERO_PLUS_PLUS = dict(zero_hpz_partition_size=2, zero_quantized_weights=True, zero_quantized_gradients=True)


@dataclass(frozen=True)
class Layout:
    name: str
    target: float
    options: dict[str, int]


LAYOUTS = {
    **{f"zero{zero}": Layout(f"ZeRO-{zero}", 0.85, dict(zero=zero)) for zero in (1, 2, 3)},
    "ulysses": Layout("Ulysses", 0.85, dict(sequence_parallel=2)),
    "pipeline": Layout("Pipeline", 0.80, dict(pipeline_stages=2)),
}


class Layouts(Runner):
    def speeds(self, layouts: list[Layout]) -> Iterator[Row]:
        """Compares two ranks with a single rank that has the threads of both.

        The single rank runs before each pair of layouts, and after the last.
        """
        self.write_random_rows(ROWS_A_STEP * self.arguments.steps)
        pairs: dict[str, list[tuple[float, float]]] = {layout.name: [] for layout in layouts}
        queue = layouts * self.arguments.rounds
        before = self.train(global_batch_size=ROWS_A_STEP)
        for first in range(0, len(queue), 2):
            runs = [
                (one.name, self.train(2, global_batch_size=ROWS_A_STEP, **one.options)) for one in queue[first:][:2]
            ]
            after = self.train(global_batch_size=ROWS_A_STEP)
            for (name, ours), neighbour in zip(runs, (before, after), strict=False):
                print(f"{name}: {ours}, one rank {neighbour}", file=sys.stderr)
                if abs(ours.first_loss / neighbour.first_loss - 1) > 1e-5:
                    sys.exit("The first losses differ, so the two are not doing the same work.")
                pairs[name].append((ours.tokens_per_second, neighbour.tokens_per_second))
            before = after
        for layout in layouts:
            two, one = (statistics.median(side) for side in zip(*pairs[layout.name], strict=True))
            share = statistics.median(two / one for two, one in pairs[layout.name])
            cells = f"{two:.0f} tokens/s | {one:.0f} on one rank | {share:.0%} ({layout.target:.0%})"
            yield f"| {layout.name}, 2 ranks, 8 x 512 | {cells} |", share >= layout.target

    def activations(self) -> Row:
        self.write_random_rows(1, 4096)
        sizes = []
        for ranks in (2, 1):
            self.train(ranks, sequence_parallel=ranks, zero=0, global_batch_size=1, max_steps=1)
            sizes.append(json.loads((self.out / "run.json").read_text())["plan"]["activation_bytes"] / MIB)
            print(f"{ranks} ranks: resident {self.metrics()[0]['peak_memory_bytes'] / MIB:.0f} MiB", file=sys.stderr)
        cells = f"{sizes[0]:,.0f} MiB | {sizes[1]:,.0f} on one rank | {sizes[0] / sizes[1]:.2f}x (0.6x)"
        return f"| Ulysses' activations, 2 ranks, 1 x 4,096 | {cells} |", sizes[0] <= 0.6 * sizes[1]

    def train_on_two_nodes(self, **options: object) -> Lines:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        words = self.command(
            ranks=2,
            threads=1,
            nnodes=2,
            master_addr="127.0.0.1",
            master_port=port,
            zero=3,
            sequence_parallel=1,
            **options,
        )
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(lambda node: output_of(*words, "--node-rank", node), range(2)))
        return self.metrics()

    def bytes_between_nodes(self) -> Row:
        self.write_random_rows(2)
        job = dict(global_batch_size=2, max_steps=1, precision="bf16", grad_accum_dtype="bf16")
        ours, plain = (
            self.train_on_two_nodes(**job, **options)[0]["bytes_sent_across_nodes"] / MIB
            for options in (ZERO_PLUS_PLUS, {})
        )
        cells = f"{ours:,.0f} MiB | {plain:,.0f} under ZeRO-3 | {ours / plain:.3f}x (0.28x)"
        return f"| ZeRO++'s bytes between 2 nodes of 2 ranks, bf16 | {cells} |", ours <= 0.28 * plain

    def lossy_loss(self) -> Row:
        """Trains on real chats, concatenated and split into rows."""
        tokens = [token for row in json_lines(self.tokenized_chats(10 * LOSSY_STEPS)) for token in row["input_ids"]]
        self.write_rows([tokens[first:][:ROW_LENGTH] for first in range(0, len(tokens), ROW_LENGTH)])
        ours = self.train_on_two_nodes(global_batch_size=2, max_steps=LOSSY_STEPS, **ZERO_PLUS_PLUS)
        self.train(global_batch_size=2, max_steps=LOSSY_STEPS)
        exact = self.metrics()
        gaps = [one["loss"] / other["loss"] - 1 for one, other in zip(ours, exact, strict=True)]
        print(f"From {exact[0]['loss']:.4f}; the widest gap was {max(gaps, key=abs):+.2%}", file=sys.stderr)
        cells = f"{ours[-1]['loss']:.4f} | {exact[-1]['loss']:.4f} exact | {gaps[-1]:+.2%} (1%)"
        return f"| ZeRO++'s loss at step {LOSSY_STEPS}, 2 x 512, fp32 | {cells} |", abs(gaps[-1]) <= 0.01


MEASURES = {"activations": Layouts.activations, "bytes": Layouts.bytes_between_nodes, "lossy": Layouts.lossy_loss}
