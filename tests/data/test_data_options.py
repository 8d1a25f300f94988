"""The options columns, system_prompt, chat_template_kwargs and train_on, across row formats."""

import json

import pytest

from tests.support.programs import braid, json_lines, write_rows
from tests.support.rows import chat, turn

TURNS = chat("a", "b", "c", "d")
SHAPES = {
    "messages": [{"messages": TURNS}],
    "sharegpt": [
        {"conversations": [{"from": f, "value": v} for f, v in zip(["human", "gpt"] * 2, "abcd", strict=True)]}
    ],
    "alpaca": [{"instruction": "c", "output": "d", "history": [["a", "b"]]}],
    "question": [{"question": "c", "answer": "d", "history": [["a", "b"]]}],
    "prompt": [{"prompt": TURNS[:1], "completion": TURNS[1:]}],
    "table": [{"conversation_id": 1, **message} for message in TURNS],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_options_work_with_every_chat_shape(qwen3, shape):
    with_system = [turn("system", "Be brief."), *TURNS]
    first, second = qwen3.samples(SHAPES[shape], system_prompt="Be brief.")
    assert first == qwen3.expected(with_system[:3])
    assert second["input_ids"] == qwen3.expected(with_system)["input_ids"]
    options = dict(system_prompt="Be brief.", train_on="last", chat_template_kwargs={"enable_thinking": False})
    (sample,) = qwen3.samples(SHAPES[shape], **options)
    prompt = qwen3.reference.apply_chat_template(
        with_system[:-1], add_generation_prompt=True, enable_thinking=False, return_dict=False
    )
    assert sample["input_ids"] == qwen3.expected(with_system)["input_ids"]
    assert sample["labels"][: len(prompt)] == [-100] * len(prompt)
    assert qwen3.tokenizer.decode([id for id in sample["labels"] if id >= 0], False) == "d<|im_end|>"


def test_system_prompt_leaves_a_chats_own_and_reaches_pairs_and_prompts(chatml):
    own = {"messages": chat("a", "b", system="Own.")}
    result = chatml.run([own, {"messages": chat("a", "b")}, {"text": "c"}], system_prompt="Given.", json=True)
    expected = chatml.samples([own, {"messages": chat("a", "b", system="Given.")}, {"text": "c"}])
    assert json_lines(result.stdout) == expected
    assert "system_prompt went to 1 chat; 1 kept" in result.stderr
    pair = {"chosen": chat("a", "b", "c", "d"), "rejected": chat("a", "b", "c", "e")}
    for task, row in [("dpo", pair), ("grpo", {"question": "a"})]:
        assert chatml.samples([row], task=task, system_prompt="S") == chatml.samples([row | {"system": "S"}], task=task)
    assert "no row is a chat" in chatml.refusal([{"text": "c"}], system_prompt="Given.")


def test_placeholders_are_filled_in_every_column(chatml):
    names = {"{{NAME}}": "Pip", "<by>": "{{ us }}"}
    rows = [{"messages": chat("Are you {{NAME}}?", "{{NAME}}, by <by>.")}, {"text": "I am {{NAME}}."}]
    expected = [{"messages": chat("Are you Pip?", "Pip, by {{ us }}.")}, {"text": "I am Pip."}]
    assert chatml.samples(rows, placeholders=names) == chatml.samples(expected)
    assert 'no row has "<by>"' in chatml.refusal(rows[1:], placeholders=names)
    assert "be mapped to text" in chatml.refusal(rows, placeholders={"<by>": 3})


def test_template_variables_render_as_in_transformers(stock):
    llama = stock("llama3", "llama3_1")
    variables = {"date_string": "1 May 2030", "builtin_tools": ["search"]}
    (sample,) = llama.samples(SHAPES["messages"], chat_template_kwargs=variables)
    assert sample["input_ids"] == llama.reference.apply_chat_template(TURNS, return_dict=False, **variables)
    for name, cause in [("enable_thinking", "never reads it"), ("messages", "comes from each row")]:
        assert cause in llama.refusal(SHAPES["messages"], chat_template_kwargs={name: False})


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("row", "columns"),
    [
        ({"Frage ": "a", "antwort": "b"}, {"frage": "question", "Antwort": "answer"}),
        ({"q": "a", "r": "b"}, {"question": "q", "answer": "r"}),
        ({"question": "b", "answer": "a"}, {"question": "answer", "answer": "question"}),
        ({"question": "a", "answer": "short", "long": "b"}, {"long": "answer"}),
        ({"question": "a", "answer": "b", "text": "a b"}, {"text": None}),
        ({"prompt": "a", "completion": "b"}, {"prompt": "instruction", "completion": "output"}),
    ],
)
def test_columns_renames_and_leaves_out(chatml, tmp_path, row, columns):
    clean = chatml.samples([{"messages": chat("a", "b")}])
    assert chatml.samples([row], columns=columns) == clean
    (tmp_path / "rows.csv").write_text(f"A title\n{';'.join(row)}\n{';'.join(row.values())}\n")
    assert chatml.samples(tmp_path / "rows.csv", columns=columns) == clean


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"absent": "system"}, "no row has a column absent"),
        ({"a": "questoin"}, "the nearest is question"),
        ({"a": "text", "b": "text"}, "a and b name the same column"),
        ({"a": 1}, "must be given a name"),
    ],
)
def test_columns_that_cannot_apply_are_refused(chatml, columns, message):
    assert message in chatml.refusal([{"text": "a"}], columns=columns)


def test_generate_reads_rows_as_training_does(chat_model, tmp_path):
    (tmp_path / "rows.csv").write_text("ask,note\nHi,a\n,b\nBye,c\n")
    options = dict(model=chat_model, max_tokens=2)
    result = braid("generate", data=tmp_path / "rows.csv", columns={"ask": "question"}, skip_bad_rows=True, **options)
    clean = braid(
        "generate", data=write_rows(tmp_path / "a.jsonl", [{"question": "Hi"}, {"question": "Bye"}]), **options
    )
    assert [line["answer"] for line in json_lines(result.stdout)] == [
        line["answer"] for line in json_lines(clean.stdout)
    ]
    assert "1 of 3 rows are bad" in result.stderr and "rows.csv:3: " in result.stderr


def test_every_public_file_loads_whole_with_its_calls_and_reasoning(qwen3, public_data):
    checked = {"calls": 0, "reasonings": 0}
    for path in sorted((public_data / "datasets").iterdir()):
        text = path.read_text()
        rows = {".json": json.loads, ".jsonl": json_lines, ".csv": lambda text: text.splitlines()[1:]}[path.suffix](
            text
        )
        result = qwen3.run(path, task="dpo" if path.name.startswith("pref") else "sft", json=True)
        assert f"read, {len(rows)} kept, 0 truncated" in result.stderr, path.name
        chats = [row.get("messages") or row.get("conversations") or [] for row in rows if isinstance(row, dict)]
        if not (turns := [each for one in chats for each in one]):
            continue
        labels = [id for sample in json_lines(result.stdout) for id in sample["labels"] if id >= 0]
        trained = qwen3.tokenizer.decode(labels, False)
        parts = [part for each in turns if isinstance(each.get("content"), list) for part in each["content"]]
        calls = sum(len(each.get("tool_calls", [])) + (each.get("from") == "function_call") for each in turns)
        calls += sum(part["type"] == "tool_call" for part in parts)
        assert trained.count('<tool_call>\n{"name": ') == calls, path.name
        reasonings = [part["value"] for part in parts if part["type"] == "reasoning"]
        assert all(qwen3.tokenizer.normalizer.normalize_str(text.strip()) in trained for text in reasonings)
        checked = {"calls": checked["calls"] + calls, "reasonings": checked["reasonings"] + len(reasonings)}
    assert min(checked.values()) > 0
