"""Benchmarks tokenizing a file into the token cache, against the batch encoding of `tokenizers`."""

import itertools
import json
import os
import select
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from tokenizers import Tokenizer

from bench.runs import MIB, Row, Runner, flags, json_lines, output_of

MB = 1_000_000
BATCH = 1000


def heap_mib(pid: int) -> float:
    """Returns the heap size of the process and its children, such as braid-convert."""
    try:
        status = Path(f"/proc/{pid}/status").read_text()
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:
        return 0
    kib = sum(int(line.split()[1]) for line in status.splitlines() if line.startswith(("RssAnon", "RssShmem")))
    return kib * 1024 / MIB + sum(heap_mib(int(child)) for child in children)


class Tokenizing(Runner):
    def questions(self) -> list[dict[str, str]]:
        return json_lines((self.arguments.datasets / "gsm8k_test.jsonl").read_text())

    def write_copies(self, rows: list[dict[str, str]], size: int) -> int:
        """Returns how many rows fill `size` bytes."""
        lines = "".join(json.dumps(row) + "\n" for row in rows).encode()
        copies = round(size / len(lines))
        with self.data.open("wb") as file:
            file.writelines(itertools.repeat(lines, copies))
        return copies * len(rows)

    def tokenize(self, model: Path) -> tuple[float, float]:
        """The seconds and the peak heap of `braid data` with an empty cache, until it prints its first row."""
        home = self.scratch / "home"
        words = map(str, [self.braid, "data", *flags(model=model, data=self.data, json=True)])
        start, heap = time.perf_counter(), 0.0
        with subprocess.Popen(
            list(words), stdout=subprocess.PIPE, env=os.environ | {"BRAID_HOME": str(home)}
        ) as process:
            assert process.stdout is not None
            while not select.select([process.stdout], [], [], 0.02)[0]:
                heap = max(heap, heap_mib(process.pid))
            seconds = time.perf_counter() - start
            if not process.stdout.readline():
                sys.exit("braid data failed")
            process.kill()
        shutil.rmtree(home)
        return seconds, heap

    def beside_tokenizers(self, name: str, model: Path, chats: bool) -> Row:
        """The baseline is timed on texts that are already rendered and in memory."""
        rows = self.questions() if chats else [{"text": "\n".join(row.values())} for row in self.questions()]
        self.write_copies(rows, len(json.dumps(rows)))
        samples = json_lines(output_of(self.braid, "data", *flags(model=model, data=self.data, json=True)))
        peer = Tokenizer.from_file(str(model / "tokenizer.json"))
        texts = [
            row.get("text") or peer.decode(sample["input_ids"], False)
            for row, sample in zip(rows, samples, strict=True)
        ]
        # Braid ends a text with an EOS.
        theirs = [encoding.ids for encoding in peer.encode_batch_fast(texts, add_special_tokens=not chats)]
        if theirs != [sample["input_ids"][: None if chats else -1] for sample in samples]:
            sys.exit(f"{name}: the ids differ")
        texts *= self.write_copies(rows, 40 * MB) // len(rows)
        tokens = sum(map(len, theirs)) * len(texts) / len(rows)
        rounds = []
        for _ in range(self.arguments.rounds):
            ours, start = self.tokenize(model)[0], time.perf_counter()
            for batch in itertools.batched(texts, BATCH, strict=False):
                peer.encode_batch_fast(batch, add_special_tokens=False)
            rounds.append((ours, time.perf_counter() - start))
        own_rate, peer_rate = (tokens / statistics.median(side) / 1e6 for side in zip(*rounds, strict=True))
        ratio = statistics.median(other / own for own, other in rounds)
        return f"| {name} | {own_rate:.2f}M tokens/s | {peer_rate:.2f}M | {ratio:.2f}x (1x) |", ratio >= 1

    def sentencepiece_model(self) -> Iterator[Path]:
        tokenizer = self.arguments.datasets.parent / "tokenizers" / "phi-3-mini"
        if tokenizer.exists():
            folder = shutil.copytree(tokenizer, self.scratch / "phi-3", copy_function=shutil.copyfile)
            folder.chmod(0o700)
            (folder / "config.json").write_text(json.dumps({"vocab_size": 32064}))
            yield folder

    def all_rows(self) -> Iterator[Row]:
        yield self.beside_tokenizers("Text, SmolLM2's tokenizer", self.model, chats=False)
        yield self.beside_tokenizers("Chats, with their template and labels", self.model, chats=True)
        for model in self.sentencepiece_model():
            yield self.beside_tokenizers("Text, Phi-3's tokenizer", model, chats=False)
        self.write_copies(self.questions(), 100 * MB)
        small = statistics.median(self.tokenize(self.model)[0] for _ in range(self.arguments.rounds))
        self.write_copies(self.questions(), 1000 * MB)
        large, heap = self.tokenize(self.model)
        yield f"| 1 GB of chats | {heap:.0f} MiB of heap | | (500 MiB) |", heap < 500
        yield f"| The same | {large:.0f} s | {small:.1f} for 100 MB | {large / small:.1f}x (11x) |", large < 11 * small
