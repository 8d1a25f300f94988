"""XLSX files, as two libraries write them."""

import datetime
import random
import zipfile

import openpyxl
import pytest
import xlsxwriter
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont

from tests.support.programs import braid, refusal, write_rows

HEADER = ["Question", "Answer"]
CELLS = [
    (" two\nlines, é <&> ", " two\nlines, é <&> "),
    ("007", "007"),
    (12345678901, "12345678901"),
    (0.1 + 0.2, "0.3"),
    (True, "TRUE"),
    (datetime.date(2024, 2, 29), "2024-02-29"),
]


def with_openpyxl(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def with_xlsxwriter(path, fill=lambda book, sheet: None, **sheets):
    with xlsxwriter.Workbook(path, dict(default_date_format="d mmm yyyy", date_1904=True)) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
            fill(book, sheet)
    return path


@pytest.fixture
def assert_reads_as(chatml, tmp_path):
    def check(source, pairs):
        rows = write_rows(tmp_path / "same.jsonl", [dict(question=asked, answer=said) for asked, said in pairs])
        found, expected = (braid("data", model=chatml.folder, data=data, json=True).stdout for data in (source, rows))
        assert found == expected

    return check


@pytest.mark.parametrize("save", [with_openpyxl, with_xlsxwriter])
def test_cells_are_read_as_text_under_a_title_and_between_blank_rows(save, assert_reads_as, tmp_path):
    rows = [["Answers of March"], [], [None, *HEADER], [], *([None, "Q", cell] for cell, _ in CELLS), [None, " "]]
    assert_reads_as(save(tmp_path / "a.xlsx", Notes=[["Ask Support"]], Rows=rows), [("Q", text) for _, text in CELLS])


def test_rich_text_formulas_percentages_and_merged_cells(assert_reads_as, tmp_path):
    rich = CellRichText("one", TextBlock(InlineFont(b=True), " two "), "three")
    assert_reads_as(with_openpyxl(tmp_path / "a.xlsx", Rows=[HEADER, ["Q", rich]]), [("Q", "one two three")])

    def fill(book, sheet):
        sheet.write_formula("A2", '="a"&"b"', None, "ab")
        sheet.write("A3", 0.07, book.add_format(dict(num_format="0%")))
        sheet.merge_range("B2:B3", "one\r\n_x000D_")

    pairs = [("ab", "one\r\n_x000D_"), ("7%", "one\r\n_x000D_")]
    assert_reads_as(with_xlsxwriter(tmp_path / "b.xlsx", fill, Rows=[HEADER]), pairs)


def test_of_several_sheets_one_must_be_named(assert_reads_as, chatml, tmp_path):
    path = with_openpyxl(tmp_path / "a.xlsx", **{"Jan": [HEADER, ["A", "B"]], "v1.2": [HEADER, ["C", "D"]]})
    assert "several sheets of rows: Jan, v1.2" in refusal("data", model=chatml.folder, data=path)
    assert "has no sheet Feb" in refusal("data", model=chatml.folder, data=f"{path}::Feb")
    assert_reads_as(f"{path}::jan", [("A", "B")])
    assert_reads_as(f"{path}::v1.2", [("C", "D")])


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ([HEADER, ["Q", "A"], ["Q", "=1+1"]], "a.xlsx:3: field Answer: holds a formula that has no stored result"),
        ([HEADER, ["Q", "#N/A"]], "a.xlsx:2: field Answer: holds the error #N/A"),
        ([HEADER, ["Q", "A", "More"]], "a.xlsx:2:"),
        ([[*HEADER, "answer"], ["Q", "A", "B"]], "two columns are called answer"),
        ([["Frage", "Antwort"], ["Q", "A"]], "--columns"),
    ],
)
def test_a_bad_sheet_is_named(rows, words, chatml, tmp_path):
    assert words in refusal("data", model=chatml.folder, data=with_openpyxl(tmp_path / "a.xlsx", Rows=rows))


def test_damage_is_an_error_and_never_other_rows(chatml, tmp_path):
    whole = with_xlsxwriter(tmp_path / "a.xlsx", Rows=[HEADER, ["Q", "A"]]).read_bytes()
    expected = braid("data", model=chatml.folder, data=tmp_path / "a.xlsx", json=True).stdout
    archive = zipfile.ZipFile(tmp_path / "a.xlsx")
    sheet = archive.getinfo("xl/worksheets/sheet1.xml")
    assert expected
    for place in random.Random(0).sample(range(sheet.compress_size - 1), 5):
        at = sheet.header_offset + 30 + len(sheet.filename) + place
        (tmp_path / "b.xlsx").write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        assert "b.xlsx: is damaged" in refusal("data", model=chatml.folder, data=tmp_path / "b.xlsx")
    (tmp_path / "b.xlsx").write_bytes(whole[:-100])
    assert "b.xlsx: is cut off" in refusal("data", model=chatml.folder, data=tmp_path / "b.xlsx")


def test_a_small_file_that_stands_for_too_much_text_is_refused(chatml, tmp_path):
    path = with_xlsxwriter(tmp_path / "a.xlsx", Rows=[HEADER, *[["x" * 32_000] * 2] * 9000])
    assert "more than 512 MiB" in refusal("data", model=chatml.folder, data=path)
