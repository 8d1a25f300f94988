"""A model learns to stop once, and only where its answer ends."""

import json

import pytest

from tests.support.programs import json_lines
from tests.support.rows import WEATHER, Model, chat, turn

PARIS, ROME = ({"name": "get_weather", "arguments": {"city": city}} for city in ("Paris", "Rome"))


@pytest.mark.parametrize(
    "spell",
    [
        lambda call: turn("tool_call", json.dumps(call)),
        lambda call: {"from": "function_call", "value": json.dumps(call)},
        lambda call: {"role": "tool_call", **call},
        lambda call: turn("assistant", None, tool_calls=[call]),
    ],
    ids=["content", "sharegpt", "keys", "tool_calls"],
)
@pytest.mark.parametrize("text", ["", "Let me look."])
def test_calls_after_an_answer_or_each_other_are_one_turn(qwen3, spell, text):
    asked, rest = turn("user", "Is it warm?"), [turn("tool", "21"), turn("tool", "25"), turn("assistant", "It is.")]
    given = [asked, *([turn("assistant", text)] if text else []), spell(PARIS), spell(ROME), *rest]
    whole = [asked, turn("assistant", text, tool_calls=[PARIS, ROME]), *rest]
    assert qwen3.samples([dict(messages=given, tools=[WEATHER])]) == qwen3.samples(
        [dict(messages=whole, tools=[WEATHER])]
    )


def test_a_call_and_its_text_cannot_have_different_weights(qwen3):
    messages = [
        turn("user", "Warm?"),
        turn("assistant", "Let me look.", weight=0),
        turn("tool_call", json.dumps(PARIS)),
    ]
    assert "field messages[2]: this call is one turn with messages[1]" in qwen3.refusal([dict(messages=messages)])


@pytest.mark.parametrize("ending", ["<|im_end|>", "<|im_end|>\n", "<|im_end|><|im_end|> \n"])
def test_an_eos_that_a_row_spells_out_is_not_doubled(chatml, ending):
    def rows(end):
        return [
            dict(text=f"<|im_start|>user\nOpen?<|im_end|>\n<|im_start|>assistant\nUntil nine.{end}"),
            dict(prompt="Open?", completion=f" Until nine.{end}"),
            dict(messages=chat("Open?", f"Yes.{end}", "Until?", f"Nine.{end}")),
            dict(question="Open?", answer=f"Until nine.{end}"),
        ]

    assert chatml.samples(rows(ending)) == chatml.samples(rows(""))
    spelt, clean = chatml.samples(
        [dict(question="a", chosen=f"b{end}", rejected="c") for end in (ending, "")], task="dpo"
    )
    assert spelt == clean


def test_an_end_of_turn_token_that_is_not_the_eos_is_not_doubled(tmp_path):
    template = "{% for m in messages %}<|im_start|>{{ m.content }}<|endoftext|>{% endfor %}"
    model = Model.small(tmp_path, "smollm2", template + "{% if add_generation_prompt %}<|im_start|>{% endif %}")
    assert model.reference.eos_token != "<|endoftext|>"
    assert model.trained(dict(question="Open?", answer="Yes.<|endoftext|>\n")) == ["Yes.<|endoftext|>"]


def test_a_pair_whose_sides_are_the_same_once_cut_is_left_out(chatml):
    start = "The office opens at eight " * 10
    long = dict(question="Hours?", chosen=start + "daily.", rejected=start + "never.")
    short = dict(question="Hi", chosen="Hello.", rejected="Go.")
    result = chatml.run([long, short], task="dpo", max_length=44, json=True)
    assert json_lines(result.stdout) == chatml.samples([short], task="dpo")
    assert "the same once cut to max_length in 1 pair" in result.stderr
    assert "no pair is left" in chatml.refusal([long], task="dpo", max_length=44)
