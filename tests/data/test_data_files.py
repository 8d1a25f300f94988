"""Files as people save them."""

import codecs
import gzip
import json

import pytest

from tests.support.programs import braid, json_lines, write_rows
from tests.support.rows import chat

ROWS = [{"messages": chat('A "quoted" } ] \\', "Café\u2028au lait")}, {"text": "Plain"}, {"input_ids": [1, 2]}]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]

SAVED_AS = {
    "bom": "\ufeff" + "\n".join(LINES) + "\n",
    "joined files with boms": "".join(f"\ufeff{line}\n" for line in LINES),
    "crlf": "\r\n".join(LINES) + "\r\n",
    "cr": "\r".join(LINES),
    "blank lines": "\n\n" + "\n \t\n".join(LINES) + "\n\n",
    "no final newline": "\n".join(LINES),
    "array": json.dumps(ROWS),
    "indented array": "\ufeff" + json.dumps(ROWS, indent=2).replace("\n", "\r\n"),
    "indented objects": "\n".join(json.dumps(row, indent=2) for row in ROWS),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_how_a_file_is_saved_does_not_change_its_tokens(chatml, form):
    clean = chatml.samples(ROWS)
    assert len(clean) == len(ROWS)
    assert chatml.samples(SAVED_AS[form].encode()) == clean


GOOD = b'{"text": "Good"}'
BAD_FILES = {
    "empty": (b"\n", ": is empty"),
    "empty array": (b"[ ]", ": is empty"),
    "csv": (b"instruction,output\na,b\n", ':1: is not JSONL or a JSON array: it starts with "instruction,output"'),
    "gzip": (gzip.compress(GOOD), ":1: is compressed with gzip"),
    "parquet": (b"PAR1\x15\x04", ":1: is Parquet"),
    "utf-16": (GOOD.decode().encode("utf-16"), ":1: is UTF-16"),
    "utf-16 with no bom": (GOOD.decode().encode("utf-16-le"), ":1: holds a NUL byte"),
    "latin-1": (GOOD + '\n{"text": "Café"}'.encode("latin-1"), ":2: the row is not UTF-8"),
    "mixed types": (codecs.BOM_UTF8 + GOOD + b'\r\n\r\n{"text": {}}\r\n', ":3: field text: expected text"),
    "cut line": (GOOD + b'\n{"text": "Go\n' + GOOD, ":2: not valid JSON: parse error at line 2,"),
    "nan in an array": (b'[\n{\n"text": NaN}]', ":2: not valid JSON: parse error at line 3,"),
    "bad row in an array": (json.dumps([{"text": "a"}, {"text": []}], indent=1).encode(), ":5: field text:"),
    "array of strings": (b'[\n"a"]', ":2: expected a row, which is a JSON object"),
    "missing comma": (b"[\n" + GOOD + b"\n" + GOOD + b"]", ":3: not valid JSON: expected a comma"),
    "trailing comma": (b"[" + GOOD + b",\n]", ":1: not valid JSON: there is a comma after the last row"),
    "cut array": (b"[" + GOOD + b",\n", ":2: not valid JSON: the file ends before"),
    "two arrays": (b"[" + GOOD + b"]\n[" + GOOD + b"]", ":2: not valid JSON: there is more after"),
    "deep": (b'{"text": ' + b"[" * 100_000 + b"]" * 100_000 + b"}", ":1: nested more than"),
}


@pytest.mark.parametrize("kind", BAD_FILES)
def test_bad_file_is_named_with_its_line_and_cause(chatml, kind):
    contents, message = BAD_FILES[kind]
    assert "rows.jsonl" + message in chatml.refusal(contents)


def test_row_past_the_size_limit_is_refused(chatml):
    assert "rows.jsonl:1: the row is larger than the limit of 64 MiB" in chatml.refusal(b'{"text": "' + b"a" * 2**26)


def test_folder_and_missing_file_are_named(chatml, tmp_path):
    assert f"{tmp_path}: is a folder" in chatml.refusal(tmp_path)
    assert "absent.jsonl: cannot be read: No such file" in chatml.refusal(tmp_path / "absent.jsonl")


def test_files_are_read_in_order_up_to_max_samples(chatml, tmp_path):
    files = [write_rows(tmp_path / f"{n}.jsonl", [{"input_ids": [n, row]} for row in range(2)]) for n in range(3)]
    output = braid("data", model=chatml.folder, data=files, max_samples=3, json=True).stdout
    assert [sample["input_ids"] for sample in json_lines(output)] == [[0, 0], [0, 1], [1, 0]]
