"""The generator as the server drives it, against transformers and PEFT."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from pytest import approx
from transformers import (
    AutoTokenizer,
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from tests.support.greedy import assert_greedy, greedy_log_probs, log_probs_of, prompts
from tests.support.models import WIDE, edit_json, load_model, make_adapter, make_text_model
from tests.support.processes import ending
from tests.support.programs import WHOLE_CPU, braid, refusal
from tests.support.server import serving


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_text_model(tmp_path_factory.mktemp("wide"), num_hidden_layers=3, **WIDE)


@pytest.fixture(scope="module")
def server(model):
    with serving(model=model) as running:
        yield running


def test_cached_and_uncached_log_probs_agree(server):
    prompt = prompts(2, seed=1)[1]
    first, second = (server.complete(prompt, max_tokens=20) for _ in range(2))
    cached = [reply["usage"]["prompt_tokens_details"]["cached_tokens"] for reply in (first, second)]
    assert cached == [0, (len(prompt) - 1) // 16 * 16]
    assert log_probs_of(second)[0] == approx(log_probs_of(first)[0], abs=1e-4)


def test_a_sampled_answer_does_not_depend_on_its_company(server):
    def answer(index):
        fields = dict(temperature=0.5 + index / 10, top_k=10 * index, seed=index, max_tokens=5 + 3 * index)
        return server.complete(prompts(12, seed=2)[index], **fields)["choices"][0]

    with ThreadPoolExecutor(12) as pool:
        together = list(pool.map(answer, range(12)))
    for index, choice in enumerate(together):
        alone = answer(index)
        assert alone["text"] == choice["text"]
        assert alone["logprobs"]["token_logprobs"] == approx(choice["logprobs"]["token_logprobs"], abs=1e-4)


@pytest.mark.parametrize(
    ("fields", "warper"),
    [
        (dict(top_k=4), TopKLogitsWarper(4)),
        (dict(top_p=0.5), TopPLogitsWarper(0.5)),
        (dict(min_p=0.04), MinPLogitsWarper(0.04)),
    ],
)
def test_samples_have_the_shares_that_transformers_gives(fields, warper, server, model):
    prompt = prompts(1, seed=3)[0]
    with torch.no_grad():
        logits = load_model(model)(torch.tensor([prompt])).logits[:, -1]
    shares = warper(None, TemperatureLogitsWarper(1.3)(None, logits)).softmax(-1)[0]
    replies = [server.complete(prompt, max_tokens=1, n=128, temperature=1.3, seed=seed, **fields) for seed in range(16)]
    drawn = torch.tensor([log_probs for reply in replies for log_probs in log_probs_of(reply)])
    tokens = (drawn - logits.log_softmax(-1)).abs().argmin(1)
    found = torch.bincount(tokens, minlength=len(shares)) / len(tokens)
    assert (shares > 0).sum() > 1 and torch.equal(found > 0, shares > 0)
    assert (found - shares).abs().max() < 0.04


def test_the_repetition_penalty_is_transformers(server, model):
    prompt = list(range(0, 700, 3))
    expected = greedy_log_probs(load_model(model), prompt, 30, RepetitionPenaltyLogitsProcessor(1.8))
    assert expected != greedy_log_probs(load_model(model), prompt, 30)
    assert log_probs_of(server.complete(prompt, max_tokens=30, repetition_penalty=1.8))[0] == approx(expected, abs=2e-4)


def test_the_likeliest_tokens_are_listed(server, model):
    chat = [{"role": "user", "content": "Hi"}]
    ids = AutoTokenizer.from_pretrained(model).apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    expected = load_model(model)(torch.tensor([ids])).logits[0, -1].log_softmax(-1).topk(5).values.tolist()
    reply = server.client.chat.completions.create(model="m", messages=chat, max_tokens=1, logprobs=True, top_logprobs=5)
    assert [entry.logprob for entry in reply.choices[0].logprobs.content[0].top_logprobs] == approx(expected, abs=1e-4)


@pytest.mark.sampled(3)
@pytest.mark.parametrize(("variant", "stages"), [("llama", 1), ("llama", 3), ("qwen2_moe", 2)])
def test_several_adapters_answer_at_once(variant, stages, tmp_path):
    model = make_text_model(tmp_path / "model", variant, num_hidden_layers=3, **WIDE)
    kinds = dict(
        a=dict(),
        b=dict(r=5, target_modules=["q_proj", "down_proj"], use_rslora=True),
        c=dict(use_dora=True, target_modules=["v_proj", "up_proj" if variant == "llama" else "o_proj"]),
    )
    theirs = {name: make_adapter(tmp_path / name, model, **fields) for name, fields in kinds.items()}
    theirs["m"] = load_model(model)
    asked = prompts(4, seed=4)
    adapters = [f"{name}={tmp_path / name}" for name in kinds]
    with serving(model=model, adapter=adapters, pipeline_stages=stages) as server, ThreadPoolExecutor(4) as pool:
        assert [card.id for card in server.client.models.list()] == ["m", *kinds]
        replies = list(pool.map(lambda name: server.complete(asked, name, max_tokens=12), theirs))
    for name, reply in zip(theirs, replies, strict=True):
        assert reply["model"] == name
        assert_greedy(reply, theirs[name], asked, 12, 1e-3)


def test_another_base_and_too_long_a_context_are_warned_of(model, tmp_path):
    make_adapter(tmp_path / "own", model)
    make_adapter(tmp_path / "foreign", model)
    edit_json(tmp_path / "foreign/adapter_config.json", base_model_name_or_path="some/other")
    with serving(
        model=model, adapter=[f"{name}={tmp_path / name}" for name in ("own", "foreign")], max_context=9000
    ) as server:
        server.process.terminate()
        said = ending(server.process)[1]
    assert said.count("was trained on") == 1 and 'foreign was trained on "some/other"' in said
    assert "max_context is 9000" in said
    assert "max_position_embeddings is" in braid("generate", model=model, prompt="a b " * 1500, max_tokens=1).stderr


def test_adapters_that_cannot_be_served_are_refused(model, tmp_path):
    make_adapter(tmp_path / "a", model)
    make_adapter(tmp_path / "whole_norm", model, modules_to_save=["norm"])
    for options, message in [
        (dict(adapter=f"x={tmp_path}/whole_norm"), "Serve it alone"),
        (dict(adapter=f"x={model}"), "no adapter_config.json"),
        (dict(adapter=f"{tmp_path}/a"), "NAME=DIR"),
        (dict(adapter=[f"x={tmp_path}/a"] * 2), "two models have the name 'x'"),
        (dict(adapter=f"x={tmp_path}/a", model=tmp_path / "a"), "name its base"),
        (dict(pipeline_stages=9), "pipeline_stages"),
    ]:
        assert message in refusal("serve", port=0, **dict(model=model) | options)


@pytest.mark.parametrize("coding", ["nf4", "int8", "fp8"])
def test_quantized_weights_answer_as_their_decoded_values_do(coding, model, tmp_path):
    make_adapter(tmp_path / "adapter", model)
    braid("merge", model=tmp_path / "adapter", quantize=coding, output_dir=tmp_path / "decoded", save_dtype="fp32")
    asked = prompts(3, seed=5)
    with serving(model=model, quantize=coding, adapter=f"a={tmp_path}/adapter") as server:
        assert_greedy(server.complete(asked, "a", max_tokens=12), load_model(tmp_path / "decoded"), asked, 12, 1e-3)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_weights_stored_in_16_bits(precision, tmp_path):
    folder = make_text_model(tmp_path, dtype=torch.bfloat16, **WIDE | dict(initializer_range=0.05))
    prompt = prompts(2, seed=6)[1]
    with torch.no_grad():
        expected = load_model(folder)(torch.tensor([prompt])).logits[0].log_softmax(-1).max(-1).values
    # Each one-token request reuses the KV cache of the previous one.
    with serving(model=folder, precision=precision, env=WHOLE_CPU) as server:
        found = [log_probs_of(server.complete(prompt[:end], max_tokens=1))[0][0] for end in range(1, len(prompt) + 1)]
    assert found == approx(expected.tolist(), abs=dict(fp32=1e-4, bf16=0.08, fp16=0.01)[precision])
