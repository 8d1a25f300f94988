"""A huge text gets the right tokens, in memory that is a small multiple of its size."""

import random
import re
from pathlib import Path

import pytest

from tests.support.models import make_text_model
from tests.support.processes import largest_peak_bytes
from tests.support.programs import probe, write_rows
from tests.support.rows import chat
from tests.support.server import serving
from tests.support.tokenizers import FAMILIES, SENTENCES, small_tokenizer

HUGE = SENTENCES[0] * 30_000  # about 2 MB


@pytest.mark.parametrize("family", FAMILIES)
def test_text_of_several_windows_has_the_tokens_of_the_whole(family, tmp_path):
    draw = random.Random(0)
    words = [word for sentence in SENTENCES for word in sentence.split(" ")]
    runs = ["1234567" * 500, "\n" + " " * 3000 + "\n", "你好" * 600, "e\u0301" * 900]
    texts = [" ".join(draw.choices(words, k=16_000)), "".join(draw.choices(runs, k=45))]
    oracle = small_tokenizer(family)
    oracle.save(str(tmp_path / "tokenizer.json"))
    requests = [{"load": str(tmp_path / "tokenizer.json")}, *({"encode": text, "ranges": False} for text in texts)]
    expected = oracle.encode_batch_fast(texts, add_special_tokens=False)
    assert [answer["ids"] for answer in probe("tokenizer_probe", requests)[1:]] == [one.ids for one in expected]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_text_model(tmp_path_factory.mktemp("model"))


@pytest.mark.counts_memory
@pytest.mark.sampled(2)
@pytest.mark.parametrize("shape", [lambda text: {"text": text}, lambda text: {"messages": chat("Go.", text)}])
def test_huge_row_takes_little_memory(model, shape, tmp_path):
    def peak_with(text, name):
        data = write_rows(tmp_path / f"{name}.jsonl", [shape(text)])
        # A dataset this small is not cached, so the run itself tokenizes it.
        return largest_peak_bytes(
            model=model, data=data, max_samples=1, max_steps=1, global_batch_size=1, output_dir=tmp_path / name
        )

    assert peak_with(HUGE, "huge") - peak_with(HUGE[:2000], "small") < 15 * len(HUGE)


@pytest.mark.counts_memory
def test_refused_prompt_takes_little_memory(model):
    with serving(model=model) as server:

        def status_bytes(name):
            return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1])

        server.complete("Hello", max_tokens=1)
        before = status_bytes("VmRSS")
        for path, fields in [("completions", {"prompt": HUGE}), ("chat/completions", {"messages": chat(HUGE)})]:
            status, reply = server.request(f"/v1/{path}", {"model": "m"} | fields)
            assert status == 400 and reply["error"]["code"] == "context_length_exceeded"
        assert status_bytes("VmHWM") - before < 15 * len(HUGE)
        assert status_bytes("VmRSS") - before < 4 * len(HUGE)
