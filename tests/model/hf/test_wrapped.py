"""A model with a vision tower: its text model is in text_config, and the tower passes through untouched."""

import json
import shutil
import warnings

import pytest
import torch
from peft import PeftModel
from pytest import approx
from safetensors.torch import load_file, save_file

from tests.support.models import load_model, make_adapter, make_model
from tests.support.oracle import braid_row_losses, checkpoint_folder, row_losses
from tests.support.programs import braid, refusal


@pytest.fixture(scope="module")
def wrapped(tmp_path_factory):
    folder = make_model(tmp_path_factory.mktemp("wrapped"), "gemma3", torch.float16)
    (folder / "preprocessor_config.json").write_text('{"image_processor_type": "Gemma3ImageProcessor"}')
    return folder


def towers_in(file):
    found = {name: value for name, value in load_file(file).items() if "vision_tower" in name or "projector" in name}
    assert found
    return found


def assert_same_towers(file, original):
    torch.testing.assert_close(towers_in(file), towers_in(original), rtol=0, atol=0, check_dtype=True)


@pytest.mark.parametrize("options", [dict(save_dtype="bf16"), dict(ranks=2, zero=3)], ids=["bf16", "sharded"])
def test_a_run_and_its_checkpoint_export_the_tower_as_it_was_stored(options, wrapped, job, tmp_path):
    out, again = job["output_dir"], tmp_path / "again"
    braid("train", **job | dict(model=wrapped), max_steps=1, **options)
    braid("export", model=checkpoint_folder(out, 1), output_dir=again)
    for folder in (out, again):
        assert_same_towers(folder / "model.safetensors", wrapped / "model.safetensors")
        assert (folder / "preprocessor_config.json").read_text() == (wrapped / "preprocessor_config.json").read_text()
        assert load_model(folder).config.vision_config == load_model(wrapped).config.vision_config


def test_a_checkpoint_whose_base_has_lost_its_weights_runs_and_is_not_exported(wrapped, job, data, tmp_path):
    base = shutil.copytree(wrapped, tmp_path / "base")
    braid("train", **job | dict(model=base), max_steps=1)
    (base / "model.safetensors").unlink()
    checkpoint = checkpoint_folder(job["output_dir"], 1)
    assert braid_row_losses(checkpoint, data) == braid_row_losses(job["output_dir"], data)
    assert "needs the vision_tower" in refusal("export", model=checkpoint, output_dir=tmp_path / "again")


def test_a_new_adapter_leaves_the_tower_alone_in_peft_too(wrapped, job, rows, data, tmp_path):
    out = job["output_dir"]
    braid("train", **job | dict(model=wrapped), max_steps=2, lora_r=2, modules_to_save="embed_tokens")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*missing adapter keys")
        theirs = PeftModel.from_pretrained(load_model(wrapped), out)
    assert not [name for name, _ in theirs.named_parameters() if "vision_tower" in name and "lora" in name]
    assert braid_row_losses(out, data) == approx(row_losses(theirs, rows), rel=1e-5)
    braid("merge", model=out, output_dir=tmp_path / "merged")
    assert_same_towers(tmp_path / "merged" / "model.safetensors", wrapped / "model.safetensors")


def test_an_adapter_that_covers_the_tower_keeps_that_part(wrapped, job, tmp_path):
    adapter, file = tmp_path / "adapter", "adapter_model.safetensors"
    make_adapter(adapter, wrapped, target_modules=["q_proj"])
    braid("train", **job | dict(model=adapter), max_steps=1)
    assert_same_towers(job["output_dir"] / file, adapter / file)
    assert "changes a tower" in refusal("merge", model=adapter, output_dir=tmp_path / "merged")

    # Training on text alone leaves the tower's lora_B at zero, and then a merge loses nothing.
    tensors = {name: value.clone() for name, value in load_file(adapter / file).items()}
    save_file(
        tensors | {name: 0 * tensors[name] for name in towers_in(adapter / file) if "lora_B" in name}, adapter / file
    )
    braid("merge", model=adapter, output_dir=tmp_path / "merged")


def test_a_text_config_as_published_leaves_out_every_default(rows, data, tmp_path):
    """The vocabulary, the heads and their size are then the config class's, and RoPE has the older spelling."""
    text = dict(model_type="gemma3_text", hidden_size=16, intermediate_size=8, num_hidden_layers=6, sliding_window=9)
    text["rope_scaling"] = dict(rope_type="linear", factor=8.0)
    sizes = dict(vocab_size=262208, num_attention_heads=8, num_key_value_heads=4, head_dim=256)
    folder = make_model(tmp_path, "gemma3", hidden_size=16, intermediate_size=8, num_hidden_layers=6, **sizes)
    config = json.loads((folder / "config.json").read_text())
    del config["tie_word_embeddings"]
    (folder / "config.json").write_text(json.dumps(config | dict(text_config=text)))
    assert braid_row_losses(folder, data)[:3] == approx(row_losses(load_model(folder), rows[:3]), rel=1e-5)


def test_overrides_reach_the_text_model(wrapped, job):
    overrides = dict(num_hidden_layers=1, rope_theta=77.0)
    braid("train", **job | dict(model=wrapped), max_steps=1, model_overrides=overrides)
    config = load_model(job["output_dir"]).config.text_config
    assert config.num_hidden_layers == 1 and config.rope_parameters["full_attention"]["rope_theta"] == 77
    assert config.rope_parameters["sliding_attention"]["rope_theta"] == 30
    assert "nearest is hidden_size" in refusal("plan", **job | dict(model=wrapped), model_overrides=dict(hiden_size=8))
