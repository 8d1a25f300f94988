"""Copies a run's logs to MLflow and W&B, for trackers.cpp.

Each tracker has a thread that follows the log files, so training never waits for one, and nothing queues in memory.
After any failure the thread connects again, asks the tracker for its last step, and goes on from there.
"""

import itertools
import json
import os
import re
import shutil
import signal
import sys
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Line = dict[str, Any]

POLL_SECONDS = 1
QUIET_SECONDS = 3
LONGEST_RETRY_SECONDS = 30
STEPS_IN_A_BATCH = 50
SAMPLE_COLUMNS = ("prompt", "answer", "reference", "reward", "exact_match", "finish_reason")
# Every step has this metric, so its history tells which steps a tracker has.
MARKER = "train/learning_rate"


def say(text: str) -> None:
    # On a terminal, the line replaces the progress bar, which the next step draws again.
    sys.stderr.write(("\r\033[K" if sys.stderr.isatty() else "") + text + "\n")


@dataclass
class Run:
    id: str
    name: str
    config: Line
    starts: list[Line]
    folder: Path
    descriptor: int  # of the folder, which may be moved
    status: str = "running"
    last_step: int = -1  # once the run has ended, the last step that is complete
    ended: threading.Event = field(default_factory=threading.Event)


@dataclass
class Step:
    number: int
    time: float
    metrics: dict[str, float]
    samples: list[Line]

    def table(self) -> Line:
        columns = [name for name in SAMPLE_COLUMNS if any(name in sample for sample in self.samples)]
        return {"columns": columns, "data": [[sample.get(name) for name in columns] for sample in self.samples]}


class Log:
    """A JSONL log that is still being written, and may not exist yet."""

    def __init__(self, run: Run, name: str) -> None:
        self.run, self.name, self.offset = run, name, 0

    def take(self, last_step: float, limit: int = sys.maxsize) -> list[Line]:
        """Returns the next whole lines, up to that step."""
        lines: list[Line] = []
        with suppress(FileNotFoundError), os.fdopen(os.open(self.name, 0, dir_fd=self.run.descriptor), "rb") as file:
            file.seek(self.offset)
            for text in itertools.islice(file, limit):
                if not text.endswith(b"\n") or (line := json.loads(text))["step"] > last_step:
                    break
                self.offset += len(text)
                lines.append(line)
        return lines


def without_folders(name: str) -> str:
    """A data source's loss is named after its path, which is private, and which MLflow would refuse as a name."""
    if "/" not in name and name.strip("."):
        return name
    return f"{Path(name).name}-{zlib.crc32(name.encode()):08x}"


def metrics_of(line: Line, prefix: str) -> dict[str, float]:
    """Names a line's metrics as the TensorBoard events do."""
    metrics = {}
    for key, value in line.items():
        name = without_folders(key)
        if isinstance(value, dict):
            metrics.update(metrics_of(value, f"{prefix}{name}/"))
        elif type(value) in (int, float) and name != "step":
            metrics[prefix + name] = value
    if "tokens" in line and line.get("step_seconds"):
        metrics[prefix + "tokens_per_second"] = line["tokens"] / line["step_seconds"]
    return metrics


def follow(run: Run) -> Iterator[list[Step]]:
    """Yields the run's steps in batches, from the first, until the run has ended.

    W&B cannot add to a step later, so a step is held back until its evaluation is sure to be logged. That is when the
    next step is logged, or the run ends.
    """
    training, evaluations, samples = (Log(run, name) for name in ("metrics.jsonl", "eval.jsonl", "samples.jsonl"))
    start_times = {start["step"]: start["time"] for start in run.starts}
    clock = run.starts[0]["time"]
    waiting: list[Line] = [{"step": 0}]
    while True:
        has_ended = run.ended.is_set()
        new_lines = training.take(float("inf"), STEPS_IN_A_BATCH)
        waiting += new_lines
        is_last_batch = has_ended and not new_lines
        complete = [line for line in waiting if line["step"] <= run.last_step] if is_last_batch else waiting[:-1]
        waiting = waiting[-1:]
        steps = []
        for line in complete:
            number = line["step"]
            # The logs have no timestamps. These are the same at each attempt, so MLflow drops a repeated request.
            clock = start_times.get(number - 1, clock) + line.get("step_seconds", 0)
            metrics = {}
            for evaluation in evaluations.take(number):
                metrics.update(metrics_of(evaluation, "eval/"))
            steps.append(Step(number, clock, metrics | metrics_of(line, "train/"), samples.take(number)))
        yield [step for step in steps if step.metrics]
        if is_last_batch:
            return
        if len(new_lines) < STEPS_IN_A_BATCH:
            run.ended.wait(POLL_SECONDS)


class Mlflow:
    STATUSES = {"finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}

    def __init__(self, run: Run) -> None:
        import mlflow
        from mlflow.entities import Param, RunTag

        self.client = mlflow.MlflowClient()
        found = self.find_or_create(run)
        self.id = found.info.run_id
        self.place = f"run {self.id} of experiment {found.info.experiment_id}"
        self.client.update_run(self.id, status="RUNNING", name=run.name)
        held = found.data.params
        config = {name: value if isinstance(value, str) else json.dumps(value) for name, value in run.config.items()}
        config = {name: value[:6000] for name, value in config.items()}
        # A parameter cannot change, and a resumed run may have more steps or another layout.
        changed = {f"braid.{name}": value for name, value in config.items() if held.get(name, value) != value}
        stale = {f"braid.{name}" for name in config} & found.data.tags.keys() - changed.keys()
        self.client.log_batch(
            self.id,
            params=[Param(name, value) for name, value in config.items() if name not in held],
            tags=[RunTag(*tag) for tag in changed.items()],
            synchronous=True,
        )
        for name in stale:
            self.client.delete_tag(self.id, name)
        self.last_step = max((metric.step for metric in self.client.get_metric_history(self.id, MARKER)), default=-1)

    def find_or_create(self, run: Run) -> Any:
        experiment = os.environ.get("MLFLOW_EXPERIMENT_ID") or "0"
        if name := os.environ.get("MLFLOW_EXPERIMENT_NAME"):
            known = self.client.get_experiment_by_name(name)
            experiment = known.experiment_id if known else self.client.create_experiment(name)
        if found := self.client.search_runs([experiment], f"tags.`braid.id` = '{run.id}'", order_by=["run_id"]):
            return found[0]
        tags = {"braid.id": run.id}
        if parent := os.environ.get("MLFLOW_RUN_ID"):
            tags["mlflow.parentRunId"] = parent
        return self.client.create_run(experiment, run.starts[0]["time"] * 1000, tags, run.name)

    def send(self, steps: list[Step]) -> None:
        from mlflow.entities import Metric

        metrics = []
        # A step's marker goes last, so that the tracker never has it without the rest.
        for step in steps:
            if step.samples:
                self.client.log_dict(self.id, step.table(), f"samples/step-{step.number:06}.json")
            for name in sorted(step.metrics, key=MARKER.__eq__):
                allowed_name = re.sub(r"[^\w./ -]", "_", name)[:250]
                metrics.append(Metric(allowed_name, step.metrics[name], round(step.time * 1000), step.number))
        self.client.log_batch(self.id, metrics, synchronous=True)

    def end(self, status: str) -> None:
        self.client.set_terminated(self.id, self.STATUSES[status])


class Wandb:
    def __init__(self, run: Run) -> None:
        import wandb

        # This ends what a failed attempt has left.
        wandb.teardown(exit_code=1)
        # W&B would otherwise record this script, its paths and its packages, as if they were the run's.
        settings = wandb.Settings(
            console="off",
            save_code=False,
            disable_git=True,
            x_disable_meta=True,
            x_save_requirements=False,
        )
        self.run = wandb.init(
            id=run.id,
            resume="allow",
            name=run.name,
            project=os.environ.get("WANDB_PROJECT") or "braid",
            dir=os.environ.get("WANDB_DIR") or run.folder,
            settings=settings,
        )
        self.run.config.update(run.config, allow_val_change=True)
        if self.run.offline:
            self.replace_offline_folders(run)
        else:
            self.place, self.last_step = self.run.url or "nothing, since WANDB_MODE is disabled", self.run.step - 1

    def replace_offline_folders(self, run: Run) -> None:
        """An offline run cannot be resumed, and a kill may have cut its file short. The new folder gets every step."""
        folder = Path(self.run.dir).parent
        self.place, self.last_step = str(folder), -1
        for earlier in folder.parent.glob(f"offline-run-*-{run.id}*"):
            if earlier != folder:
                shutil.rmtree(earlier, ignore_errors=True)

    def send(self, steps: list[Step]) -> None:
        import wandb

        for step in steps:
            samples = {"samples": wandb.Table(**step.table())} if step.samples else {}
            self.run.log(step.metrics | samples, step=step.number, commit=True)

    def end(self, status: str) -> None:
        import wandb

        if status == "stopped":
            self.run.mark_preempting()
        self.run.finish(exit_code=0 if status == "finished" else 1)
        wandb.teardown()


class Reporter(threading.Thread):
    def __init__(self, name: str, run: Run) -> None:
        super().__init__(name=name, daemon=True)
        self.reported = run
        self.problem = ""

    def run(self) -> None:
        for attempt in itertools.count():
            try:
                return self.report(self.reported)
            except Exception as error:
                problem = str(error).strip().partition("\n")[0] or type(error).__name__
                if not self.problem:
                    say(f"warning: {self.name}: {problem}\nTraining continues, and {self.name} is tried again.")
                self.problem = problem
            # The run's end cuts one pause short, since little time is left then.
            pause = time.sleep if self.reported.ended.is_set() else self.reported.ended.wait
            pause(min(2**attempt, LONGEST_RETRY_SECONDS))

    def report(self, run: Run) -> None:
        tracker = Mlflow(run) if self.name == "mlflow" else Wandb(run)
        if not self.problem:
            say(f"Reporting to {self.name}: {tracker.place}.")
        for steps in follow(run):
            if new_steps := [step for step in steps if step.number > tracker.last_step]:
                tracker.send(new_steps)
                if self.problem:
                    say(f"Reporting to {self.name} again: {tracker.place}.")
                self.problem = ""
        tracker.end(run.status)


reporters: list[Reporter] = []


def load() -> None:
    # A job scheduler signals all of a job's processes. This one has to outlast the run's save, and ends with the run.
    for number in (signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    if "wandb" in sys.modules and os.environ.pop("WANDB_RUN_ID", "") != "":
        say("warning: WANDB_RUN_ID is ignored, since Braid keeps the run's id in run.json")
    # The client's own retries would hide a failure for minutes.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    # W&B still shows its warnings and errors.
    os.environ.setdefault("WANDB_SHOW_INFO", "false")


def start(trackers: list[str], folder: str, **fields: Any) -> None:
    run = Run(folder=Path(folder), descriptor=os.open(folder, os.O_RDONLY), **fields)
    for name in trackers:
        reporters.append(Reporter(name, run))
        reporters[-1].start()


def end(status: str, last_step: int, seconds: float) -> Line:
    """Waits for the trackers, and returns the problems of those that are not done."""
    run = reporters[0].reported
    run.status, run.last_step = status, last_step
    run.ended.set()
    deadline = time.monotonic() + seconds
    for reporter in reporters:
        reporter.join(max(0, min(QUIET_SECONDS, deadline - time.monotonic())))
        if reporter.is_alive() and (left := deadline - time.monotonic()) > QUIET_SECONDS:
            say(f"Waiting up to {left:.0f} s for {reporter.name} to take the last steps (report_timeout).")
        reporter.join(max(0, deadline - time.monotonic()))
    return {"behind": {reporter.name: reporter.problem for reporter in reporters if reporter.is_alive()}}
