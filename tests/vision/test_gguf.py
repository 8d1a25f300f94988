"""llama.cpp, given an export and its mmproj file, sees what transformers sees."""

import base64
import re

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file, save_file

from tests.model.gguf.support import exact_llama_server, export
from tests.support.models import load_model, make_text_model
from tests.support.vision import exchange, make_vision_model, picture, processed

# The two resize with other filters, so the images are smooth. The pattern finds the text that llama.cpp writes for one.
# They also interpolate Qwen's table of positions differently, so it has the image's own size.
QWEN = dict(
    size=(32, 32), pattern=r"<\|vision_start\|>.*<\|vision_end\|>", flags=["--image-min-tokens", "8"],
    tower=dict(num_position_embeddings=64),
)  # fmt: skip
ONE_LETTER = 'root ::= "a"'  # the server reports nothing for a token that ends inside a character
CASES = {
    "idefics3": dict(size=(60, 60), pattern=r"<fake_token_around_image>.*<fake_token_around_image>"),
    "qwen3_vl": QWEN,
    "qwen3_vl_moe": QWEN,
    "qwen3_5": QWEN | dict(linear_key_head_dim=16, linear_value_head_dim=16),
    "gemma3": dict(
        size=(32, 32), pattern=r"<start_of_image>.*<end_of_image>", query_pre_attn_scalar=12, num_hidden_layers=7,
        sliding_window_pattern=6, sliding_window=128,
    ),
    # llama.cpp lets an image's tokens see each other in full layers too, which does not matter in the last layer.
    "gemma4_both_ways": dict(
        size=(40, 28), pattern=r"<\|image>.*<image\|>", flags=["--image-min-tokens", "70", "--image-max-tokens", "70"],
        tower=dict(num_key_value_heads=2, head_dim=12, use_clipped_linears=True), sliding_window=128,
        layer_types=["sliding_attention"] * 3 + ["full_attention"],
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", CASES)
def test_llama_cpp_gives_transformers_log_probs(name, tmp_path):
    case = dict(flags=[]) | CASES[name]
    size, pattern, flags = (case.pop(key) for key in ("size", "pattern", "flags"))
    (folder := tmp_path / "model").mkdir()
    make_vision_model(folder, name, **case)
    # llama.cpp clamps an input in place, so layers that share one must share its bounds.
    tensors = load_file(folder / "model.safetensors")
    bounds = {key: 1.5 * value.sign() for key, value in tensors.items() if key.endswith(("input_min", "input_max"))}
    save_file(tensors | bounds, folder / "model.safetensors")
    gguf = export(folder, tmp_path / "gguf", type="fp32")[0]
    model, processor = load_model(folder), hf.AutoProcessor.from_pretrained(folder)
    if name.startswith("gemma4"):
        # llama.cpp b9222 has this norm after the projection. Later versions have it before, as transformers does.
        embedder = model.model.embed_vision
        norm, projection = embedder.embedding_pre_projection_norm, embedder.embedding_projection
        embedder.forward = lambda inputs_embeds: norm(projection(inputs_embeds))
    with exact_llama_server(gguf, "--mmproj", gguf.with_name("mmproj.gguf"), *flags) as request:
        for seed in range(2):
            picture(seed, *size, noise=0).save(path := tmp_path / "image.png")
            inputs = processed(processor, exchange("What is it?", "", path)["messages"][:1], add_generation_prompt=True)
            with torch.no_grad():
                expected = model(**inputs, use_cache=False).logits[0, -1].log_softmax(0)
            text = processor.tokenizer.decode(inputs["input_ids"][0])
            text = re.sub(pattern, request("/props")["media_marker"], text, flags=re.DOTALL)
            if request("/tokenize", content="", add_special=True)["tokens"]:
                text = text.removeprefix(processor.tokenizer.bos_token)
            prompt = dict(prompt_string=text, multimodal_data=[base64.b64encode(path.read_bytes()).decode()])
            answer = request(
                "/completion", prompt=prompt, n_predict=1, n_probs=20, cache_prompt=False, grammar=ONE_LETTER
            )
            assert answer["timings"]["prompt_n"] == inputs["input_ids"].shape[1]
            likeliest = {
                entry["id"]: entry["logprob"] for entry in answer["completion_probabilities"][0]["top_logprobs"]
            }
            assert likeliest == pytest.approx({token: expected[token].item() for token in likeliest}, abs=0.01)


def test_another_models_export_does_not_leave_the_tower_behind(vision_model, tmp_path):
    folder = tmp_path / "gguf"
    export(vision_model("idefics3"), folder)
    assert (folder / "mmproj.gguf").exists()
    export(make_text_model(tmp_path / "text"), folder, overwrite_output_dir=True)
    assert sorted(path.name for path in folder.glob("*.gguf")) == ["model.gguf"]
