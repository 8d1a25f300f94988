"""Models to export, a reader of GGUF files, and the programs that run them."""

import json
import os
import struct
import subprocess
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from tests.support.processes import free_port, wait_until
from tests.support.programs import braid

F32, F16, Q8_0, BF16 = 0, 1, 8, 30
# The others are Q4_0, Q5_0, Q5_1, Q4_K, Q5_K and Q6_K.
BYTES_OF_256_VALUES = {F32: 1024, F16: 512, BF16: 512, Q8_0: 272, 2: 144, 6: 176, 7: 192, 12: 144, 13: 176, 14: 210}


def edit_tokenizer(folder, change):
    content = json.loads((folder / "tokenizer.json").read_text())
    change(content)
    (folder / "tokenizer.json").write_text(json.dumps(content))


def export(model, folder, **options):
    """Returns the GGUF file and Braid's messages."""
    return folder / "model.gguf", braid("export", model=model, format="gguf", output_dir=folder, **options).stderr


def read_gguf(path):
    """Returns the file's metadata, and each tensor's type, shape and bytes by name."""
    with path.open("rb") as file:

        def number(code):
            return struct.unpack("<" + code, file.read(struct.calcsize(code)))[0]

        def value(tag):
            if tag == 8:
                return file.read(number("Q")).decode()
            if tag == 9:
                item_tag = number("I")
                return [value(item_tag) for _ in range(number("Q"))]
            return number("BbHhIif?--Qqd"[tag])

        assert (file.read(4), number("I")) == (b"GGUF", 3)
        tensor_count, key_count = number("Q"), number("Q")
        metadata = {value(8): value(number("I")) for _ in range(key_count)}
        listed = [
            (value(8), [number("Q") for _ in range(number("I"))], number("I"), number("Q")) for _ in range(tensor_count)
        ]
        start = -(-file.tell() // 32) * 32
        tensors = {}
        for name, shape, kind, offset in listed:
            file.seek(start + offset)
            size = torch.Size(shape).numel() * BYTES_OF_256_VALUES[kind] // 256
            tensors[name] = (kind, shape[::-1], file.read(size))
    return metadata, tensors


def installed(variable, program):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable]) / "bin" / program


def requantised(gguf, name):
    """Returns a copy in another type, made by llama.cpp. In f32 it has the values that ggml decodes the file to."""
    copy = gguf.with_stem(f"{gguf.stem}-{name}")
    words = [installed("BRAID_LLAMA_CPP", "llama-quantize"), "--allow-requantize", gguf, copy, name, "1"]
    subprocess.run(words, check=True, capture_output=True)
    return copy


@contextmanager
def serving(words, port, log, ready, env=None):
    """Starts a server on loopback, and yields a function that posts to it."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def request(route, **body):
        data = json.dumps(body).encode() if body else None
        with direct.open(f"http://127.0.0.1:{port}{route}", data, timeout=120) as answer:
            return json.load(answer)

    def answers():
        assert process.poll() is None, log.read_text(errors="replace")[-3000:]
        try:
            return request(ready)
        except OSError:
            return False

    with log.open("w") as said, subprocess.Popen(words, stdout=said, stderr=said, env=env) as process:
        try:
            wait_until(answers)
            yield request
        finally:
            process.terminate()


@contextmanager
def ollama_server(home):
    """Yields a function that imports an export into Ollama and returns a chat function for it."""
    program, port = installed("BRAID_OLLAMA", "ollama"), free_port()
    env = dict(PATH=os.environ["PATH"], HOME=home, OLLAMA_HOST=f"127.0.0.1:{port}", OLLAMA_NO_CLOUD="1")
    with serving([program, "serve"], port, home / "log", "/api/version", env) as request:

        def create(folder):
            subprocess.run([program, "create", "test", "-f", folder / "Modelfile"], env=env, check=True)
            return lambda messages, **more: request("/api/chat", model="test", messages=messages, stream=False, **more)

        yield create


def llama_server(gguf, *flags):
    port = free_port()
    words = [installed("BRAID_LLAMA_CPP", "llama-server"), "--model", gguf, "--host", "127.0.0.1", "--port", str(port)]
    words += ["--offline", "--threads", "1", "--parallel", "1", "--no-warmup", "--fit", "off", *flags]
    return serving(words, port, gguf.parent.with_suffix(".log"), "/health")


def exact_llama_server(gguf, *flags):
    """Starts llama-server with an fp32 KV cache and no flash attention, so only the file's types cause rounding."""
    return llama_server(gguf, "--flash-attn", "off", "--cache-type-k", "f32", "--cache-type-v", "f32", *flags)


def assert_same_greedy_output(request, model, prompt, tolerance, count=24, banned=()):
    """Checks that llama.cpp picks transformers' top token, or a near tie, at each step, with the same log-probs."""
    answer = request(
        "/completion",
        prompt=prompt,
        n_predict=count,
        temperature=0,
        n_probs=5,
        return_tokens=True,
        logit_bias=[[token, False] for token in banned],
    )
    tokens = answer["tokens"]
    assert len(tokens) == count or answer["stop_type"] == "eos"
    with torch.no_grad():
        expected = model(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
    allowed = expected.index_fill(1, torch.tensor(banned, dtype=torch.long), -torch.inf)
    assert (allowed.max(1).values - allowed[range(len(tokens)), tokens]).max() <= tolerance
    for step, row in zip(answer["completion_probabilities"], expected, strict=True):
        likeliest = {entry["id"]: entry["logprob"] for entry in step["top_logprobs"]}
        assert likeliest == pytest.approx({token: row[token].item() for token in likeliest}, abs=tolerance)
    return tokens
