"""llama.cpp's outputs from a GGUF export match transformers' outputs from the model."""

import random
import subprocess

import pytest
import torch
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from tests.model.gguf.support import (
    BF16,
    F16,
    F32,
    Q8_0,
    assert_same_greedy_output,
    exact_llama_server,
    export,
    installed,
    llama_server,
    read_gguf,
)
from tests.support.models import load_model, make_adapter, make_text_model
from tests.support.oracle import checkpoint_folder
from tests.support.programs import WHOLE_CPU, braid, refusal, write_rows
from tests.support.tokenizers import SENTENCES
from tests.support.variants import YARN, olmo3_rope

GEMMA3 = dict(family="gemma", template=None, query_pre_attn_scalar=12, num_hidden_layers=7, sliding_window_pattern=6)
OLMO3 = dict(variant="olmo3", family="phi4", num_hidden_layers=5, layer_types=None, attention_bias=False)
SQUARE_STATE = dict(linear_key_head_dim=16, linear_value_head_dim=16)
DEEPSEEK = dict(
    variant="deepseek_v3", family="deepseek", attention_bias=False, rms_norm_eps=1e-6,
    rope_parameters=YARN | dict(mscale=0.7, mscale_all_dim=0.7),
)  # fmt: skip
# Where llama.cpp ignores a sliding window, it is made longer than these prompts.
CASES = {
    "llama": dict(variant="llama"),
    "llama3": dict(variant="llama3", family="llama3", template=None),
    "mistral": dict(variant="mistral", family="mistral", template=None, sliding_window=128),
    "qwen2": dict(variant="qwen2", family="qwen2", sliding_window=128),
    "qwen3": dict(variant="qwen3", family="qwen3"),
    "gemma2": dict(variant="gemma2", family="gemma", template=None, query_pre_attn_scalar=12),
    "gemma3_text": GEMMA3 | dict(variant="gemma3_text", attention_bias=False),
    "gemma3": GEMMA3 | dict(variant="gemma3"),
    "phi3": dict(variant="phi3", family="phi3", template=None, sliding_window=128),
    "phi4_mini, long": dict(variant="phi4_mini", family="phi4_mini"),
    "phi4_mini, short": dict(variant="phi4_mini", family="phi4_mini", original_max_position_embeddings=256),
    "olmo3": OLMO3,
    "olmo3, own yarn gain": OLMO3 | dict(rope_parameters=olmo3_rope(attention_factor=1.5)),
    "olmo3, linear": OLMO3 | dict(rope_parameters={"full_attention": {"rope_type": "linear", "factor": 2.0}}),
    "qwen3_5": dict(variant="qwen3_5", family="qwen3", num_hidden_layers=4, **SQUARE_STATE),
    "qwen3_5_text": dict(variant="qwen3_5_text", family="qwen3", attention_bias=False, **SQUARE_STATE),
    "qwen3_5_moe": dict(variant="qwen3_5_moe", family="qwen3", **SQUARE_STATE),
    "qwen3_next": dict(variant="qwen3_next", family="qwen3", mlp_only_layers=[], **SQUARE_STATE),
    "lfm2_moe": dict(variant="lfm2_moe", family="llama3", template=None, routed_scaling_factor=1.0),
    "granite4_moe": dict(variant="granite4_moe", mamba_d_state=16),
    "nemotron_h": dict(variant="nemotron_h", use_bias=False),
    "nemotron_moe": dict(variant="nemotron_moe"),
    "nemotron_latent": dict(variant="nemotron_moe", moe_latent_size=32),
    "hybrid, yarn": dict(variant="qwen3_5", family="qwen3", rope_parameters=YARN, **SQUARE_STATE),
    "lfm2": dict(variant="lfm2", family="llama3", template=None, conv_bias=False),
    "granite4": dict(variant="granite4", mamba_proj_bias=False, mamba_d_state=16),
    "granite4_rope": dict(variant="granite4_rope", mamba_conv_bias=True, mamba_d_state=16),
    "smollm3": dict(
        variant="smollm3",
        family="llama3",
        template=None,
        no_rope_layer_interval=4,
        num_hidden_layers=5,
        use_sliding_window=False,
    ),
    "mixtral": dict(variant="mixtral", family="mistral", template=None, sliding_window=128),
    "qwen2_moe": dict(variant="qwen2_moe", family="qwen2", use_sliding_window=False),
    "qwen3_moe": dict(variant="qwen3_moe", family="qwen3", mlp_only_layers=[]),
    "deepseek_v3": DEEPSEEK,
    "deepseek_lite": DEEPSEEK | dict(q_lora_rank=None, v_head_dim=20, norm_topk_prob=False, rope_parameters=None),
    "own yarn gain": dict(variant="qwen3", family="qwen3", rope_parameters=YARN | {"attention_factor": 1.5}),
    "glm4_moe": dict(variant="glm4_moe", family="llama3", template=None, n_shared_experts=2),
    "glm4_moe_lite": dict(variant="glm4_moe_lite", family="llama3", template=None, rms_norm_eps=1e-6),
}
GEMMA4 = dict(family="gemma", template=None, num_hidden_layers=4)
GPT_OSS = dict(variant="gpt_oss", family="phi4_mini", swiglu_limit=7.0)
# Braid writes these files, and does not read them.
ONLY_WRITTEN = {
    "own yarn band": dict(variant="llama", rope_parameters=YARN | {"beta_fast": 4.0, "truncate": False}),
    "gemma4": GEMMA4 | dict(variant="gemma4"),
    "gemma4_text": GEMMA4 | dict(variant="gemma4_text"),
    "gemma4_moe": GEMMA4 | dict(variant="gemma4_moe"),
    "gemma4_unified": GEMMA4 | dict(variant="gemma4_unified"),
    "gpt_oss": GPT_OSS | dict(rope_parameters=YARN),
    "ministral3": dict(variant="ministral3"),
    "mistral3": dict(variant="mistral3"),
}
CASES |= ONLY_WRITTEN


def assert_runs_as(gguf, model, folder, tolerance, *flags):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    # The server reports nothing for a token that ends or starts inside a character.
    texts = {token: tokenizer.decode([token]) for token in range(model.config.get_text_config().vocab_size)}
    banned = [token for token, text in texts.items() if not text or "\ufffd" in text]
    prompt = random.Random(0).choices(range(tokenizer.get_vocab_size()), k=90)
    with exact_llama_server(gguf, *flags) as request:
        assert len(assert_same_greedy_output(request, model, prompt, tolerance, banned=banned)) == 24


def as_llama_cpp_rounds(folder, name, tmp_path, flags=("--pure",)):
    exact, _ = export(folder, tmp_path / "exact", type="fp32")
    quantize = [installed("BRAID_LLAMA_CPP", "llama-quantize"), *flags, exact, tmp_path / "theirs.gguf", name, "1"]
    subprocess.run(quantize, check=True, capture_output=True)
    exact.unlink()
    return read_gguf(tmp_path / "theirs.gguf")


@pytest.mark.parametrize("case", CASES)
def test_each_architecture_gives_the_same_output(case, tmp_path):
    folder = make_text_model(tmp_path / "model", **CASES[case])
    gguf, _ = export(folder, tmp_path / "out", type="fp32")
    # llama.cpp looks GELU up in an fp16 table. The same rounding in transformers moves its log-probs by up to 2e-3.
    assert_runs_as(gguf, load_model(folder), folder, 4e-3 if "gemma" in case else 1e-3)


@pytest.mark.parametrize(("name", "kind", "tolerance"), [("f16", F16, 0.03), ("bf16", BF16, 0.25), ("q8_0", Q8_0, 0.5)])
def test_each_type_has_the_bits_that_llama_cpp_would_give_it(name, kind, tolerance, tmp_path):
    # For 16-bit types, Braid stochastically rounds weights that are not exact in bf16, and llama.cpp does not.
    dtype = torch.float32 if kind == Q8_0 else torch.bfloat16
    folder = make_text_model(tmp_path / "model", "qwen2", "qwen2", use_sliding_window=False, dtype=dtype)
    gguf, said = export(folder, tmp_path / "out", type=name)
    assert "warning" not in said
    (metadata, tensors), (their_metadata, theirs) = read_gguf(gguf), as_llama_cpp_rounds(folder, name, tmp_path)
    assert metadata == their_metadata
    assert tensors == theirs
    assert {(len(shape), stored) for stored, shape, _ in tensors.values()} == {(1, F32), (2, kind)}
    assert_runs_as(gguf, load_model(folder), folder, tolerance)


WIDE = dict(hidden_size=256, num_attention_heads=4, intermediate_size=256, num_hidden_layers=9)
MIXES = {
    "tied": CASES["llama"] | WIDE | dict(tie_word_embeddings=True),
    "narrow": CASES["qwen3"] | dict(hidden_size=96, intermediate_size=256, head_dim=32, tie_word_embeddings=False),
    "fused": CASES["phi3"] | WIDE,
    "eight experts": CASES["mixtral"] | WIDE | dict(num_local_experts=8, num_hidden_layers=2),
    "shared experts": CASES["qwen2_moe"] | WIDE | dict(moe_intermediate_size=256, shared_expert_intermediate_size=256),
    "hybrid": CASES["qwen3_5_text"] | WIDE | dict(layer_types=None, full_attention_interval=3),
    "latents": DEEPSEEK
    | WIDE
    | dict(
        num_key_value_heads=4,
        q_lora_rank=256,
        kv_lora_rank=256,
        v_head_dim=16,
        moe_intermediate_size=32,
        num_hidden_layers=3,
    ),
    "convolutions": CASES["lfm2"] | dict(hidden_size=256, num_attention_heads=4),
}


@pytest.mark.parametrize("case", MIXES)
def test_k_quants_have_llama_quantizes_bytes(case, tmp_path):
    folder = make_text_model(tmp_path / "model", **MIXES[case])
    for name in ("q4_k_m", "q5_k_m", "q6_k", "q4_0"):
        metadata, tensors = read_gguf(export(folder, tmp_path / name, type=name)[0])
        their_metadata, theirs = as_llama_cpp_rounds(folder, name, tmp_path / f"{name}-theirs", flags=())
        assert {key: tensor[0] for key, tensor in tensors.items()} == {key: tensor[0] for key, tensor in theirs.items()}
        assert [key for key in tensors if tensors[key] != theirs[key]] == []
        assert metadata == their_metadata


def test_the_models_sampling_defaults_are_in_both_files(tmp_path):
    folder = make_text_model(tmp_path / "model")
    (folder / "generation_config.json").write_text('{"do_sample": true, "temperature": 0.25, "top_k": 7}')
    gguf, _ = export(folder, tmp_path / "out")
    with llama_server(gguf) as request:
        defaults = request("/props")["default_generation_settings"]["params"]
    assert (defaults["temperature"], defaults["top_k"]) == (0.25, 7)
    lines = "PARAMETER temperature 0.25\nPARAMETER top_k 7\nPARAMETER repeat_penalty 1\n"
    assert (tmp_path / "out" / "Modelfile").read_text().endswith(lines)


def test_gpt_oss_says_that_llama_cpp_truncates_yarns_band(tmp_path):
    gguf, said = export(make_text_model(tmp_path / "model", **GPT_OSS), tmp_path / "out", type="fp32")
    assert "llama.cpp ignores this model's truncate: false" in said
    truncated = make_text_model(tmp_path / "truncated", **CASES["gpt_oss"])
    assert_runs_as(gguf, load_model(truncated), truncated, 1e-3)


def test_check_data_is_refused_beforehand_for_a_file_that_braid_cannot_read(tmp_path):
    folder, rows = make_text_model(tmp_path / "model", **GPT_OSS), write_rows(tmp_path / "rows.jsonl", [{"text": "Hi"}])
    said = refusal("export", model=folder, format="gguf", check_data=rows, output_dir=tmp_path / "out")
    assert "only writes llama.cpp's gpt-oss" in said and not list(tmp_path.glob("out/*.gguf"))


def test_q8_0_says_which_matrices_it_cannot_divide(tmp_path):
    folder = make_text_model(tmp_path / "model", intermediate_size=83)
    gguf, said = export(folder, tmp_path / "out", type="q8_0")
    assert "2 matrices have a larger type, such as blk.0.ffn_down.weight in f16 with 83" in said
    narrow = {name for name, (kind, _, _) in read_gguf(gguf)[1].items() if kind == F16}
    assert narrow == {"blk.0.ffn_down.weight", "blk.1.ffn_down.weight"}
    assert_runs_as(gguf, load_model(folder), folder, 0.5)


@pytest.mark.parametrize("variant", ["mistral", "qwen2"])
def test_a_sliding_window_limits_the_context(variant, tmp_path):
    folder = make_text_model(tmp_path / "model", variant, sliding_window=40)
    gguf, said = export(folder, tmp_path / "out")
    assert "sliding_window, so the file's context is 40 tokens, and not 256" in said
    with llama_server(gguf) as request:
        assert request("/props")["default_generation_settings"]["n_ctx"] == 40


@pytest.mark.parametrize("fields", [dict(), dict(use_dora=True, modules_to_save=["lm_head"])], ids=["lora", "dora"])
@pytest.mark.filterwarnings("ignore:Model has `tie_word_embeddings=True`")
def test_an_adapter_is_folded_in(fields, tmp_path):
    folder = make_text_model(tmp_path / "model")
    adapted = make_adapter(tmp_path / "adapter", folder, **fields)
    gguf, _ = export(tmp_path / "adapter", tmp_path / "out", type="fp32")
    assert_runs_as(gguf, adapted, folder, 1e-3)


@pytest.mark.parametrize("case", ["lfm2_moe", "nemotron_latent", "gpt_oss"])
def test_so_is_an_adapter_of_experts(case, tmp_path):
    folder = make_text_model(tmp_path / "model", **CASES[case])
    experts = ["experts.up_proj" if "nemotron" in case else "experts.gate_up_proj", "experts.down_proj"]
    adapted = make_adapter(tmp_path / "adapter", folder, target_parameters=experts)
    gguf, _ = export(tmp_path / "adapter", tmp_path / "out", type="fp32")
    assert_runs_as(gguf, adapted, folder, 1e-3)


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    ("options", "kind"),
    [
        (dict(precision="fp32"), F16),
        (dict(precision="bf16"), BF16),
        (dict(precision="fp32", lora_r=2, quantize="nf4"), F16),
    ],
    ids=["fp32", "bf16", "qlora"],
)
def test_a_checkpoint_and_its_run_give_one_file(options, kind, job, tmp_path):
    run = job["output_dir"]
    job["model"] = make_text_model(tmp_path / "model")
    braid("train", **job, **options, max_steps=2, env=WHOLE_CPU)
    gguf, _ = export(checkpoint_folder(run, 2), tmp_path / "of_checkpoint")
    assert read_gguf(gguf)[1]["token_embd.weight"][0] == kind
    assert export(run, tmp_path / "of_run")[0].read_bytes() == gguf.read_bytes()
    if "lora_r" in options:
        braid("merge", model=run, output_dir=tmp_path / "merged")
        assert export(tmp_path / "merged", tmp_path / "of_merge")[0].read_bytes() == gguf.read_bytes()


@pytest.mark.sampled(4)
@pytest.mark.parametrize(
    ("name", "tolerance"),
    [("f16", 0.1), pytest.param("bf16", 0.3, marks=pytest.mark.slow), ("q8_0", 1.5)],
)
def test_the_real_model(name, tolerance, real_model, tmp_path):
    gguf, said = export(real_model, tmp_path / "out", type=name)
    assert "warning" not in said
    # Q8_0 alone shifts some of this model's log-probs by 1, so comparing bytes is the stricter check.
    assert name != "q8_0" or read_gguf(gguf) == as_llama_cpp_rounds(real_model, name, tmp_path)
    tokenizer, model = AutoTokenizer.from_pretrained(real_model), load_model(real_model)
    chat = [{"role": "user", "content": "What is the capital of France?"}]
    prompt = tokenizer.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)
    with llama_server(gguf, "--ctx-size", "512") as request, torch.no_grad():
        assert request("/apply-template", messages=chat)["prompt"] == prompt
        for text in [prompt, *SENTENCES]:
            assert request("/tokenize", content=text, add_special=True)["tokens"] == tokenizer.encode(text)
        answer = assert_same_greedy_output(request, model, tokenizer.encode(prompt), tolerance, count=48)
    assert "Paris" in tokenizer.decode(answer)
    assert answer[-1] == tokenizer.eos_token_id
    gguf.unlink()
