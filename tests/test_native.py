"""Runs each folder's GoogleTest program."""

import subprocess

import pytest

from tests.support.programs import BUILD, ROOT, WHOLE_CPU, environment_with

FOLDERS = sorted({file.parent.name for file in ROOT.glob("tests/*/*_test.cpp")})


@pytest.mark.parametrize(
    "folder", [pytest.param(name, marks=[pytest.mark.gpu_too] * (name == "ops")) for name in FOLDERS]
)
def test_native(folder):
    if folder == "emulator" and "BRAID_CUDA:BOOL=ON" in (BUILD / "CMakeCache.txt").read_text():
        pytest.skip("a CUDA build has the real kernels, for ./dev gpu-check")
    result = subprocess.run(
        [BUILD / "tests" / f"{folder}_test", "--gtest_brief=1"],
        capture_output=True,
        text=True,
        env=environment_with(WHOLE_CPU),
    )
    assert result.returncode == 0, result.stdout + result.stderr
