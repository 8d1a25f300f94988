"""Runs the programs that the build made."""

import json
import os
import subprocess
import warnings
from pathlib import Path

from tools.gpu_check.steps import reports_failed_check

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("BRAID_BUILD_DIR", ROOT / "build"))
BRAID = BUILD / "bin" / "braid"
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WHOLE_CPU = {"ONEDNN_MAX_CPU_ISA": None}
# With AVX-512, oneDNN generates code for each new shape. That takes tens of MiB, which a plan only estimates.
NO_GENERATED_GEMMS = {"ONEDNN_MAX_CPU_ISA": "AVX2"}


def environment_with(changes):
    """A value of None unsets the variable."""
    return {name: str(value) for name, value in (os.environ | (changes or {})).items() if value is not None}


def command(*arguments, **options):
    """command("data", max_length=8) is `braid data --max-length 8`. None leaves an option out."""
    words = [str(BRAID), *map(str, arguments)]
    for name, value in options.items():
        for item in value if isinstance(value, list) else [value]:
            if item is not None:
                text = json.dumps(item) if isinstance(item, bool | dict) else str(item)
                words += ["--" + name.replace("_", "-"), text]
    return words


def pass_on_failed_checks(said):
    """Braid runs on without a kernel that fails its check. pytest prints this warning, and gpu-check fails on it."""
    for line in said.splitlines():
        if reports_failed_check(line):
            warnings.warn(line, stacklevel=3)


def braid(*arguments, status=0, env=None, cwd=None, **options):
    """Runs braid and checks its exit status."""
    words = command(*arguments, **options)
    result = subprocess.run(words, capture_output=True, text=True, env=environment_with(env), cwd=cwd, timeout=1800)
    pass_on_failed_checks(result.stderr)
    assert result.returncode == status, f"{' '.join(words)}\n{result.stderr}"
    return result


def refusal(*arguments, **options):
    """The message of a command that must be refused as bad input."""
    return braid(*arguments, status=2, **options).stderr


def probe(name, requests, *arguments, env=None, timeout=1800):
    """Sends a probe program one JSON request per line, and returns its JSON replies."""
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    result = subprocess.run(
        [BUILD / "tests" / name, *arguments],
        input=lines,
        env=environment_with(env),
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    pass_on_failed_checks(result.stderr)
    assert result.returncode == 0, result.stderr
    return json_lines(result.stdout)


def json_lines(text):
    return [json.loads(line) for line in text.split("\n") if line]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows))
    return path
