"""Run folders in checkpoint format 1, which every later release must open. Never regenerate these files.

`full` was written by two ranks and omits every optional field.
"""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.layouts import exported
from tests.support.oracle import assert_tensors_close, checkpoint_folder, checkpoint_tensors, column, metrics
from tests.support.programs import braid

FIXTURE = Path(__file__).parent / "fixture"
JOB = dict(model="model", data="rows.jsonl", global_batch_size=2, learning_rate=1e-2, max_steps=4)
RUNS = dict(full={}, adapter=dict(lora_r=2))


@pytest.mark.parametrize("run", RUNS)
def test_it_exports_evaluates_and_resumes(run, tmp_path):
    here = shutil.copytree(FIXTURE, tmp_path / "moved")
    expected = json.loads((here / "expected.json").read_text())[run]
    checkpoint = dict(model=checkpoint_folder(here / run, 2), base_model=here / "model")
    braid("export", **checkpoint, output_dir=tmp_path / "exported")
    ours = {name.removeprefix("base_model.model."): value for name, value in exported(tmp_path / "exported").items()}
    assert_tensors_close(ours, checkpoint_tensors(here / run, 2), 0)
    loss = json.loads(braid("eval", **checkpoint, data=here / "rows.jsonl", json=True).stdout)["loss"]
    assert loss == pytest.approx(expected["loss_of_step_2"], rel=1e-5)

    assert "Resuming after step 2" in braid("train", **JOB, **RUNS[run], output_dir=run, cwd=here).stderr
    assert column(metrics(here / run), "loss") == pytest.approx(expected["losses"], rel=1e-4)
