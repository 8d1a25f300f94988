"""The token cache is used if and only if it is valid."""

import json
import os
import resource
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.models import edit_json
from tests.support.programs import BUILD, braid, command, environment_with, json_lines, write_rows
from tests.support.rows import Model, chat
from tests.support.saves import flip_a_bit

ROWS = [{"messages": chat("the weather", "the answer", "c", "d"), "note": "n"}, {"text": "the user"}]
TEMPLATE = "{{ mark }}{% for m in messages %}{{ m.role }}: {{ m.content }}<|im_end|>{% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}assistant: {% endif %}"


class Cached:
    def __init__(self, scratch):
        self.home = scratch / "home"
        self.model = Model.small(scratch, "qwen3", TEMPLATE).folder
        self.data = write_rows(scratch / "rows.jsonl", ROWS)

    def run(self, home=None, **options):
        options = dict(model=self.model, data=self.data, json=True) | options
        return braid("data", env={"BRAID_HOME": home or self.home}, **options)

    def files(self):
        return {path: path.stat().st_ino for path in (self.home / "tokens").iterdir()}


@pytest.fixture
def cached(tmp_path):
    return Cached(tmp_path)


def replace_in_place(path, old, new):
    """Keeps the file's size and modification time, so that only the contents differ."""
    before = path.stat()
    assert len(old) == len(new) and old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def drop_merges(model):
    document = json.loads((model / "tokenizer.json").read_text())
    edit_json(model / "tokenizer.json", model=document["model"] | {"merges": document["model"]["merges"][:5]})


CHANGES = {
    "data": lambda cached: replace_in_place(cached.data, "weather", "feather"),
    "tokenizer": lambda cached: drop_merges(cached.model),
    "template": lambda cached: edit_json(cached.model / "tokenizer_config.json", chat_template="!" + TEMPLATE),
    "eos": lambda cached: edit_json(cached.model / "tokenizer_config.json", eos_token="<|endoftext|>"),
    "max_length": lambda _: dict(max_length=20),
    "train_on": lambda _: dict(train_on="last"),
    "system_prompt": lambda _: dict(system_prompt=""),
    "variables": lambda _: dict(chat_template_kwargs={"mark": "x"}),
    "columns": lambda _: dict(columns={"note": "system"}),
}


@pytest.mark.sampled(3)
@pytest.mark.parametrize("change", CHANGES)
def test_whatever_changes_a_token_is_in_the_key(cached, change, tmp_path):
    before = cached.run().stdout
    options = CHANGES[change](cached) or {}
    assert before != cached.run(**options).stdout == cached.run(tmp_path / "fresh", **options).stdout


def test_the_same_contents_elsewhere_are_not_tokenized_again_and_keep_their_own_name(cached, tmp_path):
    first = cached.run()
    files = cached.files()
    assert [path.stat().st_mode & 0o777 for path in files] == [0o600]
    second = cached.run()
    assert (second.stdout, second.stderr) == (first.stdout, first.stderr)
    moved = shutil.copy(cached.data, tmp_path / "moved.jsonl")
    assert "moved.jsonl:2: " in cached.run(data=moved, json=False).stdout
    assert cached.files() == files


@pytest.mark.parametrize("damage", [flip_a_bit, lambda path: os.truncate(path, 3), lambda path: os.truncate(path, 200)])
def test_a_damaged_file_is_made_again(cached, damage):
    expected = cached.run().stdout
    damage(*cached.files())
    result = cached.run()
    assert result.stdout == expected and "is damaged" in result.stderr
    assert "is damaged" not in cached.run().stderr


def test_with_nowhere_to_write_the_rows_stay_in_memory(cached):
    result = cached.run(home=cached.data / "home")
    assert result.stdout == cached.run().stdout and "cannot be written" in result.stderr


def test_with_no_locks_the_rows_stay_in_memory(cached):
    variables = {"BRAID_HOME": cached.home, "LD_PRELOAD": BUILD / "tests" / "libno_locks_shim.so"}
    result = braid("data", env=variables, model=cached.model, data=cached.data, json=True)
    assert "cannot be locked" in result.stderr and not cached.files()
    assert result.stdout == cached.run().stdout


def test_a_full_disk_is_reported_with_a_suggestion_and_leaves_no_tokens(cached):
    write_rows(cached.data, ROWS * 500)
    result = subprocess.run(
        command("data", model=cached.model, data=cached.data),
        env=environment_with({"BRAID_HOME": cached.home}),
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
    )
    assert result.returncode == 1 and "cannot be written" in result.stderr and "BRAID_HOME" in result.stderr
    assert [path.stat().st_size for path in cached.files()] == [0]


def test_refused_data_leaves_no_tokens_and_old_files_go(cached):
    cached.run()
    (old,) = cached.files()
    os.utime(old, (0, time.time() - 15 * 86400))
    write_rows(cached.data, [*ROWS, {}])
    cached.run(status=2)
    assert [path.stat().st_size for path in cached.files()] == [0]


def test_processes_that_start_together_tokenize_once(cached):
    write_rows(cached.data, ROWS * 5000)
    words = command("data", model=cached.model, data=cached.data, json=True)
    env = environment_with({"BRAID_HOME": cached.home})
    processes = [subprocess.Popen(words, env=env, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    first_lines = [process.stdout.readline() for process in processes]
    (path,) = [path for path in cached.files() if not path.suffix]
    for process in processes:
        assert f" {path}\n" in Path(f"/proc/{process.pid}/maps").read_text()
    assert len({first + process.stdout.read() for first, process in zip(first_lines, processes, strict=True)}) == 1
    assert [process.wait(60) for process in processes] == [0, 0, 0]


@pytest.mark.counts_memory
def test_a_large_file_is_neither_held_nor_left_resident(cached):
    def peak_mib(rows):
        cached.data.write_text((json.dumps({"input_ids": [1] * 2000}, separators=(",", ":")) + "\n") * rows)
        words = command("data", model=cached.model, data=cached.data, json=True)
        with subprocess.Popen(
            words, env=environment_with({"BRAID_HOME": cached.home}), stdout=subprocess.PIPE
        ) as process:
            for _ in range(rows - 100):
                process.stdout.readline()
            status = Path(f"/proc/{process.pid}/status").read_text()
            assert len(json_lines(process.stdout.read().decode())) == 100
        return int(status.split("VmHWM:")[1].split()[0]) / 1024

    # The tokens and labels of the second take 122 MiB.
    assert peak_mib(8000) - peak_mib(200) < 60
