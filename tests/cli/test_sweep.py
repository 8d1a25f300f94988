"""braid sweep: a run for each combination, one report, and the best."""

import json
import os
import signal
import sys

import pytest

from tests.support.clients import upload_hub
from tests.support.oracle import metrics
from tests.support.processes import ending, is_alive, running, wait_until
from tests.support.programs import braid, command, refusal, write_rows
from tests.support.saves import children_of, record_of, result_of, steps_logged


@pytest.fixture
def job(job):
    return {name: job[name] for name in job if name != "learning_rate"} | dict(eval_data=job["data"])


def summary(folder):
    return json.loads((folder / "sweep.json").read_text())


def statuses(folder):
    return [run["status"] for run in summary(folder)["runs"]]


def test_each_combination_is_a_run_and_the_best_is_uploaded(job, tmp_path):
    out = job["output_dir"]
    config = tmp_path / "config.yaml"
    config.write_text("lora_r: 64\nmax_steps: 4\npush_to_hub: true\n")
    with upload_hub(tmp_path / "home", sys.executable) as hub:
        said = braid("sweep", "--over", "lora-r=0,2", config, "--over=learning_rate=3e-3,1e-5", **job, env=hub.env)
    names = [f"learning_rate={rate},lora_r={rank}" for rank in (0, 2) for rate in ("3e-3", "1e-5")]
    losses = {name: metrics(out / name, "eval.jsonl")[-1]["loss"] for name in names}
    best = min(losses, key=losses.get)
    assert {run["folder"]: run["score"] for run in summary(out)["runs"]} == losses and len(set(losses.values())) == 4
    assert said.stdout == f"{out / best}\n" and (out / "best").resolve() == out / best == out / summary(out)["best"]
    assert all(name in (out / "report.html").read_text() for name in names)
    assert list(hub.repositories) == ["me/out"] and hub.repositories["me/out"]["commits"] == 1
    assert hub.repositories["me/out"]["files"]["model.safetensors"] == (out / best / "model.safetensors").read_bytes()

    braid("train", **job | dict(output_dir=tmp_path / "alone"), lora_r=2, learning_rate=3e-3, max_steps=4)
    assert result_of(tmp_path / "alone") == result_of(out / names[2])


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("number", "to_group"), [(signal.SIGTERM, False), (signal.SIGINT, True), (signal.SIGKILL, False)]
)
def test_a_sweep_resumes_as_a_run_does(job, tmp_path, number, to_group):
    out = job["output_dir"]
    job |= dict(over="max_steps=2,150,3", learning_rate=1e-3, eval_steps=0, save_steps=10)
    with running(command("sweep", **job), start_new_session=True) as sweep:
        wait_until(lambda: steps_logged(out / "max_steps=150") > 25)
        processes = children_of(sweep.pid) + record_of(out / "max_steps=150")["pids"]
        (os.killpg if to_group else os.kill)(sweep.pid, number)
        assert ending(sweep)[0] == (-number if number == signal.SIGKILL else 75)
    wait_until(lambda: not any(map(is_alive, processes)), 10)
    assert not (out / "max_steps=3").exists()
    assert number == signal.SIGKILL or statuses(out) == ["finished", "stopped"]

    braid("sweep", **job)
    assert [len(record_of(out / f"max_steps={steps}")["starts"]) for steps in (2, 150, 3)] == [1, 2, 1]
    assert record_of(out / "max_steps=150")["starts"][1]["step"] >= 10
    braid("train", **job | dict(over=None, output_dir=tmp_path / "alone"), max_steps=150)
    assert result_of(tmp_path / "alone") == result_of(out / "best")


@pytest.mark.slow
def test_max_runtime_is_for_the_whole_sweep_and_each_start_gets_further(job):
    job |= dict(over="seed=1,2,3", max_steps=1, max_runtime=0.001)
    for finished in (1, 2):
        braid("sweep", **job, status=75)
        assert statuses(job["output_dir"]) == ["finished"] * finished
    braid("sweep", **job)


def test_a_mistaken_or_shorter_sweep_keeps_the_best_run(job, rows, tmp_path):
    out = job["output_dir"]
    braid("sweep", **job, over="learning_rate=1e-3,1e-6", max_steps=2)
    finished = summary(out)
    assert str(out / "best") in refusal("eval", model=out, data=job["data"])
    refusal("sweep", **job, over="learning_rate=1e-3,1e-6", max_steps=1)
    assert summary(out) == finished
    braid("sweep", **job, over="learning_rate=1e-7", max_steps=2)
    assert statuses(out) == ["finished"] * 3 and (out / "best").resolve() == out / "learning_rate=1e-3"

    job |= dict(eval_data=write_rows(tmp_path / "other.jsonl", rows[:3]))
    assert "evaluated on other rows" in braid("sweep", **job, over="learning_rate=1e-8", max_steps=2).stderr
    assert statuses(out) == ["finished"]


def test_a_run_that_diverges_does_not_end_the_sweep(job):
    out = job["output_dir"]
    said = braid("sweep", **job, over="learning_rate=1e9,1e-3", max_steps=30, status=1)
    assert statuses(out) == ["failed", "finished"] and "1 of 2 runs did not finish" in said.stderr
    assert said.stdout == f"{out}/learning_rate=1e-3\n"


@pytest.mark.slow
def test_the_score_is_that_of_the_exported_weights(job):
    job |= dict(learning_rate=0.3, lr_scheduler_type="constant", max_steps=8, eval_steps=1)
    braid("sweep", **job, over="load_best_model_at_end=false,true")
    last, best = summary(job["output_dir"])["runs"]
    assert best["score"] < last["score"]
    for run in (last, best):
        said = braid("eval", "--json", model=job["output_dir"] / run["folder"], data=job["data"])
        assert run["score"] == pytest.approx(json.loads(said.stdout)["loss"], rel=1e-5)


def test_values_may_be_paths_and_json(job, tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "rows.jsonl").write_text(job["data"].read_text())
    over = [
        f"data={tmp_path}/a/rows.jsonl,{tmp_path}/b/rows.jsonl",
        'model_overrides={"rms_norm_eps": 1e-5, "attention_bias": false}',
    ]
    braid("sweep", **job | dict(data=None), over=over, max_steps=1)
    runs = [record_of(job["output_dir"] / run["folder"])["options"] for run in summary(job["output_dir"])["runs"]]
    assert [run["data"] for run in runs] == [[f"{tmp_path}/{folder}/rows.jsonl"] for folder in "ab"]
    assert runs[0]["model_overrides"] == {"rms_norm_eps": 1e-5, "attention_bias": False}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (dict(), "over is required"),
        (dict(over="lora_r"), "must be OPTION=VALUE,VALUE"),
        (dict(over="lora_rr=1,2"), "the nearest is lora_r"),
        (dict(over="lora_r=1,x"), "must be a whole number"),
        (dict(over="learning_rate=1e-3,0.001"), "the value 0.001 twice"),
        (dict(over=["lora_r=1", "lora-r=2"]), "names lora_r twice"),
        (dict(over="lora_r=1,2", lora_r=4), "also set by --lora-r"),
        (dict(over="task=sft,dpo"), "must be the same"),
        (
            dict(over="lr_scheduler_type=linear,constant", warmup_steps=2),
            "=constant: lr_scheduler_type constant has no",
        ),
        (dict(over="lora_r=1,2", eval_data=None), "needs eval_data or val_split"),
        (dict(over="lora_r=1,2", nnodes=2), "on one node"),
    ],
)
def test_a_mistake_is_refused_before_the_first_run(job, options, cause):
    assert cause in refusal("sweep", **job | options)
    assert not job["output_dir"].exists()


@pytest.mark.parametrize("name", ["sweep.json", "best", "report.html"])
def test_a_users_file_is_not_replaced(job, name):
    job["output_dir"].mkdir()
    (job["output_dir"] / name).write_text("mine")
    assert f"already holds {name}" in refusal("sweep", **job, over="lora_r=1,2")
    assert [path.read_text() for path in job["output_dir"].iterdir()] == ["mine"]
