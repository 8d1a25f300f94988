"""DPO compared with TRL's trainer, and the handling of its reference model."""

import json
import math
import shutil

import pytest
from pytest import approx
from trl import DPOConfig, DPOTrainer

from tests.support.models import make_adapter
from tests.support.oracle import checkpoint_folder, column, metrics
from tests.support.programs import WHOLE_CPU, braid, json_lines, refusal
from tests.support.saves import result_of
from tests.support.tasks import STEPS, make_policy, write_pairs
from tests.train.tasks.support import assert_same_training, trl_trainer

NAMES = dict(
    loss="loss",
    grad_norm="grad_norm",
    margin="rewards/margins",
    chosen_reward="rewards/chosen",
    rejected_reward="rewards/rejected",
)


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    return make_policy(tmp_path_factory.mktemp("policy"), "qwen3")


@pytest.fixture
def job(policy, tmp_path):
    data = write_pairs(tmp_path / "pairs.jsonl", 8)
    return STEPS | dict(task="dpo", model=policy, data=data, output_dir=tmp_path / "out", global_batch_size=4)


def assert_as_in_trl(job, settings, base=None):
    braid("train", **job | settings, micro_batch_tokens=150)
    settings = settings | dict(per_device_train_batch_size=4, train_sampling_strategy="sequential")
    trainer = trl_trainer(DPOTrainer, DPOConfig, job, json_lines(job["data"].read_text()), settings, base)
    theirs, ours = assert_same_training(trainer, job["output_dir"]), metrics(job["output_dir"])
    for own, other in NAMES.items():
        assert column(ours, own) == approx(column(theirs, other), rel=2e-3, abs=1e-4), own
    assert column(ours, "accuracy")[1:] == column(theirs, "rewards/accuracies")[1:]
    return ours


@pytest.mark.parametrize("chat", [True, False], ids=["chat", "text"])
@pytest.mark.parametrize(
    "settings", [dict(), dict(loss_type="ipo", beta=0.4), dict(beta=0.03, max_length=45)], ids=json.dumps
)
def test_each_loss_and_its_gradients_are_trls(settings, chat, job):
    write_pairs(job["data"], 24 if "max_length" in settings else 8, chat)
    assert_as_in_trl(job | dict(prompt_format="plain"), settings)


def test_an_adapters_reference_is_the_adapter_as_it_was_loaded(job, policy, tmp_path):
    make_adapter(tmp_path / "adapter", policy, lora_dropout=0.3)
    assert assert_as_in_trl(job | dict(model=tmp_path / "adapter"), {}, base=policy)[0]["loss"] == math.log(2)


@pytest.mark.parametrize(
    "options",
    [
        dict(precision="bf16"),
        dict(precision="fp16", lora_r=2),
        dict(lora_r=2, quantize="nf4"),
        dict(ranks=2, sequence_parallel=2),
    ],
    ids=json.dumps,
)
def test_the_first_loss_is_ln_2(options, job):
    braid("train", **job | dict(shuffle=True), **options, env=WHOLE_CPU)
    first, _, third = metrics(job["output_dir"])
    assert (first["loss"], first["margin"]) == (approx(math.log(2), abs=1e-12), 0) and third["margin"] != 0


def test_the_reference_is_scored_once_and_again_only_if_its_file_is_wrong(job):
    out = job["output_dir"]
    job |= dict(val_split=0.25, eval_steps=1)
    assert braid("train", **job).stderr.count("on the starting weights") == 2
    whole = result_of(out)
    assert metrics(out, "eval.jsonl")[0].keys() >= {"loss", "accuracy", "margin"}
    shutil.rmtree(checkpoint_folder(out, 3))
    assert "starting weights" not in braid("train", **job, resume=checkpoint_folder(out, 2)).stderr
    assert result_of(out) == whole
    cached = json.loads((out / "reference.json").read_text())
    cached["train"]["log_probs"][3] += 1
    (out / "reference.json").write_text(json.dumps(cached))
    for later in (2, 3):
        shutil.rmtree(checkpoint_folder(out, later))
    assert braid("train", **job, resume=checkpoint_folder(out, 1)).stderr.count("on the starting weights") == 1
    assert result_of(out) == whole


def test_an_evaluation_scores_as_a_step_does_and_takes_rewards(job):
    braid(
        "train",
        **job | dict(global_batch_size=8),
        eval_data=job["data"],
        eval_steps=1,
        reward="length",
        eval_generation_config={"max_tokens": 5},
    )
    evaluated, trained = metrics(job["output_dir"], "eval.jsonl")[0], metrics(job["output_dir"])[1]
    for name in ("loss", "accuracy", "margin"):
        assert evaluated[name] == approx(trained[name], rel=1e-4)
    assert evaluated["reward"] < 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(beta=0), "beta must be above 0"),
        (dict(loss_type="dapo"), "takes sigmoid or ipo"),
        (dict(task="sft"), "pairs are for --task dpo"),
        (dict(max_sequences=2), "generates nothing"),
    ],
)
def test_bad_settings_are_refused(options, message, job):
    assert message in refusal("train", **job | options)
