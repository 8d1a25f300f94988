"""Row formats that other tools' configs specify."""

import json

import pytest
from transformers import AutoTokenizer

from tests.config.support import chats
from tests.support.models import CHATML, make_text_model
from tests.support.programs import braid, json_lines, refusal, write_rows


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """A base model, with no chat template."""
    return make_text_model(tmp_path_factory.mktemp("base"), template=None)


def shown(model, rows, tmp_path, **options):
    """Returns the decoded input and the decoded labels of each kept row."""
    tokenizer = AutoTokenizer.from_pretrained(model)
    kept = json_lines(
        braid("data", model=model, data=write_rows(tmp_path / "rows.jsonl", rows), json=True, **options).stdout
    )
    return [
        (tokenizer.decode(row["input_ids"]), tokenizer.decode([label for label in row["labels"] if label != -100]))
        for row in kept
    ]


def test_alpacas_own_prompt_and_another_eos(base, tmp_path):
    rows = [
        dict(instruction="Add", input="1 and 2", output="3", text="as some sets have"),
        dict(instruction="Hi", input="", output="Yo"),
    ]
    ending = "Write a response that appropriately completes the request.\n\n### Instruction:\n"
    with_input = "Below is an instruction that describes a task, paired with an input that provides further context. "
    assert shown(base, rows, tmp_path, alpaca_prompt=True, special_tokens=dict(eos_token="<|im_start|>")) == [
        (f"{with_input}{ending}Add\n\n### Input:\n1 and 2\n\n### Response:\n3<|im_start|>", "3<|im_start|>"),
        (
            f"Below is an instruction that describes a task. {ending}Hi\n\n### Response:\nYo<|im_start|>",
            "Yo<|im_start|>",
        ),
    ]
    data = tmp_path / "rows.jsonl"
    assert "not in the vocabulary" in refusal("data", model=base, data=data, special_tokens=dict(eos_token="<new>"))


def test_a_named_template_and_the_eos_are_exported(base, tmp_path):
    rows, out = chats(2), tmp_path / "out"
    data = write_rows(tmp_path / "chats.jsonl", rows)
    tokens = dict(eos_token="<|im_start|>")
    braid("train", model=base, data=data, output_dir=out, max_steps=1, chat_template="chatml", special_tokens=tokens)
    tokenizer = AutoTokenizer.from_pretrained(out)
    expected = tokenizer.apply_chat_template(rows[0]["messages"], chat_template=CHATML, tokenize=False)
    assert tokenizer.apply_chat_template(rows[0]["messages"], tokenize=False) == expected
    assert tokenizer.eos_token == "<|im_start|>"
    assert "no template of qwen3 for a model of type llama" in refusal(
        "data", model=base, data=data, chat_template="qwen3"
    )


def test_llama3_by_name_is_metas_template(public_template, tmp_path):
    model = make_text_model(tmp_path / "model", family="llama3", template=None)
    theirs = shown(model, chats(3), tmp_path, chat_template=public_template("llama3"))
    assert shown(model, chats(3), tmp_path, chat_template="llama3") == theirs


def test_long_rows_may_be_dropped(base, tmp_path):
    rows = [dict(input_ids=list(range(length))) for length in (5, 6, 4)]
    assert len(shown(base, rows, tmp_path, max_length=5)) == 3
    assert shown(base, rows, tmp_path, max_length=5, drop_long_rows=True) == shown(base, rows[::2], tmp_path)
    data = tmp_path / "rows.jsonl"
    assert "drop_long_rows leaves no row" in refusal("data", model=base, data=data, max_length=2, drop_long_rows=True)


def test_all_but_a_prompt(base, tmp_path):
    rows = [dict(prompt="one", completion=" two"), chats(1)[0]]
    options = dict(train_on="all", completion_only_loss=True, chat_template="chatml", prompt_format="plain")
    pair, chat = shown(base, rows, tmp_path, **options)
    assert pair[0] == "one" + pair[1] and chat[0] == chat[1]


@pytest.mark.parametrize(
    "files, source, outcome",
    [
        ("data/train-0 data/train-1 data/test-0", "::train", [0, 1]),
        ("train dev eval", "::test", [2]),
        ("train dev eval", "::validation", [1]),
        ("a b", "::train", [0, 1]),
        ("data/train_gen-0 data/train_sft-0 data/test_sft-0", "::train_sft", [1]),
        ("main/train other/train", "/other::train", [1]),
        ("main/train other/train", "::train", "several subsets"),
        ("a b", "::test", "no file is of the split test"),
        ("a", "/a.jsonl::train", [0]),
        ("a", "/a.jsonl::test", "only a folder or a glob has splits"),
    ],
)
def test_a_split_is_told_by_the_files_names(files, source, outcome, base, tmp_path):
    for index, name in enumerate(files.split()):
        path = tmp_path / "rows" / f"{name}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        write_rows(path, [dict(input_ids=[index, 1])])
    options = dict(model=base, data=f"rows{source}", json=True, cwd=tmp_path)
    if isinstance(outcome, str):
        assert outcome in refusal("data", **options)
    else:
        assert [json.loads(line)["input_ids"][0] for line in braid("data", **options).stdout.splitlines()] == outcome
