"""Resuming when the data files change during a run."""

import os
import shutil
import signal

import pytest

from tests.support.processes import ending, running, wait_until
from tests.support.programs import braid, command, refusal
from tests.support.saves import at_point, record_of, result_of, undisturbed


@pytest.fixture
def job(job, tmp_path):
    return job | dict(data=shutil.copyfile(job["data"], tmp_path / "own.jsonl"))


def append_a_row(path):
    path.write_text(path.read_text() + '{"input_ids": [1, 2, 3]}\n')


@pytest.mark.sampled(2)
@pytest.mark.parametrize(("change", "options"), [(append_a_row, {}), (os.remove, dict(max_samples=1000))])
def test_a_restart_continues_with_the_original_tokens(job, tmp_path, change, options):
    job |= dict(snapshot_steps=1, **options)
    expected = undisturbed(job)
    with running(command("train", **job), at_point("step ended", "hang", tmp_path / "reached", 3)) as launcher:
        wait_until((tmp_path / "reached").exists)
        change(job["data"])
        os.kill(record_of(job["output_dir"])["pids"][0], signal.SIGKILL)
        status, said = ending(launcher)
    assert status == 0 and "restart 1 of 3" in said, said
    assert result_of(job["output_dir"]) == expected


def test_a_new_command_is_told_how_to_resume_and_not_to_overwrite(job):
    braid("train", **job, max_runtime=0.001, status=75)
    append_a_row(job["data"])
    said = refusal("train", **job)
    assert "To resume it, undo these changes" in said and "overwrite" not in said
