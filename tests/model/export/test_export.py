"""What Braid writes, read by transformers."""

import json

import torch
from safetensors.torch import load_file
from transformers import AutoTokenizer

from tests.support.models import load_model
from tests.support.oracle import checkpoint_tensors
from tests.support.programs import ROOT, braid


def test_save_dtype(job):
    out = job["output_dir"]
    braid("train", **job, max_steps=1, save_dtype="bf16")
    saved, trained = load_file(out / "model.safetensors"), checkpoint_tensors(out, 1)
    assert saved.keys() == trained.keys()
    for name, value in trained.items():
        # Each exported weight is one of the two bf16 values nearest to the trained weight.
        steps_up = saved[name].view(torch.int16) - (value.view(torch.int32) >> 16)
        assert saved[name].dtype == torch.bfloat16 and set(steps_up.unique().tolist()) <= {0, 1}
    assert json.loads((out / "config.json").read_text())["dtype"] == "bfloat16"


def test_untying_by_override_starts_the_head_as_the_embedding(job):
    braid("train", **job, max_steps=2, model_overrides={"tie_word_embeddings": False})
    model = load_model(job["output_dir"])
    assert 0 < (model.lm_head.weight - model.model.embed_tokens.weight).abs().max() < 0.01


def test_tokenizer_files_are_copied_unchanged_and_a_new_template_travels(chat_model, job, tmp_path):
    out = job["output_dir"]
    template = tmp_path / "mine.jinja"
    template.write_text(
        "{% for m in messages %}[{{ m.role }}] {{ m.content }}<|im_end|>{% endfor %}"
        "{{ '[assistant]' if add_generation_prompt }}"
    )
    job |= dict(model=chat_model, data=ROOT / "examples" / "captain.jsonl", max_steps=1)
    braid("train", **job, chat_template=template)
    for name in ("tokenizer.json", "special_tokens_map.json"):
        assert (out / name).read_bytes() == (chat_model / name).read_bytes()
    # Only the old template is removed from this file, since some programs would prefer it to the new one.
    config = json.loads((chat_model / "tokenizer_config.json").read_text())
    del config["chat_template"]
    assert json.loads((out / "tokenizer_config.json").read_text()) == config
    chat = [{"role": "user", "content": "Hi"}]
    assert AutoTokenizer.from_pretrained(out).apply_chat_template(chat, tokenize=False) == "[user] Hi<|im_end|>"
