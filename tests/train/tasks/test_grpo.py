"""GRPO compared with TRL's trainer, which is given the completions that Braid sampled."""

import json
from pathlib import Path

import pytest
from pytest import approx
from trl import GRPOConfig, GRPOTrainer

from tests.support.models import make_adapter
from tests.support.oracle import column, metrics
from tests.support.programs import braid, json_lines, refusal, write_rows
from tests.support.saves import record_of
from tests.support.tasks import BY_TOKENS, STEPS, make_policy, write_prompts
from tests.train.tasks import rewards
from tests.train.tasks.support import assert_same_training, trl_trainer

BOTH = {rewards.by_tokens: 0.5, rewards.with_gaps: 2}
SHAPE = dict(num_generations=4, max_completion_length=14)
AGAIN = dict(num_iterations=3, epsilon=0.05, epsilon_high=0.1)
NAMES = {name: name for name in ("loss", "grad_norm", "kl", "reward", "reward_std")} | {
    "clip_fraction": "clip_ratio/region_mean",
    "completion_length": "completions/mean_length",
    "truncated_fraction": "completions/clipped_ratio",
}
CASES = {
    "defaults": dict(),
    "grpo": dict(loss_type="grpo", beta=0.3, temperature=0.7, **AGAIN),
    "dr_grpo": dict(loss_type="dr_grpo", scale_rewards="none", mask_truncated_completions=True),
    "dapo": dict(scale_rewards="batch", mask_truncated_completions=True, beta=0.2, **AGAIN),
    "sequence": dict(importance_sampling_level="sequence", loss_type="grpo", beta=0.1, temperature=1.4, **AGAIN),
    "sequence, dapo": dict(importance_sampling_level="sequence", mask_truncated_completions=True, **AGAIN),
}


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    return make_policy(tmp_path_factory.mktemp("policy"))


@pytest.fixture
def job(policy, tmp_path):
    data = write_prompts(tmp_path / "prompts.jsonl", 9)
    return (
        STEPS
        | SHAPE
        | dict(task="grpo", model=policy, data=data, output_dir=tmp_path / "out", global_batch_size=3, reward=BY_TOKENS)
    )


def assert_as_in_trl(job, settings, weights=BOTH, base=None):
    drawn = job["output_dir"].with_name("drawn.jsonl")
    names = [f"{Path(rewards.__file__)}:{function.__name__}" for function in weights]
    rewarded = dict(reward=names, reward_weights=list(weights.values()))
    braid("train", **job | settings | rewarded, micro_batch_tokens=90, env=dict(COMPLETIONS_FILE=drawn))
    rollouts = iter(json_lines(drawn.read_text()))

    class Replaying(GRPOTrainer):
        def _generate_single_turn(self, *_, **__):
            return next(rollouts), None, None

    settings = (
        settings
        | SHAPE
        | dict(per_device_train_batch_size=12, shuffle_dataset=False, reward_weights=rewarded["reward_weights"])
    )
    trainer = trl_trainer(
        Replaying, GRPOConfig, job, json_lines(job["data"].read_text()), settings, base, reward_funcs=list(weights)
    )
    theirs, ours = assert_same_training(trainer, job["output_dir"]), metrics(job["output_dir"])
    for own, other in zip(ours, theirs, strict=True):
        expected = {name: other[theirs] for name, theirs in NAMES.items() if theirs in other}
        assert {name: own[name] for name in expected} == approx(expected, rel=2e-3, abs=1e-5)
    for name, spread in ours[0]["rewards"].items():
        assert spread == approx({key: theirs[0][f"rewards/{name}/{key}"] for key in ("mean", "std")})
    return ours


@pytest.mark.parametrize("case", CASES)
def test_each_loss_and_its_gradients_are_trls(case, job):
    ours = assert_as_in_trl(job, CASES[case])
    assert 0 < ours[0]["truncated_fraction"] < 1
    assert (ours[2]["clip_fraction"] > 0) == ("epsilon" in CASES[case])


def test_an_adapters_reference_is_the_adapter_as_it_was_loaded(job, policy, tmp_path):
    make_adapter(tmp_path / "adapter", policy)
    ours = assert_as_in_trl(job | dict(model=tmp_path / "adapter"), dict(beta=0.5), base=policy)
    assert ours[0]["kl"] == 0 < ours[1]["kl"]


def test_text_prompts_equal_reward_groups_and_missing_rewards_match_trl(job):
    write_prompts(job["data"], 9, chat=False)
    assert assert_as_in_trl(job | dict(prompt_format="plain"), {}, {rewards.with_gaps: 1})[0][
        "zero_advantage_fraction"
    ] == approx(1 / 3)


@pytest.mark.sampled(3)
@pytest.mark.parametrize("temperature", [0.3, 1, 2.5])
@pytest.mark.parametrize("tuning", [dict(), dict(lora_r=2, use_dora=True, tiled_vocabulary=True)], ids=["full", "dora"])
def test_the_sampler_and_the_trainer_have_one_policy_at_any_temperature(temperature, tuning, job):
    braid("train", **job, **tuning, temperature=temperature, beta=0.1, num_iterations=2)
    first, second, third = metrics(job["output_dir"])
    assert (first["kl"], first["ratio"], third["ratio"]) == (0, 1, 1) and second["ratio"] != 1
    assert first["sampler_gap"] < 1e-4 and third["sampler_gap"] < 1e-4


def test_a_rollout_with_nothing_to_learn_changes_nothing(job):
    braid("train", **job | dict(reward="regex:^"), ranks=2, zero=3, status=1)
    lines = metrics(job["output_dir"])
    assert column(lines, "grad_norm") == column(lines, "loss") == [0, 0, 0] and column(lines, "reward") == [1, 1, 1]


def test_completions_and_evaluations_are_logged_and_the_best_reward_is_kept(job):
    out = job["output_dir"]
    job |= dict(reward=["length:20", BY_TOKENS], eval_data=job["data"], eval_steps=1, load_best_model_at_end=True)
    braid("train", **job)
    shown = metrics(out, "completions.jsonl")
    assert column(shown, "step") == [1] * 4 + [2] * 4 + [3] * 4 and shown[4]["origin"].endswith("prompts.jsonl:4")
    for line in shown:
        assert line["rewards"]["length"] == -abs(len(line["answer"]) - 20) / 100
        assert line["reward"] == approx(sum(line["rewards"].values()))
    scored = braid("eval", model=out, data=job["data"], reward=job["reward"], max_completion_length=14, json=True)
    assert json.loads(scored.stdout)["reward"] == approx(max(column(metrics(out, "eval.jsonl"), "reward")))
    assert len(metrics(out, "samples.jsonl")) == 27


def test_the_plans_options_are_a_config_and_per_device_batch_size_counts_completions(job, tmp_path):
    job |= dict(global_batch_size=None, per_device_train_batch_size=4, gradient_accumulation_steps=2)
    (tmp_path / "job.yaml").write_text(json.dumps(json.loads(braid("plan", **job, json=True).stdout)["options"]))
    braid("train", tmp_path / "job.yaml")
    assert (
        record_of(job["output_dir"])["options"].items()
        >= dict(global_batch_size=2, temperature=1, max_sequences=8).items()
    )


@pytest.mark.sampled(3)
@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(reward=None), "task grpo needs a reward"),
        (dict(loss_type="ipo"), "loss_type ipo is not for task grpo"),
        (dict(temperature=0), "temperature must be at least 0.01"),
        (dict(num_generations=1), "num_generations must be at least 2"),
        (dict(lora_r=2, lora_dropout=0.1), "runs with no dropout"),
        (dict(train_on="all"), "train_on all has no place"),
        (dict(global_batch_size=None, per_device_train_batch_size=6), "not a multiple of num_generations, 4"),
        (dict(max_length=2), "every prompt is longer than max_length"),
        (dict(task="dpo"), "num_generations has no effect under task dpo"),
        (dict(task="sft", num_generations=None, max_completion_length=None), "needs eval_data or val_split"),
        (dict(max_completion_length=300_000, memory_limit="1GiB"), "--max-completion-length"),
    ],
)
def test_bad_settings_are_refused(options, message, job):
    assert message in refusal("train", **job | options)


def test_a_row_with_no_prompt_is_named(job):
    write_rows(job["data"], [{"prompt": "a"}, {"text": "b"}])
    assert 'prompts.jsonl:2: the row has the fields ["text"]' in refusal("train", **job)
