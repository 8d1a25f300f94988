"""Compares two ways to a fine-tuned Q4_K_M model, by the loss that llama.cpp itself gives on held-out chats."""

import argparse
import http.client
import json
import os
import socket
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from bench.runs import Lines, Row, Runner, flags, json_lines, output_of

STEPS = 200
HELD_OUT = 32


def post(port: int, route: str, **body: object) -> Any:
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as connection:
        connection.request("POST", route, json.dumps(body))
        return json.load(connection.getresponse())


@contextmanager
def llama_server(threads: int, *files: object) -> Iterator[int]:
    """Yields the port once the model has loaded."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    words = [Path(os.environ["BRAID_LLAMA_CPP"]) / "bin/llama-server", "--offline", *files]
    words += flags(host="127.0.0.1", port=port, threads=threads, parallel=1, ctx_size=2048)
    with subprocess.Popen([str(word) for word in words], stderr=subprocess.DEVNULL) as process:
        try:
            while not is_ready(port):
                if process.poll() is not None:
                    raise SystemExit(f"{' '.join(map(str, words))} failed")
                time.sleep(0.1)
            yield port
        finally:
            process.terminate()


def is_ready(port: int) -> bool:
    try:
        return "tokens" in post(port, "/tokenize", content="")
    except OSError:
        return False


def label_losses(port: int, row: dict[str, Any]) -> list[float]:
    """The server scores only what it generates, so it is made to generate each label in turn.

    It reports nothing for a token that ends inside a character.
    """
    losses = []
    for index, label in enumerate(row["labels"]):
        if label < 0:
            continue
        forced = dict(n_predict=1, n_probs=1, temperature=0, logit_bias=[[label, 1000]])
        answer = post(port, "/completion", prompt=row["input_ids"][:index], **forced)
        losses += [-step["logprob"] for step in answer.get("completion_probabilities", [])]
    return losses


class GgufLora(Runner):
    def export(self, model: Path, name: str, **options: object) -> Path:
        output_of(self.braid, "export", *flags(model=model, output_dir=self.scratch / name, **options))
        return next((self.scratch / name).glob("*.gguf"))

    def losses(self, rows: Lines, *files: object) -> list[list[float]]:
        with llama_server(self.arguments.threads, *files) as port:
            return [label_losses(port, row) for row in rows]

    def against_nf4(self) -> Iterator[Row]:
        rows = self.tokenized_chats(STEPS + HELD_OUT).splitlines(keepends=True)
        self.data.write_text("".join(rows[:STEPS]))
        held_out = json_lines("".join(rows[STEPS:]))
        job = dict(lora_r=16, global_batch_size=1, max_steps=STEPS, learning_rate=2e-4, precision="auto")

        base = self.export(self.model, "base", format="gguf", type="q4_k_m")
        output_of(*self.command(**job, model=base))
        ours = self.losses(held_out, "--model", base, "--lora", self.export(self.out, "adapter", format="gguf-adapter"))
        output_of(*self.command(**job, quantize="nf4"))
        theirs = self.losses(held_out, "--model", self.export(self.out, "merged", format="gguf", type="q4_k_m"))

        on_file, on_nf4 = (statistics.fmean(loss for row in side for loss in row) for side in (ours, theirs))
        wins = sum(sum(first) < sum(second) for first, second in zip(ours, theirs, strict=True))
        cells = f"{on_file:.4f} | {on_nf4:.4f} on NF4, merged and quantised | lower in {wins} of {HELD_OUT} chats"
        yield f"| Held-out loss in llama.cpp, LoRA 16 on Q4_K_M | {cells} |", on_file < on_nf4


MEASURES: dict[str, Callable[[argparse.Namespace, Path], Iterator[Row]]] = {
    "gguf-lora": lambda *where: GgufLora(*where).against_nf4(),
}
