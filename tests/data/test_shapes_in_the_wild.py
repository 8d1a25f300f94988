"""Rows as other services and libraries write them give the tokens of the same chat in OpenAI's format."""

import csv
import json

import pandas
import pytest
from datasets import Dataset, DatasetDict, load_dataset
from transformers import AutoTokenizer

from tests.support.models import CHATML
from tests.support.programs import braid, json_lines, refusal, write_rows


def chat(question, answer, system=None):
    turns = [("system", system)] * (system is not None) + [("user", question), ("assistant", answer)]
    return {"messages": [dict(role=role, content=content) for role, content in turns]}


@pytest.fixture
def tokens(chatml, tmp_path):
    def read(data, **options):
        path = write_rows(tmp_path / "rows.jsonl", data) if isinstance(data, list) else data
        return json_lines(braid("data", **dict(model=chatml.folder, data=path, json=True) | options).stdout)

    return read


GRAIN = chat("Name a grain.", "Barley.", "Be brief.")
POOL = chat("When does the pool shut?", "At nine.")
ORDER = {"item": "té", "count": 2, "extras": ["milk", None]}
SQUAD = dict(id="1", title="Canal", context="It opened in 1794.", question="When?")


def with_roles(*roles):
    return [turn | dict(role=role) for turn, role in zip(GRAIN["messages"], roles, strict=True)]


def as_parts(key, *roles):
    return [{"role": turn["role"], key: [{"text": turn["content"]}]} for turn in with_roles(*roles)]


SYSTEM, *CONTENTS = as_parts("parts", "system", "user", "model")
SHAPES = {
    "input": (dict(input="When does the pool shut?", output="At nine."), POOL),
    "prompt": (dict(Prompt="When does the pool shut?", Response="At nine."), POOL),
    "query": (dict(query="Name a grain.", response="Barley.", system="Be brief."), GRAIN),
    "cohere": (dict(messages=with_roles("System", "User", "Chatbot")), GRAIN),
    "gemini": (dict(systemInstruction=SYSTEM, contents=CONTENTS), GRAIN),
    "bedrock": (dict(system=SYSTEM["parts"], messages=as_parts("content", "system", "user", "assistant")[1:]), GRAIN),
    "object": (dict(instruction="Order?", output=ORDER), chat("Order?", json.dumps(ORDER, ensure_ascii=False))),
    "list": (dict(prompt="Tags?", response=["a", "b"]), chat("Tags?", '["a", "b"]')),
    "squad": (
        SQUAD | dict(answers=dict(text=["1794", "in the year 1794"], answer_start=[13, 10])),
        chat("When?\nIt opened in 1794.", "1794"),
    ),
}


@pytest.mark.parametrize("name", SHAPES)
def test_a_shape_gives_its_chats_tokens(name, tokens):
    row, same = SHAPES[name]
    assert tokens([row]) == tokens([same])


def test_tool_calls_of_gemini_and_bedrock_render_in_the_built_in_chatml(chatml, tokens):
    schema, arguments = dict(type="object", properties=dict(city=dict(type="string"))), dict(city="Oslo")
    function = dict(name="weather", description="Looks it up.")
    usual = chat("Rain?", "No.", "Be brief.") | dict(
        tools=[dict(type="function", function=function | dict(parameters=schema))]
    )
    call = dict(role="assistant", content="", tool_calls=[dict(function=dict(name="weather", arguments=arguments))])
    usual["messages"][2:2] = [call, dict(role="tool", content='{"rain": 0}')]

    def turns(key, assistant, call, result):
        parts = [dict(text="Rain?"), call, result, dict(text="No.")]
        return [{"role": role, key: [part]} for role, part in zip(["user", assistant] * 2, parts, strict=True)]

    called = dict(functionCall=dict(name="weather", args=arguments))
    replied = dict(functionResponse=dict(name="weather", response=dict(rain=0)))
    gemini = dict(systemInstruction=SYSTEM, contents=turns("parts", "model", called, replied))
    gemini["tools"] = [dict(functionDeclarations=[function | dict(parameters=schema)])]
    called = dict(toolUse=dict(toolUseId="1", name="weather", input=arguments))
    replied = dict(toolResult=dict(toolUseId="1", content=[dict(json=dict(rain=0))]))
    bedrock = dict(system=SYSTEM["parts"], messages=turns("content", "assistant", called, replied))
    bedrock["toolConfig"] = dict(tools=[dict(toolSpec=function | dict(inputSchema=dict(json=schema)))])

    expected = tokens([usual], chat_template="chatml")
    assert tokens([gemini], chat_template="chatml") == tokens([bedrock], chat_template="chatml") == expected
    text = AutoTokenizer.from_pretrained(chatml.folder).decode(expected[0]["input_ids"])
    assert text.startswith("<|im_start|>system\nBe brief.\n\n") and json.dumps(usual["tools"][0]) in text
    assert '\n<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call><|im_end|>' in text


@pytest.mark.parametrize(
    ("row", "words"),
    [
        (dict(contents=[dict(role="user", parts=[dict(inlineData=dict(data="AAAA"))])]), "contents[0].parts[0]"),
        (SQUAD | dict(answers=dict(text=[], answer_start=[])), "has no answer"),
        (dict(input="Hi", output=None), "field output: is missing or null"),
        (dict(instruction=None, input="Hi", output="Ho"), "field instruction: is missing or null"),
        (dict(prompt="Sum this up.", input="The canal opened in 1794.", output="A canal."), "would be lost"),
        (POOL | dict(chat_template_kwargs=dict(enable_thinking=False)), "never reads it"),
    ],
)
def test_what_cannot_be_read_is_named(row, words, chatml, tmp_path):
    said = refusal("data", model=chatml.folder, data=write_rows(tmp_path / "rows.jsonl", [row]))
    assert "rows.jsonl:1:" in said and words in said


def test_a_rows_own_template_variables_beat_the_runs(chatml, tokens, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text("{{ mood }}" + CHATML)
    rows = [POOL | dict(chat_template_kwargs=own) for own in (dict(mood="calm"), dict(mood=None), '{"mood": "glad"}')]
    found = tokens(rows, chat_template=template, chat_template_kwargs='{"mood": "usual"}')
    texts = [AutoTokenizer.from_pretrained(chatml.folder).decode(row["input_ids"]) for row in found]
    assert [text.partition("<|im_start|>")[0] for text in texts] == ["calm", "usual", "glad"]


def test_messages_that_pandas_and_datasets_wrote_to_csv(tokens, tmp_path):
    rows = [chat('It\'s "odd"\n\\n', "Né.", "Be brief."), POOL]
    pandas.DataFrame(rows).to_csv(tmp_path / "pandas.csv")
    Dataset.from_list(rows).to_csv(tmp_path / "datasets.csv")
    assert tokens(tmp_path / "pandas.csv") == tokens(tmp_path / "datasets.csv") == tokens(rows)


def test_verls_ground_truth_is_the_reference(chatml, tmp_path):
    row = dict(prompt=POOL["messages"][:1], reward_model=dict(style="rule", ground_truth="9"))
    options = dict(model=chatml.folder, data=write_rows(tmp_path / "rows.jsonl", [row]), task="grpo", reward="numeric")
    assert "ground_truth" in braid("data", **options).stdout


@pytest.fixture
def tickets(tmp_path):
    with (tmp_path / "tickets.csv").open("w", newline="") as file:
        header = ["ID", "Subject", "Ticket Text", "Team", "Priority"]
        csv.writer(file).writerows([header, [7, "Leak", "It {{ drips }}.", "water", ""]])
    return tmp_path / "tickets.csv"


def test_several_columns_are_one_json_answer_in_the_order_given(tickets, tokens):
    columns = {"ticket text": "question", "priority": "answer", "Team": "answer", "Subject": None}
    same = chat("It {{ drips }}.", '{"priority": null, "Team": "water"}')
    assert tokens(tickets, columns=json.dumps(columns)) == tokens([same])


def test_templates_build_the_prompt_and_the_answer(tickets, tokens):
    templates = dict(
        prompt_template="{{ subject | upper }}: {{ row['Ticket Text'] }}",
        answer_template="{{ Team }}{% if priority %} ({{ priority }}){% endif %}",
    )
    assert tokens(tickets, **templates) == tokens([chat("LEAK: It {{ drips }}.", "water")])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (
            dict(prompt_template="{{ subjet }}", answer_template="{{ team }}"),
            "tickets.csv:2: prompt_template: 'subjet'",
        ),
        (dict(prompt_template="{subject}", answer_template="{{ team }}"), "reads no column"),
        (dict(prompt_template="{{ subject", answer_template="{{ team }}"), "prompt_template, line 1"),
        (dict(columns='{"subject": "question", "team": "answer", "prio": "answer"}'), "field prio: is missing"),
        (dict(columns='{"subjet": "question", "team": "answer"}'), "no row has a column subjet"),
        (dict(columns='{"team": "answer"}', answer_template="{{ team }}"), "set one"),
    ],
)
def test_a_mistake_in_those_options_is_named(options, words, chatml, tickets):
    assert words in refusal("data", model=chatml.folder, data=tickets, **options)


NUMBERED = [chat(f"Row {number}?", "Yes.") for number in range(25)]


def test_save_to_disk_folders(tokens, tmp_path):
    splits = DatasetDict(train=Dataset.from_list(NUMBERED), test=Dataset.from_list([POOL]))
    splits.save_to_disk(tmp_path / "saved", num_shards=dict(train=3, test=1))
    # This leaves a cache file beside the shards.
    Dataset.load_from_disk(tmp_path / "saved/train").map(lambda row: row)
    assert tokens(f"{tmp_path}/saved::train") == tokens(tmp_path / "saved/train") == tokens(NUMBERED)
    assert tokens(f"{tmp_path}/saved::test") == tokens([POOL])


@pytest.mark.parametrize("part", ["[:10%]", "[30%:50%]", "[-3:]", "[2:5]", "[-20%:-4%]", "[20:900]"])
def test_a_slice_has_the_rows_that_datasets_gives(part, tokens, tmp_path):
    (folder := tmp_path / "set").mkdir()
    for name, rows in [("train-a", NUMBERED[:4]), ("train-b", NUMBERED[4:]), ("test", [POOL])]:
        write_rows(folder / f"{name}.jsonl", rows)
    expected = load_dataset(str(folder), split=f"train{part}", cache_dir=tmp_path / "cache").to_list()
    whole = write_rows(tmp_path / "whole.jsonl", NUMBERED)
    assert tokens(f"{folder}::train{part}") == tokens(f"{whole}::{part}") == tokens(expected)


@pytest.mark.parametrize(("part", "words"), [("[5:5]", "no rows"), ("[:101%]", "100%"), ("[1.5:]", "is written as")])
def test_a_bad_slice_is_refused(part, words, chatml, tmp_path):
    assert words in refusal(
        "data", model=chatml.folder, data=f"{write_rows(tmp_path / 'rows.jsonl', NUMBERED)}::{part}"
    )
