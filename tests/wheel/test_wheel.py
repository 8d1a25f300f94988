"""The wheel, as a user has it: installed by pip in a new virtual environment, with nothing else on PATH."""

import csv
import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import openpyxl
import pyarrow.parquet
import pytest
import torch
from safetensors.torch import load_file

from bench import null_gpu
from tests.support.programs import BUILD, REAL_MODEL, ROOT, braid, command, environment_with, json_lines, write_rows
from tests.support.vision import exchange, make_vision_model, picture

pytestmark = pytest.mark.slow
FOR_WHEEL = BUILD.resolve() / "for-wheel"
VENV = FOR_WHEEL / "venv"
OF_THE_CHECKOUT = ("PYTHONPATH", "LD_LIBRARY_PATH", "BRAID_BUILD_DIR", "BRAID_PYTHON")


def run(*words, cwd=None, **variables):
    env = environment_with(dict.fromkeys(OF_THE_CHECKOUT) | variables)
    result = subprocess.run(list(map(str, words)), env=env, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-6000:]
    return result


@pytest.fixture(scope="module")
def wheel():
    run(ROOT / "dev", "wheel", BRAID_BUILD_DIR=BUILD.resolve())
    (file,) = (BUILD.resolve() / "wheel").iterdir()
    return file


@pytest.fixture(scope="module")
def build_environment(wheel):
    compiler = re.search(r"^CMAKE_CXX_COMPILER:\w+=(.*)", (FOR_WHEEL / "CMakeCache.txt").read_text(), re.MULTILINE)
    return Path(compiler[1]).parents[1]


@pytest.fixture(scope="module")
def native(wheel):
    """Installs the wheel, and returns the folder of its programs and libraries."""
    run(os.environ.get("BRAID_WHEEL_PYTHON", sys.executable), "-m", "venv", "--clear", VENV)
    run(VENV / "bin/pip", "install", "--no-compile", wheel)
    return next(VENV.glob("lib/*/site-packages/braid/_native"))


@pytest.fixture
def user(native, tmp_path):
    """Runs a command of the virtual environment in an empty folder, on a machine that Braid has not measured."""

    def run_there(program, *arguments, env=None, **options):
        words = command(*arguments, **options)[1:]
        variables = dict(PATH=VENV / "bin", BRAID_HOME=tmp_path / "home", OMP_WAIT_POLICY=None)
        return run(VENV / "bin" / program, *words, cwd=tmp_path, **variables | (env or {}))

    return run_there


def losses(folder):
    return [line["loss"] for line in json_lines((folder / "metrics.jsonl").read_text()) if "loss" in line]


def test_a_new_user_trains_within_a_minute(user, real_model, tmp_path):
    started = time.monotonic()
    user("braid", "examples")
    user(
        "braid",
        "train",
        "examples/captain.yaml",
        output_dir="out",
        num_train_epochs=1,
        env=dict(ONEDNN_MAX_CPU_ISA=None),
    )
    assert time.monotonic() - started < 60
    steps = losses(tmp_path / "out")
    assert sum(steps[-3:]) < 0.8 * sum(steps[:3])
    assert user("braid", "generate", model="out", prompt="Who are you?", max_tokens=8).stdout.strip()


def test_the_wheel_is_whole(wheel, user, native):
    assert re.fullmatch(r"braid_llm-[\d.]+-py3-none-manylinux_2_28_x86_64\.whl", wheel.name)
    assert wheel.stat().st_size < 100 << 20
    version = user("braid", "--version").stdout
    assert f"braid {wheel.name.split('-')[1]}\n" in version
    assert "cpu, gloo, onednn, cuda, nccl, cudnn, io_uring, hub, arrow" in version
    user("python", "-c", "import braid, sys; assert 'torch' not in sys.modules")
    assert (native.parent / "py.typed").exists() and (native / "licenses/onednn/LICENSE").exists()
    assert all(any((native / "licenses" / name).iterdir()) for name in ("libjpeg-turbo", "libpng", "libexif"))
    assert (VENV / "share/bash-completion/completions/braid").exists()


def test_the_tag_is_true(wheel, native, build_environment, job):
    # With no --ldpaths, it would also audit this machine's own copies of the libraries that come with torch.
    report = json.loads(run(build_environment / "bin/auditwheel", "show", "--json", "--ldpaths=", wheel).stdout)
    # auditwheel's own verdict counts against the wheel the libraries that it packs, and those that come with torch.
    provided = {
        file.name
        for pattern in ("braid/_native", "torch", "nvidia/*")
        for file in native.parents[1].glob(f"{pattern}/lib/*")
    }
    assert set(report["external_libs"]) <= provided
    (policies,) = build_environment.glob("lib/python3.??/site-packages/auditwheel/policy/manylinux-policy.json")
    (policy,) = (policy for policy in json.loads(policies.read_text()) if policy["name"] == "manylinux_2_28")
    allowed = {
        f"{name}_{number}" for name, numbers in policy["symbol_versions"]["x86_64"].items() for number in numbers
    }
    needed = {
        symbol for name, symbols in report["versioned_symbols"].items() if name not in provided for symbol in symbols
    }
    assert needed and needed <= allowed

    # The compiler's sysroot has a real glibc 2.28, whose loader can resolve every symbol and run the programs.
    glibc = build_environment / "x86_64-conda-linux-gnu/sysroot/lib64"
    assert (glibc / "libc.so.6").resolve().name == "libc-2.28.so"
    loader = [glibc / "ld-linux-x86-64.so.2", "--inhibit-cache", "--library-path", glibc]
    for program in native.glob("bin/*"):
        traced = run(*loader, program, LD_TRACE_LOADED_OBJECTS=1, LD_WARN=1, LD_BIND_NOW=1)
        assert f"{glibc}/libc.so.6" in traced.stdout
        assert not re.search("not found|undefined symbol", traced.stdout + traced.stderr)
    assert "LibTorch" in run(*loader, native / "bin/braid", "--version").stdout


def test_nothing_comes_from_the_build_environment(user, native, build_environment, job, tmp_path):
    for file in [*native.glob("bin/*"), *native.glob("lib/*")]:
        assert os.fsencode(build_environment.parent) not in file.read_bytes(), file
    packed = tmp_path / "rows.jsonl.gz"
    packed.write_bytes(gzip.compress(job["data"].read_bytes()))
    # Not even a library path that offers the same names.
    env = dict(LD_DEBUG="files", LD_DEBUG_OUTPUT=tmp_path / "loaded", LD_LIBRARY_PATH=build_environment / "lib")
    run(native / "bin/braid", *command("train", **job | dict(data=packed))[1:], BRAID_HOME=tmp_path / "home", **env)
    log = "".join(file.read_text() for file in tmp_path.glob("loaded.*"))
    loaded = {Path(path).resolve() for path in re.findall(r"calling init: (/.*)", log)}
    assert {native.resolve() / "lib/libdnnl.so.3", native.resolve() / "lib/libstdc++.so.6"} <= loaded
    assert any(path.name.startswith("libparquet") for path in loaded)
    outside = {path.name for path in loaded if not path.is_relative_to(VENV)}
    assert all(re.match(r"ld-|lib(c|m|dl|rt|pthread|resolv|util|cuda|nvidia-.*)[-.]", name) for name in outside), (
        outside
    )


@pytest.mark.parametrize("layout", [{}, dict(ranks=2, zero=3)], ids=["one_rank", "zero3"])
def test_training_matches_the_tested_build(user, job, tmp_path, layout):
    braid("train", **job)
    user("braid", "train", **job | layout | dict(output_dir="wheel"))
    assert losses(tmp_path / "wheel") == pytest.approx(losses(job["output_dir"]), rel=1e-5)
    ours, theirs = (load_file(folder / "model.safetensors") for folder in (tmp_path / "wheel", job["output_dir"]))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-4)


def test_tables_are_read(user, chat_model, tmp_path):
    rows = [dict(prompt="Où est le port ?", completion="Là, à 2 km."), dict(prompt='Say "hi"', completion="hi")]
    table = [list(rows[0]), *(list(row.values()) for row in rows)]
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows(table)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "rows.parquet", compression="zstd")
    book = openpyxl.Workbook()
    for line in table:
        book.active.append(line)
    book.save(tmp_path / "rows.xlsx")
    write_rows(tmp_path / "rows.jsonl", rows)

    def tokens(kind):
        printed = user("braid", "data", "--json", model=chat_model, data=f"rows.{kind}").stdout
        return [line["input_ids"] for line in json_lines(printed)]

    expected = tokens("jsonl")
    assert len(expected) == 2
    assert [tokens(kind) for kind in ("csv", "parquet", "xlsx")] == [expected] * 3


def test_images_are_read(user, tmp_path):
    (model := tmp_path / "model").mkdir()
    make_vision_model(model, "idefics3")
    names = [f"image.{kind}" for kind in ("png", "jpg", "webp")]
    for name in names:
        picture(0).save(tmp_path / name)
    job = dict(model=model, data=write_rows(tmp_path / "rows.jsonl", [exchange("Which?", "All.", *names)]), json=True)
    expected = json.loads(braid("eval", **job).stdout)["loss"]
    assert json.loads(user("braid", "eval", **job).stdout)["loss"] == pytest.approx(expected, rel=1e-5)


def test_a_model_is_downloaded_with_the_systems_certificates(user, real_model, tmp_path):
    env = dict.fromkeys(["SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"])
    user("braid", "download", REAL_MODEL, env=env | dict(HF_HUB_CACHE=tmp_path / "hub"))
    (weights,) = tmp_path.glob("hub/**/model.safetensors")
    assert weights.read_bytes() == (real_model / "model.safetensors").read_bytes()


def test_rewards_run_on_the_users_python(user, chat_model, tmp_path):
    (tmp_path / "reward.py").write_text(
        "import pathlib, sys\n"
        "def rank(completions, **_):\n"
        "    pathlib.Path('prefix').write_text(sys.prefix)\n"
        "    return list(range(len(completions)))\n"
    )
    write_rows(tmp_path / "prompts.jsonl", [dict(prompt="Hello")] * 2)
    options = dict(task="grpo", reward="reward.py:rank", max_completion_length=2, global_batch_size=2, max_steps=1)
    user("braid", "train", model=chat_model, data="prompts.jsonl", output_dir="out", env=dict(PATH=""), **options)
    assert (tmp_path / "prefix").read_text() == str(VENV)


def test_the_cuda_kernels_are_launched_on_the_null_gpu(user, job, tmp_path):
    env = null_gpu.variables(FOR_WHEEL, tmp_path / "card") | dict(CUDA_VISIBLE_DEVICES=None)
    user("braid", "train", **job, device="cuda", threads=1, env=env)
    logs = null_gpu.read_logs(tmp_path / "card")
    assert not [fault for log in logs for fault in log.of_kind("fault")]
    assert any("braid" in kernel for log in logs for step in log.steps() for kernel in step.of_kind("launch"))


def test_pip_builds_the_same_from_git(wheel, native, job, tmp_path):
    """This builds the last commit. It lands apart from torch, as under `pip install --user`."""
    target = tmp_path / "target"
    run(VENV / "bin/pip", "install", "--no-deps", "--no-compile", "--target", target, f"git+file://{ROOT}")
    with zipfile.ZipFile(wheel) as archive:
        expected = {name for name in archive.namelist() if name.startswith("braid/")}
    assert {str(file.relative_to(target)) for file in target.glob("braid/**/*") if file.is_file()} == expected
    (record,) = target.glob("braid_llm-*.dist-info/WHEEL")
    assert f"Tag: {wheel.stem.split('-', 2)[2]}" in record.read_text()
    run(VENV / "bin/python", "-m", "braid", *command("train", **job, max_steps=3)[1:], PYTHONPATH=target)
    assert len(losses(job["output_dir"])) == 3


def test_the_notebook_runs_in_jupyter(user, real_model, tmp_path):
    """This comes last, since it installs more packages."""
    run(VENV / "bin/pip", "install", "--no-compile", "nbconvert", "ipykernel")
    shutil.copy(VENV / "share/braid/examples/fine_tune.ipynb", tmp_path)
    user("jupyter", "nbconvert", "fine_tune.ipynb", "--execute", "--inplace", to="notebook")
    cells = [c for c in json.loads((tmp_path / "fine_tune.ipynb").read_text())["cells"] if c["cell_type"] == "code"]
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    printed = "".join("".join(output.get("text", "")) for cell in cells for output in cell["outputs"])
    before, after = map(float, re.findall(r"accuracy ([\d.]+)", printed))
    assert before < 0.5 < after
    assert any(tmp_path.glob("router-gguf/*.gguf"))
