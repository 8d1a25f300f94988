"""The bundled example of GRPO, on the real model."""

import json
from pathlib import Path

import pytest

from tests.support.oracle import column, metrics
from tests.support.programs import braid

ROOT = Path(__file__).parents[3]
REWARD = "examples/one_word.py:share_of_words"
SHUFFLED = f"""
import random, runpy
real = runpy.run_path({str(ROOT / "examples/one_word.py")!r})["share_of_words"]

def shuffled(trainer_state, **others):
    rewards = real(**others)
    random.Random(trainer_state.global_step).shuffle(rewards)
    return rewards
"""


def train(model, out, **options):
    braid("train", "examples/one_word.yaml", model=model, output_dir=out, save_steps=0, cwd=ROOT, **options)


def held_out_reward(model):
    options = dict(data="examples/one_word_held_out.jsonl", reward=REWARD, max_tokens=10, json=True)
    return json.loads(braid("eval", model=model, **options, cwd=ROOT).stdout)["reward"]


def test_its_first_step_has_something_to_learn_from(real_model, tmp_path):
    train(real_model, tmp_path, max_steps=1, global_batch_size=1, eval_limit=2)
    assert column(metrics(tmp_path), "grad_norm")[0] > 0 and 0 < metrics(tmp_path, "eval.jsonl")[0]["reward"] < 0.3


@pytest.mark.slow
def test_it_learns_from_its_rewards_and_not_from_shuffled_ones(real_model, tmp_path):
    assert held_out_reward(real_model) < 0.3
    train(real_model, tmp_path / "real")
    assert held_out_reward(tmp_path / "real") > 0.8
    (tmp_path / "control.py").write_text(SHUFFLED)
    train(real_model, tmp_path / "shuffled", reward=f"{tmp_path / 'control.py'}:shuffled")
    assert held_out_reward(tmp_path / "shuffled") < 0.3
