"""SIGKILL at each named fault-injection point of a checkpoint save."""

import re
import signal

import pytest

from tests.support.processes import ending, running
from tests.support.programs import ROOT, braid, command
from tests.support.saves import assert_tidy, at_point, result_of, steps_logged, steps_saved, undisturbed

IN_MEMORY = ["step ended", "slot unmarked", "slot half filled", "slot filled", "slot marked"]
ON_DISK = ["piece begun", "piece written", "piece synced", "piece marked", "manifest written", "committed", "removing"]
AT_THE_END = ["export written", "export moved", "ended"]
STRAIGHT_TO_DISK = ["piece half written", "piece marked", "committed"]


@pytest.fixture(scope="module")
def results():
    return {}


def test_every_point_is_listed():
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.cpp"))
    named = re.findall(r'(?:fault_point\(|copy_out\(shard_\.image,\s*)"([^"]+)"', source)
    assert set(named) == {*IN_MEMORY, *ON_DISK, *AT_THE_END, *STRAIGHT_TO_DISK, "evaluating"}


@pytest.mark.sampled(20)
@pytest.mark.parametrize("action", ["kill", "kill-job"])
@pytest.mark.parametrize(
    "point, snapshot_steps",
    [(point, 1) for point in IN_MEMORY + ON_DISK + AT_THE_END] + [(point, 0) for point in STRAIGHT_TO_DISK],
)
def test_a_kill_at_each_point_leaves_the_result_unchanged(point, snapshot_steps, action, job, results, tmp_path):
    out, proof = job["output_dir"], tmp_path / "reached"
    job |= dict(ranks=2, zero=3, snapshot_steps=snapshot_steps, save_steps=2, save_total_limit=1)
    if not results:
        results["expected"] = undisturbed(job)
    variables = at_point(point, action, proof, 1 if point in AT_THE_END else 3 if point in IN_MEMORY else 2)
    with running(command("train", **job), variables, start_new_session=True) as launcher:
        status, said = ending(launcher)
    assert proof.exists()
    if action == "kill":
        assert status == 0 and "restart 1 of 3" in said, said
    else:
        assert status == -signal.SIGKILL
        finished = steps_logged(out)
        said = braid("train", **job).stderr
        if snapshot_steps:
            assert int(re.search(r"Resuming after step (\d+)", said)[1]) >= finished - 1
    assert "Resuming after step" in said and "damaged" not in said
    assert result_of(out) == results["expected"]
    assert steps_saved(out) == [9]
    assert_tidy(out)
