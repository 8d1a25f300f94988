"""prompt_format treats a string prompt the same way under every task."""

import pytest

from tests.support.programs import braid
from tests.support.rows import Model, chat, turn

ANSWERS = {"sft": ["completion"], "dpo": ["chosen", "rejected"], "grpo": []}


def rows_of(task, prompt="Who runs it?"):
    """Returns a row of strings, and the same row as messages."""
    answers = {name: f"It is {name}." for name in ANSWERS[task]}
    as_turns = {name: [turn("assistant", text)] for name, text in answers.items()}
    return [{"prompt": prompt} | answers], [{"prompt": chat(prompt)} | as_turns]


@pytest.mark.sampled(2)
@pytest.mark.parametrize("task", ANSWERS)
def test_a_string_is_a_users_turn_where_the_model_has_a_template(chatml, task):
    strings, messages = rows_of(task)
    for options in ({}, dict(system_prompt="Be brief.")):
        assert chatml.samples(strings, task=task, **options) == chatml.samples(messages, task=task, **options)
    with_system = chatml.samples([strings[0] | {"system": "Be brief."}], task=task)
    assert with_system == chatml.samples(messages, task=task, system_prompt="Be brief.")


@pytest.mark.sampled(2)
@pytest.mark.parametrize("task", ANSWERS)
def test_a_string_stays_plain_when_told_or_rendered_or_with_no_template(chatml, task, tmp_path):
    bare = Model.small(tmp_path / "bare", "smollm2")
    strings, _ = rows_of(task)
    assert chatml.samples(strings, task=task, prompt_format="plain") == bare.samples(strings, task=task)
    assert "no chat template" in bare.refusal(strings, task=task, prompt_format="chat")
    rendered, messages = rows_of(task, "<|im_start|>user\nWho?<|im_end|>\n<|im_start|>assistant\n")
    assert chatml.samples(rendered, task=task) == bare.samples(rendered, task=task)
    assert chatml.samples(rendered, task=task, prompt_format="chat") == chatml.samples(messages, task=task)


def test_what_two_texts_begin_with_is_no_users_turn(chatml):
    rows = [{"chosen": "The sky is blue.", "rejected": "The sky is green."}]
    assert chatml.samples(rows, task="dpo") == chatml.samples(rows, task="dpo", prompt_format="plain")


@pytest.mark.parametrize(
    ("tool", "text", "is_plain"),
    [
        ("trl", "model_name_or_path: m\ndataset_name: a/b\n", True),
        ("axolotl", "base_model: m\nrl: dpo\ndatasets: [{path: a/b}]\n", True),
        ("axolotl", "base_model: m\nrl: dpo\ndatasets: [{path: a/b, type: chat_template.default}]\n", False),
    ],
)
def test_another_tools_config_keeps_that_tools_format(tool, text, is_plain, tmp_path):
    (tmp_path / "job.yaml").write_text(text)
    config = braid("config", tmp_path / "job.yaml", config_format=tool).stdout
    assert ('prompt_format: "plain"' in config) == is_plain
