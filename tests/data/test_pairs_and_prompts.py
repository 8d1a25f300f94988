"""The formats of preference pairs and of prompts."""

import pytest
from transformers import AutoTokenizer

from tests.support.programs import braid, json_lines, refusal, write_rows


def turn(role, content):
    return {"role": role, "content": content}


SYSTEM, ASKED = turn("system", "Be brief."), turn("user", "What colour is the sky?")
GOOD, BAD = turn("assistant", "It is blue."), turn("assistant", "It is green, I think.")


def read(model, path, task, **options):
    return json_lines(braid("data", model=model, data=path, task=task, json=True, **options).stdout)


def trained_text(tokenizer, side):
    return tokenizer.decode([label for label in side["labels"] if label != -100])


def test_every_shape_of_a_pair_gives_the_same_tokens(chat_model, tmp_path):
    good, bad, asked, system = (one["content"] for one in (GOOD, BAD, ASKED, SYSTEM))
    whole = dict(chosen=[SYSTEM, ASKED, GOOD], rejected=[SYSTEM, ASKED, BAD])
    rows = [
        dict(prompt=[SYSTEM, ASKED], chosen=[GOOD], rejected=[BAD]),
        whole,
        whole | dict(prompt=[SYSTEM, ASKED]),
        whole | dict(prompt=asked, messages=whole["chosen"], score_chosen=8),
        dict(prompt=[SYSTEM, ASKED], chosen=good, rejected=bad),
        dict(System=system, Question=asked, Chosen=good, Rejected=bad),
        dict(system=system, query=asked, chosen_response=good, rejected_response=bad),
        dict(system=system, input=asked, chosen=good, rejected=bad),
        dict(system=system, prompt=asked, chosen=good, rejected=bad),
        dict(input=dict(messages=[SYSTEM, ASKED]), preferred_output=[GOOD], non_preferred_output=[BAD]),
        dict(messages=[SYSTEM, ASKED, GOOD], rejected_response=bad),
        dict(messages=[SYSTEM, ASKED, GOOD], rejected_messages=[SYSTEM, ASKED, BAD]),
        dict(
            system=system,
            conversations=[{"from": "human", "value": asked}],
            chosen={"from": "gpt", "value": good},
            rejected={"from": "gpt", "value": bad},
        ),
    ]
    first, *others = read(chat_model, write_rows(tmp_path / "pairs.jsonl", rows), "dpo")
    assert others == [first] * (len(rows) - 1)
    assert read(chat_model, write_rows(tmp_path / "tokens.jsonl", [first]), "dpo") == [first]
    tokenizer = AutoTokenizer.from_pretrained(chat_model)
    assert first["rejected"]["input_ids"] == tokenizer.apply_chat_template(whole["rejected"])["input_ids"]
    assert trained_text(tokenizer, first["chosen"]) == "It is blue.<|im_end|>"


def test_text_and_long_chats_are_the_same_with_and_without_a_prompt(chat_model, tmp_path):
    earlier = [ASKED, turn("assistant", "Where?"), turn("user", "Here.")]
    rows = [
        dict(prompt="The sky is", chosen=" blue.", rejected=" green."),
        dict(chosen="The sky is blue.", rejected="The sky is green."),
        dict(prompt="The sky is", chosen="The sky is blue.", rejected="The sky is green."),
        dict(prompt=earlier, chosen=[GOOD], rejected=[BAD]),
        dict(chosen=[*earlier, GOOD], rejected=[*earlier, BAD]),
    ]
    pairs = read(chat_model, write_rows(tmp_path / "pairs.jsonl", rows), "dpo", prompt_format="plain")
    assert pairs[0] == pairs[1] == pairs[2] and pairs[3] == pairs[4]
    tokenizer = AutoTokenizer.from_pretrained(chat_model)
    assert [trained_text(tokenizer, pairs[i]["chosen"]) for i in (0, 3)] == [
        " blue.<|im_end|>",
        "It is blue.<|im_end|>",
    ]


@pytest.mark.parametrize(
    ("name", "chosen"),
    [
        ("pref_openai_orca", lambda row: row["preferred_output"][0]["content"]),
        ("pref_chosen_messages", lambda row: row["chosen_messages"][-1]["content"][0]["value"]),
        ("pref_soup_dpo_sample", lambda row: row["chosen"][-1]["content"]),
    ],
)
def test_public_files(name, chosen, public_data, chat_model):
    path = public_data / "datasets" / f"{name}.jsonl"
    tokenizer = AutoTokenizer.from_pretrained(chat_model)
    for row, pair in zip(json_lines(path.read_text()), read(chat_model, path, "dpo", max_length=9999), strict=True):
        assert trained_text(tokenizer, pair["chosen"]).lstrip() == chosen(row).lstrip() + "<|im_end|>"


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (dict(prompt="a", chosen="b"), "field rejected: is missing"),
        (dict(messages=[ASKED, GOOD]), "field chosen: is missing"),
        (dict(task="a", chosen="b", rejected="c"), "the row has no prompt"),
        (dict(chosen=[GOOD], rejected=[BAD]), "the row has no prompt"),
        (
            dict(chosen=[SYSTEM, ASKED, GOOD], rejected=[SYSTEM, turn("user", "?"), BAD]),
            "must first differ in an answer",
        ),
        (dict(prompt="Another?", chosen=[ASKED, GOOD], rejected=[ASKED, BAD]), "lacks what prompt says"),
        (dict(prompt="a", chosen="b", rejected="c", images=["d"]), "takes no images: it has no vision tower"),
        (dict(prompt=None, chosen="The sun", rejected="That"), "field prompt: is missing or null"),
        (dict(prompt="a", chosen=[], rejected=[BAD]), "field chosen: has no messages"),
    ],
)
def test_a_bad_pair_is_refused_with_its_line(row, message, chat_model, tmp_path):
    said = refusal(
        "data",
        model=chat_model,
        task="dpo",
        data=write_rows(tmp_path / "pairs.jsonl", [dict(prompt="a", chosen="b", rejected="c"), row]),
    )
    assert "pairs.jsonl:2: " in said and message in said


def test_every_shape_of_a_prompt_gives_the_same_tokens(chat_model, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(chat_model)
    ids = tokenizer.apply_chat_template([SYSTEM, ASKED], add_generation_prompt=True)["input_ids"]
    rows = [
        dict(prompt=[SYSTEM, ASKED], question="another", weight=3),
        dict(messages=[SYSTEM, ASKED]),
        dict(messages=[SYSTEM, ASKED, GOOD]),
        dict(system=SYSTEM["content"], question=ASKED["content"], answer=4),
        dict(system=SYSTEM["content"], prompt=ASKED["content"]),
        dict(chosen=[SYSTEM, ASKED, GOOD], rejected=[SYSTEM, ASKED, BAD]),
        dict(prompt=ASKED["content"], messages=[SYSTEM, ASKED, GOOD]),
        dict(prompt=ASKED["content"], chosen=[SYSTEM, ASKED, GOOD], rejected=[SYSTEM, ASKED, BAD]),
        dict(system=SYSTEM["content"], problem=ASKED["content"], input=["3 4"], output=["7"]),
        dict(input_ids=ids),
        dict(input_ids=[*ids, 9], labels=[-100] * len(ids) + [9]),
        dict(prompt="too long " * 40),
        dict(prompt="The sky is"),
    ]
    path = write_rows(tmp_path / "prompts.jsonl", rows)
    assert [row["input_ids"] for row in read(chat_model, path, "grpo", max_length=40)] == [ids] * 11 + [
        tokenizer.apply_chat_template([turn("user", "The sky is")], add_generation_prompt=True)["input_ids"]
    ]
    said = braid("data", model=chat_model, data=path, task="grpo", max_length=40, prompt_format="plain").stdout
    assert "1 dropped as longer than max_length" in said and "plain text, with no chat template" in said


@pytest.mark.parametrize("task", ["dpo", "grpo"])
def test_an_empty_system_column_leaves_a_row_a_chat(task, chat_model, tmp_path):
    sides = dict(chosen=GOOD["content"], rejected=BAD["content"])
    rows = [dict(prompt=[ASKED]), dict(prompt=ASKED["content"], system=""), dict(prompt=ASKED["content"], System=None)]
    first, *others = read(chat_model, write_rows(tmp_path / "rows.jsonl", [row | sides for row in rows]), task)
    assert others == [first, first]


def test_an_answer_at_the_end_of_a_pairs_prompt_is_context(chat_model, tmp_path):
    row = dict(prompt=[ASKED, turn("assistant", "Let me see.")], chosen=[GOOD], rejected=[BAD])
    chosen = read(chat_model, write_rows(tmp_path / "pairs.jsonl", [row]), "dpo")[0]["chosen"]
    tokenizer = AutoTokenizer.from_pretrained(chat_model)
    assert chosen["input_ids"] == tokenizer.apply_chat_template([*row["prompt"], GOOD])["input_ids"]
    assert trained_text(tokenizer, chosen) == "It is blue.<|im_end|>"
