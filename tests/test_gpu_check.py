"""How gpu-check runs and judges its steps. `./dev gpu-check --device cpu` runs the real parts on the CPU."""

import json
import lzma
import os
import random
import subprocess
import zipfile

import pytest

from tests.support.processes import is_alive, wait_until
from tests.support.programs import ROOT
from tools.gpu_check import __main__ as check
from tools.gpu_check.parts import PARTS, Setting, kernel_verdicts, time_by_kernel
from tools.gpu_check.steps import Step, last_json_line


def shell(name, script, seconds=60, **more):
    return Step(name, ["sh", "-c", script], seconds, **more)


@pytest.fixture
def run(tmp_path, monkeypatch):
    def run_steps(name, *steps):
        (tmp_path / "files").mkdir(exist_ok=True)
        monkeypatch.setitem(PARTS, name, lambda _: list(steps))
        setting = Setting(tmp_path, "cpu", tmp_path, tmp_path / "files")
        passed = check.run_part(name, setting, check.Results(tmp_path / "out"))
        return passed, json.loads((tmp_path / "out/results.json").read_text())

    return run_steps


def test_a_part_goes_on_after_every_kind_of_failure_and_writes_as_it_goes(run, tmp_path):
    assert run("earlier", shell("fine", "true"))[0]
    passed, results = run(
        "part",
        shell("fails", "echo its last words; exit 3"),
        shell("hangs", f"sleep 600 & echo $! > {tmp_path}/child; wait", 0.5),
        Step("missing", ["no-such-profiler"], 60),
        shell(
            "warns",
            "echo 'warning: THE FUSED rope FAILED ITS CHECK' >&2; echo '{\"a\": 1}'",
            read_figures=last_json_line,
        ),
        shell("passes", f"cp {tmp_path}/out/results.json {tmp_path}/files/seen.json"),
    )
    steps = results["part"]["steps"]
    assert not passed and results["earlier"]["steps"]["fine"]["passed"]
    assert [name for name in steps if steps[name]["passed"]] == ["passes"]
    assert "was 3" in steps["fails"]["failure"] and "did not end" in steps["hangs"]["failure"]
    assert "no-such-profiler" in steps["missing"]["failure"]
    assert "rope FAILED" in steps["warns"]["failure"] and steps["warns"]["figures"] == {"a": 1}
    assert "its last words" in (tmp_path / "out/check.log").read_text()
    wait_until(lambda: not is_alive(int((tmp_path / "child").read_text())))
    with zipfile.ZipFile(tmp_path / "out/files.zip") as archive:
        seen = json.loads(archive.read(archive.namelist()[0]))["part"]["steps"]
    assert seen["warns"] == steps["warns"] and not seen["passes"]["passed"]


def test_a_part_ends_at_its_own_limit(run, monkeypatch):
    assert check.PART_SECONDS < 8 * 60
    monkeypatch.setattr(check, "PART_SECONDS", 0.5)
    steps = run("part", shell("slow", "sleep 600", 600), shell("late", "true"))[1]["part"]["steps"]
    assert "did not end" in steps["slow"]["failure"] and "used up" in steps["late"]["failure"]


def test_a_kernel_that_doctor_finds_wrong_is_a_failure():
    kernels = {"cpu bf16 in hardware": dict(works=False, reason=""), "gpu rope": dict(works=True, reason="it differs")}
    report = dict(gpus=[{}], kernels=kernels, io=dict(nccl=dict(works=True)))
    assert kernel_verdicts(json.dumps(report)) == report
    kernels["gpu rope"]["works"] = False
    with pytest.raises(ValueError, match="gpu rope: it differs"):
        kernel_verdicts(json.dumps(report))


def test_the_profile_sums_each_kernels_time_after_the_weights_are_drawn(tmp_path):
    """The table is model-written, with the columns that ncu --csv prints."""
    times = [("rope", "9"), ("void draw_kernel<float>(Rows)", "9"), ("gemm<1, 2>", "1,000"), ("rope", "1000")]
    rows = [f'"{n}","{name}","ns","{time}"' for n, (name, time) in enumerate([*times, ("gemm<1, 2>", "2,000")])]
    table = tmp_path / "kernels.csv"
    table.write_text("\n".join(["==PROF== Connected", '"ID","Kernel Name","Metric Unit","Metric Value"', *rows]))
    assert time_by_kernel(table) == [
        dict(kernel="gemm<1, 2>", launches=2, microseconds=3, share=0.75),
        dict(kernel="rope", launches=1, microseconds=1, share=0.25),
    ]
    table.write_text("==WARNING== No kernels were profiled.")
    with pytest.raises(ValueError, match="no kernel's time"):
        time_by_kernel(table)


def test_it_fails_where_there_is_no_gpu(tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho No devices were found; exit 6")
    (tmp_path / "nvidia-smi").chmod(0o755)
    variables = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    result = subprocess.run([ROOT / "dev", "gpu-check"], env=variables, capture_output=True, text=True)
    assert result.returncode == 1 and "no NVIDIA GPU" in result.stderr


def test_bad_files_are_named(tmp_path):
    (tmp_path / "results.json").write_text('{"train":')
    (tmp_path / "cut.tar.xz").write_bytes(lzma.compress(random.Random(0).randbytes(9000))[:100])
    for attempt, cause in [
        (lambda: check.Results(tmp_path), "cannot use .*results.json"),
        (lambda: check.Results(tmp_path / "cut.tar.xz"), "File exists"),
        (lambda: check.unpack(tmp_path / "cut.tar.xz", tmp_path / "to"), "cannot unpack .*cut.tar.xz"),
        (lambda: check.unpack(tmp_path / "none.tar.xz", tmp_path / "to"), "No such file"),
    ]:
        with pytest.raises(SystemExit, match=cause):
            attempt()
