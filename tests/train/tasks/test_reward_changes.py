"""Rewards that give no learning signal, and rewards whose code changes."""

import sys

import pytest

from tests.support.programs import braid, refusal
from tests.support.saves import record_of
from tests.support.tasks import make_policy, write_prompts

FUNCTION = "from scale import SCALE\ndef score(prompts, **_): return [i * SCALE for i in range(len(prompts))]\n"
PROGRAM = "import sys, scale\nfor i, _ in enumerate(sys.stdin): print(i * scale.SCALE, flush=True)\n"


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    return make_policy(tmp_path_factory.mktemp("policy"))


@pytest.fixture
def job(policy, tmp_path):
    (tmp_path / "function.py").write_text(FUNCTION)
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "scale.py").write_text("SCALE = 1\n")
    return dict(
        task="grpo", model=policy, data=write_prompts(tmp_path / "rows.jsonl"), output_dir=tmp_path / "out",
        global_batch_size=1, num_generations=2, max_completion_length=2, max_steps=2, threads=1, cwd=tmp_path,
        reward="function.py:score", env=dict(PYTHONDONTWRITEBYTECODE=1),
    )  # fmt: skip


@pytest.mark.sampled(2)
@pytest.mark.parametrize(
    "reward, edited",
    [("function.py:score", "function.py"), ("function.py:score", "scale.py"), ("exec:PYTHON program.py", "program.py")],
)
def test_a_finished_run_whose_reward_has_changed_is_another_run(reward, edited, job, tmp_path):
    job["reward"] = reward.replace("PYTHON", sys.executable)
    braid("train", **job)
    assert "already finished" in braid("train", **job).stderr
    with (tmp_path / edited).open("a") as source:
        source.write("SCALE = -1\n")
    assert "the reward's code has changed" in refusal("train", **job)


def test_an_unfinished_run_reports_that_its_reward_has_changed_and_resumes(job, tmp_path):
    braid("train", **job, max_runtime=0.001, status=75)
    (tmp_path / "scale.py").write_text("SCALE = 20\n")
    said = braid("train", **job).stderr
    assert "the reward's code has changed" in said and "Resuming after step 1" in said


def test_a_run_that_never_had_an_advantage_says_so_early_and_fails(job, tmp_path):
    out = job["output_dir"]
    job |= dict(max_steps=5)
    (tmp_path / "scale.py").write_text("SCALE = 0\n")
    braid("train", **job, max_runtime=0.001, status=75)
    said = braid("train", **job, status=1).stderr
    assert "step 3: nothing is being learnt" in said and "every advantage was zero in all 5 steps" in said
    assert record_of(out)["status"] == "failed" and not list(out.glob("*.safetensors"))
    (tmp_path / "scale.py").write_text("SCALE = 1\n")
    said = braid("train", **job).stderr
    assert "Wrote the model" in said and "nothing is being learnt" not in said
