"""CSV, TSV and Parquet, as Python's csv, pandas and datasets write them, and as people type them."""

import csv
import datetime
import gzip
import io
import json
import random

import pandas
import pyarrow
import pyarrow.parquet
import pytest
from datasets import Dataset

from tests.support.rows import WEATHER, chat, tool_chat, turn

HEADER = ["system", "instruction", "input", "output"]
CELLS = [
    ["00700", 'Say "hi", twice; or\tnot', "", "3.30"],
    ["", "Two\n\nlines", "NA", " null "],
    ["", "Café 🚀", "1e3", "True"],
]
ROWS = [dict(zip(HEADER, cells, strict=True)) for cells in CELLS]


def written(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


CLEAN = written([HEADER, *CELLS])
SAVED_AS = {
    "clean.csv": CLEAN,
    "bom.CSV": "\ufeff" + CLEAN,
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "cr.csv": CLEAN.replace("\n", "\r"),
    "no final newline.csv": CLEAN[:-1],
    "all quoted.csv": written([HEADER, *CELLS], quoting=csv.QUOTE_ALL),
    "semicolons.csv": "sep=;\n" + written([HEADER, *CELLS], delimiter=";"),
    "bars.csv": written([HEADER, *CELLS], delimiter="|"),
    "tabs.tsv": written([HEADER, *CELLS], delimiter="\t"),
    "tabs.csv": written([HEADER, *CELLS], delimiter="\t"),
    "from a spreadsheet.txt": written([HEADER, *CELLS], delimiter="\t"),
    "no ending": CLEAN,
    "blank lines.csv": written([[], HEADER, [], CELLS[0], [""] * 4, [" "], *CELLS[1:], []]),
    "title.csv": '[Export] "Support, 2026\nMade on 1 May,,,\n,,,\n' + CLEAN,
    "title that is a name.csv": "Instruction,,,\n\n" + CLEAN,
    "title that lists names.csv": "Input, output, and more\n\n" + CLEAN,
    "names.csv": written([[" System Prompt", "INSTRUCTION ", " Input ", "Output"], *CELLS]),
    "padded.csv": written([[*cells, "", ""] for cells in [HEADER, *CELLS]]),
    "joined.csv": "".join("\ufeff" + written([HEADER, cells]) for cells in CELLS),
    "index.csv": pandas.DataFrame(ROWS).to_csv(),
}


@pytest.fixture
def save(tmp_path):
    def write(name, contents):
        (tmp_path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return tmp_path / name

    return write


@pytest.fixture
def parquet(tmp_path):
    def write(table, **options):
        pyarrow.parquet.write_table(table, tmp_path / "rows.parquet", **options)
        return tmp_path / "rows.parquet"

    return write


@pytest.mark.sampled(9)
@pytest.mark.parametrize("name", SAVED_AS)
def test_how_a_table_is_saved_does_not_change_its_tokens(chatml, save, name):
    clean = chatml.samples(ROWS)
    assert chatml.samples(save(name, SAVED_AS[name])) == clean
    assert chatml.samples(save(name + ".gz", gzip.compress(SAVED_AS[name].encode()))) == clean


@pytest.mark.parametrize("separator", ",;\t")
def test_random_cells_come_back_as_pythons_csv_wrote_them(chatml, save, separator):
    draw = random.Random(0)
    pieces = ['"', '""', ",", ";", "\t", "\n", " ", "a", "é", "\\", "'", "word " * 50]
    cells = [["".join(draw.choices(pieces, k=draw.randint(1, 9))) + end for end in ("", "a")] for _ in range(1500)]
    path = save("rows.csv", written([["prompt", "completion"], *cells], delimiter=separator))
    assert chatml.samples(path) == chatml.samples([dict(prompt=a, completion=b) for a, b in cells])


def test_with_one_column_a_comma_is_text_and_with_tabs_a_stray_quote_is(chatml, save):
    assert chatml.samples(save("a.csv", 'Text\nOne, two\n"3, ""4"""')) == chatml.samples(
        [{"text": "One, two"}, {"text": '3, "4"'}]
    )
    typed = [['"No," she said', "5' 11\""], ['"Open', "b"], ["c", "d"]]
    path = save("a.tsv", "\n".join(map("\t".join, [["question", "answer"], *typed])))
    assert chatml.samples(path) == chatml.samples([dict(question=a, answer=b) for a, b in typed])


BAD_TABLES = {
    "unquoted comma": ('question,answer\n"a\nb",c\nd,e, f', ":4: the row has 3 cells, and the header has 2"),
    "shifted cells": ("question,answer,input\nAdd 1,000,b,", ":2: the row has 4 cells"),
    "space before a quote": ('question, answer\na, "b"', ":2: a space stands before a cell's quote"),
    "messages with no id": ("ticket,role,text\n1,user,a", ":2: field role: makes this row a message"),
    "short row": ("question,answer,input\na,b", ":2: the row has 2 cells"),
    "stray quote": ('question,answer\n"No," she said,b', ":2: a cell starts with a quote"),
    "open quote": ('question,answer\na,"b\nc,d\n', ":2: a cell starts with a quote"),
    "empty cell": ("Title\n\nquestion,answer\na,b\nc,", ":5: field answer: is missing or null"),
    "twin columns": ("question,answer,Answer\na,b,c", ":1: two columns are called answer"),
    "no header": ("a,b\nc,d", ':1: it starts with "a,b", and no line there is a header'),
    "only a header": ("question,answer\n", ": is empty"),
    "latin-1": ("question,answer\na,Café".encode("latin-1"), ":2: the row is not UTF-8"),
    "utf-16": ("question,answer\na,b".encode("utf-16"), ":1: is UTF-16"),
    "unwanted answer": ("prompt,completion,label\na,b,FALSE", ":2: field label: marks this completion"),
}


@pytest.mark.parametrize("kind", BAD_TABLES)
def test_bad_table_is_named_with_its_line_and_cause(chatml, save, kind):
    contents, message = BAD_TABLES[kind]
    assert "rows.csv" + message in chatml.refusal(save("rows.csv", contents))


def test_bad_quotes_are_skipped_only_where_the_next_row_is_certain(chatml, save):
    path = save("rows.csv", 'question,answer\na,"b" c\nd,"e"\n')
    assert chatml.samples(path, skip_bad_rows=True) == chatml.samples([dict(question="d", answer="e")])
    path = save("rows.csv", 'question,answer\na,"Press "Start".\nThen, wait"\n')
    assert "Where the next row starts cannot be told" in chatml.refusal(path, skip_bad_rows=True)


def test_a_space_after_each_comma_is_not_text(chatml, save):
    path = save("rows.csv", 'prompt, completion\na, b\nc," d"\n')
    assert chatml.samples(path) == chatml.samples([dict(prompt="a", completion="b"), dict(prompt="c", completion=" d")])


def test_a_text_file_is_a_table_only_with_a_real_header(chatml, save):
    for name, line in {"a.md": "| Input | Output |", "a.txt": "With a context, question, answer, and score."}.items():
        assert chatml.samples(save(name, f"Guide\n{line}")) == chatml.samples([{"text": f"Guide\n{line}"}])
    assert chatml.samples(save("a.txt", "id\ttext\n1\tHi")) == chatml.samples([{"text": "Hi"}])


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("task", "row"),
    [
        ("sft", {"messages": tool_chat({"city": "Paris"}), "tools": [WEATHER], "weight": 1}),
        ("sft", {"prompt": chat("a"), "completion": [turn("assistant", "b")]}),
        ("sft", {"prompt": "List them: ", "completion": '[{"name": "a"}]'}),
        ("sft", {"prompt": "Tag it: ", "completion": '[{"type": "person", "text": "a"}]'}),
        ("sft", {"instruction": "Sum up", "input": json.dumps(chat("a")), "output": "b"}),
        ("sft", {"input_ids": [1, 2, 3], "labels": [-100, 2, 3]}),
        ("dpo", {"chosen": chat("a", "b"), "rejected": chat("a", "c")}),
    ],
)
def test_cells_that_spell_lists_give_the_tokens_of_the_lists(qwen3, save, parquet, task, row):
    cells = {name: value if isinstance(value, str) else json.dumps(value) for name, value in row.items()}
    clean = qwen3.samples([row], task=task)
    assert qwen3.samples(save("rows.csv", written([cells, cells.values()])), task=task) == clean
    assert qwen3.samples(parquet(pyarrow.Table.from_pylist([cells])), task=task) == clean


def test_tools_with_other_schemas_gain_no_keys_from_parquet(stock, parquet, tmp_path):
    qwen3 = stock("qwen3", "qwen3_training")

    def row(**arguments):
        properties = {name: {"type": "string"} for name in arguments}
        tool = {"type": "function", "function": {"name": "get_weather", "parameters": {"properties": properties}}}
        return {"messages": tool_chat(arguments), "tools": [tool]}

    rows = [row(city="Paris"), row(days=3, share=0.1, metric=False), {"messages": chat("a", "b"), "tools": None}]
    expected = [qwen3.expected(row["messages"], row["tools"]) for row in rows]
    table = pyarrow.Table.from_pylist(rows)
    assert table.to_pylist() != rows
    assert qwen3.samples(rows) == expected
    assert qwen3.samples(parquet(table)) == expected
    Dataset.from_list(rows).to_parquet(tmp_path / "saved.parquet")
    assert qwen3.samples(tmp_path / "saved.parquet") == expected


@pytest.mark.parametrize("compression", ["none", "snappy", "zstd", "gzip"])
def test_parquet_of_any_types_and_row_groups(chatml, parquet, compression):
    count = 300
    columns = {
        " Instruction": pyarrow.array([f"q{n % 3}" for n in range(count)]).dictionary_encode(),
        "input": pyarrow.array([[0.1, None, float("nan")][n % 3] for n in range(count)], pyarrow.float32()),
        "output": pyarrow.array(range(count), pyarrow.uint16()),
        "system": pyarrow.array(["s"] * count, pyarrow.large_string()),
        "history": pyarrow.array([[[b"a", b"b"]]] * count, pyarrow.large_list(pyarrow.list_(pyarrow.binary(), 2))),
        "when": [datetime.datetime(2026, 1, 1)] * count,
        "thumbnail": [b"\xff\xd8"] * count,
        "tags": pyarrow.array([[(1, "a")]] * count, pyarrow.map_(pyarrow.int8(), pyarrow.string())),
        "nothing": [None] * count,
    }
    rows = [
        dict(instruction=f"q{n % 3}", input="" if n % 3 else "0.1", output=str(n), system="s", history=[["a", "b"]])
        for n in range(count)
    ]
    path = parquet(pyarrow.table(columns), compression=compression, row_group_size=70)
    assert chatml.samples(path) == chatml.samples(rows)


def test_bad_parquet_names_the_row_or_the_damage(chatml, parquet):
    path = parquet(pyarrow.table({"text": ["a"] * 99 + [None]}), row_group_size=30)
    assert "rows.parquet:100: field text: is missing or null" in chatml.refusal(path)
    path.write_bytes(path.read_bytes()[:-20])
    assert "rows.parquet: is cut off or damaged" in chatml.refusal(path)
    assert "field image.bytes: it is not a PNG" in chatml.refusal(
        parquet(pyarrow.table({"text": ["a"], "image": [b"\xff"]}))
    )


CHATS = [chat("a", "b", "c", "d", system="s"), chat("e", "f")]
MESSAGES = [(number, place, message) for number, turns in enumerate(CHATS) for place, message in enumerate(turns)]


def test_a_row_for_each_message_gives_the_tokens_of_the_chats(chatml, save, parquet):
    clean = chatml.samples([{"messages": turns} for turns in CHATS])
    rows = [{"conversation_id": number, **message} for number, _, message in MESSAGES]
    assert chatml.samples(rows) == clean
    assert chatml.samples(parquet(pyarrow.Table.from_pylist(rows))) == clean
    by_time = sorted(MESSAGES, key=lambda entry: entry[1])
    assert chatml.samples([{"id": f"c{n}", "from": m["role"], "value": m["content"]} for n, _, m in by_time]) == clean
    backwards = [[n, place * 5, m["role"].title(), m["content"], "1 May"] for n, place, m in MESSAGES[::-1]]
    path = save("rows.csv", written([["Chat ID", "Turn", "Speaker", "Text", "Sent"], *backwards]))
    assert chatml.samples(path) == clean[::-1]
    assert chatml.samples(path, max_samples=1) == clean[1:]
    path = save("rows.csv", written([["ticket", "who", "said"], *([n, *m.values()] for n, _, m in MESSAGES)]))
    assert chatml.samples(path, columns=dict(ticket="conversation_id", who="role", said="content")) == clean


def test_chats_that_open_with_an_answer_are_counted(chatml):
    rows = [{"conversation_id": number, **message} for number, _, message in MESSAGES]
    assert "An answer comes before" not in chatml.run(rows).stdout
    assert "An answer comes before any question in 2 chats" in chatml.run(rows[::-1]).stdout


def test_messages_in_a_table_keep_tools_calls_and_weights(qwen3, save):
    turns = tool_chat({"city": "Paris"})
    turns[1]["weight"] = 0
    rows = [dict(conversation_id=7, **message) for message in turns]
    rows[0]["tools"], rows[1]["tool_calls"] = json.dumps([WEATHER]), json.dumps(turns[1]["tool_calls"])
    path = save("rows.csv", pandas.DataFrame(rows).to_csv(index=False))
    assert qwen3.samples(path) == qwen3.samples([{"messages": turns, "tools": [WEATHER]}])


def test_a_chat_never_loses_one_of_its_rows(chatml, save):
    header = "conversation_id,role,content,parent_id\n"
    path = save("rows.csv", header + "1,user,a,\n2,user,b,\n1,assistant,,\n2,assistant,c,\n")
    assert "rows.csv:4: field messages[1].content: is missing" in chatml.refusal(path)
    assert chatml.samples(path, skip_bad_rows=True) == chatml.samples([{"messages": chat("b", "c")}])
    for rest, cause in {
        ",assistant,b,": ":3: field conversation_id: is missing",
        "1,assistant,b,c,d": ":3: the row has 5 cells",
        "1,assistant,b,m1\n1,assistant,c,m1": ":4: field parent_id: another message has the same",
    }.items():
        assert cause in chatml.refusal(save("rows.csv", f"{header}1,user,a,\n{rest}"), skip_bad_rows=True)
    own_ids = [{"id": number, **message} for number, message in enumerate(chat("a", "b"))]
    assert "rows.jsonl:2: no other row has this answer's conversation id" in chatml.refusal(own_ids)


def test_public_table(chatml, public_data):
    path = public_data / "datasets/swift_alpaca.csv"
    assert chatml.samples(path) == chatml.samples(list(csv.DictReader(path.read_text().splitlines())))
