"""A flag either takes effect or is refused. A mistyped flag gets a suggestion only if one is close."""

import pytest

from tests.support.programs import braid, refusal


@pytest.mark.parametrize(
    ("words", "cause"), [(["--report-to", "comet_ml"], "mlflow or wandb"), (["--eval-on-start"], "needs eval_data")]
)
def test_what_braid_would_not_do_is_refused(words, cause, job):
    assert cause in refusal("train", *words, **job)


def test_what_braid_does_anyway_is_accepted(job):
    braid("config", "--report-to", "tensorboard", "--eval-on-start", "false", **job)


@pytest.mark.parametrize(
    ("flag", "meant"), [("--lr", "learning_rate"), ("--gbs", "global_batch_size"), ("--banana", None), ("--xy", None)]
)
def test_no_suggestion_beats_a_far_one(flag, meant, job):
    said = refusal("train", flag, "1", **job)
    assert "no such option" in said and (f"the nearest is {meant} " in said if meant else "nearest" not in said)
