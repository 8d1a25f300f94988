"""What `braid data` shows, and its counts."""

import os
import pty
import subprocess

from tests.support.programs import command, json_lines
from tests.support.rows import Model, chat


def test_json_output_is_itself_valid_data(chatml):
    output = chatml.run([{"messages": chat("a", "b")}, {"text": "c d"}, {"prompt": "e", "completion": "f"}], json=True)
    assert len(json_lines(output.stdout)) == 3
    assert chatml.run(output.stdout.encode(), json=True).stdout == output.stdout


def test_rows_that_truncation_leaves_without_labels_are_dropped_and_counted(smollm2):
    long = "word " * 100
    rows = [{"messages": chat(long, "b")}, {"messages": chat("a", long)}, {"messages": chat("a", "b")}]
    _, cut, whole = smollm2.samples(rows)
    result = smollm2.run(rows, max_length=50, json=True)
    assert json_lines(result.stdout) == [{key: values[:50] for key, values in cut.items()}, whole]
    assert "3 rows read, 2 kept, 2 truncated, 1 dropped" in result.stderr
    assert "no row has a label to train on: raise max_length" in smollm2.refusal(rows[:1], max_length=50)


def test_stop_token_is_the_templates_even_where_truncation_cuts_it_off(tmp_path):
    model = Model.small(tmp_path, "qwen3", "{% for m in messages %}{{ m.content }}<|endoftext|>{% endfor %}")
    output = model.run([{"messages": chat("a", "word " * 20)}], max_length=8).stdout
    assert "1 truncated" in output and "<|im_end|>" not in output
    assert f"stop at <|endoftext|> (id {model.tokenizer.token_to_id('<|endoftext|>')})" in output


def test_first_token_alone_is_not_a_label(chatml):
    rows = [{"input_ids": [5, 6], "labels": [5, -100]}, {"input_ids": [5, 6]}]
    assert "1 kept, 0 truncated, 1 dropped with no label; 2 tokens, 1 trained" in chatml.run(rows).stdout


def test_trained_text_is_bracketed_and_control_characters_are_spelt_out(chatml):
    output = chatml.run([{"messages": chat("\x1b[2J\x9b\r", "Grüße 🚀")}]).stdout
    assert "rows.jsonl:1: " in output
    assert "user\n\\x1b[2J\\x9b\\x0d<|im_end|>\n<|im_start|>assistant\n⟦Grüße 🚀<|im_end|>⟧\n" in output


def test_span_keeps_its_leading_space_under_sentencepiece(tmp_path):
    output = Model.small(tmp_path, "mistral").run([{"prompt": "What is", "completion": " the weather"}]).stdout
    assert "What is⟦ the weather</s>⟧" in output


def test_terminal_gets_colour_and_the_first_rows(chatml):
    ours, theirs = pty.openpty()
    words = command("data", model=chatml.folder, data=chatml.file([{"messages": chat("a", "b")}] * 7))
    subprocess.run(words, stdout=theirs, env={}, check=True, timeout=60)
    output = ""
    while "rows read" not in output:
        output += os.read(ours, 4096).decode()
    os.close(ours)
    os.close(theirs)
    assert output.count("\x1b[30;42mb<|im_end|>\x1b[0m") == 5
    assert "and 2 more" in output
