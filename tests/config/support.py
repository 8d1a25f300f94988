"""Helpers that write other tools' config files, import them into Braid, and run those tools."""

import json
import subprocess
import sys
from textwrap import dedent

import yaml

from tests.support.processes import free_port
from tests.support.programs import braid, environment_with, write_rows
from tests.support.tasks import WORDS


def write(path, content):
    text = json.dumps(content, indent="\t") if isinstance(content, dict) else dedent(content).lstrip()
    path.write_text(text)
    return path


def write_yaml(path, **fields):
    path.write_text(yaml.safe_dump(json.loads(json.dumps(fields, default=str)), sort_keys=False))
    return path


def native(*words, **options):
    """Returns the equivalent config in Braid's own format."""
    return yaml.safe_load(braid("config", *words, **options).stdout) or {}


def planned(*words, **options):
    result = braid("plan", *words, **options, json=True)
    answer = json.loads(result.stdout)
    assert answer["fits"], answer
    return answer["options"], result.stderr


def chats(count):
    def turn(role, index, length):
        return {"role": role, "content": " ".join(WORDS[(7 * index + at) % len(WORDS)] for at in range(length))}

    return [
        {"messages": [turn("user", row, 3 + row % 5), turn("assistant", row + 1, 2 + row % 7)]} for row in range(count)
    ]


def write_splits(folder, train, test):
    folder.mkdir()
    write_rows(folder / "train.jsonl", train)
    write_rows(folder / "test.jsonl", test)
    return folder


def run_python(*words, cwd):
    """Runs Python as a single-rank distributed job on the CPU, with compilation off."""
    variables = dict(RANK=0, LOCAL_RANK=0, WORLD_SIZE=1, LOCAL_SIZE=1, MASTER_ADDR="127.0.0.1", MASTER_PORT=free_port())
    variables |= dict(DS_ACCELERATOR="cpu", HF_HUB_OFFLINE=1, HF_DATASETS_CACHE=cwd / "cache", OMP_NUM_THREADS=1)
    result = subprocess.run(
        [sys.executable, *map(str, words)],
        cwd=cwd,
        env=environment_with(variables),
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-5000:]
    return result.stdout
