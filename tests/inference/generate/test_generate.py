"""braid generate, against transformers' generate."""

import re
import shutil

import pytest
import torch
from transformers import AutoTokenizer

from tests.support.models import edit_json, load_model, make_adapter, make_chat_model
from tests.support.programs import REAL_MODEL, braid
from tests.support.variants import VARIANTS


def greedy(model, folder, prompt, count, raw=False):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    chat = [{"role": "user", "content": prompt}]
    text = prompt if raw else tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    ids = torch.tensor([tokenizer.encode(text)])
    answer = model.generate(input_ids=ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, do_sample=False)
    return tokenizer.decode(answer[0, ids.shape[1] :], skip_special_tokens=True) + "\n"


@pytest.mark.sampled(2)
@pytest.mark.parametrize("prompt", ["What is the capital of France?", "Repeat this: 你好 🙂 café"])
def test_the_real_model_by_its_hub_name(prompt, real_model):
    assert braid("generate", model=REAL_MODEL, prompt=prompt, max_tokens=24).stdout == greedy(
        load_model(real_model), real_model, prompt, 24
    )


@pytest.mark.sampled(18)
@pytest.mark.parametrize("kernels", ["auto", "portable"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_cached_decoding_of_each_architecture(variant, kernels, real_model, tmp_path):
    model = make_chat_model(tmp_path, real_model, variant, initializer_range=0.5)
    result = braid("generate", model=model, prompt="Hello", max_tokens=30, kernels=kernels)
    # Reading the output in text mode has translated any \r.
    assert result.stdout == re.sub("\r\n?", "\n", greedy(load_model(model), model, "Hello", 30))
    assert "cut off" in result.stderr


def test_an_adapter_and_a_prompt_prefilled_in_several_chunks(chat_model, tmp_path):
    theirs = make_adapter(tmp_path, chat_model)
    prompt = " ".join(str(number * 7919 % 1000) for number in range(400))
    assert braid("generate", model=tmp_path, prompt=prompt, max_tokens=8).stdout == greedy(
        theirs, chat_model, prompt, 8
    )


def test_plain_continuation(chat_model, tmp_path):
    expected = greedy(load_model(chat_model), chat_model, "--Once", 5, raw=True)
    assert braid("generate", model=chat_model, prompt="--Once", max_tokens=5, raw_prompt=True).stdout == expected
    bare = shutil.copytree(chat_model, tmp_path / "bare")
    edit_json(bare / "tokenizer_config.json", drop=["chat_template"])
    result = braid("generate", model=bare, prompt="--Once", max_tokens=5)
    assert result.stdout == expected and "no chat_template" in result.stderr


def test_sampling_follows_the_seed(chat_model):
    def answer(**options):
        return braid("generate", model=chat_model, prompt="Hi", max_tokens=8, **options).stdout

    assert answer(temperature=1, seed=1) == answer(temperature=1, seed=1) != answer(temperature=1, seed=2)
    assert answer(temperature=1e-6) == answer()
