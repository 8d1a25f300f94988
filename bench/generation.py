"""Benchmarks generation through braid serve against llama.cpp, transformers and the memory bandwidth limit."""

import http.client
import itertools
import json
import os
import random
import statistics
import subprocess
import sys
import time
import urllib.parse
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

from bench.runs import Row, Runner, flags, output_of

PROMPT_TOKENS = 16
ANSWER_TOKENS = 128
LONG_PROMPT_TOKENS = 2000
PEER = Path(__file__).with_name("generation_peer.py")
# No answer can finish this list, so each runs to its limit.
FIELDS = dict(team=dict(enum=["billing", "login"]), count=dict(type="integer"), summary=dict(type="string"))
SCHEMA = dict(type="array", minItems=32, items=dict(type="object", properties=FIELDS, required=list(FIELDS)))

Settings = dict[str, object]


@contextmanager
def completion(port: int, prompt: list[int], **fields: object) -> Iterator[http.client.HTTPResponse]:
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        body = dict(prompt=prompt, temperature=0, ignore_eos="response_format" not in fields, **fields)
        connection.request("POST", "/v1/completions", json.dumps(body))
        with connection.getresponse() as response:
            if response.status != 200:
                sys.exit(f"braid serve answered {response.read().decode()}")
            yield response


def tokens_made(port: int, prompt: list[int], count: int, **fields: object) -> int:
    with completion(port, prompt, max_tokens=count, **fields) as response:
        return int(json.load(response)["usage"]["completion_tokens"])


class Generation(Runner):
    # Each prompt is new, so none hits the prefix cache.
    draw = random.Random(0)

    def prompts(self, count: int, length: int = PROMPT_TOKENS) -> list[list[int]]:
        return [self.draw.choices(range(100, self.config["vocab_size"]), k=length) for _ in range(count)]

    @contextmanager
    def server(self, **options: object) -> Iterator[int]:
        words = [self.braid, "serve", *flags(model=self.model, device="cpu", threads=self.arguments.threads, port=0)]
        words += flags(**options)
        log = self.scratch / "serve.log"
        with (
            log.open("w") as errors,
            subprocess.Popen(list(map(str, words)), stdout=subprocess.PIPE, stderr=errors, text=True) as process,
        ):
            try:
                port = process.stdout and urllib.parse.urlsplit(process.stdout.readline()).port
                yield port or sys.exit(f"braid serve did not start:\n{log.read_text()}")
            finally:
                process.terminate()

    def braid_speed(self, port: int, streams: int, **fields: object) -> float:
        """Each stream is a separate client."""
        with ThreadPoolExecutor(streams) as clients:
            list(clients.map(lambda prompt: tokens_made(port, prompt, 8, **fields), self.prompts(streams)))
            start = time.perf_counter()
            prompts = self.prompts(streams)
            made = sum(clients.map(lambda prompt: tokens_made(port, prompt, ANSWER_TOKENS, **fields), prompts))
            return made / (time.perf_counter() - start)

    def peer_speed(self, python: object, streams: int, settings: Settings) -> float:
        work = flags(prompts=json.dumps(self.prompts(streams)), tokens=ANSWER_TOKENS, threads=self.arguments.threads)
        return float(output_of(python, PEER, *work, *flags(**settings)))

    def llama_cpp_settings(self) -> Iterator[Settings]:
        for kind in ("f16", "bf16"):
            export = flags(model=self.model, format="gguf", type=kind, output_dir=self.scratch / kind)
            output_of(self.braid, "export", *export, "--overwrite-output-dir")
            yield from (dict(model=self.scratch / kind / "model.gguf", flash_attention=on) for on in (False, True))

    def passes_at_the_limit(self) -> float:
        """Returns the forward passes per second that memory bandwidth allows. A pass reads every weight once."""
        weights = sum(file.stat().st_size for file in self.model.glob("*.safetensors"))
        program = self.arguments.build_dir / "bench" / "read_rate"
        return float(output_of(program, weights, OMP_NUM_THREADS=str(self.arguments.threads))) / weights

    def speed(self, streams: int, target: float, name: str = "Generation") -> Iterator[Row]:
        python = Path(os.environ["BRAID_LLAMA_CPP_PYTHON"]) / "bin" / "python"
        trials = [(self.peer_speed(python, streams, settings), settings) for settings in self.llama_cpp_settings()]
        print(f"llama.cpp's settings: {trials}", file=sys.stderr)
        best = max(trials, key=lambda trial: trial[0])[1]
        rounds = []
        with self.server() as port:
            for _ in range(3 * self.arguments.rounds):
                limit = streams * self.passes_at_the_limit()
                rounds.append((self.braid_speed(port, streams), self.peer_speed(python, streams, best), limit))
                print(f"Tokens a second of Braid, llama.cpp and the limit: {rounds[-1]}", file=sys.stderr)
        transformers = max(
            self.peer_speed(sys.executable, streams, dict(model=self.model, dtype=dtype))
            for dtype in ("float32", "bfloat16")
        )
        ours, theirs, limit = (statistics.median(side) for side in zip(*rounds, strict=True))
        ratio = statistics.median(ours / theirs for ours, theirs, _ in rounds)
        share = statistics.median(ours / limit for ours, _, limit in rounds)
        name += f", {streams} streams" if streams > 1 else ", 1 stream"
        met = ratio > target or (streams == 1 and share >= 0.85)
        cell = f"{ours:.0f} tokens/s"
        yield f"| {name} | {cell} | {theirs:.0f} in llama.cpp | {ratio:.2f}x ({target}x) |", met
        yield f"| | | {transformers:.0f} in transformers | {ours / transformers:.1f}x |", True
        yield f"| | | {limit:.0f} at the memory's bandwidth | {share:.0%}{' (or 85%)' * (streams == 1)} |", True

    def gap_seconds(self, **options: object) -> float:
        """Returns the 95th percentile of one stream's inter-token latency during the prefill of a long prompt."""
        with (
            self.server(**options) as port,
            completion(port, self.prompts(1)[0], max_tokens=4000, stream=True) as stream,
            ThreadPoolExecutor(1) as other,
        ):
            arrivals = (time.perf_counter() for line in stream if line.startswith(b"data:"))
            times = list(itertools.islice(arrivals, 20))[-1:]
            long = other.submit(tokens_made, port, self.prompts(1, LONG_PROMPT_TOKENS)[0], 1)
            while not long.done():
                times.append(next(arrivals))
        gaps = sorted(later - earlier for earlier, later in itertools.pairwise(times))
        return gaps[int(0.95 * len(gaps))]

    def gaps(self) -> Iterator[Row]:
        pairs = [
            (self.gap_seconds(), self.gap_seconds(micro_batch_tokens=2 * LONG_PROMPT_TOKENS))
            for _ in range(self.arguments.rounds)
        ]
        split, whole = (1000 * statistics.median(side) for side in zip(*pairs, strict=True))
        name = f"Gap between tokens while a prompt of {LONG_PROMPT_TOKENS} arrives, 95th percentile"
        yield f"| {name} | {split:.0f} ms | {whole:.0f} ms with the prompt whole | {split / whole:.2f}x |", True

    def under_a_schema(self) -> Iterator[Row]:
        wanted = dict(type="json_schema", json_schema=dict(name="tickets", schema=SCHEMA))
        with self.server() as port:
            for streams in (1, 8):
                pairs = [
                    (self.braid_speed(port, streams, response_format=wanted), self.braid_speed(port, streams))
                    for _ in range(3 * self.arguments.rounds)
                ]
                bound, free = (statistics.median(side) for side in zip(*pairs, strict=True))
                ratio = statistics.median(bound / free for bound, free in pairs)
                name = f"Under a JSON schema, {streams} at once"
                yield f"| {name} | {bound:.0f} tokens/s | {free:.0f} with none | {ratio:.2f}x (0.85x) |", ratio > 0.85

    def all_rows(self) -> Iterator[Row]:
        return itertools.chain(self.speed(1, target=1), self.speed(8, target=1.3), self.gaps())
