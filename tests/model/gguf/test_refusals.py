"""An unsupported export is refused with a message that names the cause, and nothing is lost."""

import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.model.gguf.support import BF16, F16, edit_tokenizer, export, read_gguf
from tests.support.models import edit_json, make_text_model
from tests.support.oracle import checkpoint_folder
from tests.support.programs import braid, refusal
from tests.support.variants import LLAMA3, YARN, olmo3_rope

OLMO3 = dict(variant="olmo3", attention_bias=False)


@pytest.fixture
def model(tmp_path):
    return make_text_model(tmp_path / "model")


def refused(model, **options):
    out = model.parent / "refused"
    said = refusal("export", model=model, format="gguf", output_dir=out, **options)
    assert not list(out.glob("*"))
    return said


def files_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def set_a_weight(model, value):
    tensors = load_file(model / "model.safetensors")
    tensors["model.layers.1.mlp.up_proj.weight"][3, 5] = value
    save_file(tensors, model / "model.safetensors")


@pytest.mark.parametrize("name", ["f16", "q8_0"])
def test_hf_takes_no_type_of_gguf(name, tiny_model, tmp_path):
    assert f"{name} is for --format gguf" in refusal("export", model=tiny_model, type=name, output_dir=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("dtype", "kind"), [(torch.bfloat16, BF16), (torch.float16, F16), (torch.float32, F16)])
def test_the_default_type_has_16_bits_and_keeps_weights_that_have_too(dtype, kind, tmp_path):
    model = make_text_model(tmp_path / "model", dtype=dtype)
    stored, _, data = read_gguf(export(model, tmp_path / "out")[0])[1]["token_embd.weight"]
    weights = load_file(model / "model.safetensors")["model.embed_tokens.weight"]
    assert stored == kind
    if dtype != torch.float32:
        assert data == weights.view(torch.int16).numpy().tobytes()
        return
    # Each weight becomes one of the two f16 values around it.
    ours, nearest = torch.frombuffer(bytearray(data), dtype=torch.float16).view(weights.shape), weights.half()
    other = nearest.nextafter(torch.where(weights > nearest, torch.inf, -torch.inf).half())
    assert ((ours == nearest) | (ours == other)).all()


@pytest.mark.parametrize(
    ("value", "name", "message"),
    [
        (-7e4, "f16", "reaches 70000, which f16 cannot hold; use --type bf16"),
        (1e7, "q8_0", "reaches 1e+07, which q8_0 cannot hold"),
        (torch.nan, "bf16", "has a value that is not finite"),
    ],
)
def test_a_weight_that_does_not_fit_leaves_the_earlier_export(value, name, message, model, tmp_path):
    out = tmp_path / "out"
    export(model, out)
    before = files_of(out)
    set_a_weight(model, value)
    said = refusal("export", model=model, format="gguf", type=name, output_dir=out, overwrite_output_dir=True)
    assert f"model.safetensors: model.layers.1.mlp.up_proj.weight {message}" in said
    assert files_of(out) == before


@pytest.mark.parametrize("name", ["model.gguf", "Modelfile"])
def test_only_its_own_files_are_replaced_and_only_when_asked(name, model, tmp_path):
    out = shutil.copytree(model, tmp_path / "out")
    (out / name).write_text("mine")
    before = files_of(out)
    assert f"already holds {name}" in refusal("export", model=model, format="gguf", output_dir=out)
    assert name in refusal("export", model=model, format="gguf", output_dir=out, overwrite_output_dir=True)
    assert files_of(out) == before
    (out / name).unlink()
    export(model, out)
    assert "already holds model.gguf" in refusal("export", model=model, format="gguf", output_dir=out)
    export(model, out, overwrite_output_dir=True)
    export(model, tmp_path / "fresh")
    assert files_of(out) == before | files_of(tmp_path / "fresh")


def test_folders_and_checkpoints_that_cannot_be_used(model, job):
    assert "is the model being read" in refusal("export", model=model, format="gguf", output_dir=model)
    run = job["output_dir"]
    braid("train", **job | dict(model=model), max_steps=1, lora_r=2, init="random")
    assert "holds a training run" in refusal("export", model=model, format="gguf", output_dir=run)
    assert "was trained on random weights" in refused(checkpoint_folder(run, 1))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (dict(variant="qwen3", attention_bias=True), "attention_bias"),
        (dict(variant="qwen2", head_dim=8), "head_dim"),
        (dict(variant="qwen3", rope_parameters=LLAMA3), "qwen3 cannot scale RoPE by llama3"),
        (dict(variant="qwen2", rope_parameters=YARN | {"beta_fast": 4.0}), "another beta_fast"),
        (dict(hidden_act="gelu_pytorch_tanh"), "llama always uses SiLU"),
        (dict(variant="gemma2"), "query_pre_attn_scalar is 20; llama.cpp's gemma2 would take it to be 12"),
        (dict(variant="gemma2", final_logit_softcapping=None), "always applies this cap"),
        (dict(variant="gemma3", query_pre_attn_scalar=12), "only the last of each 6 layers is full"),
        (OLMO3 | dict(attention_bias=True), "olmo2 has no biases"),
        (OLMO3 | dict(head_dim=8), "olmo2 needs heads that add up to hidden_size"),
        (OLMO3 | dict(tie_word_embeddings=True), "olmo2 needs a head of its own"),
        (OLMO3 | dict(rope_parameters=olmo3_rope(full_theta=900.0)), "olmo2 needs the same RoPE base"),
        (OLMO3, "only the last of each 4 layers is full"),
        (dict(variant="qwen3_next"), "needs experts in every layer"),
        (dict(variant="lfm2_moe"), "routed_scaling_factor"),
        (dict(variant="nemotron_latent"), "either MLP layers or expert layers"),
        (dict(variant="nemotron_moe", ssm_state_size=16), "state size to divide"),
        (dict(variant="deepseek_v3", attention_bias=False), "needs mscale to equal mscale_all_dim"),
        (dict(variant="deepseek_lite"), "rope_interleave"),
        (dict(variant="qwen4"), "export as GGUF is not implemented"),
        (dict(vocab_size=300), "the model's vocab_size is 300"),
        (dict(eos_token_id=730), "eos_token_id of its configs is 730"),
    ],
)
def test_a_config_that_llama_cpp_cannot_follow(fields, message, tmp_path):
    model = make_text_model(tmp_path / "model", **fields)
    said = refused(model)
    assert message in said
    assert str(model) in said


def first_step(file):
    return file["pre_tokenizer"]["pretokenizers"][0]


def rename_a_byte(file):
    file["model"]["vocab"]["<other>"] = file["model"]["vocab"].pop("<0x07>")


@pytest.mark.parametrize(
    ("family", "change", "message"),
    [
        ("qwen2", lambda file: first_step(file).update(pattern={"Regex": "[a-z]+"}), "pre_tokenizer: it splits"),
        ("qwen2", lambda file: first_step(file).update(behavior="Removed"), "no match for this Split"),
        ("qwen2", lambda file: file.update(normalizer={"type": "NFKC"}), "normalizer: llama.cpp has no match"),
        ("qwen2", lambda file: file["model"].update(ignore_merges=True), "ignore_merges to be false"),
        ("smollm2", lambda file: first_step(file).update(individual_digits=False), "this Digits"),
        ("smollm2", lambda file: file["pre_tokenizer"]["pretokenizers"][1].update(add_prefix_space=True), "add_prefix"),
        ("mistral", lambda file: file["pre_tokenizer"].update(split=True), "a Metaspace that splits"),
        ("llama2", lambda file: file["model"].update(byte_fallback=False), "needs byte_fallback"),
        ("llama2", lambda file: file.update(normalizer=None), "needs a ByteLevel"),
        ("llama2", lambda file: file["post_processor"]["special_tokens"]["<s>"].update(ids=[1, 5]), "post_processor"),
        ("llama2", rename_a_byte, "<0x07> is missing"),
    ],
)
def test_a_tokenizer_that_llama_cpp_cannot_match(family, change, message, tmp_path):
    model = make_text_model(tmp_path / "model", family=family)
    edit_tokenizer(model, change)
    said = refused(model)
    assert message in said
    assert str(model / "tokenizer.json") in said


def test_a_model_needs_a_stop_token_and_a_tokenizer(model, tmp_path):
    edit_json(model / "tokenizer_config.json", drop=["eos_token"])
    assert "names no token that ends an answer" in refused(model)
    gguf, _ = export(model, tmp_path / "out", model_overrides={"eos_token_id": 9})
    assert read_gguf(gguf)[0]["tokenizer.ggml.eos_token_id"] == 9
    (model / "tokenizer.json").unlink()
    assert "has no tokenizer.json" in refused(model)
