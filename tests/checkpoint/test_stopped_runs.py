"""Resuming runs stopped after step 1 by an earlier release that read their data differently.

Never regenerate these files.
"""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.oracle import checkpoint_folder, column, metrics
from tests.support.programs import braid, refusal

FIXTURE = Path(__file__).parent / "stopped_runs"
JOBS = json.loads((FIXTURE / "jobs.json").read_text())
CHANGED = "its data is now read differently"


@pytest.fixture
def here(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "moved")


def job_of(run, here, **changes):
    return JOBS[run]["options"] | dict(output_dir=here / "runs" / run, cwd=here) | changes


@pytest.mark.sampled(4)
@pytest.mark.parametrize("run", JOBS)
def test_it_says_what_changed_and_ends_at_the_step_that_was_planned(run, here):
    said = braid("train", **job_of(run, here, max_runtime=0.001), status=75 if JOBS[run]["steps"] > 2 else 0).stderr
    assert "Resuming after step 1" in said and CHANGED in said, said
    assert CHANGED not in braid("train", **job_of(run, here)).stderr
    steps = JOBS[run]["steps"]
    rates = [1e-2 * (steps - step) / steps for step in range(steps)]
    assert column(metrics(here / "runs" / run), "learning_rate") == pytest.approx(rates)


def test_with_the_old_reading_it_has_the_old_losses(here):
    said = braid("train", **job_of("wrapped", here, text_unit="line", precision="fp32")).stderr
    assert "Resuming after step 1" in said and CHANGED not in said
    assert column(metrics(here / "runs/wrapped"), "loss") == pytest.approx(JOBS["wrapped"]["losses"], rel=1e-4)


def test_a_named_checkpoint_resumes_too(here):
    checkpoint = checkpoint_folder(here / "runs/wrapped", 1)
    said = braid("train", **job_of("wrapped", here, resume=checkpoint, output_dir=here / "new")).stderr
    assert "gave 8 rows from 1 file, and now gives 1 row from 1 file" in said
    assert column(metrics(here / "new"), "step") == [1, 2, 3, 4]


def test_the_run_resumes_once_a_refused_column_is_dropped(here):
    job = job_of("wrapped", here, data="labelled.jsonl", output_dir=here / "runs/labelled")
    assert "ground_truth" in refusal("train", **job)
    assert "Resuming after step 1" in braid("train", **job, columns={"ground_truth": None}).stderr
    assert column(metrics(job["output_dir"]), "step") == [1, 2, 3, 4]


def test_the_users_own_changes_are_still_refused(here):
    assert "learning_rate was 0.01" in refusal("train", **job_of("wrapped", here, learning_rate=0.5))
    assert "data was" in refusal("train", **job_of("wrapped", here, data="long.jsonl"))
    assert "max_length was 16" in refusal("train", **job_of("packed", here, max_length=32))
    config = here / "model/tokenizer_config.json"
    config.write_text(config.read_text().replace('"eos_token": "<|im_end|>"', '"eos_token": "<|endoftext|>"'))
    assert "holds another run" in refusal("train", **job_of("wrapped", here))
