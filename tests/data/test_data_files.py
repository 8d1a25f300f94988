"""Reading data files in the forms in which users save them."""

import codecs
import gzip
import json
import subprocess

import pyarrow
import pytest

from tests.support.programs import braid, command, json_lines, write_rows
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


@pytest.mark.sampled(3)
@pytest.mark.parametrize("form", SAVED_AS)
def test_how_a_file_is_saved_does_not_change_its_tokens(chatml, form):
    clean = chatml.samples(ROWS)
    assert len(clean) == len(ROWS)
    assert chatml.samples(SAVED_AS[form].encode()) == clean
    assert chatml.samples(gzip.compress(SAVED_AS[form].encode())) == clean


@pytest.mark.parametrize("codec", ["gzip", "zstd"])
def test_compressed_parts_that_were_joined_are_all_read(chatml, codec):
    parts = [pyarrow.compress(f"{line}\n".encode(), codec, asbytes=True) for line in LINES]
    assert chatml.samples(b"".join(parts)) == chatml.samples(ROWS)
    assert "is cut off or damaged" in chatml.refusal(b"".join(parts)[:-3])


def test_with_text_unit_line_each_line_of_plain_text_is_a_row(chatml, tmp_path):
    lines = ["[Chapter 1]", "text", '  He said, "no";\tshe left. ', "{x}"]
    clean = chatml.samples([{"text": line} for line in lines])
    saved = ("\ufeff" + "\r\n\r\n".join(lines)).encode()
    for name, contents in {
        "a.txt": "\n".join(lines).encode(),
        "b.TXT": saved,
        "c.txt.gz": gzip.compress(saved),
    }.items():
        (tmp_path / name).write_bytes(contents)
        assert chatml.samples(tmp_path / name, text_unit="line") == clean
    (tmp_path / "a.txt").write_bytes("Good\n\nCafé".encode("latin-1"))
    assert "a.txt:3: the row is not UTF-8" in chatml.refusal(tmp_path / "a.txt")


@pytest.mark.parametrize(
    "contents", [b'{"text": "a"}', b"text\na", gzip.compress(b"text\na")], ids=["json", "csv", "gz"]
)
def test_a_pipe_is_read_as_a_file_is(chatml, contents):
    words = command("data", model=chatml.folder, data="/dev/stdin", json=True)
    output = subprocess.run(words, input=contents, capture_output=True, check=True, timeout=60).stdout
    assert json_lines(output.decode()) == chatml.samples([{"text": "a"}])


GOOD = b'{"text": "Good"}'
BAD_FILES = {
    "empty": (b"\n", ": is empty"),
    "empty array": (b"[ ]", ": is empty"),
    "csv": (b"instruction,output\na,b\n", ':1: is not JSONL or a JSON array: it starts with "instruction,output"'),
    "cut gzip": (gzip.compress(GOOD + b"\n" + GOOD)[:-9], ": is cut off or damaged"),
    "gzip twice": (
        gzip.compress(gzip.compress(GOOD)),
        ": is a compressed Parquet, Arrow or XLSX file, or is compressed twice",
    ),
    "bad row in gzip": (gzip.compress(GOOD + b"\n\n{}"), ":3: the row has the fields []"),
    "utf-16 in gzip": (gzip.compress(GOOD.decode().encode("utf-16")), ":1: is UTF-16"),
    "cut parquet": (b"PAR1\x15\x04", ": is cut off or damaged"),
    "spreadsheet": (b"PK\x03\x04", ":1: is a zip archive, or a spreadsheet"),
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


@pytest.mark.parametrize(
    ("name", "start"), [("a.jsonl", '{"text": "'), ("a.json", '[{"text": "'), ("a.csv.gz", "text\n")]
)
def test_row_past_the_size_limit_is_refused(chatml, tmp_path, name, start):
    contents = start.encode() + b"a" * (2**26 + 1)
    (tmp_path / name).write_bytes(gzip.compress(contents, 1) if name.endswith(".gz") else contents)
    assert "the row is larger than the limit of 64 MiB" in chatml.refusal(tmp_path / name)


def test_endless_input_is_refused_or_read_only_as_far_as_asked(chatml):
    words = command("data", model=chatml.folder, data="/dev/stdin", json=True)
    for line, more, status in [('{"text": "a"}', ["--max-samples", "3"], 0), ("{}", [], 2)]:
        with subprocess.Popen(["yes", line], stdout=subprocess.PIPE) as endless:
            result = subprocess.run(words + more, stdin=endless.stdout, capture_output=True, timeout=60)
            endless.kill()
        assert result.returncode == status


def test_missing_file_is_named(chatml, tmp_path):
    assert "absent.jsonl: cannot be read: No such file" in chatml.refusal(tmp_path / "absent.jsonl")


def test_bad_rows_are_counted_and_listed_if_they_may_be_skipped(chatml):
    bad = [
        b"A title",
        b'{"text": "Go',
        b'{"text": {}}',
        '{"text": "Café"}'.encode("latin-1"),
        b'{"input_ids": [1, 9999]}',
    ]
    contents = b"".join(line + b"\n" + GOOD + b"\n" for line in bad)
    for _ in ("tokenized", "cached"):
        result = chatml.run(contents, json=True, skip_bad_rows=True)
        assert json_lines(result.stdout) == chatml.samples(GOOD) * 5
        assert "10 rows read, 5 skipped as bad, 5 kept, 0 truncated, 0 dropped with no label" in result.stderr
        listed = [line.split("rows.jsonl:")[1] for line in result.stderr.splitlines() if line.startswith("Skipped")]
        assert [int(line.split(":")[0]) for line in listed] == [1, 3, 5, 7, 9]
        assert listed[2].startswith("5: field text: expected text")
    assert "rows.jsonl:1: is not JSONL" in chatml.refusal(contents)
    assert "every row is bad" in chatml.refusal(b"{}\n{}", skip_bad_rows=True)
    assert "Skipped 500 more" in chatml.run(b"{}\n" * 1500 + GOOD, skip_bad_rows=True).stdout
    assert "the file ends before" in chatml.refusal(b"[" + GOOD + b",", skip_bad_rows=True)


def test_rows_keep_their_order_and_the_first_fault_wins_over_many_threads(chatml):
    rows = [{"input_ids": [number // 1000, number % 1000]} for number in range(30_000)]
    assert [sample["input_ids"] for sample in chatml.samples(rows)] == [row["input_ids"] for row in rows]
    rows[9_000] = rows[12_000] = {}
    assert "rows.jsonl:9002: " in chatml.refusal(("[\n" + ",\n".join(map(json.dumps, rows))).encode())


def test_files_are_read_in_order_up_to_max_samples(chatml, tmp_path):
    files = [write_rows(tmp_path / f"{n}.jsonl", [{"input_ids": [n, row]} for row in range(2)]) for n in range(3)]
    output = braid("data", model=chatml.folder, data=files, max_samples=3, json=True).stdout
    assert [sample["input_ids"] for sample in json_lines(output)] == [[0, 0], [0, 1], [1, 0]]
