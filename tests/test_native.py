"""Runs each folder's GoogleTest program."""

import subprocess

import pytest

from tests.support.programs import BUILD, ROOT, WHOLE_CPU, environment_with


@pytest.mark.parametrize("folder", sorted({file.parent.name for file in ROOT.glob("tests/*/*_test.cpp")}))
def test_native(folder):
    result = subprocess.run(
        [BUILD / "tests" / f"{folder}_test", "--gtest_brief=1"],
        capture_output=True,
        text=True,
        env=environment_with(WHOLE_CPU),
    )
    assert result.returncode == 0, result.stdout + result.stderr
