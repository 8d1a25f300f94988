"""The Python functions that run a command, against the command line."""

import asyncio
import functools
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import types

import datasets
import numpy
import pandas
import pytest
import torch

import braid
from braid import _callables
from tests.support import programs
from tests.support.callers import child_pids, start_python
from tests.support.models import make_text_model
from tests.support.oracle import column, metrics
from tests.support.processes import ending, is_alive, wait_until
from tests.support.saves import result_of, undisturbed

QUESTIONS = [{"question": f"What is {n} and {n}? «{n}»", "answer": str(2 * n)} for n in range(4)]


@pytest.fixture(scope="module")
def text_model(tmp_path_factory):
    return make_text_model(tmp_path_factory.mktemp("text"))


@pytest.fixture
def grpo(text_model, tmp_path):
    job = dict(model=text_model, data=QUESTIONS, output_dir=tmp_path / "out", task="grpo", learning_rate=1e-3)
    return job | dict(num_generations=4, max_completion_length=6, global_batch_size=2, max_steps=3)


def lengths(completions):
    return [len(completion[0]["content"]) for completion in completions]


def test_the_types_are_those_of_the_option_table():
    assert programs.braid("python-types").stdout == (programs.ROOT / "python/braid/options.py").read_text()


def test_a_type_checker_knows_every_option(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import braid\n"
        "braid.train(model='m', data=[{'text': 't'}], lora_r=16, reward=[len, 'json'], task='grpo').metrics[0]\n"
        "braid.train(lora_rank=16)\n"
        "braid.Session(zero='three')\n"
        "braid.Session(max_steps=3)\n"
    )
    words = [sys.executable, "-m", "mypy", "--cache-dir", tmp_path / "cache", script]
    said = subprocess.run(words, cwd=programs.ROOT, capture_output=True, text=True).stdout
    assert [line.split(":")[1] for line in said.splitlines() if ": error: " in line] == ["3", "4", "5"], said


@pytest.mark.parametrize("ranks", [1, 2])
def test_train_gives_the_result_of_the_command(job, rows, ranks, capsys):
    job |= dict(max_steps=4, lora_r=4, lora_target_modules=["q_proj", "v_proj"], shuffle=False, ranks=ranks)
    expected, steps = undisturbed(job | dict(eval_data=job["data"])), []
    run = braid.train(**job | dict(data=rows, eval_data=rows), on_step=steps.append)
    assert result_of(run.output_dir) == expected and run.finished
    assert steps == run.metrics == metrics(job["output_dir"]) and column(run.evaluations, "step") == [3, 4]
    assert "4/4" in capsys.readouterr().err
    # The rows are in another temporary file now.
    assert braid.train(**job | dict(data=rows, eval_data=rows), on_step=steps.append, quiet=True) == run
    assert len(steps) == 4 and re.fullmatch("This run has already finished.*\n", capsys.readouterr().err)


def test_keywords_override_a_config_file(job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.yaml").write_text("output_dir: from-file\nmax_steps: 9\n")
    run = braid.train("job.yaml", **job | dict(output_dir=None), max_steps=numpy.int64(2))
    assert run.output_dir == tmp_path / "from-file" and len(run.metrics) == 2


def test_every_kind_of_table_gives_the_loss_of_the_file(text_model, tmp_path):
    rows = [QUESTIONS[0] | dict(system="Add."), *QUESTIONS[1:]]
    file = programs.write_rows(tmp_path / "rows.jsonl", rows)
    expected = json.loads(programs.braid("eval", model=text_model, data=file, json=True).stdout)
    frame = pandas.DataFrame(rows, index=[9, 3, 3, 1])
    tables = [
        file,
        tuple(rows),
        frame,
        frame.convert_dtypes(),
        frame.to_dict("records"),
        datasets.Dataset.from_list(rows),
    ]
    for data in tables:
        assert braid.evaluate(model=text_model, data=data) == expected
    mixed = braid.evaluate(model=text_model, data=[rows[:1], frame[1:]], per_row=True)
    assert mixed["loss"] == expected["loss"]
    assert column(mixed["rows"], "origin") == ["data[0][0]", "data[1][0]", "data[1][1]", "data[1][2]"]


def test_a_frames_cells_are_trained_as_it_shows_them(text_model):
    frame = pandas.DataFrame(dict(question=["a", "b"], count=[3, None], price=numpy.float32([19.99, 2])))
    frame["day"] = pandas.to_datetime(["2024-01-02", "2024-03-04"])
    frame["month"], frame["wait"] = frame.day.dt.to_period("M"), frame.day - frame.day.min()
    template = "{{ count }} {{ price }} {{ day }} {{ month }} {{ wait }}"
    (row,) = braid.generate(model=text_model, data=frame, answer_template=template, max_samples=1, max_tokens=1)
    assert row["reference"] == "3 19.99 2024-01-02 2024-01 0 days"


def test_a_class_label_is_its_name_as_an_answer_and_its_index_elsewhere(text_model, tmp_path):
    labelled = datasets.Dataset.from_dict(dict(text=["Great", "Awful", "So so"], label=[1, 0, -1]))
    labelled = labelled.cast_column("label", datasets.ClassLabel(names=["bad", "good"]))
    labelled.to_parquet(tmp_path / "rows.parquet")
    labelled.save_to_disk(tmp_path / "saved")
    for data in (labelled, labelled.with_format("pandas"), tmp_path / "rows.parquet", tmp_path / "saved"):
        options = dict(model=text_model, data=data, max_tokens=1, max_samples=2)
        named = braid.generate(**options, columns=dict(text="question", label="answer"))
        assert column(named, "reference") == ["good", "bad"]
        indexed = braid.generate(**options, columns=dict(text="question"), answer_template="{{ 'ny'[label] }}")
        assert column(indexed, "reference") == ["y", "n"]
        with pytest.raises(braid.InputError, match="answer"):
            braid.evaluate(model=text_model, data=data, columns=dict(text="question", label="answer"))


def test_changed_rows_are_named_as_the_reason_for_another_run(job, rows):
    braid.train(**job | dict(data=rows), max_steps=1)
    with pytest.raises(braid.InputError, match="the rows of data have changed(.|\n)* overwrite_output_dir"):
        braid.train(**job | dict(data=rows[1:]), max_steps=1)


def test_tensors_in_rows_are_lists(tiny_model, rows):
    tensors = datasets.Dataset.from_list(rows).with_format("torch")
    assert braid.evaluate(model=tiny_model, data=tensors) == braid.evaluate(model=tiny_model, data=rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(data=[QUESTIONS[0], {"question": "Why?"}]), r"^data\[1\]: "),
        (dict(data=[QUESTIONS[0], "text"]), r"data\[1\] must be a dict"),
        (dict(data=[dict(input_ids=[1, 2], weights=[0, 0.5])]), "Only a Session"),
        (dict(data=[dict(text="a", size=float("inf"))]), r"data\[0\]: column size"),
        (dict(data=[]), "data has no rows"),
        (dict(data=iter(QUESTIONS)), "must be a list of dicts"),
        (dict(data=datasets.DatasetDict(train=datasets.Dataset.from_list(QUESTIONS))), "dict of train.*one split"),
        (dict(data=pandas.DataFrame([[1, 2]], columns=["text", "text"])), "two columns called text"),
        (dict(data="missing.jsonl"), "missing.jsonl"),
        (dict(learning_rte=1), "learning.rate"),
        (dict(learning_rate=[1e-3, 1e-4]), "learning_rate takes one value"),
        (dict(lora_r=-1), "lora_r must be at least 0"),
        (dict(lora_r=True), "lora_r must be a whole number"),
        (dict(model=torch.nn.Linear(1, 1)), "model cannot take a value of type Linear"),
        (dict(system_prompt="a\0b"), "null byte"),
        (dict(system_prompt="a" * 200_000), "128 KiB"),
        (dict(on_step=3), "on_step must be a function"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_raises_its_message_and_leaves_nothing(text_model, tmp_path, monkeypatch, options, message):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(braid.InputError, match=message):
        braid.train(**dict(model=text_model, data=QUESTIONS, output_dir=tmp_path / "out") | options)
    assert not list(tmp_path.iterdir())


def test_a_failed_run_raises_its_message(job):
    with pytest.raises(braid.RunError, match="not finite"):
        braid.train(**job | dict(learning_rate=1e9), max_grad_norm=0, max_steps=50, ranks=2)


@pytest.mark.parametrize("text", ["--help", "[a,b]", "~/x.yaml", "two\nlines 'quoted' $HOME", '"quoted"', "{}", ""])
def test_text_stays_text(text_model, text):
    options = dict(model=text_model, max_tokens=1)
    chat = [{"role": "system", "content": text}, {"role": "user", "content": "Hello"}]
    (as_option,) = braid.generate(**options, data=[{"messages": chat[1:]}], system_prompt=text)
    (in_row,) = braid.generate(**options, data=[{"messages": chat}])
    assert as_option | dict(messages=None) == in_row | dict(messages=None)


def test_an_item_of_a_list_stays_text(text_model):
    options = dict(model=text_model, prompt="Hello", max_tokens=12)
    answer = braid.generate(**options)
    assert answer + "\n" == programs.braid("generate", **options).stdout
    assert braid.generate(**options, stop=[f"[{answer[2:4]}]", "[]", "--seed"]) == answer
    assert braid.generate(**options, stop=["--seed", answer[2:4]]) == answer.partition(answer[2:4])[0]


def test_plan_export_and_merge_return_what_the_commands_print(text_model, tmp_path):
    options = dict(model=text_model, hardware="8xH100", max_length=128)
    assert braid.plan(**options) == json.loads(programs.braid("plan", **options, json=True).stdout)
    assert not braid.plan(model=text_model, data=QUESTIONS, memory_limit="1MiB")["fits"]
    check = braid.export(model=text_model, format="gguf", type="q8_0", output_dir=tmp_path / "a", check_data=QUESTIONS)
    assert check["loss_before"] == pytest.approx(braid.evaluate(model=text_model, data=QUESTIONS)["loss"], rel=1e-5)
    assert braid.export(model=text_model, output_dir=tmp_path / "b") == {}
    assert (tmp_path / "b" / "model.safetensors").exists()
    run = braid.train(model=text_model, data=QUESTIONS, lora_r=2, learning_rate=0.01, output_dir=tmp_path / "adapter")
    braid.merge(model=run.output_dir, output_dir=tmp_path / "merged")
    apart, merged = (braid.evaluate(model=tmp_path / name, data=QUESTIONS)["loss"] for name in ("adapter", "merged"))
    assert merged == pytest.approx(apart, rel=1e-5) and merged < check["loss_before"]


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_closure_is_a_reward_as_a_file_is(grpo, tmp_path, monkeypatch, ranks):
    file = tmp_path / "rewards.py"
    file.write_text("def length(completions, **_): return [len(c[0]['content']) for c in completions]")
    expected = braid.train(**grpo | dict(output_dir=tmp_path / "file"), reward=f"{file}:length", ranks=ranks)
    seen = []

    def length(completions, answer, trainer_state, log_metric, log_extra, **_):
        assert threading.current_thread() is threading.main_thread()
        seen.extend((trainer_state.global_step, one) for one in answer)
        log_metric("calls", numpy.float32(1))
        log_extra("answer", answer)
        return torch.tensor(lengths(completions))

    long_folder = tmp_path / ("long" * 30)
    long_folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(long_folder))
    run = braid.train(**grpo, reward=length, ranks=ranks)
    assert result_of(run.output_dir)[0] == result_of(expected.output_dir)[0]
    assert column(run.metrics, "rewards") == column(expected.metrics, "rewards")
    assert column(run.metrics, "logged") == [{"calls": 1}] * 3
    assert len(seen) == 24 and {step for step, _ in seen} == {0, 1, 2}


def test_any_callable_is_a_reward_even_inside_an_event_loop(text_model):
    class Constant:
        def __call__(self, completions, **_):
            return [4] * len(completions)

    async def waits(completions, **_):
        await asyncio.sleep(0)
        return (5 for _ in completions)

    def times(completions, value, **_):
        return [value] * len(completions)

    rewards = [
        lambda completions, **_: [1] * len(completions),
        lambda completions, **_: numpy.full(len(completions), 2),
        functools.partial(times, value=3),
        Constant(),
        waits,
        "regex:.*",
    ]

    async def in_a_notebook():
        return braid.evaluate(model=text_model, data=QUESTIONS, reward=rewards, max_tokens=2)

    means = {name: stats["mean"] for name, stats in asyncio.run(in_a_notebook())["rewards"].items()}
    assert means == {"lambda": 1, "lambda_2": 2, "times": 3, "Constant": 4, "waits": 5, "regex": 1}


def test_a_reward_that_raises_saves_the_run_and_a_changed_one_is_noticed(grpo):
    def make_reward(fails_at):
        def reward(completions, trainer_state, **_):
            if trainer_state.global_step == fails_at:
                raise KeyError("no such key")
            return lengths(completions)

        return reward

    with pytest.raises(braid.RunError, match=r"failed on data\[\d\].*KeyError: 'no such key'$") as failure:
        braid.train(**grpo, reward=make_reward(2))
    assert isinstance(failure.value.__cause__, KeyError)
    steps = []
    assert braid.train(**grpo, reward=make_reward(9), on_step=steps.append).finished
    assert column(steps, "step") == [3]
    assert braid.train(**grpo, reward=make_reward(9)).finished
    with pytest.raises(braid.InputError, match="the reward's code has changed"):
        braid.train(**grpo, reward=make_reward(10))


def test_a_change_to_anything_that_a_reward_reads_changes_its_digest():
    def digests(source):
        found = []
        for value in (1, 1, 2):
            names = dict(__name__="notebook", functools=functools, re=re, types=types)
            exec(source.replace("VALUE", str(value)), names)
            found.append(_callables._digest(names["reward"]))
        return found

    for source in [
        "reward = lambda: VALUE",
        "W = {'a': [VALUE]}; reward = lambda: [W['a'] for _ in (lambda: W)()]",
        "W = types.SimpleNamespace(a=VALUE); reward = lambda: (lambda: W.a)()",
        "P = re.compile('VALUE'); reward = lambda: P",
        "helper = lambda: {VALUE, 'a', 'b'}; reward = lambda: helper()",
        "reward = (lambda x: lambda: x)({VALUE})",
        "reward = functools.partial(lambda x: x, x=VALUE)",
        "class R:\n def __call__(self): return self.x\nreward = R(); reward.x = VALUE",
        "class R:\n def score(self): return VALUE\nreward = R().score",
        "class R:\n def __call__(self): return VALUE\nreward = R()",
    ]:
        first, same, changed = digests(source)
        assert first == same != changed, source


def test_an_exception_from_on_step_saves_the_run(job):
    def stop(metrics):
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        braid.train(**job, max_steps=10**6, on_step=stop)
    assert json.loads((job["output_dir"] / "run.json").read_text())["status"] == "stopped"
    assert not braid.train(**job, max_steps=10**6, max_runtime=0.01).finished


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_python_saves_the_run_and_leaves_no_worker(grpo, stop, tmp_path, monkeypatch):
    """The signal comes while Python is in the reward."""
    grpo |= dict(model=str(grpo["model"]), output_dir=str(grpo["output_dir"]), ranks=2)
    script = f"""
        def reward(completions, trainer_state, **_):
            if trainer_state.global_step == 2:
                print(flush=True)
                time.sleep(120)
            return [len(completion[0]["content"]) for completion in completions]

        braid.train(**{grpo!r}, reward=reward)
    """
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    with start_python(script) as python:
        python.stdout.readline()
        workers = child_pids(python.pid)
        os.killpg(python.pid, stop)
        status, said = ending(python)
    assert status == -stop and ("Stopped after step 2, and saved" in said or stop == signal.SIGKILL), said
    wait_until(lambda: not any(map(is_alive, workers)), seconds=20)
    assert not list(temporary.rglob("*.jsonl"))

    def reward(completions, **_):
        return lengths(completions)

    steps = []
    run = braid.train(**grpo, reward=reward, on_step=steps.append)
    expected = braid.train(**grpo | dict(output_dir=grpo["output_dir"] + "-whole"), reward=reward)
    assert column(steps, "step") == [3] and result_of(run.output_dir) == result_of(expected.output_dir)
