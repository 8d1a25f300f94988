"""braid generate over a file, and braid chat."""

import os
import pty
import signal
import subprocess

import pytest
from transformers import AutoTokenizer

from tests.support.models import load_model, make_text_model
from tests.support.processes import ending, running
from tests.support.programs import braid, command, json_lines, refusal, write_rows


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return make_text_model(tmp_path_factory.mktemp("text"))


def turns(*texts, system=None):
    said = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]
    return [{"role": "system", "content": system}] * (system is not None) + said


def greedy(folder, prompt, count=6):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    if isinstance(prompt, list):
        prompt = tokenizer.apply_chat_template(prompt, add_generation_prompt=True, tokenize=False)
    inputs = tokenizer(prompt, return_tensors="pt")
    ids = load_model(folder).generate(**inputs, max_new_tokens=count, eos_token_id=tokenizer.eos_token_id)
    return tokenizer.decode(ids[0, inputs.input_ids.shape[1] :], skip_special_tokens=True)


@pytest.mark.parametrize("stages", [1, 2])
def test_each_shape_of_row_is_answered_in_order(stages, model, tmp_path):
    cases = [
        ({"prompt": "one " * 40}, turns("one " * 40), None),
        ({"Question": "two", "answer": 2}, turns("two"), "2"),
        ({"prompt": "three", "answer": "3"}, turns("three"), "3"),
        ({"instruction": "four", "input": "4", "system": "s"}, turns("four\n4", system="s"), None),
        ({"messages": turns("a", "b", "c")}, turns("a", "b", "c"), None),
        ({"messages": turns("a", "b")}, turns("a"), "b"),
        ({"prompt": turns("d")}, turns("d"), None),
        ({"prompt": "The user", "completion": " asks"}, turns("The user"), " asks"),
        ({"prompt": "<|im_start|>The user", "completion": " asks"}, "<|im_start|>The user", " asks"),
        ({"text": "What is"}, "What is", None),
    ]
    data = write_rows(tmp_path / "rows.jsonl", [row for row, _, _ in cases])
    result = braid("generate", model=model, data=data, max_tokens=6, max_sequences=3, pipeline_stages=stages)
    found = [(line["origin"], line["answer"], line.get("reference")) for line in json_lines(result.stdout)]
    assert found == [
        (f"{data}:{number}", greedy(model, prompt), reference) for number, (_, prompt, reference) in enumerate(cases, 1)
    ]


def test_a_bad_row_stops_it_before_any_answer(model, tmp_path):
    data = write_rows(tmp_path / "rows.jsonl", [{"prompt": "Hi"}, {"promt": "Hi"}])
    result = braid("generate", model=model, data=data, status=2)
    assert result.stdout == "" and f"{data}:2" in result.stderr and "promt" in result.stderr
    assert len(json_lines(braid("generate", model=model, data=data, max_samples=1, max_tokens=1).stdout)) == 1


def test_options_reach_the_answer(model):
    def answer(**options):
        return braid("generate", model=model, prompt="Tell me more", **dict(max_tokens=40) | options).stdout

    plain = answer()
    assert answer(system_prompt="Be brief.") == greedy(model, turns("Tell me more", system="Be brief."), 40) + "\n"
    stop = plain[3:6]
    assert answer(stop=stop) == plain.partition(stop)[0] + "\n"
    for only_the_likeliest in (dict(top_k=1), dict(top_p=0), dict(min_p=1)):
        assert answer(temperature=5, **only_the_likeliest) == plain != answer(temperature=5)
    for penalty in (dict(repetition_penalty=0.2), dict(presence_penalty=-2), dict(frequency_penalty=-2)):
        assert answer(**penalty) != plain


def test_options_with_no_effect_are_refused(model, tmp_path):
    for options, message in [
        (dict(top_p=0.9), "no effect at temperature 0"),
        (dict(data=tmp_path), "set one"),
        (dict(max_sequences=2), "no effect without data"),
        (dict(raw_prompt=True, system_prompt="s"), "no effect with raw_prompt"),
        (dict(cache_tokens=2), "the cache has room for 2"),
    ]:
        assert message in refusal("generate", model=model, prompt="Hi", **options)


def chat(text, **options):
    result = subprocess.run(command("chat", **options), input=text.encode(), capture_output=True, timeout=120)
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    return result


@pytest.mark.parametrize("stages", [1, 2])
def test_a_chat_remembers_until_it_is_cleared(stages, model):
    first = greedy(model, turns("Hi", system="s"))
    second = greedy(model, turns("Hi", first, "More", system="s"))
    text = "Hi\n\nMore\r\n/clear\nHi\n/exit\nunread\n"
    result = chat(text, model=model, max_tokens=6, system_prompt="s", pipeline_stages=stages)
    assert (result.returncode, result.stdout) == (0, f"{first}\n{second}\n{first}\n")


def test_a_chat_forgets_what_the_context_cannot_hold(model):
    result = chat("Hi\nHi\n" + "long " * 99, model=model, max_tokens=6, max_context=24)
    assert result.stdout == (greedy(model, turns("Hi")) + "\n") * 2 and "oldest 2 turns" in result.stderr
    assert result.returncode == 2 and "standard input:3" in result.stderr


def test_ctrl_c_ends_only_the_answer(model):
    keyboard, terminal = pty.openpty()
    words = command(
        "chat", model=model, max_tokens=500_000, max_context=10**6, presence_penalty=-2, frequency_penalty=-2
    )
    with running(words, stdin=terminal, stdout=subprocess.PIPE) as process:
        os.write(keyboard, b"Hi\n")
        os.read(process.stdout.fileno(), 1)
        process.send_signal(signal.SIGINT)
        os.write(keyboard, b"/exit\n")
        status, said = ending(process)
    assert status == 0 and said.count("> ") == 2 and "cut off" not in said
