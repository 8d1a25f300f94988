"""examples/shapes.py teaches the real SmolVLM from its images, and llama.cpp gives the export's answers."""

import base64
import subprocess
import sys

import pytest

from tests.model.gguf.support import exact_llama_server, export
from tests.support.programs import ROOT, WHOLE_CPU, braid, environment_with, json_lines

pytestmark = pytest.mark.slow


def accuracies(folder, *flags):
    """Runs the example, and returns its held-out accuracy at each evaluation."""
    words = [sys.executable, ROOT / "examples/shapes.py", "--output-dir", folder, *flags]
    subprocess.run(
        words, check=True, capture_output=True, env=environment_with(WHOLE_CPU | dict(PYTHONPATH=ROOT / "python"))
    )
    return [line["reward"] for line in json_lines((folder / "out/eval.jsonl").read_text())]


def test_it_learns_the_rule_and_llama_cpp_follows_it(tmp_path):
    before, *_, after = accuracies(tmp_path)
    assert before < 0.3 and after > 0.9
    data = tmp_path / "data/held-out.jsonl"
    answers = json_lines(braid("generate", model=tmp_path / "out", data=data, temperature=0).stdout)
    gguf = export(tmp_path / "out", tmp_path / "gguf", type="fp32")[0]  # this build of llama.cpp is slow in 16 bits
    with exact_llama_server(gguf, "--mmproj", gguf.with_name("mmproj.gguf")) as request:
        for row, expected in zip(json_lines(data.read_text())[:6], answers, strict=False):
            url = "data:image/png;base64," + base64.b64encode((data.parent / row["image"]).read_bytes()).decode()
            parts = [dict(type="image_url", image_url=dict(url=url)), dict(type="text", text=row["question"])]
            reply = request(
                "/v1/chat/completions", messages=[dict(role="user", content=parts)], temperature=0, max_tokens=8
            )
            assert reply["choices"][0]["message"]["content"].strip() == expected["answer"].strip()


def test_it_learns_nothing_from_shuffled_images(tmp_path):
    assert max(accuracies(tmp_path, "--shuffled")) < 0.5
