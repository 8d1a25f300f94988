"""The HTTP routes, called through the official openai client where it can express the request."""

import json

import openai
import pytest
from transformers import AutoTokenizer

from tests.support.models import make_text_model
from tests.support.programs import braid
from tests.support.server import serving

QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
CHAT = "/v1/chat/completions"


@pytest.fixture(scope="module")
def real(real_model):
    with serving(model=real_model, api_key="secret") as server:
        yield server


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    with serving(model=make_text_model(tmp_path_factory.mktemp("text")), max_body="1MiB") as server:
        yield server


def chat(server, **fields):
    return server.client.chat.completions.create(**dict(model="m", messages=QUESTION, temperature=0) | fields)


def test_a_chat_whole_and_streamed(real, real_model):
    reply = chat(real)
    [choice] = reply.choices
    assert choice.message.content + "\n" == braid("generate", model=real_model, prompt=QUESTION[0]["content"]).stdout
    assert (reply.object, choice.message.role, choice.finish_reason) == ("chat.completion", "assistant", "stop")
    tokenizer = AutoTokenizer.from_pretrained(real_model)
    prompt = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True)["input_ids"]
    answer = tokenizer.encode(choice.message.content + tokenizer.eos_token)
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (len(prompt), len(answer))

    *chunks, last = chat(real, stream=True, stream_options={"include_usage": True})
    assert chunks[0].choices[0].delta.role == "assistant" and len({chunk.id for chunk in chunks}) == 1
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == choice.message.content
    assert [chunk.choices[0].finish_reason for chunk in chunks] == [None] * (len(answer) - 1) + ["stop"]
    assert last.choices == [] and last.usage.total_tokens == len(prompt) + len(answer)


def test_the_finish_reason_is_true(real):
    whole = chat(real)
    count = whole.usage.completion_tokens
    assert chat(real, max_tokens=count).choices[0].finish_reason == "stop"
    assert chat(real, max_completion_tokens=count - 1).choices[0].finish_reason == "length"
    # It starts inside one token and ends inside another.
    stop = "tal of Fra"
    before = whole.choices[0].message.content.partition(stop)[0]
    [choice] = chat(real, stop=["never said", stop]).choices
    assert (choice.message.content, choice.finish_reason) == (before, "stop") and before == "The capi"
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chat(real, stop=stop, stream=True)) == before


def test_a_stream_never_splits_a_character(real):
    fields = dict(model="m", prompt="🙂🚀你" * 6, max_tokens=24, temperature=0, logprobs=0)
    [whole] = real.client.completions.create(**fields).choices
    assert "🚀" in whole.text and any(token.startswith("bytes:") for token in whole.logprobs.tokens)
    chunks = [chunk.choices[0] for chunk in real.client.completions.create(**fields, stream=True)]
    assert "".join(chunk.text for chunk in chunks) == whole.text
    assert not any("\ufffd" in chunk.text for chunk in chunks[:-1])
    assert [token for chunk in chunks for token in chunk.logprobs.tokens] == whole.logprobs.tokens


@pytest.mark.parametrize("family", ["smollm2", "mistral", "llama2"])
def test_a_continuation_keeps_its_space_and_stray_bytes_are_replaced(family, tmp_path):
    folder = make_text_model(tmp_path, family=family)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    word = tokenizer.encode("a", add_special_tokens=False)[0] if family != "smollm2" else tokenizer.encode(" a")[0]
    with serving(model=folder) as server:
        forced = server.complete("the", max_tokens=3, logit_bias={str(word): 100}, echo=True, logprobs=None)
        assert forced["choices"][0]["text"] == "the a a a"
        hot = dict(temperature=50, seed=0, n=8, max_tokens=60, logprobs=True, logit_bias={"0": -100})
        whole = chat(server, **hot).choices
        streamed = [""] * 8
        for chunk in chat(server, **hot, stream=True):
            streamed[chunk.choices[0].index] += chunk.choices[0].delta.content or ""
    assert streamed == [choice.message.content for choice in whole] and "\ufffd" in "".join(streamed)


def test_n_answers_differ_and_follow_the_seed(tiny):
    def answers(**fields):
        reply = chat(tiny, n=3, temperature=1, max_tokens=8, **fields)
        assert [choice.index for choice in reply.choices] == [0, 1, 2] and reply.usage.completion_tokens == 24
        return [choice.message.content for choice in reply.choices]

    assert answers(seed=1) == answers(seed=1) != answers(seed=2)
    assert len({*answers(), *answers()}) == 6


def test_messages_as_clients_write_them(tiny):
    plain = [{"role": "system", "content": "Be brief."}, *QUESTION]
    parts = [{"type": "text", "text": "What is the capital "}, {"type": "text", "text": "of France?"}]
    newer = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": parts}]
    usual = dict(user="someone", store=False, response_format={"type": "text"}, tools=[], top_p=1, stop=None)
    assert chat(tiny, messages=newer, max_tokens=9, **usual).choices == chat(tiny, messages=plain, max_tokens=9).choices


def test_an_answer_may_fill_the_context_and_no_more(tiny):
    reply = chat(tiny, extra_body={"ignore_eos": True})
    assert (reply.usage.total_tokens, reply.choices[0].finish_reason) == (256, "length")
    for fields in (dict(max_tokens=reply.usage.completion_tokens + 1), dict(messages=QUESTION * 30)):
        with pytest.raises(openai.BadRequestError, match="maximum context length is 256") as refused:
            chat(tiny, **fields)
        assert refused.value.code == "context_length_exceeded"


def test_the_key_guards_all_but_health(real):
    for path, body in [("/v1/models", None), ("/metrics", None), (CHAT, {"messages": QUESTION})]:
        for wrong in ("", "Bearer ", "Bearer secre", "Bearer secretsecret", "Basics secret"):
            status, reply = real.request(path, body, {"Authorization": wrong})
            assert (status, reply["error"]["code"]) == (401, "invalid_api_key")
    assert real.request("/health", headers={"Authorization": ""}) == (200, {"status": "ok"})
    assert real.request("/v1/models", headers={"Authorization": "bearer secret"})[0] == 200
    with pytest.raises(openai.AuthenticationError):
        real.client.with_options(api_key="wrong").models.list()


def test_models_by_name(tiny):
    assert tiny.client.models.retrieve("m").id == "m"
    with pytest.raises(openai.NotFoundError, match="this server has m"):
        chat(tiny, model="gpt-4")


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("messages", []),
        ("messages", "Hi"),
        ("messages", [{"role": "user"}]),
        ("messages", [{"role": "usr", "content": "Hi"}]),
        ("messages", [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "x"}}]}]),
        ("messages", [3]),
        ("temperature", -1),
        ("temperature", "hot"),
        ("top_p", 2),
        ("max_tokens", 0),
        ("max_tokens", 10**30),
        ("n", 129),
        ("seed", 2**63),
        ("stop", [""]),
        ("stop", {"a": 1}),
        ("stream", "yes"),
        ("stream_options", {"include_usage": True}),
        ("top_logprobs", 3),
        ("logit_bias", {"730": 1}),
        ("response_format", {"type": "yaml"}),
        ("tools", [{"type": "function", "function": {"name": "f"}}]),
        ("tools", [{"name": "f"}]),
        ("tool_choice", "required"),
        ("max_token", 5),
    ],
)
def test_a_bad_field_is_named(field, value, tiny):
    status, reply = tiny.request(CHAT, {"messages": QUESTION, field: value})
    assert (status, reply["error"]["type"]) == (400, "invalid_request_error")
    assert field in reply["error"]["message"]


@pytest.mark.parametrize("prompt", [None, "", [], [[]], [730], [-1], [2**40], [1.5], ["a", 1], {}, ["a"] * 129])
def test_a_bad_prompt_is_named(prompt, tiny):
    status, reply = tiny.request("/v1/completions", {"prompt": prompt})
    assert (status, reply["error"]["param"]) == (400, "prompt")


def test_bad_bodies_and_paths(tiny):
    large = json.dumps({"messages": QUESTION, "user": "x" * 2**20})
    for path, body, expected in [
        *((CHAT, text, 400) for text in ["", "{", "[]", "[" * 10**5, b'{"messages": "\xff"}', '{"n": 1e999}']),
        (CHAT, '{"metadata": ' + "[" * 200_000 + "]" * 200_000 + ', "n": 1}', 400),
        (CHAT, {"messages": QUESTION, "metadata": dict.fromkeys(range(4097), 0)}, 400),
        (CHAT, large, 413),
        (CHAT, iter([large.encode()]), 413),
        ("/v1/embeddings", "{}", 404),
        (CHAT, None, 404),
    ]:
        status, reply = tiny.request(path, body)
        assert status == expected and set(reply["error"]) == {"message", "type", "param", "code"}


def test_brackets_in_a_string_are_no_nesting(tiny):
    assert tiny.complete("a", max_tokens=1, user='\\"' + "[{:" * 5000)["usage"]["completion_tokens"] == 1


def test_offsets_do_not_wait_for_a_stop_string(real):
    def choice(**fields):
        return real.complete("The capital of France is", max_tokens=6, **fields)["choices"][0]

    free = choice()
    assert choice(stop=free["text"] + "never")["logprobs"]["text_offset"] == free["logprobs"]["text_offset"]
    assert free["logprobs"]["text_offset"][1] == len(free["logprobs"]["tokens"][0])


def test_metrics_count_what_was_served(tiny):
    names = ['requests_total{status="200"}', "prompt_tokens_total", "generated_tokens_total"]
    names += ["time_to_first_token_seconds_count", 'time_between_tokens_seconds_bucket{le="+Inf"}']
    before = [tiny.metric(name) for name in names]
    tiny.complete([1, 2, 3], max_tokens=5)
    assert [tiny.metric(name) - earlier for name, earlier in zip(names, before, strict=True)] == [1, 3, 5, 1, 4]
