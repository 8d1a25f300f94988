"""Runs each fuzzer, seeded with cases from the other tests. Run it as ./dev fuzz."""

import json
import os
import re
import struct
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.data.test_data_files import BAD_FILES, SAVED_AS
from tests.support.tokenizers import FAMILIES, SENTENCES, tokenizer_json
from tests.text.test_jinja import EXPRESSIONS, FAULTS, STATEMENTS, UNSUPPORTED


def jinja_seeds():
    yield from (line.replace("¶", "\n").encode() for line in STATEMENTS.splitlines())
    yield from (b"{{ %s }}" % line for line in EXPRESSIONS.encode().splitlines())
    yield from map(str.encode, [*FAULTS, *UNSUPPORTED])
    if folder := os.environ.get("BRAID_TEST_DATA"):
        yield from map(Path.read_bytes, Path(folder).glob("templates/*"))


def tokenizer_seeds():
    """The seeds have a tiny vocabulary, or nearly every mutation would land in the vocabulary."""
    tokens = ["<unk>", "a", "e", "t", "h", "Ġ", "▁", "th", "the", "Ġthe", "<0xC3>", "<0xA9>"]
    for family in FAMILIES:
        document = json.loads(tokenizer_json(family))
        document["added_tokens"] = document["added_tokens"][:3]
        document["model"] |= {"vocab": {token: id for id, token in enumerate(tokens)}, "merges": ["t h", ["th", "e"]]}
        for sentence in SENTENCES:
            yield f"{json.dumps(document, ensure_ascii=False)}\0{sentence[:80]}<s> <|im_end|>".encode()


def safetensors_seeds():
    tensors = {
        "__metadata__": {"format": "pt"},
        "a": {"dtype": "F32", "shape": [2, 1], "data_offsets": [0, 8]},
        "b": {"dtype": "BF16", "shape": [], "data_offsets": [8, 10]},
        "c": {"dtype": "F16", "shape": [0, 2**59, 3], "data_offsets": [10, 10]},
    }
    header = json.dumps(tensors).encode()
    yield struct.pack("<Q", len(header)) + header + bytes(10)


def rows_seeds():
    yield from map(str.encode, SAVED_AS.values())
    yield from (contents[:2000] for contents, _ in BAD_FILES.values())
    yield b"Title\n\nquestion;answer\na;b\n"


SEEDS = {"jinja": jinja_seeds, "tokenizer": tokenizer_seeds, "safetensors": safetensors_seeds, "rows": rows_seeds}


def fuzz(name, build, seconds):
    corpus = build / "corpus" / name
    corpus.mkdir(parents=True, exist_ok=True)
    seeds = list(SEEDS[name]())
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    words = {word for seed in seeds for word in re.findall(rb"[A-Za-z_]{3,20}", seed)} | {b"9223372036854775807"}
    (build / f"{name}.dict").write_bytes(b"".join(b'"%s"\n' % word for word in sorted(words)))
    length = f"-max_total_time={seconds}" if seconds else "-runs=0"
    limits = ["-max_len=8192", "-timeout=120", "-rss_limit_mb=6000", f"-dict={build}/{name}.dict"]
    command = [build / "tests/fuzz" / f"{name}_fuzzer", length, *limits, f"-artifact_prefix={build}/{name}-", corpus]
    # Stack frames are several times larger under the sanitizers.
    stack = ["bash", "-c", 'ulimit -s 65536 && exec "$@"', "fuzz"]
    result = subprocess.run([*stack, *command], capture_output=True, text=True, errors="replace")
    lines = [line for line in result.stderr.splitlines() if result.returncode or "DONE" in line]
    print(f"{name}:", "\n".join(lines[-60:]), flush=True)
    return result.returncode


if __name__ == "__main__":
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        statuses = list(pool.map(lambda name: fuzz(name, Path(sys.argv[1]), int(sys.argv[2])), sys.argv[3:] or SEEDS))
    sys.exit(any(statuses))
