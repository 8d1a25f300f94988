"""Loading models in each stored form, and refusing the unsupported ones."""

import json
import shutil
import struct

import pytest
import torch
from pytest import approx
from safetensors.torch import load_file, save_file

from tests.support.models import edit_json, load_model, make_model
from tests.support.oracle import braid_row_losses, row_losses
from tests.support.programs import braid, refusal
from tests.support.variants import LLAMA3, OLMO3_YARN, YARN, olmo3_rope


@pytest.fixture
def model(tiny_model, tmp_path):
    return shutil.copytree(tiny_model, tmp_path / "model")


def edit_tensors(model, edit):
    tensors = {name: tensor.clone() for name, tensor in load_file(model / "model.safetensors").items()}
    edit(tensors)
    save_file(tensors, model / "model.safetensors", {"format": "pt"})


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_sharded_weights_of_each_type(dtype, rows, data, tmp_path):
    model = make_model(tmp_path, "qwen2", dtype, shard_size="30KB")
    assert len(list(model.glob("model-*.safetensors"))) > 3
    assert braid_row_losses(model, data) == approx(row_losses(load_model(model), rows), rel=1e-5)


@pytest.mark.parametrize(
    "scaling",
    [
        {"rope_type": "default", "rope_theta": 50.0},
        LLAMA3,
        YARN | {"attention_factor": 1.7, "beta_fast": 4, "beta_slow": 0.5, "truncate": False},
        YARN | {"mscale": 2.0, "mscale_all_dim": 0.5},
    ],
)
def test_both_spellings_of_rope(scaling, rows, data, tmp_path):
    model = make_model(tmp_path, rope_parameters=scaling, head_dim=32)
    expected = approx(row_losses(load_model(model), rows), rel=1e-5)
    assert braid_row_losses(model, data) == expected
    old = {"type": scaling["rope_type"]} | {key: scaling[key] for key in scaling if not key.startswith("rope_")}
    edit_json(model / "config.json", drop=["rope_parameters"], rope_theta=scaling["rope_theta"], rope_scaling=old)
    assert braid_row_losses(model, data) == expected


@pytest.mark.parametrize("theta", [500000, 900], ids=["published", "another base"])
def test_both_spellings_of_olmo3s_yarn_reach_only_the_full_layers(theta, rows, data, tmp_path):
    model = make_model(tmp_path, "olmo3", num_hidden_layers=5, layer_types=None, rope_parameters=olmo3_rope(theta))
    expected = approx(row_losses(load_model(model), rows), rel=1e-5)
    assert braid_row_losses(model, data) == expected
    edit_json(model / "config.json", drop=["rope_parameters", "layer_types"], rope_theta=theta, rope_scaling=OLMO3_YARN)
    assert row_losses(load_model(model), rows) == expected
    assert braid_row_losses(model, data) == expected
    edit_json(model / "config.json", drop=["rope_scaling"])
    assert braid_row_losses(model, data) != expected


@pytest.mark.parametrize("variant", ["llama3", "mistral", "qwen2", "qwen3", "gemma2", "gemma3_text", "phi3", "olmo3"])
def test_fields_that_a_config_leaves_out_take_transformers_defaults(variant, rows, data, tmp_path):
    head_size = dict(qwen3=128, gemma2=256, gemma3_text=256).get(variant)
    model = make_model(tmp_path, variant, **(dict(head_dim=head_size) if head_size else {}))
    absent = ["layer_types", "rms_norm_eps", "hidden_act", "sliding_window", "rope_parameters", "hidden_activation"]
    absent += ["query_pre_attn_scalar", "sliding_window_pattern", "final_logit_softcapping"]
    edit_json(model / "config.json", drop=absent + ["head_dim"] * (variant != "llama3"))
    assert braid_row_losses(model, data) == approx(row_losses(load_model(model), rows), rel=1e-5)


@pytest.mark.parametrize(
    "fields, named",
    [
        (dict(model_type="gemma"), '"gemma"'),
        (dict(architectures=["LlamaForSequenceClassification"]), "LlamaForSequenceClassification"),
        (dict(hidden_act="gelu"), "hidden_act"),
        (dict(partial_rotary_factor=0.5), "partial_rotary_factor"),
        (dict(rope_parameters={"rope_type": "longrope", "rope_theta": 1e4}), "longrope"),
        (dict(model_type="gemma3", architectures=None), "text_config"),
        (dict(model_type="phi3", architectures=None, rope_scaling={"type": "su", "long_factor": [1]}), "short_factor"),
        (dict(model_type="olmo3", architectures=None, rope_parameters=YARN), "an entry for full_attention"),
        (dict(rope_scaling={"type": "dynamic", "factor": 2}), "dynamic"),
        (dict(rope_theta=5.0), "rope_theta"),
        (dict(quantization_config={"quant_method": "bitsandbytes"}), "quantization_config"),
        (dict(attention_dropout=0.1), "attention_dropout"),
        (dict(num_key_value_heads=4), "num_key_value_heads"),
        (dict(hidden_size="60"), "hidden_size"),
        (dict(num_hidden_layers=0), "num_hidden_layers"),
        (dict(num_hidden_layers=3), "model.layers.2."),
        (dict(num_hidden_layers=1), "model.layers.1."),
        (dict(intermediate_size=84), "[84, 60]"),
        (dict(tie_word_embeddings=False), "lm_head.weight"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused_by_name(fields, named, model, job):
    edit_json(model / "config.json", **fields)
    message = refusal("train", **job | dict(model=model))
    assert named in message and str(model) in message
    assert not job["output_dir"].exists()


def with_header(edit):
    def damage(contents):
        end = 8 + struct.unpack("<Q", contents[:8])[0]
        header = json.loads(contents[8:end])
        edit(header["model.norm.weight"])
        text = json.dumps(header).encode()
        return struct.pack("<Q", len(text)) + text + contents[end:]

    return damage


DAMAGE = {
    "truncated": lambda contents: contents[:-10],
    "too short": lambda contents: b"",
    "claims a header": lambda contents: struct.pack("<Q", 1 << 62) + contents[8:],
    "LFS": lambda contents: b"version https://git-lfs.github.com/spec/v1\n",
    "not a JSON object": lambda contents: contents[:8] + b"\xff" + contents[9:],
    "the file has": lambda contents: contents + b"extra",
    "cannot be the bytes": with_header(lambda entry: entry.update(shape=[61])),
    "of shape": with_header(lambda entry: entry.update(shape=[1 << 59, 32, 60])),
    "overlaps": with_header(lambda entry: entry.update(data_offsets=[0, 240])),
    "lacks a valid": with_header(lambda entry: entry.update(data_offsets=[-240, 0])),
    "is I32": with_header(lambda entry: entry.update(dtype="I32")),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_a_truncated_or_lying_safetensors_file(cause, model, job):
    file = model / "model.safetensors"
    file.write_bytes(DAMAGE[cause](file.read_bytes()))
    message = refusal("train", **job | dict(model=model))
    assert str(file) in message and cause in message
    assert not job["output_dir"].exists()


def test_a_missing_shard_is_named(data, tmp_path):
    shard = sorted(make_model(tmp_path, shard_size="30KB").glob("model-*.safetensors"))[1]
    shard.unlink()
    assert shard.name in refusal("eval", model=tmp_path, data=data)


def test_a_tied_config_whose_files_hold_another_head_is_untied(model, rows, data):
    tied = braid_row_losses(model, data)
    edit_tensors(
        model, lambda tensors: tensors.update({"lm_head.weight": tensors["model.embed_tokens.weight"].clone()})
    )
    assert braid_row_losses(model, data) == tied
    edit_tensors(model, lambda tensors: tensors["lm_head.weight"].mul_(2))
    assert "untying" in braid("eval", model=model, data=data).stderr
    assert braid_row_losses(model, data) == approx(
        row_losses(load_model(model, tie_word_embeddings=False), rows), rel=1e-5
    )


def test_random_weights_need_only_a_config(model, job):
    (model / "model.safetensors").unlink()
    job |= dict(model=model, learning_rate=0, max_steps=1)
    assert "--init random" in refusal("train", **job)
    braid("train", **job, init="random", model_overrides={"num_hidden_layers": 3, "initializer_range": 0.05})
    made = load_model(job["output_dir"])
    assert len(made.model.layers) == 3 and made.model.norm.weight.eq(1).all()
    first, second = (layer.mlp.up_proj.weight for layer in made.model.layers[:2])
    assert first.std().item() == approx(0.05, rel=0.05) and abs(first.mean().item()) < 0.003 and not first.equal(second)
    assert not made.model.embed_tokens.weight[made.config.pad_token_id].any()


@pytest.mark.parametrize(
    "overrides, equivalent",
    [
        ({"rope_theta": 7.0}, {"rope_parameters": YARN | {"rope_theta": 7.0}}),
        ({"rope_scaling": None}, {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0}}),
        ({"rope_parameters": LLAMA3}, {"rope_parameters": LLAMA3}),
        ({"max_window_layers": 0}, {"layer_types": ["sliding_attention"] * 2}),
    ],
)
def test_an_override_takes_effect_whichever_way_the_config_spells_it(overrides, equivalent, rows, data, tmp_path):
    model = make_model(tmp_path, "qwen2")
    ours = braid_row_losses(model, data, model_overrides=overrides)
    edit_json(model / "config.json", **equivalent)
    assert ours == approx(row_losses(load_model(model), rows), rel=1e-5)


def test_a_misspelt_override_is_refused(job):
    assert "nearest is num_hidden_layers" in refusal("train", **job, model_overrides={"num_hiden_layers": 1})
