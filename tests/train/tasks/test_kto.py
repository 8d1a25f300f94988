"""KTO compared with TRL's trainer, and the handling of its reference log-probs."""

import json
import shutil

import pytest
from datasets import Dataset
from pytest import approx
from trl import KTOConfig, KTOTrainer

from tests.support.models import make_adapter
from tests.support.oracle import checkpoint_folder, column, metrics
from tests.support.programs import WHOLE_CPU, braid, json_lines, refusal, write_rows
from tests.support.saves import result_of
from tests.support.tasks import STEPS, make_policy, write_pairs, write_unpaired
from tests.train.tasks.support import assert_same_training, trl_trainer

NAMES = dict(
    loss="loss",
    grad_norm="grad_norm",
    kl="kl",
    margin="rewards/margins",
    chosen_reward="rewards/chosen",
    rejected_reward="rewards/rejected",
)


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    return make_policy(tmp_path_factory.mktemp("policy"), "qwen3")


@pytest.fixture
def job(policy, tmp_path):
    data = write_unpaired(tmp_path / "rows.jsonl", 7)
    return STEPS | dict(task="kto", model=policy, data=data, output_dir=tmp_path / "out", global_batch_size=4)


@pytest.fixture(autouse=True)
def trl_keeps_the_files_order(monkeypatch):
    monkeypatch.setattr(Dataset, "shuffle", lambda self, **_: self)


def assert_as_in_trl(job, settings, base=None):
    braid("train", **job | settings, micro_batch_tokens=100, eval_data=job["data"])
    settings = settings | dict(per_device_train_batch_size=4, per_device_eval_batch_size=4)
    rows = json_lines(job["data"].read_text())
    trainer = trl_trainer(KTOTrainer, KTOConfig, job, rows, settings, base, eval_dataset=Dataset.from_list(rows))
    theirs, ours = assert_same_training(trainer, job["output_dir"]), metrics(job["output_dir"])
    for own, other in NAMES.items():
        expected = [line.get(other) for line in theirs]
        assert [line.get(own) for line in ours] == approx(expected, rel=2e-3, abs=2e-4), own
    assert metrics(job["output_dir"], "eval.jsonl")[-1]["loss"] == approx(trainer.evaluate()["eval_loss"], rel=2e-3)
    return ours


@pytest.mark.parametrize(
    ("chat", "settings"),
    [(True, dict()), (False, dict(beta=0.5, desirable_weight=1.5, undesirable_weight=0.4))],
    ids=["chat", "weighted text"],
)
def test_the_loss_and_its_gradients_are_trls(chat, settings, job):
    write_unpaired(job["data"], 7, chat)
    assert max(column(assert_as_in_trl(job | dict(prompt_format="plain"), settings), "kl")) > 0.1


def test_a_negative_kl_estimate_is_clamped_to_zero(job):
    write_unpaired(job["data"], 7, labels=[False])
    lines = assert_as_in_trl(job, {})
    assert column(lines, "kl") == [0, 0, 0] and lines[-1]["rejected_reward"] < 0


def test_a_truncated_completion_is_whole_again_after_a_shorter_prompt(job):
    long, short = " the quick brown fox" * 3, " the"
    rows = [dict(prompt=prompt, completion=long, label=True) for prompt in [long, short] * 2]
    write_rows(job["data"], rows)
    job |= dict(prompt_format="plain")
    lengths = braid("data", model=job["model"], data=job["data"], task="kto", prompt_format="plain", json=True)
    longest = max(len(row["input_ids"]) for row in json_lines(lengths.stdout))
    assert max(column(assert_as_in_trl(job, dict(max_length=longest * 3 // 4)), "kl")) > 0.1


def test_preference_pairs_are_unpaired_as_in_trl(job):
    write_pairs(job["data"], 5)
    assert_as_in_trl(job, {})


def test_an_adapters_reference_is_the_adapter_as_it_was_loaded(job, policy, tmp_path):
    make_adapter(tmp_path / "adapter", policy, lora_dropout=0.3)
    assert assert_as_in_trl(job | dict(model=tmp_path / "adapter"), {}, base=policy)[0]["loss"] == 0.5


@pytest.mark.parametrize("options", [dict(precision="bf16"), dict(precision="fp16", lora_r=2)], ids=json.dumps)
def test_the_first_loss_is_a_half_and_each_epoch_repeats_the_shuffled_batches(options, job):
    braid("train", **job | dict(shuffle=True, max_steps=4), **options, env=WHOLE_CPU)
    lines = metrics(job["output_dir"])
    assert (lines[0]["loss"], lines[0]["kl"]) == (0.5, 0) and lines[2]["loss"] < 0.5
    assert column(lines, "tokens")[:2] == column(lines, "tokens")[2:]


def test_the_reference_is_scored_once_and_again_only_if_its_file_is_wrong(job):
    out = job["output_dir"]
    job |= dict(val_split=0.25)
    assert braid("train", **job).stderr.count("on the starting weights") == 4
    whole = result_of(out)
    cached = json.loads((out / "reference.json").read_text())
    cached["train_mismatched"]["log_probs"][3] += 1
    (out / "reference.json").write_text(json.dumps(cached))
    shutil.rmtree(checkpoint_folder(out, 3))
    assert braid("train", **job, resume=checkpoint_folder(out, 2)).stderr.count("on the starting weights") == 1
    assert result_of(out) == whole


def test_a_changed_label_makes_another_run(job):
    braid("train", **job)
    write_unpaired(job["data"], 7, labels=[True, True, False])
    assert "the training rows have changed" in refusal("train", **job)


def test_a_validation_split_holds_out_both_sides_of_a_pair_and_generates_for_its_prompt_once(job):
    write_pairs(job["data"], 6)
    braid("train", **job | dict(max_steps=1), val_split=0.5, reward="length", eval_generation_config={"max_tokens": 3})
    reference = json.loads((job["output_dir"] / "reference.json").read_text())
    assert len(reference["eval"]["log_probs"]) == 6
    assert len(set(column(samples := metrics(job["output_dir"], "samples.jsonl"), "origin"))) == len(samples) == 3


def test_unbalanced_labels_get_a_weight_that_silences_the_warning(job):
    job |= dict(max_steps=1, overwrite_output_dir=True)
    assert "a desirable_weight from 0.4 to 0.533" in braid("train", **job).stderr
    assert "would balance" not in braid("train", **job, desirable_weight=0.4).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(beta=0), "beta must be above 0 under task kto"),
        (dict(global_batch_size=1), "needs a global batch size of at least 2"),
        (dict(loss_type="ipo"), "loss_type has no effect under task kto; it is for dpo and grpo"),
        (dict(task="dpo", desirable_weight=2), "desirable_weight has no effect under task dpo; it is for kto"),
        (dict(lora_r=2, lora_dropout=0.1), "task kto runs with no dropout"),
        (dict(train_on="all"), "train_on all has no place"),
        (dict(task="sft"), "--task kto"),
    ],
)
def test_bad_settings_are_refused(options, message, job):
    assert message in refusal("train", **job | options)
