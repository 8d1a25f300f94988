"""The `braid` command of the wheel, over a shell script in the native program's place."""

import json
import shutil
import signal
import subprocess
import sys

import pytest

from tests.support.programs import BRAID, ROOT, environment_with


def write_torch(packages, version="2.11.0+cu130", cuda="13.0"):
    (packages / "torch/lib").mkdir(parents=True)
    (packages / "torch/__init__.py").write_text("raise AssertionError('torch was imported')")
    (packages / "torch/version.py").write_text(f"__version__ = {version!r}\ncuda: Optional[str] = {cuda!r}\n")
    return packages / "torch/lib"


@pytest.fixture
def packages(tmp_path):
    package = tmp_path / "packages/braid"
    (package / "_native/bin").mkdir(parents=True)
    for name in ("__main__.py", "_program.py"):
        shutil.copy(ROOT / "python/braid" / name, package)
    (package / "__init__.py").touch()
    (package / "_native/built_for.json").write_text(json.dumps(dict(torch="2.11.0", cuda="13")))
    (package / "_native/bin/braid").write_text('#!/bin/sh\neval "$1"\n')
    (package / "_native/bin/braid").chmod(0o755)
    return package.parent


def run(path, *arguments, **variables):
    """Runs the command on a Python that sees only the packages in `path`."""
    unset = dict(BRAID_PYTHON=None, LD_LIBRARY_PATH=None)
    env = environment_with(unset | variables | dict(PYTHONPATH=":".join(map(str, path))))
    return subprocess.run([sys.executable, "-S", "-m", "braid", *arguments], env=env, capture_output=True, text=True)


def test_the_program_takes_over_the_process(packages):
    write_torch(packages)
    result = run([packages], 'echo "$2,$BRAID_PYTHON,$LD_LIBRARY_PATH"; exit 75', "two words")
    assert (result.stdout, result.returncode) == (f"two words,{sys.executable},\n", 75)
    assert run([packages], "echo $BRAID_PYTHON", BRAID_PYTHON="other").stdout == "other\n"
    assert run([packages], "kill -PIPE $$").returncode == -signal.SIGPIPE


@pytest.mark.parametrize(
    ("torch", "cause"),
    [
        (None, "torch is not installed"),
        (("2.12.0+cu130", "13.0"), "is torch 2.12.0+cu130, for CUDA 13"),
        (("2.11.0+cu128", "12.8"), "is torch 2.11.0+cu128, for CUDA 12"),
        (("2.11.0+cpu", None), "is torch 2.11.0+cpu, without CUDA"),
    ],
)
def test_another_torch_is_refused(packages, torch, cause):
    if torch:
        write_torch(packages, *torch)
    result = run([packages], "echo started")
    assert (result.stdout, result.returncode) == ("", 2)
    assert cause in result.stderr and "torch==2.11.0" in result.stderr and "Traceback" not in result.stderr


def test_torch_may_be_in_another_folder_of_packages(packages, tmp_path):
    torch, cudnn = write_torch(tmp_path / "system"), tmp_path / "system/nvidia/cudnn/lib"
    cudnn.mkdir(parents=True)
    result = run([packages, tmp_path / "system"], "echo $LD_LIBRARY_PATH", LD_LIBRARY_PATH="/own")
    assert result.stdout == f"{torch}:{cudnn}:/own\n"


def test_a_checkout_runs_its_build(packages, tmp_path):
    shutil.rmtree(packages / "braid/_native")
    assert run([packages], "--version", BRAID_BUILD_DIR=BRAID.parents[1]).stdout.startswith("braid ")
    result = run([packages], "--version", BRAID_BUILD_DIR=tmp_path / "empty")
    assert result.returncode == 2 and "empty/bin/braid does not exist. Run ./dev build" in result.stderr
