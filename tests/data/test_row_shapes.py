"""Each row format, and the rows that are refused."""

import json

import pytest

from tests.support.programs import json_lines
from tests.support.rows import NO_LABEL, WEATHER, Model, chat, tool_chat, turn


def test_every_chat_shape_gives_the_same_tokens(chatml):
    turns = chat("Hi", "Hello", "Add\n40 and 2", "42", system="Be brief.")
    parts = [{"type": "text", "text": "Add\n"}, {"type": "text", "text": "40 and 2"}]
    speakers = {"system": "system", "user": "human", "assistant": "gpt"}
    exchanges = [{"human": "Hi", "assistant": "Hello"}, {"human": "Add\n40 and 2", "assistant": "42"}]
    earlier = {"system": "Be brief.", "history": [["Hi", "Hello"]]}
    rows = [
        {"id": 7, "messages": turns, "tools": [], "images": []},
        {"system": "Be brief.", "messages": turns[1:]},
        earlier | {"messages": [turns[0], *turns[3:]]},
        {"messages": [*turns[:3], turn("user", parts), turns[4]]},
        {" Messages ": [{"ROLE": f" {t['role'].title()} ", "Content ": t["content"]} for t in turns]},
        {"conversations": [{"from": speakers[t["role"]], "value": t["content"]} for t in turns]},
        {"system": "Be brief.", "conversation": exchanges},
        earlier | {"instruction": "Add", "input": "40 and 2", "output": "42"},
        earlier | {"instruction": "Add\n40 and 2", "input": "", "output": "42", "text": None},
        earlier | {"instruction": "Add", "context": "40 and 2", "response": "42"},
        earlier | {"question": "Add\n40 and 2", "answer": 42},
    ]
    assert chatml.samples(rows) == [chatml.expected(turns)] * len(rows)


@pytest.fixture
def qwen3(stock):
    """With the template that keeps earlier turns as they are, so that each chat is one sequence."""
    return stock("qwen3", "qwen3_training")


def test_messages_stored_as_a_json_string_give_the_tokens_of_the_list(qwen3):
    turns = tool_chat({"city": "Zürich"})
    row = {"messages": json.dumps(turns), "tools": json.dumps([WEATHER])}
    assert qwen3.samples([row]) == [qwen3.expected(turns, [WEATHER])]


def test_null_values_in_a_tool_conversation_count_as_missing(stock):
    model = stock("llama3", "llama3_1")
    turns = tool_chat({"city": None})
    padded = [{"tool_calls": None, "name": None} | t | {"content": t["content"] or None} for t in turns]
    with_nulls, clean = model.samples([{"messages": padded, "tools": None}, {"messages": turns}])
    assert with_nulls == clean
    assert model.trained({"messages": padded})[0] == '{"name": "get_weather", "parameters": {"city": null}}<|eot_id|>'


def test_prompt_and_completion_as_messages_train_only_the_completion(chatml):
    turns = chat("a", "b", "c", "d")
    row = {"prompt": turns[:3], "completion": turns[3:]}
    assert chatml.samples([row])[0]["input_ids"] == chatml.expected(turns)["input_ids"]
    assert chatml.trained(row) == ["d<|im_end|>"]


def test_a_column_that_the_prompt_was_made_from_is_not_lost(chatml):
    row = {"prompt": 'Read "this"\nand answer:', "completion": " Yes"}
    assert chatml.samples([row | {"context": '"this"\n'}]) == chatml.samples([row])


def test_prompts_trailing_space_merges_into_a_trained_token(smollm2):
    row = {"prompt": "The sky is ", "completion": "blue."}
    whole = smollm2.tokenizer.encode("The sky is blue.<|im_end|>").ids
    assert smollm2.tokenizer.encode(row["prompt"]).ids != whole[:4]
    assert smollm2.samples([row], prompt_format="plain") == [{"input_ids": whole, "labels": [NO_LABEL] * 3 + whole[3:]}]


@pytest.mark.parametrize("family", ["llama3", "mistral", "qwen3"])
def test_plain_rows_get_the_tokenizers_special_tokens_and_an_eos_once(tmp_path, family):
    model = Model.small(tmp_path, family)
    eos = model.reference.eos_token
    ids = model.reference("What is the weather?" + eos)["input_ids"]
    texts = ["What is the weather?", "What is the weather?" + eos]
    assert model.samples([{"text": text} for text in texts]) == [{"input_ids": ids, "labels": ids}] * 2

    prompt_length = len(model.reference("What is")["input_ids"])
    expected = {"input_ids": ids, "labels": [NO_LABEL] * prompt_length + ids[prompt_length:]}
    assert model.samples([{"prompt": "What is", "completion": text[7:]} for text in texts]) == [expected] * 2


def test_text_that_starts_with_the_bos_gets_no_second(tmp_path):
    with_bos, without = Model.small(tmp_path, "llama3").samples([{"text": "<|begin_of_text|>Hi"}, {"text": "Hi"}])
    assert with_bos == without


def test_tokenized_rows_need_no_tokenizer(chatml):
    (chatml.folder / "tokenizer.json").unlink()
    rows = [
        {"input_ids": [5, 6, 7], "attention_mask": [1, 1, 1]},
        {"input_ids": [5, 6, 7], "labels": [-100, -100, 7]},
        {"input_ids": [5, 6, 7], "completion_mask": [0, 1, 1], "assistant_masks": [1, 1, 0]},
    ]
    assert [sample["labels"] for sample in chatml.samples(rows)] == [[5, 6, 7], [-100, -100, 7], [-100, 6, -100]]
    assert "5 6⟦ 7⟧" in chatml.run(rows).stdout
    assert "field text: the model has no tokenizer.json" in chatml.refusal([{"text": "Hi"}])


BAD_ROWS = [
    ([1, 2], "expected a JSON object, found [1, 2]"),
    ({"title": "a"}, 'the row has the fields ["title"], and needs one of: messages;'),
    ({"instruction": "a", "output": None}, "field output: is missing or null"),
    ({"instruction": "a", "output": "b", "text": "c"}, "field text: the row fits two shapes"),
    ({"prompt": "a", "chosen": "b", "rejected": "c"}, "field chosen: this is a preference pair"),
    ({"text": "a", "Text": "b"}, "field Text: means the same as text"),
    ({"text": ["a"]}, 'field text: expected text, found ["a"]'),
    ({"text": "a", "system": "b"}, "field system: this row is plain text"),
    ({"text": "a", "answer": "b"}, "field answer: would not be trained"),
    ({"text": ["\x9b2J"]}, 'field text: expected text, found ["\\x9b2J"]'),
    ({"instruction": "a", "question": "b", "answer": "c"}, "field instruction: would be lost"),
    ({"context": "a", "prompt": "b", "completion": "c"}, "field context: would be lost"),
    ({"prompt": chat("a"), "reasoning": "b", "completion": "c"}, "field reasoning: would be lost"),
    ({"messages": chat("a", "b", "c"), "response": "Yes"}, "field response: would be lost"),
    ({"question": "25!", "answer": 15511210043330985984000000}, "field answer: is a number too large"),
    ({"text": "a", "weight": 2}, "field weight: a row cannot be weighted"),
    ({"prompt": "a", "completion": "b", "label": False}, "field label: marks this completion as one to avoid"),
    ({"question": "a", "answer": "b", "history": [["c"]]}, "field history[0]: expected a [question, answer] pair"),
    ({"messages": []}, "field messages: has no messages"),
    ({"messages": "[{'role': 'user'}]"}, "field messages: is a string that does not hold valid JSON"),
    ({"messages": ["Hi"]}, "field messages[0]: expected a JSON object"),
    ({"messages": [{"content": "a"}]}, "field messages[0].role: is missing"),
    ({"messages": chat("a", None)}, "field messages[1].content: is missing or null"),
    (
        {"messages": chat([{"type": "input_audio"}], "b")},
        'field messages[0].content[0].type: a part of type "input_audio"',
    ),
    ({"messages": chat("<image>", "b"), "images": ["cat.png"]}, "field images[0]: this model takes no images"),
    ({"messages": chat("a", "b", system="c"), "system": "d"}, "field system: differs from the system turn"),
    ({"messages": chat("a", "b"), "chat_template_kwargs": {"x": 1}}, "chat_template_kwargs: x has no effect"),
    ({"messages": [turn("assistant", "a", weight=0.5)]}, "field messages[0].weight: expected 0 or 1"),
    ({"messages": [turn("user", "a", weight=1)]}, "field messages[0].weight: only an assistant turn"),
    ({"messages": tool_chat("{city")}, "field messages[1].tool_calls[0].function.arguments: is a string that"),
    ({"input_ids": [1, -1]}, "field input_ids[1]: expected a token id, found -1"),
    ({"input_ids": [1, 2.5]}, "field input_ids[1]: expected a token id, found 2.5"),
    ({"input_ids": [1, 2**32 + 1]}, "field input_ids[1]: expected a token id"),
    ({"input_ids": [1, 1000]}, "field input_ids: token 1000 is outside the model's vocabulary"),
    ({"input_ids": [1, 2], "labels": [1, 1000]}, "field labels: token 1000 is outside"),
    ({"input_ids": [1, 2], "labels": [2]}, "field labels: has 1 entries, and input_ids has 2"),
    ({"input_ids": [1, 2], "attention_mask": [1, 0]}, "field attention_mask[1]: expected 1"),
    ({"input_ids": [1, 2], "position_ids": [0, 0]}, "field position_ids: rows must come unpacked"),
]


@pytest.mark.parametrize(("row", "message"), BAD_ROWS, ids=[message[:40] for _, message in BAD_ROWS])
def test_bad_row_is_named_by_file_line_and_field(chatml, row, message):
    assert f"rows.jsonl:2: {message}" in chatml.refusal([{"text": "A good row"}, row])


def test_public_alpaca_and_question_rows(smollm2, public_data):
    alpaca, gsm8k = public_data / "datasets/alpaca_identity.json", public_data / "datasets/gsm8k_test.jsonl"
    chats = [chat(row["instruction"], row["output"]) for row in json.loads(alpaca.read_text())]
    assert smollm2.samples(alpaca) == [smollm2.expected(turns) for turns in chats]
    chats = [chat(row["question"], row["answer"]) for row in json_lines(gsm8k.read_text())[:100]]
    assert smollm2.samples(gsm8k, max_samples=100) == [smollm2.expected(turns) for turns in chats]


def test_public_openai_tool_calls(qwen3, public_data):
    data = public_data / "datasets/openai_toolcall_train.jsonl"
    assert qwen3.samples(data) == [
        qwen3.expected(row["messages"], row["tools"]) for row in json_lines(data.read_text())
    ]


def test_public_sharegpt_tool_calls(qwen3, public_data):
    def as_message(given):
        if given["from"] == "function_call":
            return turn("assistant", "", tool_calls=[json.loads(given["value"])])
        return turn({"human": "user", "gpt": "assistant", "observation": "tool"}[given["from"]], given["value"])

    data = public_data / "datasets/sharegpt_glaive_toolcall_en.json"
    rows = json.loads(data.read_text())
    samples = qwen3.samples(data)
    assert len(samples) == len(rows)
    for row, sample in zip(rows[:60], samples, strict=False):
        assert sample == qwen3.expected(list(map(as_message, row["conversations"])), json.loads(row["tools"]))


def test_public_typed_parts(qwen3, public_data):
    def as_message(given):
        def values(kind):
            return [part["value"] for part in given["content"] if part["type"] == kind]

        calls = list(map(json.loads, values("tool_call")))
        reasoning = "".join(values("reasoning"))
        return turn(given["role"], "".join(values("text")), reasoning_content=reasoning, tool_calls=calls)

    data = public_data / "datasets/messages_parts_reason_tool.jsonl"
    rows = json_lines(data.read_text())
    assert qwen3.samples(data) == [
        qwen3.expected(list(map(as_message, r["messages"])), json.loads(r["tools"])) for r in rows
    ]
