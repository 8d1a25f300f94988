"""Adapters to and from PEFT, and merging."""

import json
import shutil
import warnings

import pytest
import torch
from peft import PeftModel
from pytest import approx
from safetensors.torch import load_file, save_file

from tests.support.models import edit_json, load_model, make_adapter, make_model
from tests.support.oracle import braid_row_losses, checkpoint_tensors, row_losses, snapshot
from tests.support.programs import braid, refusal

Q_DOWN = "base_model.model.model.layers.0.self_attn.q_proj.lora_A.weight"


def load_in_peft(base, adapter):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*(missing adapter keys|[Uu]nexpected keyword).*")
        return PeftModel.from_pretrained(load_model(base), adapter)


def edit_tensors(adapter, edit):
    file = adapter / "adapter_model.safetensors"
    save_file(edit({name: tensor.clone() for name, tensor in load_file(file).items()}), file)


@torch.no_grad()
def assert_merges_to(expected, adapter, rows):
    merged = adapter.with_name("merged")
    braid("merge", model=adapter, output_dir=merged)
    ids = torch.tensor([rows[1]["input_ids"]])
    torch.testing.assert_close(load_model(merged)(ids).logits, expected(ids).logits, rtol=1e-4, atol=1e-4)
    assert not list(merged.glob("adapter*"))
    return json.loads((merged / "config.json").read_text())


@pytest.fixture
def adapter(tiny_model, tmp_path):
    make_adapter(tmp_path / "adapter", tiny_model)
    return tmp_path / "adapter"


@pytest.mark.sampled(4)
@pytest.mark.parametrize(
    "variant, options",
    [
        ("qwen3", {}),
        ("qwen2", dict(use_rslora=True, lora_alpha=2.5, lora_target_modules="q_proj,self_attn.v_proj")),
        ("llama", dict(modules_to_save="lm_head")),
        ("llama", dict(modules_to_save=["embed_tokens", "layers.1.mlp"])),
        ("mistral", dict(modules_to_save=["lm_head", "norm"], save_dtype="bf16")),
        ("llama3", dict(lora_target_modules=["all-linear", "lm_head"])),
        ("qwen2", dict(use_dora=True)),
    ],
)
def test_braids_adapter_loads_in_peft_and_merges(variant, options, job, rows, data, tmp_path):
    out = job["output_dir"]
    base = job["model"] = make_model(tmp_path / "base", variant, torch.bfloat16)
    braid("train", **job | dict(learning_rate=0.02), lora_r=4, max_steps=3, eval_data=data, **options)
    theirs = load_in_peft(base, out)
    losses = row_losses(theirs, rows)
    assert losses == approx(braid_row_losses(out, data), rel=1e-5)
    assert losses != approx(row_losses(load_model(base), rows), rel=1e-2)
    if "save_dtype" not in options:
        in_training = json.loads((out / "eval.jsonl").read_text())["loss"]
        assert json.loads(braid("eval", model=out, data=data, json=True).stdout)["loss"] == in_training
    assert assert_merges_to(theirs, out, rows)["tie_word_embeddings"] == theirs.config.tie_word_embeddings


@pytest.mark.sampled(6)
@pytest.mark.parametrize(
    "fields, tied",
    [
        (dict(use_rslora=True, r=9), True),
        (dict(use_dora=True, rank_pattern={"k_proj": 7}), True),
        (dict(target_modules=r".*\.1\..*(k|gate)_proj"), True),
        (
            dict(rank_pattern={"k_proj": 7, r"layers\.0.*up_proj": 1}, alpha_pattern={"v_proj": 30}, use_rslora=True),
            True,
        ),
        (
            dict(target_modules=["q_proj", "down_proj"], layers_to_transform=[1], exclude_modules=["mlp.down_proj"]),
            True,
        ),
        (dict(target_modules=["q_proj", "model.layers.1.mlp.up_proj"], layers_to_transform=[0]), True),
        (dict(alpha_pattern={"q_proj": 0}), True),
        (dict(modules_to_save=["lm_head"], ensure_weight_tying=True), True),
        (dict(modules_to_save=["embed_tokens", "lm_head"]), False),
        (dict(modules_to_save=["lm_head"]), False),
        (dict(modules_to_save=["embed_tokens"]), False),
    ],
)
def test_pefts_adapter_loads_in_braid_and_merges(fields, tied, tiny_model, rows, data, tmp_path):
    adapter = tmp_path / "adapter"
    theirs = make_adapter(adapter, tiny_model, torch.bfloat16, **fields)
    edit_tensors(adapter, lambda tensors: {name: tensor.bfloat16() for name, tensor in tensors.items()})
    assert braid_row_losses(adapter, data) == approx(row_losses(theirs, rows), rel=1e-5)
    assert ("untied" in braid("eval", model=adapter, data=data).stderr) != tied
    assert assert_merges_to(theirs, adapter, rows)["tie_word_embeddings"] == tied


def test_a_new_adapter_starts_as_pefts_does(job):
    braid("train", **job | dict(learning_rate=0), lora_r=16, max_steps=1)
    for name, tensor in checkpoint_tensors(job["output_dir"], 1).items():
        bound = tensor.shape[1] ** -0.5
        assert (
            not tensor.any()
            if "lora_B" in name
            else 0.95 * bound < tensor.max() <= bound >= -tensor.min() > 0.95 * bound
        )


@pytest.mark.parametrize(
    "fields",
    [
        dict(lora_bias=True),
        dict(bias="all"),
        dict(lora_bias=True),
        dict(peft_type="IA3"),
        dict(task_type="SEQ_CLS"),
        dict(init_lora_weights="pissa"),
        dict(trainable_token_indices={"q_proj": [1]}),
        dict(a_field_of_next_year=3),
        dict(target_modules="(unclosed"),
    ],
)
def test_an_adapter_field_that_is_not_implemented_is_refused_by_name(fields, adapter, data):
    edit_json(adapter / "adapter_config.json", **fields)
    message = refusal("eval", model=adapter, data=data)
    assert f"adapter_config.json: {next(iter(fields))} is" in message


@pytest.mark.parametrize(
    "edit, named",
    [
        (lambda tensors: {}, "has no base_model.model."),
        (
            lambda tensors: {name.removeprefix("base_model."): value for name, value in tensors.items()},
            "does not start with",
        ),
        (
            lambda tensors: {name.replace("_A.", "_A.default."): value for name, value in tensors.items()},
            "has no " + Q_DOWN,
        ),
        (
            lambda tensors: tensors | {Q_DOWN.replace(".0.", ".7."): tensors[Q_DOWN].clone()},
            "layers.7.self_attn.q_proj",
        ),
        (lambda tensors: tensors | {Q_DOWN: tensors[Q_DOWN][:2]}, "[2, 60]"),
    ],
)
def test_a_key_that_is_missing_or_matches_nothing_is_an_error(edit, named, adapter, data):
    edit_tensors(adapter, edit)
    message = refusal("eval", model=adapter, data=data)
    assert named in message and "adapter_model.safetensors" in message


def test_a_folder_with_both_a_model_and_an_adapter_is_refused(adapter, tiny_model, data):
    shutil.copytree(tiny_model, adapter, dirs_exist_ok=True)
    assert "Which is meant?" in refusal("eval", model=adapter, data=data)


def test_merge_never_mixes_with_or_silently_replaces_what_is_there(adapter, tiny_model, tmp_path):
    other = shutil.copytree(adapter, tmp_path / "other")
    before = snapshot(tmp_path)
    assert "is the model being read" in refusal("merge", model=adapter, output_dir=adapter, overwrite_output_dir=True)
    assert "already holds" in refusal("merge", model=adapter, output_dir=other)
    assert "not an adapter" in refusal("merge", model=tiny_model, output_dir=tmp_path / "new")
    assert "no record of writing" in refusal("merge", model=adapter, output_dir=other, overwrite_output_dir=True)
    assert snapshot(tmp_path) == before
    other = tmp_path / "exported"
    braid("export", model=adapter, format="hf", output_dir=other)
    assert "already holds" in refusal("merge", model=adapter, output_dir=other)
    assert str(tiny_model) in braid("merge", model=adapter, output_dir=other, overwrite_output_dir=True).stderr
    assert not list(other.glob("adapter*"))


def test_base_model_replaces_a_base_that_has_moved(adapter, tiny_model, data):
    expected = braid_row_losses(adapter, data)
    edit_json(adapter / "adapter_config.json", base_model_name_or_path="/gone/base")
    assert "--base-model" in refusal("eval", model=adapter, data=data)
    assert braid_row_losses(adapter, data, base_model=tiny_model) == expected
    assert "base_model is for adapters" in refusal("eval", model=tiny_model, base_model=tiny_model, data=data)


def test_an_adapter_remembers_its_overrides(job, data):
    braid("train", **job, lora_r=2, max_steps=1, eval_data=data, model_overrides={"rope_theta": 3.0})
    in_training = json.loads((job["output_dir"] / "eval.jsonl").read_text())["loss"]
    assert json.loads(braid("eval", model=job["output_dir"], data=data, json=True).stdout)["loss"] == in_training


def test_a_continued_adapter_keeps_its_shape(adapter, job):
    job |= dict(model=adapter, max_steps=1)
    assert "lora_r is 8, but the adapter being continued has 3" in refusal("train", **job, lora_r=8)
    assert "lora_target_modules" in refusal("train", **job, lora_target_modules="q_proj")
    braid("train", **job, lora_r=3, lora_alpha=5, lora_target_modules="all-linear", lora_dropout=0.25)
    assert json.loads((job["output_dir"] / "adapter_config.json").read_text())["lora_dropout"] == 0.25
    assert json.loads((job["output_dir"] / "run.json").read_text())["options"]["lora_r"] == 3


def test_an_adapter_of_random_weights_loads_only_on_them(job, data):
    out = job["output_dir"]
    braid("train", **job, lora_r=2, max_steps=1, eval_data=data, init="random", seed=3)
    assert "--init random --seed 3" in refusal("eval", model=out, data=data)
    result = json.loads(braid("eval", model=out, data=data, json=True, init="random", seed=3).stdout)
    assert result["loss"] == json.loads((out / "eval.jsonl").read_text())["loss"]


def test_an_adapters_own_template_is_used_and_merged(chat_model, tmp_path):
    adapter = tmp_path / "adapter"
    make_adapter(adapter, chat_model)
    template = "{{ raise_exception('the adapter speaks') }}"
    (adapter / "chat_template.jinja").write_text(template)
    assert "the adapter speaks" in refusal("generate", model=adapter, prompt="Hi")
    braid("merge", model=adapter, output_dir=tmp_path / "merged")
    assert (tmp_path / "merged" / "chat_template.jinja").read_text() == template
