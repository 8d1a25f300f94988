"""add_tokens, and a chat template from another model."""

import json

import pytest
import torch
from peft import AutoPeftModelForCausalLM
from safetensors.torch import load_file
from transformers import AutoTokenizer

from tests.model.gguf.support import export, llama_server
from tests.support.models import CHATML, load_model, make_text_model
from tests.support.programs import braid, json_lines, refusal, write_rows

NEW = ["<ticket>", "[/TICKET]"]


def make(tmp_path, spare_rows, tied):
    size = len(AutoTokenizer.from_pretrained(make_text_model(tmp_path / "sized")))
    return make_text_model(tmp_path / "model", vocab_size=size + spare_rows, tie_word_embeddings=tied), size


@pytest.fixture
def job(tmp_path):
    rows = [dict(question=f"File {number}.", answer="<ticket>leak[/TICKET]") for number in range(4)]
    data = write_rows(tmp_path / "rows.jsonl", rows)
    return dict(data=data, output_dir=tmp_path / "out", max_steps=3, learning_rate=1e-2)


def train(job, **options):
    return braid("train", "--add-tokens", *NEW, **job | options)


def loss_in(model, folder, data):
    rows = json_lines(braid("data", model=folder, data=data, json=True).stdout)
    batch = {key: torch.tensor([row[key] for row in rows]) for key in ("input_ids", "labels")}
    return model(**batch).loss.item()


@pytest.mark.parametrize(("spare_rows", "tied"), [(0, False), (1, True), (9, False)])
def test_new_rows_start_from_the_mean(spare_rows, tied, job, tmp_path):
    model, size = make(tmp_path, spare_rows, tied)
    train(job, model=model, learning_rate=0)
    before, after = load_file(model / "model.safetensors"), load_file(job["output_dir"] / "model.safetensors")
    for name in ["model.embed_tokens.weight", "lm_head.weight"][: 2 - tied]:
        rows = before[name]
        expected = torch.cat([rows[:size], rows[:size].mean(0).expand(2, -1), rows[size + 2 :]])
        torch.testing.assert_close(after[name], expected)
    tokenizer = AutoTokenizer.from_pretrained(job["output_dir"])
    assert tokenizer.encode("".join(NEW), add_special_tokens=False) == [size, size + 1]


@pytest.mark.parametrize(("lora_r", "tied"), [(0, True), (4, True), (4, False)])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_they_are_trained_and_every_reader_loads_them(lora_r, tied, job, tmp_path):
    model, size = make(tmp_path, 0, tied)
    train(job, model=model, lora_r=lora_r, max_runtime=0.001, status=75)
    train(job, model=model, lora_r=lora_r, ranks=2, zero=3)
    out, data = job["output_dir"], job["data"]
    theirs = AutoPeftModelForCausalLM.from_pretrained(out) if lora_r else load_model(out)
    expected = pytest.approx(loss_in(theirs, out, data), rel=1e-5)
    for source in (out, out / "checkpoints/step-000003"):
        assert json.loads(braid("eval", model=source, data=data, json=True).stdout)["loss"] == expected
    if lora_r:
        braid("merge", model=out, output_dir=tmp_path / "merged")
        theirs = load_model(tmp_path / "merged")
        assert loss_in(theirs, out, data) == expected
    for table in (theirs.get_input_embeddings().weight, theirs.get_output_embeddings().weight):
        assert not torch.allclose(table[size], table[size + 1], atol=1e-3)
    with llama_server(export(out, tmp_path / "gguf")[0]) as request:
        assert request("/tokenize", content="".join(NEW))["tokens"] == [size, size + 1]


def test_another_models_template(job, tmp_path):
    base, other = make_text_model(tmp_path / "base", template=None), make_text_model(tmp_path / "other")
    braid("train", **job, model=base, chat_template=other)
    assert (job["output_dir"] / "chat_template.jinja").read_text() == CHATML
    assert "has no chat template" in refusal("data", model=other, data=job["data"], chat_template=base)
