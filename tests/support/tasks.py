"""Tiny jobs for GRPO, DPO and KTO."""

import itertools
import random

from tests.support.layouts import THREE_STEPS
from tests.support.models import CHATML, edit_json, make_text_model
from tests.support.programs import ROOT, json_lines, write_rows
from tests.support.tokenizers import SENTENCES

WORDS = [word for sentence in SENTENCES for word in sentence.split() if word.isascii() and word.isalpha()]
# TRL scores whatever a template puts after the end of the last turn, so this one puts nothing.
TIGHT_CHATML = CHATML.replace("<|im_end|>\n{% endfor %}", "<|im_end|>{% endfor %}")
BY_TOKENS = f"{ROOT}/tests/train/tasks/rewards.py:by_tokens"
STEPS = THREE_STEPS | dict(learning_rate=1e-3, lr_scheduler_type="constant")


def make_policy(folder, variant="llama", **fields):
    """About one token in twelve ends an answer, so completions differ in length."""
    make_text_model(folder, variant, template=TIGHT_CHATML, **dict(num_hidden_layers=3) | fields)
    edit_json(folder / "generation_config.json", eos_token_id=list(range(300, 360)))
    return folder


def words(draw, most):
    return " ".join(draw.choices(WORDS, k=draw.randint(1, most)))


def write_prompts(path, count=7, chat=True):
    draw = random.Random(0)
    texts = [words(draw, 20) for _ in range(count)]
    prompts = [[{"role": "user", "content": text}] for text in texts] if chat else texts
    return write_rows(path, [{"prompt": prompt, "number": number} for number, prompt in enumerate(prompts)])


def write_pairs(path, count=11, chat=True):
    draw = random.Random(0)

    def part(role, most):
        text = words(draw, most)
        return [{"role": role, "content": text}] if chat else " " + text

    rows = [
        dict(prompt=part("user", 30), chosen=part("assistant", 9), rejected=part("assistant", 20)) for _ in range(count)
    ]
    return write_rows(path, rows)


def write_unpaired(path, count=11, chat=True, labels=(True, False, True)):
    """Writes prompts with one completion each. The labels repeat in the given order."""
    pairs = json_lines(write_pairs(path, count, chat).read_text())
    rows = [
        dict(prompt=pair["prompt"], completion=pair["rejected"], label=label)
        for pair, label in zip(pairs, itertools.cycle(labels))
    ]
    return write_rows(path, rows)
