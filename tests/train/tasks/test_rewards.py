"""Built-in and user-defined rewards, and how a run handles a failing reward or a stop signal."""

import json
import signal
import sys
from textwrap import dedent

import pytest
from pytest import approx

from tests.support.models import edit_json
from tests.support.oracle import checkpoint_folder, column, metrics
from tests.support.processes import ending, is_alive, running, wait_until
from tests.support.programs import braid, command, json_lines, refusal, write_rows
from tests.support.saves import record_of, result_of, steps_logged, steps_saved
from tests.support.tasks import make_policy, write_prompts


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    return make_policy(tmp_path_factory.mktemp("policy"))


@pytest.fixture
def job(policy, tmp_path):
    return dict(
        task="grpo", model=policy, data=write_prompts(tmp_path / "rows.jsonl", 12), output_dir=tmp_path / "out",
        shuffle=False, global_batch_size=4, num_generations=2, max_completion_length=6, max_steps=3,
        learning_rate=1e-3, threads=1,
    )  # fmt: skip


def function(folder, source):
    (folder / "own reward.py").write_text(dedent(source))
    return f"{folder / 'own reward.py'}:score"


def program(folder, source):
    (folder / "grade.py").write_text(dedent(source))
    return f"exec:{sys.executable} {folder / 'grade.py'}"


def evaluated(**options):
    return json.loads(braid("eval", **options, json=True, per_row=True).stdout)


def test_the_built_in_rewards_on_answers_that_a_model_has_learnt(policy, tmp_path):
    # Each case is the model's completion, the row's reference answer and the expected rewards.
    cases = [
        ("So it is $1,200.", "12 * 100\n#### 1200", dict(numeric=1, exact_match=0, json=0, regex=1)),
        ("-5", "5", dict(numeric=0, exact_match=0, json=1, regex=0)),
        ('{"a": [1]}', ' {"a": [1]} ', dict(numeric=None, exact_match=1, json=1, regex=0)),
        ("{no\nSo", ["none", "{no\nSo"], dict(numeric=None, exact_match=1, json=0, regex=0)),
    ]
    taught = write_rows(
        tmp_path / "taught.jsonl", [dict(question=f"{i}?", answer=case[0]) for i, case in enumerate(cases)]
    )
    braid("train", model=policy, data=taught, output_dir=tmp_path / "out", max_steps=40, learning_rate=3e-3)
    edit_json(tmp_path / "out/generation_config.json", eos_token_id=None)
    asked = write_rows(
        tmp_path / "asked.jsonl", [dict(Question=f"{i}?", answer=case[1], weight=2) for i, case in enumerate(cases)]
    )
    found = evaluated(
        model=tmp_path / "out",
        data=asked,
        reward=["numeric", "exact_match", "json", "regex:^So", "length:4"],
        reward_weights="1,2, 4,8,-100",
    )
    for line, (said, _, expected) in zip(found["answers"], cases, strict=True):
        assert line["answer"] == said
        assert line["rewards"] == expected | dict(length=-abs(len(said) - 4) / 100)
    assert column(found["answers"], "reward") == approx([9 + 12, 4 + 2, 6 + 6, 2 + 2])
    assert found["reward"] == approx(10.75) and found["rewards"]["numeric"]["mean"] == approx(1 / 2)


def test_numeric_applies_only_where_the_answer_is_one_number(policy, tmp_path):
    answers = [r"\boxed{(3, 4)}", r"\boxed{3x+1}", "x^2+3", r"\boxed{3}"]
    data = write_rows(tmp_path / "rows.jsonl", [dict(question="Which?", solution=answer) for answer in answers])
    found = evaluated(model=policy, data=data, reward="numeric", max_tokens=1)
    assert [line["reward"] is not None for line in found["answers"]] == [False, False, False, True]


def test_gsm8k_has_a_number_in_every_row_and_eval_keeps_its_loss(public_data, policy):
    options = dict(model=policy, data=public_data / "datasets/gsm8k_test.jsonl", json=True, max_samples=40)
    scored = braid("eval", **options, reward="numeric", max_tokens=2)
    assert "warning" not in scored.stderr
    assert json.loads(scored.stdout).items() >= json.loads(braid("eval", **options).stdout).items() | {("reward", 0)}


def test_a_function_gets_what_trl_gives_it_and_may_print(job, tmp_path):
    (tmp_path / "neighbour.py").write_text("print('importing')\nUNIT = 0.5")
    (tmp_path / "__init__.py").touch()
    reward = function(
        tmp_path,
        """
        import json, os, sys, numpy
        import neighbour
        from .neighbour import UNIT

        async def score(prompts, completions, completion_ids, tag, trainer_state, log_extra, log_metric, **others):
            print('{"rewards": []}', sys.stdin.read()), os.system("echo noise")
            given = zip(prompts, completions, map(len, completion_ids), tag)
            seen = [dict(zip(["prompt", "completion", "tokens", "tag"], own)) for own in given]
            log_extra("seen", seen), log_metric("done", trainer_state.global_step / trainer_state.max_steps)
            return numpy.arange(len(prompts)) * UNIT
    """,
    )
    chat = [{"role": "system", "content": "é"}, {"role": "user", "content": "b"}]
    write_rows(
        job["data"], [{"prompt": "a", "tag": [1, {"x": None}]}, {"prompt": chat}, {"question": "c", "answer": "d"}]
    )
    result = braid("train", **job | dict(global_batch_size=1), reward=reward)
    assert result.stdout == "" and "noise" in result.stderr
    lines = metrics(job["output_dir"], "completions.jsonl")[1::2]
    as_chat = [[{"role": "assistant", "content": line["answer"]}] for line in lines]
    assert [line["logged"]["seen"] for line in lines] == [
        dict(prompt="a", completion=lines[0]["answer"], tokens=lines[0]["completion_tokens"], tag=[1, {"x": None}]),
        dict(prompt=chat, completion=as_chat[1], tokens=lines[1]["completion_tokens"], tag=None),
        dict(
            prompt=[{"role": "user", "content": "c"}],
            completion=as_chat[2],
            tokens=lines[2]["completion_tokens"],
            tag=None,
        ),
    ]
    assert [(line["reward"], line["logged"]["done"]) for line in metrics(job["output_dir"])] == [
        (0.25, step / 3) for step in range(3)
    ]


def test_a_program_lives_for_the_run_and_gets_a_line_for_each_completion(job, tmp_path):
    reward = program(
        tmp_path,
        f"""
        import json, sys
        with open({str(tmp_path / "heard")!r}, "w") as heard:
            for count, line in enumerate(sys.stdin):
                heard.write(line)
                print("null" if count == 0 else f" {{count}}\\r", flush=True)
    """,
    )
    braid("train", **job, reward=reward)
    assert column(metrics(job["output_dir"]), "reward") == [4, 11.5, 19.5]
    row, said = json_lines(job["data"].read_text())[0], metrics(job["output_dir"], "completions.jsonl")[0]["answer"]
    assert json_lines((tmp_path / "heard").read_text())[0] == dict(prompt=row["prompt"], completion=said, row=row)


FUNCTION = """
import os, subprocess, time
def one(number):
    if number == 7 and not os.path.exists("MENDED"):
        FAULT
def score(completions, number, **_):
    return [one(own) or len(str(completion)) for completion, own in zip(completions, number)]
"""
PROGRAM = """
import json, os, subprocess, sys, time
for line in sys.stdin:
    if json.loads(line)["row"]["number"] == 7 and not os.path.exists("MENDED"):
        FAULT
    print(len(line), flush=True)
"""
HANG = "open('sleeper', 'w').write(str(subprocess.Popen(['sleep', '600']).pid)); time.sleep(600)"


@pytest.mark.sampled(6)
@pytest.mark.parametrize(
    ("kind", "fault", "message"),
    [
        (function, "raise ValueError('no good')", "rows.jsonl:8: ValueError: no good"),
        (function, "return float('nan')", 'rows.jsonl:8: it answered "nan"'),
        (function, "return '1'", "rows.jsonl:8: it answered \"'1'\""),
        (function, "os._exit(3)", "rows.jsonl:8: it ended with status 3"),
        (function, HANG, "rows.jsonl:8: it gave no answer in 3 s"),
        (program, "os.kill(os.getpid(), 11)", "rows.jsonl:8: it was ended by signal 11"),
        (program, "print('good job', flush=True)", 'rows.jsonl:8: it answered "good job"'),
        (program, "os.write(1, b'1\\n2\\n')", "rows.jsonl:8: it wrote"),
        (program, HANG, "rows.jsonl:8: it gave no answer in 3 s"),
    ],
)
def test_a_reward_that_fails_on_one_rank_stops_all_with_the_work_saved(kind, fault, message, job, tmp_path):
    source = (FUNCTION if kind is function else PROGRAM).replace("FAULT", fault)
    job |= dict(reward=kind(tmp_path, source), reward_timeout=3, ranks=2, zero=3)
    said = braid("train", **job, status=1, cwd=tmp_path).stderr
    assert message in said and job["reward"] in said
    assert steps_saved(job["output_dir"]) == [1] and record_of(job["output_dir"])["status"] == "failed"
    if fault == HANG:
        wait_until(lambda: not is_alive((tmp_path / "sleeper").read_text()))
    elif "raise" in fault:
        (tmp_path / "MENDED").touch()
        assert "Resuming after step 1" in braid("train", **job | dict(reward_timeout=None), cwd=tmp_path).stderr
        braid("train", **job | dict(output_dir=tmp_path / "whole"), cwd=tmp_path)
        assert result_of(job["output_dir"]) == result_of(tmp_path / "whole")


@pytest.mark.sampled(2)
@pytest.mark.parametrize("elsewhere", [False, True])
@pytest.mark.parametrize("failing_step", [2, 4])
def test_an_evaluation_that_a_reward_has_cut_short_is_done_on_resuming(failing_step, elsewhere, job, tmp_path):
    source = f"""
        import os
        def score(prompts, trainer_state, **_):
            step, evaluating = trainer_state.global_step, len(prompts) == 12
            assert not (evaluating and step == {failing_step} and not os.path.exists("MENDED"))
            return [step == {failing_step} if evaluating else index % 2 for index in range(len(prompts))]
    """
    job |= dict(reward=function(tmp_path, source), eval_data=job["data"], eval_steps=2, max_steps=4)
    job |= dict(load_best_model_at_end=True, cwd=tmp_path)
    braid("train", **job, status=1)
    (tmp_path / "MENDED").touch()
    if elsewhere:
        job |= dict(resume=checkpoint_folder(job["output_dir"], failing_step), output_dir=tmp_path / "elsewhere")
    assert f"after step {failing_step}; those weights are the result" in braid("train", **job).stderr
    assert column(metrics(job["output_dir"], "eval.jsonl"), "step") == [2, 4]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def score(**_): return [1]", "returned 1 rewards for 2 completions"),
        ("def score(**_): return 1", "must return a list"),
    ],
)
def test_a_function_must_return_a_reward_for_each_completion(source, message, job, tmp_path):
    assert message in braid("train", **job, reward=function(tmp_path, source), status=1).stderr


def test_rewards_that_cannot_start_are_refused_before_anything_is_written(job, tmp_path):
    for options, message in [
        (dict(reward="numerical"), "reward numerical: it must be numeric,"),
        (dict(reward="regex:("), "not a valid regular expression"),
        (dict(reward="length:-1"), "a number of characters"),
        (dict(reward="numeric"), "rows.jsonl:1: the row has no answer that the reward numeric can compare with"),
        (dict(reward="json", reward_weights=[1, 2]), "has 2 for 1"),
        (dict(reward="json", reward_weights="nan"), "must be numbers"),
        (dict(reward="json", reward_timeout=5), "reward_timeout has no effect"),
        (dict(reward="missing.py:score"), "there is no file missing.py"),
        (dict(reward=function(tmp_path, "def other(): pass")), "has no attribute 'score'"),
        (
            dict(reward=function(tmp_path, "def other(): pass"), env=dict(BRAID_PYTHON="/no/python")),
            "/no/python did not load it",
        ),
    ]:
        assert message in refusal("train", **job | options)
    assert "SyntaxError" in refusal("train", **job, reward=function(tmp_path, "def ("))
    assert not job["output_dir"].exists()
    assert "max_tokens has no effect without reward" in refusal(
        "eval", model=job["model"], data=job["data"], max_tokens=3
    )


@pytest.mark.sampled(2)
@pytest.mark.parametrize("snapshots", [0, 1])
def test_a_stop_signal_does_not_wait_for_a_slow_reward(snapshots, job, tmp_path):
    job |= dict(reward=function(tmp_path, FUNCTION.replace("FAULT", HANG)), ranks=2, snapshot_steps=snapshots)
    with running(command("train", **job), cwd=tmp_path) as launcher:
        wait_until((tmp_path / "sleeper").exists)
        launcher.send_signal(signal.SIGTERM)
        assert ending(launcher)[0] == 75
    assert steps_saved(job["output_dir"]) == [1]
    (tmp_path / "MENDED").touch()
    assert "Resuming after step 1" in braid("train", **job, cwd=tmp_path).stderr


def test_a_rewards_child_processes_end_with_a_killed_run(job, tmp_path):
    job |= dict(reward=program(tmp_path, PROGRAM.replace("FAULT", HANG)))
    sleeper = tmp_path / "sleeper"
    with running(command("train", **job), cwd=tmp_path):
        wait_until(lambda: sleeper.exists() and sleeper.read_text())
    wait_until(lambda: not is_alive(sleeper.read_text()))


@pytest.mark.sampled(2)
@pytest.mark.parametrize("layout", [dict(), dict(ranks=2, zero=3), dict(ranks=2, pipeline_stages=2)], ids=json.dumps)
def test_a_stop_signal_does_not_wait_for_a_long_rollout(layout, job, tmp_path):
    # With no EOS token, the rollout would take hours.
    model = make_policy(tmp_path / "endless")
    edit_json(model / "generation_config.json", eos_token_id=None)
    edit_json(model / "tokenizer_config.json", eos_token=None)
    job |= dict(model=model, reward="json", num_generations=4096, max_completion_length=2000, max_sequences=2)
    with running(command("train", **job | layout)) as launcher:
        wait_until((job["output_dir"] / "metrics.jsonl").exists)
        launcher.send_signal(signal.SIGTERM)
        status, said = ending(launcher)
    assert status == 75 and "Stopped after step 0" in said and steps_logged(job["output_dir"]) == 0
