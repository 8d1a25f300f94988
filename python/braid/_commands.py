"""The functions that run a command: each takes that command's options as keyword arguments."""

from __future__ import annotations

import json
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tqdm.auto import tqdm

from braid._errors import InputError
from braid._job import run_command
from braid._types import Text
from braid.options import EvaluateOptions, ExportOptions, GenerateOptions, MergeOptions, PlanOptions, TrainOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class Run:
    """A training run, as its folder has it. The logs include the steps from before it was resumed."""

    output_dir: Path
    finished: bool
    """False if the run stopped and saved before its end, as at `max_runtime`. The same call resumes it."""
    metrics: list[dict[str, Any]] = field(repr=False)
    """The lines of metrics.jsonl, one for each step."""
    evaluations: list[dict[str, Any]] = field(repr=False)
    """The lines of eval.jsonl."""


def _json_lines(text: str) -> list[dict[str, Any]]:
    return [json.loads(line) for line in text.split("\n") if line]


def _log(path: Path) -> list[dict[str, Any]]:
    return _json_lines(path.read_text(encoding="utf-8")) if path.exists() else []


class _Training:
    """Follows a run's records, for the progress bar and the callback."""

    def __init__(self, on_step: Callable[[dict[str, Any]], object] | None, quiet: bool) -> None:
        self.output_dir = Path()
        self._working_dir = Path.cwd()
        self._on_step = on_step
        self._quiet = quiet
        self._step = 0
        self._bar: Any = None

    def take(self, record: dict[str, Any]) -> None:
        if "output_dir" in record:
            self.output_dir = self._working_dir / record["output_dir"]
        # After a rank has died, its successor repeats the steps since the last save.
        if "metrics" not in record or record["metrics"]["step"] <= self._step:
            return
        metrics = record["metrics"]
        self._step = metrics["step"]
        if self._bar is None:
            self._bar = tqdm(total=record["total_steps"], initial=self._step, unit="step", disable=self._quiet)
        shown = {name: metrics[name] for name in ("loss", "reward", "accuracy") if name in metrics}
        self._bar.set_postfix(shown, refresh=False)
        self._bar.update(self._step - self._bar.n)
        if self._on_step is not None:
            self._on_step(metrics)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def train(
    config: Text | None = None,
    /,
    *,
    on_step: Callable[[dict[str, Any]], object] | None = None,
    quiet: bool = False,
    **options: Unpack[TrainOptions],
) -> Run:
    """Fine-tunes a model, or resumes doing so, as `braid train` does.

    Ctrl-C, or an exception from `on_step`, saves the run and is then raised. The same call resumes it.

    Args:
        config: A YAML file of options, which the keyword arguments override.
        on_step: Called with each step's line of metrics.jsonl. Training does not wait for it.
        quiet: Show only warnings, and no notes or progress bar.
        options: Any option of `braid train`. Data may be in memory, and a reward may be a callable.
    """
    if on_step is not None and not callable(on_step):
        raise InputError(f"on_step must be a function, and is of type {type(on_step).__name__}")
    with closing(_Training(on_step, quiet)) as training:
        printed, finished = run_command("train", config, options, quiet, training.take)
    # Only print_launch prints anything, and it does not train.
    print(printed, end="")
    folder = training.output_dir
    return Run(folder, finished and not printed, _log(folder / "metrics.jsonl"), _log(folder / "eval.jsonl"))


def evaluate(*, quiet: bool = False, **options: Unpack[EvaluateOptions]) -> dict[str, Any]:
    """Returns a model's `loss` and `perplexity` on `data`, and with a reward its `reward`, as `braid eval --json`."""
    result: dict[str, Any] = json.loads(run_command("eval", None, {**options, "json": True}, quiet)[0])
    return result


def generate(*, quiet: bool = False, **options: Unpack[GenerateOptions]) -> Any:
    """Returns the text of the answer to `prompt`, or for `data` a list with each row and its `answer`."""
    printed = run_command("generate", None, options, quiet)[0]
    return _json_lines(printed) if options.get("prompt") is None else printed.removesuffix("\n")


def plan(config: Text | None = None, /, *, quiet: bool = False, **options: Unpack[PlanOptions]) -> dict[str, Any]:
    """Returns whether a job `fits`, with its layout, memory and time, as `braid plan --json` does."""
    result: dict[str, Any] = json.loads(run_command("plan", config, {**options, "json": True}, quiet)[0])
    return result


def export(*, quiet: bool = False, **options: Unpack[ExportOptions]) -> dict[str, Any]:
    """Writes a model, adapter or checkpoint to `output_dir`. Returns what `check_data` measured, or an empty dict."""
    checks = options.get("check_data") is not None
    printed = run_command("export", None, {**options, "json": True if checks else None}, quiet)[0]
    result: dict[str, Any] = json.loads(printed) if checks else {}
    return result


def merge(*, quiet: bool = False, **options: Unpack[MergeOptions]) -> None:
    """Folds the adapter `model` into its base, and writes a whole model to `output_dir`."""
    run_command("merge", None, options, quiet)
