"""Folders that transformers saved with bitsandbytes' 4-bit weights."""

import json

import pytest
import torch
from bitsandbytes.functional import dequantize_4bit
from bitsandbytes.nn import Linear4bit
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

from tests.support.models import make_text_model
from tests.support.programs import braid, refusal, write_rows


def save_in_four_bits(tmp_path, shard="1GB", **settings):
    """Returns the folder, and the matrices as bitsandbytes dequantises them."""
    source = make_text_model(tmp_path / "source", hidden_size=128, num_attention_heads=4, intermediate_size=192)
    config = BitsAndBytesConfig(load_in_4bit=True, **settings)
    model = AutoModelForCausalLM.from_pretrained(source, quantization_config=config, dtype=torch.bfloat16)
    model.save_pretrained(tmp_path / "packed", max_shard_size=shard)
    AutoTokenizer.from_pretrained(source).save_pretrained(tmp_path / "packed")
    linears = {name: layer.weight for name, layer in model.named_modules() if isinstance(layer, Linear4bit)}
    return tmp_path / "packed", {
        f"{name}.weight": dequantize_4bit(w.data, w.quant_state) for name, w in linears.items()
    }


NF4 = dict(bnb_4bit_quant_type="nf4")


@pytest.mark.parametrize(
    "settings",
    [
        NF4,
        dict(),
        NF4 | dict(bnb_4bit_use_double_quant=True, shard="20KB"),
        NF4 | dict(bnb_4bit_quant_storage="bfloat16"),
    ],
    ids=["nf4", "fp4", "double quantisation in shards", "stored for FSDP"],
)
def test_the_weights_are_those_that_bitsandbytes_dequantises(settings, tmp_path):
    folder, expected = save_in_four_bits(tmp_path, **settings)
    braid("export", model=folder, format="hf", output_dir=tmp_path / "plain")
    found = load_file(tmp_path / "plain/model.safetensors")
    assert len(expected) == 14
    torch.testing.assert_close({name: found[name] for name in expected}, expected, rtol=0, atol=0)
    assert "quantization_config" not in json.loads((tmp_path / "plain/config.json").read_text())


def test_an_adapter_trains_on_one_and_knows_its_scales(tmp_path):
    folder, _ = save_in_four_bits(tmp_path, **NF4)
    data = write_rows(tmp_path / "rows.jsonl", [dict(text="The lock raises boats.")] * 8)
    braid("train", model=folder, data=data, lora_r=2, quantize="nf4", output_dir=tmp_path / "out")
    evaluation = dict(data=data, json=True)
    before, after = (json.loads(braid("eval", model=m, **evaluation).stdout) for m in (folder, tmp_path / "out"))
    assert after["loss"] < before["loss"]

    tensors, scales = load_file(folder / "model.safetensors"), "model.layers.0.mlp.up_proj.weight.absmax"
    save_file(tensors | {scales: tensors[scales] * 2}, folder / "model.safetensors")
    assert "its weights differ" in refusal("eval", model=tmp_path / "out", data=data)
    save_file(tensors | {scales: tensors[scales][1:]}, folder / "model.safetensors")
    assert f"bytes in {scales}" in refusal("eval", model=folder, data=data)
