"""llama.cpp, given an export and its mmproj file, sees what transformers sees."""

import base64
import re

import pytest
import torch
import transformers as hf

from tests.model.gguf.support import exact_llama_server, export
from tests.support.models import load_model
from tests.support.vision import exchange, make_vision_model, picture, processed

# Each image has a size that neither program changes, and the pattern finds the text that llama.cpp writes for one.
QWEN = ((48, 32), r"<\|vision_start\|>.*<\|vision_end\|>", ["--image-min-tokens", "8"])
CASES = {
    "idefics3": ((48, 48), r"<fake_token_around_image>.*<fake_token_around_image>", []),
    "qwen3_vl": QWEN,
    "qwen3_vl_moe": QWEN,
    "qwen3_5": QWEN,
    "gemma3": ((32, 32), r"<start_of_image>.*<end_of_image>", []),
    "gemma4_both_ways": ((40, 28), r"<\|image>.*<image\|>", ["--image-min-tokens", "70", "--image-max-tokens", "70"]),
}


@pytest.mark.parametrize("name", CASES)
def test_llama_cpp_gives_transformers_log_probs(name, tmp_path):
    size, pattern, flags = CASES[name]
    (folder := tmp_path / "model").mkdir()
    make_vision_model(folder, name)
    gguf = export(folder, tmp_path / "gguf", type="f32")[0]
    model, processor = load_model(folder), hf.AutoProcessor.from_pretrained(folder)
    with exact_llama_server(gguf, "--mmproj", gguf.with_name("mmproj.gguf"), *flags) as request:
        for seed in range(2):
            picture(seed, *size).save(path := tmp_path / "image.png")
            inputs = processed(processor, exchange("What is it?", "", path)["messages"][:1], add_generation_prompt=True)
            with torch.no_grad():
                expected = model(**inputs, use_cache=False).logits[0, -1].log_softmax(0)
            text = processor.tokenizer.decode(inputs["input_ids"][0])
            text = re.sub(pattern, request("/props")["media_marker"], text, flags=re.DOTALL)
            if request("/tokenize", content="", add_special=True)["tokens"]:
                text = text.removeprefix(processor.tokenizer.bos_token)
            prompt = dict(prompt_string=text, multimodal_data=[base64.b64encode(path.read_bytes()).decode()])
            answer = request("/completion", prompt=prompt, n_predict=1, temperature=0, n_probs=20, cache_prompt=False)
            assert answer["timings"]["prompt_n"] == inputs["input_ids"].shape[1]
            likeliest = {
                entry["id"]: entry["logprob"] for entry in answer["completion_probabilities"][0]["top_logprobs"]
            }
            assert likeliest == pytest.approx({token: expected[token].item() for token in likeliest}, abs=0.01)
