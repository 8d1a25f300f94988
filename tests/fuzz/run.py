"""Runs each fuzzer, seeded with cases from the other tests. Run it as ./dev fuzz."""

import io
import itertools
import json
import os
import re
import struct
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import xlsxwriter
from PIL import ExifTags, Image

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


def workbook_seeds():
    for inline in (False, True):
        with xlsxwriter.Workbook(file := io.BytesIO(), dict(constant_memory=inline)) as book:
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, ["question", "answer"])
            sheet.write_row(1, 0, ["a\rb", 45000.5], book.add_format(dict(num_format="[$-409]d mmm")))
            sheet.merge_range("B3:B4", "=1+1")
        archive = zipfile.ZipFile(file)
        parts = ["_rels/workbook.xml.rels", "workbook.xml", "styles.xml", "sharedStrings.xml", "worksheets/sheet1.xml"]
        yield b"\0".join(archive.read(f"xl/{part}") if f"xl/{part}" in archive.namelist() else b"" for part in parts)


def gguf_value(value):
    """Returns the value's type and its bytes."""
    if isinstance(value, str):
        return 8, struct.pack("<Q", len(value.encode())) + value.encode()
    if isinstance(value, list):
        items = [gguf_value(item) for item in value]
        return 9, struct.pack("<IQ", items[0][0], len(items)) + b"".join(item for _, item in items)
    return (4, struct.pack("<I", value)) if isinstance(value, int) else (6, struct.pack("<f", value))


def gguf_seeds():
    sizes = {
        "block_count": 2, "embedding_length": 8, "context_length": 9, "feed_forward_length": [4, 0],
        "attention.head_count": 2, "attention.head_count_kv": [0, 1], "attention.layer_norm_rms_epsilon": 1e-5,
        "attention.sliding_window": 4, "rope.scaling.factor": 2.0, "shortconv.l_cache": 3, "expert_count": 2,
        "expert_used_count": 1, "expert_shared_feed_forward_length": 4, "leading_dense_block_count": 1,
    }  # fmt: skip
    sizes |= {f"ssm.{name}": 2 for name in ("time_step_rank", "group_count", "state_size", "inner_size", "conv_kernel")}
    text = dict(tokens=["a", "b", "ab", "<s>"], token_type=[1, 1, 1, 3], scores=[0.0] * 4, merges=["a b"], pre="qwen2")
    names = ["llama", "gemma2", "gemma3", "granitehybrid", "lfm2moe", "nemotron_h_moe", "phi3", "qwen35moe"]
    for name, kind in zip(names, ["gpt2", "llama"] * 4, strict=True):
        keys = {f"tokenizer.ggml.{key}": value for key, value in (text | dict(model=kind, bos_token_id=3)).items()}
        keys |= {f"{name}.{key}": value for key, value in sizes.items()} | {"general.architecture": name}
        header = b"GGUF" + struct.pack("<IQQ", 3, 2, len(keys))
        for key, value in keys.items():
            header += gguf_value(key)[1] + struct.pack("<I", gguf_value(value)[0]) + gguf_value(value)[1]
        header += gguf_value("token_embd.weight")[1] + struct.pack("<IQQIQ", 2, 8, 4, 0, 32)
        header += gguf_value("rope_freqs.weight")[1] + struct.pack("<IQIQ", 1, 2, 0, 0)
        yield header + bytes(-len(header) % 32) + struct.pack("<2f", 1, 1)


def image_seeds():
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    modes = dict(png=["RGB", "RGBA", "LA", "P", "1", "I;16"], jpeg=["RGB", "L", "CMYK"], webp=["RGB", "RGBA"])
    for kind in modes:
        for mode, options in itertools.product(modes[kind], [{}, dict(exif=turned, progressive=True, lossless=True)]):
            Image.linear_gradient("L").resize((17, 9)).convert(mode).save(file := io.BytesIO(), kind, **options)
            yield file.getvalue()


SEEDS = {
    "image": image_seeds,
    "gguf": gguf_seeds,
    "workbook": workbook_seeds,
    "jinja": jinja_seeds,
    "tokenizer": tokenizer_seeds,
    "safetensors": safetensors_seeds,
    "rows": rows_seeds,
}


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
