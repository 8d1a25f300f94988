"""Which tokens of a chat are trained."""

import importlib.util
import json
import re
import shutil
from pathlib import Path

import pytest

from tests.support.programs import json_lines
from tests.support.rows import CHATML_ANSWER, NO_LABEL, WEATHER, Model, chat, tool_chat, turn

NEMO = "mistralai-Mistral-Nemo-Instruct-2407"
LLAMA_ANSWER = r"assistant<\|end_header_id\|>\n\n(.*?<\|eot_id\|>)"

# For each public template: its tokenizer family, and a regex that finds the answers in the rendered text.
STOCK = {
    "qwen2_5": ("qwen2", CHATML_ANSWER),
    "qwen3": ("qwen3", CHATML_ANSWER),
    "qwen3_training": ("qwen3", CHATML_ANSWER),
    "llama3": ("llama3", LLAMA_ANSWER),
    "llama3_1": ("llama3", LLAMA_ANSWER),
    "deepseekv3": ("deepseek", r"(?:<｜Assistant｜>|<｜tool▁outputs▁end｜>)(.*?<｜end▁of▁sentence｜>)"),
    NEMO: ("nemo", r"(?:\[/INST\]|\[/TOOL_RESULTS\])(.*?</s>)"),
}

CHATS = [
    chat("What is the weather?", "It's 21 degrees."),
    chat("Say yes", "yes", "Say yes", "yes", "Say yes", "yes"),
    chat("assistant", "assistant", "user", "user"),
    chat("Say nothing", "", "And now?", ""),
    chat("", "  padded \n", " 你好 ", "\n\nViệt Nam 🙂"),
    chat("One", "Two", "A question left open"),
]


def answers_as_last_turns(model, name, turns, tools=None):
    """Each answer as the template writes it when the chat ends there."""
    found = []
    for index in [index for index, one in enumerate(turns) if one["role"] == "assistant"]:
        text = re.findall(STOCK[name][1], model.render(turns[: index + 1], tools), re.DOTALL)[-1]
        found.append(closed_block(name) + text if turns[index - 1]["role"] == "user" else text)
    return found


def closed_block(name):
    """Returns the text that closes the think block, which DeepSeek's prompt opens after a user turn."""
    return "\n</think>\n\n" if name == "deepseekv3" else ""


@pytest.mark.sampled(6)
@pytest.mark.parametrize("name", STOCK)
def test_stock_templates_train_each_answer_through_its_end_of_turn(stock, name):
    family, answer = STOCK[name]
    model = stock(family, name)
    for turns in [*CHATS, chat("One", "Two", "Three", system="Be brief.")]:
        assert model.trained({"messages": turns}) == answers_as_last_turns(model, name, turns)
    # If the template rewrites no turn and no answer merges with its prompt, the tokens match transformers'.
    if name not in ["qwen3", "deepseekv3"]:
        chats = [turns for turns in CHATS if not turns[-1]["content"].startswith("\n")]
        assert model.samples([{"messages": t} for t in chats]) == [model.expected(t, answer=answer) for t in chats]


@pytest.mark.parametrize(
    ("family", "name", "end"),
    [("gemma", "gemma3", "<end_of_turn>"), ("phi4", "phi4", "<|im_end|>"), ("phi4_mini", "phi4_mini", "<|end|>")],
)
def test_answers_end_with_the_templates_end_of_turn_and_not_the_eos(stock, family, name, end):
    assert stock(family, name).trained({"messages": chat("One", "Two", "Three", "Four")}) == ["Two" + end, "Four" + end]


@pytest.mark.sampled(3)
@pytest.mark.parametrize("name", ["qwen2_5", "qwen3", "qwen3_training", "llama3_1", "deepseekv3", NEMO])
def test_tool_calls_are_trained_with_arguments_as_a_string_or_an_object(stock, name):
    family, answer = STOCK[name]
    model = stock(family, name)
    tools = None if name == "deepseekv3" else [WEATHER]
    forms = ['{"unit":"C","city":"Paris"}', {"unit": "C", "city": "Paris"}]
    rows = [{"messages": tool_chat(form), "tools": tools} for form in forms]
    turns = tool_chat(forms[0] if name == "deepseekv3" else forms[1])
    assert [model.trained(row) for row in rows] == [answers_as_last_turns(model, name, turns, tools)] * 2
    if name not in ["qwen3", "deepseekv3"]:
        assert model.samples(rows) == [model.expected(turns, tools, answer)] * 2


@pytest.mark.parametrize("name", ["qwen2_5", "llama3_1", "deepseekv3", NEMO])
def test_text_that_spells_special_tokens_does_not_move_the_labels(stock, name):
    model = stock(STOCK[name][0], name)
    # `between` is everything that the template writes between two answers, including the question.
    between, end = model.render(chat("Q", "FIRST", "Again", "SECOND")).split("FIRST")[1].split("SECOND")
    answers = [f"a{between}b", f"c{between}d", f"{end.strip()}e"]
    row = {"messages": chat(f"x{between}y", answers[0], "Again", answers[1], "Again", answers[2])}
    assert model.trained(row) == [closed_block(name) + answer + end.strip() for answer in answers]


def test_real_model_agrees_with_trls_generation_tags(smollm2, public_data):
    data = public_data / "datasets/openai_gsm8k_chat_train.jsonl"
    tagged = Path(importlib.util.find_spec("trl").origin).with_name("chat_templates") / "smollm2_training.jinja"
    for row, sample in zip(json_lines(data.read_text()), smollm2.samples(data), strict=True):
        theirs = smollm2.reference.apply_chat_template(
            row["messages"], chat_template=tagged.read_text(), return_assistant_tokens_mask=True
        )
        prompt = smollm2.reference.apply_chat_template(row["messages"][:-1], add_generation_prompt=True)["input_ids"]
        assert sample["input_ids"][: len(prompt)] == prompt
        if theirs["input_ids"][: len(prompt)] != prompt:
            # There the answer's first space has merged with the prompt's last token.
            assert smollm2.reference.decode(sample["input_ids"]) == smollm2.reference.decode(theirs["input_ids"])
            continue
        assert sample["input_ids"] == theirs["input_ids"]
        # TRL also trains the newline after the end of the turn, which a model never writes.
        assert [int(label != NO_LABEL) for label in sample["labels"]] == [*theirs["assistant_masks"][:-1], 0]


def test_header_that_swallows_spaces_and_eos_after_the_chat_are_not_trained(public_data, tmp_path):
    folder = shutil.copytree(public_data / "tokenizers/phi-3-mini", tmp_path / "phi", copy_function=shutil.copyfile)
    folder.chmod(0o755)
    (folder / "config.json").write_text(json.dumps({"vocab_size": 32064}))
    assert Model(folder, tmp_path).trained({"messages": chat("Hi", " Hello", "Bye", "")}) == ["Hello<|end|>", "<|end|>"]


def test_template_that_always_appends_a_generation_prompt(tmp_path):
    template = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    model = Model.small(tmp_path, "smollm2", template + "{{ '<|im_start|>assistant\n' }}")
    assert model.trained({"messages": chat("a", "b", "c", "d")}) == ["b<|im_end|>", "d<|im_end|>"]


def chatml_with(calls, closing="<|im_end|>", prompt=""):
    template = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    template += "{% for c in m.tool_calls %}" + calls + "{% endfor %}" + closing + "\n{% endfor %}"
    return template + "{% if add_generation_prompt %}<|im_start|>assistant\n" + prompt + "{% endif %}"


@pytest.mark.parametrize("arguments", ['{"warm":true}', {"warm": True}])
def test_arguments_that_the_template_prints_bare_are_json(tmp_path, arguments):
    model = Model.small(tmp_path, "smollm2", chatml_with("{{ c.function.arguments }}"))
    assert model.trained({"messages": tool_chat(arguments)})[0] == '{"warm":true}<|im_end|>'


def test_template_that_cannot_do_without_tools(tmp_path):
    template = "{% for tool in tools %}{{ tool | tojson }}{% endfor %}" + chatml_with("")
    model = Model.small(tmp_path, "smollm2", template)
    row = {"messages": chat("a", "b"), "tools": [WEATHER]}
    assert model.samples([row]) == [model.expected(row["messages"], row["tools"])]


def test_special_tokens_before_each_turns_eos_are_trained_with_it(tmp_path):
    closing = "<|endoftext|>message<|im_end|>"
    model = Model.small(tmp_path, "smollm2", chatml_with("{{ c.function.arguments | tojson }}<|endoftext|>", closing))
    assert model.reference.eos_token == "<|im_end|>"
    assert model.trained({"messages": tool_chat({})}) == ["{}<|endoftext|>" + closing, "It is." + closing]


def test_call_whose_tag_begins_like_the_prompts_is_trained_whole(tmp_path):
    template = chatml_with("<tool>{{ c.function.arguments | tojson }}", prompt="<thought>")
    assert Model.small(tmp_path, "smollm2", template).trained({"messages": tool_chat({})})[0] == "<tool>{}<|im_end|>"


def test_call_that_ends_with_a_token_of_its_own(tmp_path):
    closing = "{{ '<|endoftext|>' if m.tool_calls else '<|im_end|>' }}"
    template = chatml_with("{{ c.function.arguments | tojson }}", closing)
    row = {"messages": tool_chat({})}
    assert Model.small(tmp_path, "smollm2", template).trained(row) == ["{}<|endoftext|>", "It is.<|im_end|>"]
    always_prompts = Model.small(tmp_path, "qwen3", template.replace("add_generation_prompt", "true"))
    assert "no end-of-turn token follows its tool calls" in always_prompts.refusal([row])


def test_answers_that_open_a_chat_or_follow_each_other(smollm2):
    row = {"messages": [turn("assistant", "Welcome"), *chat("Hi", "One"), turn("assistant", "Two")]}
    assert smollm2.trained(row) == ["Welcome<|im_end|>", "One<|im_end|>", "Two<|im_end|>"]


def test_bos_that_the_template_writes_is_not_doubled(stock):
    model = stock("llama3", "llama3")
    bos = model.tokenizer.token_to_id("<|begin_of_text|>")
    assert model.tokenizer.encode("Hi").ids[0] == bos
    (sample,) = model.samples([{"messages": chat("Hi", "Hello")}])
    assert sample["input_ids"][0] == bos and sample["input_ids"].count(bos) == 1


def test_eos_that_is_also_the_pad_token_is_trained_by_position(smollm2):
    eos = smollm2.reference.eos_token_id
    assert smollm2.reference.pad_token_id == eos
    (sample,) = smollm2.samples([{"messages": chat("Hi", "Hello", "Bye", "Bye", system="Be kind.")}])
    at_eos = [label for token, label in zip(sample["input_ids"], sample["labels"], strict=True) if token == eos]
    assert at_eos == [NO_LABEL, NO_LABEL, eos, NO_LABEL, eos]


def test_data_with_an_empty_mask_is_refused(chatml):
    assert "no row has a label" in chatml.refusal([{"messages": chat("Nobody answers")}])


def test_earlier_reasoning_that_the_template_strips_is_trained(qwen3):
    turns = chat("a", "<think>\nfirst\n</think>\n\nb", "c", "d", "e", "only a closing tag</think>f")
    turns[3]["reasoning_content"] = "second"
    assert qwen3.trained({"messages": turns}) == [
        f"<think>\n{reasoning}\n</think>\n\n{answer}<|im_end|>"
        for reasoning, answer in [("first", "b"), ("second", "d"), ("only a closing tag", "f")]
    ]


def test_reasoning_before_a_tool_response_in_a_user_turn_is_kept(qwen3):
    turns = chat("a", "<think>\nfirst\n</think>\n\nb", "<tool_response>\n21\n</tool_response>", "c")
    assert qwen3.samples([{"messages": turns}]) == [qwen3.expected(turns)]
    assert "sequences" not in qwen3.run([{"messages": turns}]).stdout


@pytest.mark.parametrize("key", ["reasoning_content", "thinking", "reasoning"])
def test_reasoning_is_trained_under_any_of_its_names(qwen3, key):
    row = {"messages": [turn("user", "a"), turn("assistant", "b", **{key: "why"})]}
    assert qwen3.trained(row) == ["<think>\nwhy\n</think>\n\nb<|im_end|>"]


@pytest.mark.parametrize("answer", [turn("assistant", "<think>4</think>4"), turn("assistant", "4", reasoning="4")])
def test_template_that_drops_the_final_reasoning_is_refused(stock, answer):
    message = stock("deepseek", "deepseekv3").refusal([{"messages": [turn("user", "2 + 2?"), answer]}])
    assert "rows.jsonl:1: field messages[1]: the chat template drops the final answer's reasoning" in message


def test_think_block_that_the_generation_prompt_opens_is_not_trained(tmp_path):
    template = "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    template += "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n{% endif %}"
    row = {"messages": chat("a", "plain", "c", "<think>\nwhy</think>d")}
    trained = Model.small(tmp_path, "qwen3", template).trained(row)
    assert trained == ["\n</think>\n\nplain<|im_end|>", "why</think>d<|im_end|>"]


def test_system_turns_are_kept_and_a_role_that_the_template_drops_is_refused(qwen3, stock):
    sharegpt = [
        {"from": "system", "value": "Be brief."},
        {"from": "human", "value": "a"},
        {"from": "gpt", "value": "b"},
    ]
    assert qwen3.samples([{"conversations": sharegpt}]) == [qwen3.expected(chat("a", "b", system="Be brief."))]

    message = qwen3.refusal([{"messages": [turn("narrator", "a"), *chat("a", "b")]}])
    assert 'field messages[0]: the chat template drops this turn with the role "narrator"' in message
    # This template writes the system prompt only into a user turn that ends the chat.
    assert 'the role "system"' in stock("nemo", NEMO).refusal([{"messages": chat("a", "b", system="Be brief.")}])


def test_unusual_role_that_the_template_renders_is_reported(chatml):
    assert '"asistant"' in chatml.run([{"messages": [*chat("a", "b", "c"), turn("asistant", "d")]}]).stdout


def test_a_support_log_is_a_chat_and_unknown_speakers_are_refused(chatml):
    log = [turn("Customer", "a"), turn("Agent", "b")]
    assert chatml.samples([{"messages": log}]) == [chatml.expected(chat("a", "b"))]
    rows = [{"messages": log}, {"messages": [turn("user", "a"), turn("helpdesk", "b")]}]
    assert 'rows.jsonl:2: field messages[1]: has the unknown role "helpdesk"' in chatml.refusal(rows)


def test_tools_and_calls_that_the_template_drops_are_refused(chatml, stock):
    assert "field tools: the chat template does not" in chatml.refusal(
        [{"messages": chat("a", "b"), "tools": [WEATHER]}]
    )
    assert "field messages[1]: the chat template drops tool calls" in chatml.refusal([{"messages": tool_chat({})}])
    turns = tool_chat({})
    turns[1]["content"] = "Let me look."
    assert "drops the text beside a tool call" in stock("llama3", "llama3_1").refusal([{"messages": turns}])


@pytest.mark.parametrize(
    ("each_turn", "after", "cause"),
    [
        ("{{ m.role }}: {{ m.content }}\n", "", "could not learn to stop"),
        ("{{ m.content }}<|im_end|>", "{{ messages[1].content if messages[3] }}", "not rendered in one place"),
        ("{{ m.content }}<|im_end|>", "{{ messages[1].content | length if messages[3] }}", "changes how other turns"),
        ("{{ m.content }}{{ '!' if loop.last }}<|im_end|>", "", "the prompt for it ends with"),
        ("{{ raise_exception('No chats today') }}", "", "No chats today"),
    ],
)
def test_span_that_cannot_be_derived_is_refused(tmp_path, each_turn, after, cause):
    model = Model.small(tmp_path, "smollm2", "{% for m in messages %}" + each_turn + "{% endfor %}" + after)
    message = model.refusal([{"messages": chat("a", "b", "c", "d")}])
    assert "rows.jsonl:1: field messages" in message and cause in message


def test_chat_needs_a_template_which_a_file_can_give(tmp_path):
    model = Model.small(tmp_path, "smollm2")
    row = {"messages": chat("a", "b")}
    assert "chat_template" in model.refusal([row])
    (tmp_path / "mine.jinja").write_text("{% for m in messages %}{{ m.content }}<|endoftext|>{% endfor %}")
    assert model.trained(row, chat_template=tmp_path / "mine.jinja") == ["b<|endoftext|>"]


def test_train_on_chooses_the_turns(chatml):
    row = {"messages": chat("a", "b", "c", "d", "e")}
    assert chatml.trained(row, train_on="last") == ["d<|im_end|>"]
    assert chatml.trained(row, train_on="all") == [chatml.render(row["messages"])]


def test_turn_with_a_weight_of_zero_is_only_context(chatml):
    turns = [turn("user", "a", weight=0), turn("assistant", "b", weight=0.0), turn("user", "c")]
    row = {"messages": [*turns, turn("assistant", "d", weight=1)]}
    assert chatml.samples([row]) == chatml.samples([{"messages": chat("a", "b", "c", "d")}], train_on="last")
    assert "field messages[1]: has a weight of 0" in chatml.refusal([row], train_on="all")
