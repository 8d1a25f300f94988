"""report_to: what a real MLflow server on loopback, and W&B's offline folder, hold after a run."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import urllib.request
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.support.clients import WandbServer, dead_port, local_only
from tests.support.models import make_text_model
from tests.support.oracle import metrics
from tests.support.processes import ending, free_port, is_alive, running, wait_until
from tests.support.programs import braid, command, environment_with, refusal, write_rows
from tests.support.saves import at_point, kill_job, record_of, result_of, steps_logged, undisturbed

SECRET = "sk-in-a-command"
BOTH = ["mlflow", "wandb"]


def trackers_program(name):
    return Path(os.environ["BRAID_TRACKERS"], "bin", name)


class MlflowServer:
    """Runs the server, and reads it through its REST API."""

    def __init__(self, folder, variables):
        self.url = f"http://127.0.0.1:{free_port()}"
        words = [trackers_program("mlflow"), "server", "--host", "127.0.0.1", "--port", self.url.split(":")[2]]
        words += ["--workers", "1", "--backend-store-uri", f"sqlite:///{folder}/runs.db"]
        variables = environment_with(variables | dict(MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false"))
        with (folder / "server.log").open("w") as log:
            self.process = subprocess.Popen(
                words, cwd=folder, env=variables, stdout=log, stderr=log, start_new_session=True
            )

    def is_up(self):
        assert self.process.poll() is None
        with suppress(OSError):
            return self.ask("experiments/get", experiment_id=0)

    def signal(self, number):
        os.killpg(self.process.pid, number)

    def fetch(self, path, body=None):
        request = urllib.request.Request(f"{self.url}/{path}", body, {"Content-Type": "application/json"})
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as reply:
            return json.load(reply)

    def ask(self, call, **query):
        return self.fetch(f"api/2.0/mlflow/{call}?{urlencode(query)}")

    def runs(self, experiment):
        found = self.fetch("api/2.0/mlflow/experiments/search", json.dumps({"max_results": 100}).encode())
        ids = [one["experiment_id"] for one in found["experiments"] if one["name"] == experiment]
        return self.fetch("api/2.0/mlflow/runs/search", json.dumps({"experiment_ids": ids}).encode()).get("runs", [])

    def history(self, run):
        history = {}
        for key in (metric["key"] for metric in run["data"].get("metrics", [])):
            points = self.ask("metrics/get-history", run_id=run["info"]["run_id"], metric_key=key, max_results=25000)
            history[key] = sorted((int(point.get("step", 0)), point["value"]) for point in points["metrics"])
        return history

    def steps(self, experiment):
        return [step for run in self.runs(experiment) for step, _ in self.history(run).get("train/loss", [])]


@pytest.fixture(scope="module")
def offline(tmp_path_factory):
    with local_only(tmp_path_factory.mktemp("home")) as variables:
        yield variables


@pytest.fixture(scope="module")
def server(tmp_path_factory, offline):
    started = MlflowServer(tmp_path_factory.mktemp("mlflow"), offline)
    try:
        wait_until(started.is_up, 300)
        yield started
    finally:
        started.signal(signal.SIGKILL)
        started.process.wait()


@pytest.fixture
def env(offline, server, tmp_path):
    """Each test has an experiment of its own, named after its folder."""
    own = dict(MLFLOW_TRACKING_URI=server.url, MLFLOW_EXPERIMENT_NAME=tmp_path.name)
    return offline | own | dict(BRAID_PYTHON=trackers_program("python"))


@pytest.fixture
def text_job(tmp_path):
    data = write_rows(tmp_path / "rows.jsonl", [{"question": "city " * i, "answer": "the <b>"} for i in range(1, 4)])
    return dict(
        model=make_text_model(tmp_path / "model"), data=data, eval_data=data, output_dir=tmp_path / "out", max_steps=12,
        eval_steps=2, eval_on_start=True, eval_generation_config={"max_tokens": 3}, save_steps=4, learning_rate=1e-3,
        reward=f"exec:while read -r _; do echo 0.5; done # {SECRET}",
    )  # fmt: skip


def tensorboard_history(folder):
    events = EventAccumulator(str(folder), {"scalars": 0}).Reload()
    return {tag: [(point.step, point.value) for point in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def assert_same_history(history, folder):
    """Each step is there once. A step that was trained twice has the same values, apart from time and memory."""
    expected = tensorboard_history(folder)
    assert history.keys() == expected.keys() and "train/loss" in expected
    for name, points in expected.items():
        assert [step for step, _ in history[name]] == [step for step, _ in points], name
        if "second" not in name and "memory" not in name:
            assert [value for _, value in history[name]] == pytest.approx([value for _, value in points], rel=1e-6)


def wandb_run(folder, variables):
    (file,) = folder.glob("wandb/offline-run-*/*.wandb")
    words = [trackers_program("python"), Path(__file__).with_name("read_wandb.py"), file]
    return json.loads(subprocess.check_output(words, env=environment_with(variables))) | dict(folder=file.parent)


def by_metric(wandb_history):
    history = defaultdict(list)
    for row in wandb_history:
        for name in row:
            if name.startswith(("train/", "eval/")):
                history[name].append((row["_step"], row[name]))
    return history


def answers_by_step(folder):
    answers = defaultdict(list)
    for line in metrics(folder, "samples.jsonl"):
        answers[line["step"]].append([line["prompt"], line["answer"]])
    return answers


def descendants(pid):
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            found += map(int, listing.read_text().split())
    return found + [below for child in found for below in descendants(child)]


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [1, 2])
def test_each_step_is_there_once_after_a_kill_and_a_resume(text_job, server, env, tmp_path, ranks):
    out = text_job["output_dir"]
    tracked = text_job | dict(report_to=BOTH, run_name='it\'s "mine" $HOME', ranks=ranks)
    # The run waits after step 7, so that the trackers are ahead of its checkpoint of step 4.
    pause = at_point("step ended", "hang", tmp_path / "paused", 7)
    with running(command("train", **tracked), env | pause, start_new_session=True) as launcher:
        wait_until(lambda: 6 in server.steps(tmp_path.name) and list(out.glob("wandb/offline-run-*")))
        processes = descendants(launcher.pid)
        kill_job(launcher)
    wait_until(lambda: not any(map(is_alive, processes)), 30)
    said = braid("train", **tracked, env=env).stderr
    assert "Resuming after step 4" in said and "warning" not in said

    (run,) = server.runs(tmp_path.name)
    assert (run["info"]["run_name"], run["info"]["status"]) == (tracked["run_name"], "FINISHED")
    assert_same_history(server.history(run), out)
    params = {param["key"]: param["value"] for param in run["data"]["params"]}
    assert (params["learning_rate"], params["model"], params["reward"]) == ("0.001", "model", '["exec:..."]')
    assert SECRET not in json.dumps(run) and str(tmp_path) not in json.dumps(run)
    for step, answers in answers_by_step(out).items():
        query = urlencode(dict(run_id=run["info"]["run_id"], path=f"samples/step-{step:06}.json"))
        assert [row[:2] for row in server.fetch(f"get-artifact?{query}")["data"]] == answers

    held = wandb_run(out, env)
    assert (held["id"], held["name"]) == (record_of(out)["tracker_id"], tracked["run_name"])
    assert (held["exit_code"], held["config"]["learning_rate"], held["config"]["reward"]) == (0, 1e-3, ["exec:..."])
    assert_same_history(by_metric(held["history"]), out)
    tables = {row["_step"]: row["samples.path"] for row in held["history"] if "samples.path" in row}
    tables = {step: json.loads((held["folder"] / "files" / path).read_text()) for step, path in tables.items()}
    assert {step: [row[:2] for row in table["data"]] for step, table in tables.items()} == answers_by_step(out)
    assert len(tables) == 7
    assert not any(SECRET.encode() in path.read_bytes() for path in held["folder"].rglob("*") if path.is_file())


@pytest.mark.slow
def test_wandb_resumes_online_after_the_last_step_that_its_server_has(job, offline, tmp_path):
    job |= dict(eval_data=job["data"], eval_steps=2, save_steps=4, max_steps=12, report_to="wandb")
    with WandbServer() as stand_in:
        online = dict(WANDB_MODE="online", WANDB_BASE_URL=stand_in.url, WANDB_API_KEY="k" * 40)
        variables = offline | online | dict(BRAID_PYTHON=trackers_program("python"))
        pause = at_point("step ended", "hang", tmp_path / "paused", 7)
        with running(command("train", **job), variables | pause, start_new_session=True) as launcher:
            wait_until(lambda: len(stand_in.history()) == 6, 60)
            processes = descendants(launcher.pid)
            kill_job(launcher)
        wait_until(lambda: not any(map(is_alive, processes)), 30)
        said = braid("train", **job, env=variables).stderr
        stand_in.shutdown()
    assert "Resuming after step 4" in said and "warning" not in said
    assert list(stand_in.runs) == [record_of(job["output_dir"])["tracker_id"]]
    assert_same_history(by_metric(stand_in.history()), job["output_dir"])


@pytest.mark.slow
def test_a_finished_run_is_reported_later_extended_and_replaced(job, server, env, tmp_path):
    out = job["output_dir"]
    braid("train", **job, max_steps=130)
    for _ in range(2):
        assert "already finished" in braid("train", **job, max_steps=130, report_to="mlflow", env=env).stderr
    braid("train", **job, max_steps=135, report_to="mlflow", env=env)
    (run,) = server.runs(tmp_path.name)
    assert run["info"]["run_name"] == "out" and {"key": "braid.max_steps", "value": "135"} in run["data"]["tags"]
    assert_same_history(server.history(run), out)

    braid("train", **job, max_steps=2, seed=1, overwrite_output_dir=True, report_to="mlflow", env=env)
    (new,) = [other for other in server.runs(tmp_path.name) if other["info"] != run["info"]]
    assert_same_history(server.history(new), out)


@pytest.mark.slow
def test_a_server_that_freezes_holds_up_no_step_and_then_gets_them_all(job, server, env, tmp_path):
    out = job["output_dir"]
    words = command("train", **job, max_steps=10**6, save_steps=0, report_to="mlflow")
    with running(words, env | dict(MLFLOW_HTTP_REQUEST_TIMEOUT=2)) as run:
        wait_until(lambda: server.steps(tmp_path.name))
        server.signal(signal.SIGSTOP)
        try:
            assert any("Training continues, and mlflow is tried again" in line for line in run.stderr)
            before = steps_logged(out)
            wait_until(lambda: steps_logged(out) > before + 20)
            # Training pauses, or it would outrun the server. The tracker's process goes on.
            os.kill(worker := record_of(out)["pids"][0], signal.SIGSTOP)
        finally:
            server.signal(signal.SIGCONT)
        wait_until(lambda: steps_logged(out) - 1 in server.steps(tmp_path.name))
        os.kill(worker, signal.SIGCONT)
        # Slurm signals every process of a job.
        for process in [run.pid, *descendants(run.pid)]:
            os.kill(process, signal.SIGTERM)
        assert ending(run)[0] == 75
    (stopped,) = server.runs(tmp_path.name)
    assert stopped["info"]["status"] == "KILLED"
    assert_same_history(server.history(stopped), out)


@pytest.mark.slow
@pytest.mark.parametrize("accepts", [False, True])
def test_trackers_that_are_down_fail_nothing(job, server, env, tmp_path, accepts):
    with dead_port(accepts) as nowhere:
        down = dict(MLFLOW_TRACKING_URI=nowhere, WANDB_MODE="online", WANDB_BASE_URL=nowhere, WANDB_API_KEY="k" * 40)
        said = braid("train", **job, report_to=BOTH, report_timeout=3, env=env | down).stderr
        assert time.time() - (job["output_dir"] / "run.json").stat().st_mtime < 15
    assert "mlflow may lack the last steps" in said and "wandb may lack the last steps" in said
    assert result_of(job["output_dir"]) == undisturbed(job)
    braid("train", **job, report_to="mlflow", env=env)
    assert server.steps(tmp_path.name) == list(range(1, 10))


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_run_that_diverges_is_marked_as_failed(job, server, env, tmp_path, ranks):
    braid("train", **job | dict(learning_rate=1e9, ranks=ranks), max_steps=200, report_to="mlflow", status=1, env=env)
    assert [run["info"]["status"] for run in server.runs(tmp_path.name)] == ["FAILED"]


@pytest.mark.slow
def test_the_loss_of_each_source_is_named_without_its_path(job, server, env, tmp_path):
    copy = shutil.copy(job["data"], tmp_path)
    braid("train", **job | dict(data=[job["data"], copy]), report_to="mlflow", env=env)
    (run,) = server.runs(tmp_path.name)
    names = [name for name in server.history(run) if "by_source" in name]
    assert len(names) == 2 and all(re.fullmatch(r"train/loss_by_source/rows.jsonl-\w{8}", name) for name in names)


@pytest.mark.slow
def test_a_run_that_starts_over_with_a_mended_reward_is_a_new_run(text_job, server, env, tmp_path):
    reward = tmp_path / "reward.py"
    options = {name: text_job[name] for name in ("model", "data", "output_dir")}
    options |= dict(task="grpo", reward=f"{reward}:score", max_steps=2, max_completion_length=3, report_to="mlflow")
    for value, status in [("0", 1), ("i % 2", 0)]:
        reward.write_text(f"def score(completions, **_): return [{value} for i in range(len(completions))]")
        braid("train", **options, status=status, env=env)
    runs = {run["info"]["status"]: server.history(run) for run in server.runs(tmp_path.name)}
    assert runs["FAILED"]["train/reward"] == [(1, 0), (2, 0)]
    assert_same_history(runs["FINISHED"], options["output_dir"])


def with_mlflow_module(source, folder):
    (folder / "mlflow.py").write_text(source)
    return dict(BRAID_PYTHON=sys.executable, PYTHONPATH=folder)


@pytest.mark.parametrize("fault", ["time.sleep(600)", "os._exit(3)"])
def test_a_client_that_hangs_or_dies_changes_nothing(job, tmp_path, fault):
    source = "import os, sys, time\nsys.modules['mlflow.entities'] = sys.modules[__name__]\nParam = RunTag = None\n"
    variables = with_mlflow_module(f"{source}def MlflowClient(): {fault}", tmp_path)
    said = braid("train", **job, report_to="mlflow", report_timeout=0.2, env=variables).stderr
    assert "mlflow may lack the last steps" in said or "Training continues without mlflow" in said
    assert result_of(job["output_dir"]) == undisturbed(job)
    # The options are no part of the run's identity.
    assert "already finished" in braid("train", **job).stderr


def test_a_missing_client_is_an_error_before_training(job, tmp_path):
    # A folder of W&B's runs is not its package.
    (tmp_path / "wandb").mkdir()
    bare = tmp_path / "python"
    bare.write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    bare.chmod(0o755)
    said = refusal("train", **job, report_to="wandb", env=dict(BRAID_PYTHON=bare), cwd=tmp_path)
    assert "wandb cannot be imported" in said and "pip install wandb" in said
    assert steps_logged(job["output_dir"]) == 0


def test_tensorboard_needs_no_python(job):
    said = braid("train", **job, report_to="all,tensorboard", run_name="x", env=dict(BRAID_PYTHON="none")).stderr
    assert "run_name has no effect" in said and "tracker_id" not in record_of(job["output_dir"])
