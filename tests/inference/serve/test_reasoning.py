"""Reasoning and the tool calls after it, on tiny models that Braid has trained with each family's real template."""

import json

import openai
import pytest
from tokenizers import Tokenizer
from transformers.utils import get_json_schema

from tests.inference.serve import tools
from tests.support.models import make_text_model
from tests.support.oracle import checkpoint_folder
from tests.support.programs import braid, json_lines, write_rows
from tests.support.rows import answers_in
from tests.support.server import serving
from tests.support.templates import own_syntax_family, trl_template

# Under some of these templates the model opens the think block, and under the others the prompt does.
FAMILY_OF = {"lfm2_2_5_v3": "lfm2", "qwen3": "qwen3", "qwen3_5_think": "qwen3", "nemotron_3_nano": "nemotron"}
FAMILY_OF |= {
    name: own_syntax_family(name) for name in ["gptoss", "gemma4_v10", "glm4_7", "glm4moe", "mistral_large_4"]
}
TOOLS = [get_json_schema(tools.add)]
ARGUMENTS = {"a": "1", "b": 2}
CALLS = [{"type": "function", "function": {"name": "add", "arguments": ARGUMENTS}}]
ASK = {"role": "user", "content": "Add them."}
GREET = {"role": "user", "content": "Hello!"}
RESULT = {"role": "tool", "content": "3"}
CALLED = {"role": "assistant", "content": "", "reasoning_content": "I need the tool.", "tool_calls": CALLS}
ANSWERED = {"role": "assistant", "content": "It is 3.", "reasoning_content": "Now I know."}
GREETED = {"role": "assistant", "content": "Good day.", "reasoning_content": "The user greets me."}


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(name, marks=[] if name.startswith(("lfm", "gptoss")) else [pytest.mark.slow]) for name in FAMILY_OF
    ],
)
def name(request):
    return request.param


@pytest.fixture(scope="module")
def model(name, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reasoning")
    sizes = dict(max_position_embeddings=2048, initializer_range=0.05)
    base = make_text_model(folder / "base", family=FAMILY_OF[name], template=trl_template(name), **sizes)
    rows = [{"messages": [ASK, CALLED, RESULT, ANSWERED], "tools": TOOLS}, {"messages": [GREET, GREETED]}]
    data = write_rows(folder / "rows.jsonl", rows)
    options = dict(max_steps=150, learning_rate=4e-3, save_steps=0)
    if name.startswith("gemma4"):
        options["chat_template_kwargs"] = {"enable_thinking": True}
    braid("train", model=base, data=data, output_dir=folder / "out", **options)
    return folder / "out"


@pytest.fixture(scope="module")
def server(model):
    with serving(model=model) as running:
        yield running


def ask(server, *messages, **fields):
    usual = dict(model="m", messages=list(messages), temperature=0, max_tokens=150)
    return server.client.chat.completions.create(**usual | fields)


def prompt_of(model, messages, tools=None, answer_start=""):
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast.from_pretrained(model)
    text = tokenizer.apply_chat_template(messages, tools=tools, add_generation_prompt=True, tokenize=False)
    return tokenizer.encode(text + answer_start, add_special_tokens=False)


def assert_is_the_call(choice):
    [call] = choice.message.tool_calls
    assert (call.function.name, json.loads(call.function.arguments)) == ("add", ARGUMENTS)
    assert (choice.message.reasoning_content, choice.finish_reason) == (CALLED["reasoning_content"], "tool_calls")
    assert not choice.message.content


def test_reasoning_and_a_call_go_round(server, model):
    [choice] = ask(server, ASK, tools=TOOLS).choices
    assert_is_the_call(choice)
    final = ask(server, ASK, choice.message, RESULT | {"tool_call_id": choice.message.tool_calls[0].id}, tools=TOOLS)
    assert final.usage.prompt_tokens == len(prompt_of(model, [ASK, CALLED, RESULT], TOOLS))
    assert final.choices[0].message.to_dict() == ANSWERED


def test_the_client_puts_streamed_reasoning_and_a_call_together(server):
    with server.client.chat.completions.stream(model="m", messages=[ASK], tools=TOOLS, temperature=0) as stream:
        assert_is_the_call(stream.get_final_completion().choices[0])


def test_reasoning_and_the_answer_stream_in_pieces(server):
    deltas = [chunk.choices[0].delta.to_dict() for chunk in ask(server, GREET, stream=True)]
    for key in ["reasoning_content", "content"]:
        pieces = [delta[key] for delta in deltas if delta.get(key)]
        assert "".join(pieces) == GREETED[key] and len(pieces) > 2


def test_reasoning_that_is_cut_off_is_all_reasoning(server, model, name):
    header = {"gptoss": "<|channel|>analysis<|message|>", "gemma4_v10": "<|channel>thought\n"}.get(name, "")
    header_ids = Tokenizer.from_file(str(model / "tokenizer.json")).encode(header, add_special_tokens=False).ids
    [choice] = ask(server, GREET, max_tokens=len(header_ids) + 5).choices
    assert (choice.message.content, choice.finish_reason) == ("", "length")
    assert GREETED["reasoning_content"].startswith(choice.message.reasoning_content)


def test_a_block_that_the_prompt_closes_has_no_reasoning(server, name):
    if "enable_thinking" in trl_template(name):
        [choice] = ask(server, GREET, extra_body={"chat_template_kwargs": {"enable_thinking": False}}).choices
        assert "reasoning_content" not in choice.message.to_dict()


def test_a_forced_call_starts_after_the_block(server, model, name):
    closing, start = {
        "lfm2_2_5_v3": ("</think>", "<|tool_call_start|>[add("),
        "qwen3": ("", '<tool_call>\n{"name": "add", "arguments":'),
        "gptoss": ("", " to=functions.add<|channel|>commentary json<|message|>"),
        "gemma4_v10": ("", "<|tool_call>call:add{"),
        "glm4_7": ("</think>", "<tool_call>add"),
        "glm4moe": ("", "<tool_call>add\n"),
        "mistral_large_4": ("", "[TOOL_CALLS]add[ARGS]"),
    }.get(name, ("\n</think>\n\n", "<tool_call>\n<function=add>\n"))
    named = ask(server, ASK, tools=TOOLS, tool_choice={"type": "function", "function": {"name": "add"}}, max_tokens=1)
    assert named.usage.prompt_tokens == len(prompt_of(model, [ASK], TOOLS, closing + start))
    if name == "gptoss":
        start = "<|start|>assistant" + start
    assert named.choices[0].message.content.startswith(start)
    [required] = ask(server, ASK, tools=TOOLS, tool_choice="required", max_tokens=1).choices
    assert required.message.content.startswith(start[:11]) and "reasoning_content" not in required.message.to_dict()


def test_plain_completions_are_not_split(server, model):
    [choice] = server.complete(prompt_of(model, [GREET]), max_tokens=50, ignore_eos=False)["choices"]
    assert GREETED["reasoning_content"] in choice["text"] and choice["text"].endswith(GREETED["content"])


def test_a_schema_holds_after_the_reasoning(server):
    schema = {"type": "json_schema", "json_schema": {"name": "answer", "schema": {"enum": ["Good", "Bad"]}}}
    [choice] = ask(server, GREET, response_format=schema).choices
    assert choice.message.reasoning_content == GREETED["reasoning_content"]
    assert json.loads(choice.message.content) in ["Good", "Bad"]


def test_a_strict_call_follows_the_reasoning(server, name):
    # Only these templates leave `strict` out of the prompt, which the model has learnt by heart.
    if name in ["gptoss", "gemma4_v10"]:
        strict = [tool | {"function": tool["function"] | {"strict": True}} for tool in TOOLS]
        assert_is_the_call(ask(server, ASK, tools=strict).choices[0])
        assert ask(server, ASK, CALLED, RESULT, tools=strict).choices[0].message.to_dict() == ANSWERED


def test_text_beside_a_call_joins_the_reasoning_where_the_template_has_no_place_for_it(server, model, name):
    called = CALLED | {"content": "Adding."}
    rendered = called
    if name in ["gptoss", "gemma4_v10"]:
        rendered = CALLED | {"reasoning_content": CALLED["reasoning_content"] + "\nAdding."}
    tokens = server.request("/tokenize", dict(messages=[ASK, called, RESULT], tools=TOOLS))[1]["tokens"]
    assert tokens == prompt_of(model, [ASK, rendered, RESULT], TOOLS)
    status, reply = server.request("/tokenize", dict(messages=[ASK, CALLED | {"tool_calls": CALLS * 2}], tools=TOOLS))
    assert (status, "renders one tool call in a turn" in str(reply)) == (
        (400, True) if name == "gptoss" else (200, False)
    )


def test_generate_writes_every_familys_reasoning_in_think_tags(model, name):
    if name in ["qwen3", "gptoss", "gemma4_v10", "mistral_large_4"]:
        said = braid("generate", model=model, prompt=GREET["content"]).stdout
        assert said == f"<think>\n{GREETED['reasoning_content']}\n</think>\n\n{GREETED['content']}\n"
    said = braid("generate", model=model, prompt=GREET["content"], response_format='{"const": 1}').stdout
    assert json.loads(said) == 1


def test_what_generate_writes_trains_the_same_tokens_as_the_rows_that_the_model_learnt(model, tmp_path):
    rows = [{"messages": [ASK, CALLED], "tools": TOOLS}, {"messages": [GREET, GREETED]}]
    data = write_rows(tmp_path / "rows.jsonl", rows)
    (tmp_path / "generated.jsonl").write_text(braid("generate", model=model, data=data, temperature=0).stdout)
    learnt, generated = (
        braid("data", model=model, data=file, json=True).stdout.replace(file.name, "").splitlines()
        for file in (data, tmp_path / "generated.jsonl")
    )
    assert [json.loads(line) for line in generated] == [json.loads(line) for line in learnt]


def test_a_model_that_repeats_its_rows_matches_them_exactly(model, tmp_path):
    data = write_rows(tmp_path / "rows.jsonl", [{"messages": [GREET, GREETED]}])
    rewarded = json.loads(braid("eval", model=model, data=data, reward="exact_match", json=True).stdout)
    assert rewarded["exact_match"] == rewarded["reward"] == 1
    options = dict(eval_data=data, eval_limit=1, max_steps=1, learning_rate=1e-9, output_dir=tmp_path / "out")
    braid("train", model=model, data=data, **options)
    assert json_lines((tmp_path / "out/samples.jsonl").read_text())[-1]["exact_match"]


@pytest.mark.parametrize("name", ["gptoss"], indirect=True)
def test_a_system_message_that_the_template_drops_is_refused(server):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "developer", "content": "Be kind."}, GREET]
    with pytest.raises(openai.BadRequestError, match="drops a system or developer message"):
        ask(server, *messages)


def test_an_agent_calls_the_tool_and_each_turn_is_trained_after_its_prompt(model, tmp_path):
    data = write_rows(tmp_path / "prompts.jsonl", [{"prompt": [ASK]}])
    job = dict(task="grpo", tools=f"{tools.__file__}:add", reward=f"{tools.__file__}:by_position", temperature=0.01)
    job |= dict(
        global_batch_size=1, num_generations=2, num_iterations=2, max_steps=2, save_steps=1, max_completion_length=300
    )
    braid("train", model=model, data=data, output_dir=tmp_path / "out", **job)
    rollout = json.loads((checkpoint_folder(tmp_path / "out", 1) / "manifest.json").read_text())["run"]["rollout"]
    episode = rollout["completions"][0]
    turns = answers_in([{"input_ids": one["tokens"], "labels": one["labels"]} for one in episode["sequences"]])
    chats = [[ASK], [ASK, CALLED, RESULT | {"name": "add"}]]
    assert [prompt for prompt, _ in turns] == [prompt_of(model, chat, TOOLS) for chat in chats]
    logged = json.loads((tmp_path / "out" / "completions.jsonl").read_text().splitlines()[0])
    assert logged["messages"] == [CALLED, RESULT | {"name": "add"}, ANSWERED]
