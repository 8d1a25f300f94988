"""Each vision tower on a GPU, against the CPU, which tests/vision compares with transformers."""

import pytest
from pytest import approx

from tests.support.oracle import column, metrics
from tests.support.programs import braid
from tests.support.random_towers import TOWERS, tower_job

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("model_type", TOWERS)
def test_a_tower_trains_as_on_the_cpu(model_type, gpu, tmp_path):
    job = tower_job(tmp_path, model_type) | dict(train_vision=True, learning_rate=1e-5, save_steps=0)
    braid("train", **job, device="cpu", precision="fp32", output_dir=tmp_path / "cpu")
    for precision, tolerance in dict(fp32=1e-3, bf16=0.05).items():
        braid("train", **job, device=gpu, precision=precision, output_dir=tmp_path / precision)
        # With random weights, Gemma 4's unscaled scores make a softmax so sharp that bf16 changes its gradient.
        for name in ["loss"] + ["grad_norm"] * ((model_type, precision) != ("gemma4", "bf16")):
            expected = column(metrics(tmp_path / "cpu"), name)
            assert column(metrics(tmp_path / precision), name) == approx(expected, rel=tolerance)
