"""Rows with one completion and a label, as KTO reads them."""

import pytest

from tests.support.rows import chat, turn

ROW = dict(prompt="Is it warm?", completion="It is.")


def labels_of(model, data, **options):
    return [sample["label"] for sample in model.samples(data, task="kto", **options)]


def test_a_label_may_be_a_boolean_a_number_or_text(chatml):
    labels = [True, False, 1, 0, 1.0, 0.0, "true", "false", " TRUE ", "False", "1", "0"]
    assert labels_of(chatml, [ROW | dict(label=label) for label in labels]) == [True, False] * 6


def test_a_tables_labels_are_read_under_any_name(chatml, tmp_path):
    table = tmp_path / "rows.csv"
    cells = "".join(f"a,b,{label}\n" for label in ["TRUE", "False", "1", "0", "1.0", "0.0"])
    table.write_text("Prompt,Completion,Label\n" + cells)
    assert labels_of(chatml, table) == [True, False] * 3
    table.write_text("prompt,completion,thumbs_up\n" + cells)
    assert labels_of(chatml, table, columns={"thumbs_up": "label"}) == [True, False] * 3


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (ROW | dict(label=2), "field label: expected true or 1 for a desirable completion"),
        (ROW | dict(label=-1), "found -1"),
        (ROW | dict(label="good"), 'found "good"'),
        (ROW | dict(label=[True]), "found [true]"),
        (ROW | dict(label=None), "leaves it blank"),
        (ROW | dict(label=""), "leaves it blank"),
        (ROW, "field label: is missing"),
        (ROW | dict(label=True, kto_tag=False), "has another value"),
        (dict(text="A review.", label=1), "has no prompt"),
        (dict(input_ids=[1, 2, 3], label=1), "has no prompt"),
        (dict(messages=chat("a", "b", "c"), label=True), "the assistant's turn that the label is for"),
    ],
)
def test_a_bad_row_is_refused_with_its_line_or_skipped(row, message, chatml):
    rows = [ROW | dict(label=False), row]
    said = chatml.refusal(rows, task="kto")
    assert "rows.jsonl:2: " in said and message in said
    assert labels_of(chatml, rows, skip_bad_rows=True) == [False]


def test_a_chats_label_is_for_its_last_turn(chatml):
    messages = chat("a", "b", "c", "d")
    whole, apart = dict(messages=messages, kto_tag=False), dict(prompt=messages[:3], completion=messages[3:], label=0)
    assert chatml.trained(whole, task="kto") == ["d<|im_end|>"]
    assert chatml.samples([whole], task="kto") == chatml.samples([apart], task="kto")


def test_a_completion_with_nothing_to_score_is_dropped(chatml):
    masked = dict(messages=[turn("user", "a"), turn("assistant", "b", weight=0)], label=True)
    assert labels_of(chatml, [masked, ROW | dict(label=False)]) == [False]


def test_a_pair_gives_a_desirable_and_an_undesirable_row(chatml):
    pair = dict(prompt="a", chosen="b", rejected="c")
    apart = [dict(prompt="a", completion="b", label=True), dict(prompt="a", completion="c", label=False)]
    assert chatml.samples([pair], task="kto") == chatml.samples(apart, task="kto")
    shown = chatml.run([pair], task="kto").stdout
    assert "rows.jsonl:1, undesirable" in shown and "Completions: 1 desirable, 1 undesirable" in shown


def test_the_printed_rows_are_valid_data(chatml):
    printed = chatml.samples([ROW | dict(label=False), ROW | dict(label=True)], task="kto")
    assert chatml.samples(printed, task="kto") == printed
