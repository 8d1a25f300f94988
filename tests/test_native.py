"""Runs each folder's GoogleTest program."""

import re
import subprocess

import pytest

from tests.support.programs import BUILD, ROOT, WHOLE_CPU, environment_with

FOLDERS = sorted({file.parent.name for file in ROOT.glob("tests/**/*_test.cpp")} - {"table"})
MARKS = dict(ops=[pytest.mark.gpu_too], comm=[pytest.mark.threads], disk=[pytest.mark.threads])


@pytest.mark.parametrize("folder", [pytest.param(name, marks=MARKS.get(name, [])) for name in FOLDERS])
def test_native(folder):
    settings = (BUILD / "CMakeCache.txt").read_text() if folder == "emulator" else ""
    if re.search(r"BRAID_CUDA:BOOL=ON|BRAID_SANITIZE:STRING=\w", settings):
        pytest.skip("a CUDA build has the real kernels, and the emulator has sanitizers of its own")
    result = subprocess.run(
        [BUILD / "tests" / f"{folder}_test", "--gtest_brief=1"],
        capture_output=True,
        text=True,
        env=environment_with(WHOLE_CPU),
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.threads
def test_streams():
    """Runs separately, since the other op tests need OpenMP threads, which ThreadSanitizer cannot follow."""
    result = subprocess.run([BUILD / "tests" / "ops_test", "--gtest_filter=Stream.*"], capture_output=True, text=True)
    assert result.returncode == 0 and "[       OK ] Stream." in result.stdout, result.stdout + result.stderr
