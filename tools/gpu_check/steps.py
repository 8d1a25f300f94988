"""Runs one command of the check within a time limit, and judges it."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


def reports_failed_check(text: str) -> bool:
    """Whether Braid reported that it continues without a kernel or a CUDA graph. In this check, that is a failure."""
    return "FAILED ITS CHECK" in text or "CANNOT BE REPLAYED" in text


def last_json_line(printed: str) -> Any:
    lines = [line for line in printed.splitlines() if line.startswith("{")]
    return json.loads(lines[-1]) if lines else None


@dataclass(frozen=True)
class Step:
    name: str
    command: Sequence[object]
    seconds: float
    variables: dict[str, str] = field(default_factory=dict)
    # Parses metrics from the command's output. Raises ValueError, with the reason, if the output shows a failure.
    read_figures: Callable[[str], Any] | None = None


def run_command(step: Step, seconds: float, log: Path) -> str | None:
    """Runs the command, logs its output, and returns why it failed, if it did. No child process outlives it."""
    with log.open("ab") as output:
        try:
            process = subprocess.Popen(
                [str(word) for word in step.command], stdin=subprocess.DEVNULL, stdout=output, stderr=output,
                env=os.environ | step.variables | {"PYTHONUNBUFFERED": "1"}, start_new_session=True,
            )  # fmt: skip
        except OSError as error:
            return f"it could not start: {error}"
    try:
        status = process.wait(seconds)
        return None if status == 0 else f"its exit status was {status}"
    except subprocess.TimeoutExpired:
        return f"it did not end within {seconds:.0f} s"
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def run_step(step: Step, seconds_left: float, log: Path) -> dict[str, Any]:
    """The step's entry in results.json."""
    if seconds_left <= 0:
        return {"passed": False, "failure": "its part's time was used up", "seconds": 0}
    with log.open("a") as output:
        print(f"\n=== {step.name}: {shlex.join(map(str, step.command))}", file=output)
    begin, started = log.stat().st_size, time.monotonic()
    failure = run_command(step, min(step.seconds, seconds_left), log)
    result: dict[str, Any] = {"seconds": round(time.monotonic() - started, 1)}
    printed = log.read_bytes()[begin:].decode(errors="replace")
    try:
        if step.read_figures:
            result["figures"] = step.read_figures(printed)
    except (ValueError, OSError) as error:
        failure = failure or str(error)
    failure = failure or next(filter(reports_failed_check, printed.splitlines()), None)
    return {"passed": failure is None} | ({"failure": failure} if failure else {}) | result
