"""Each vision tower on a GPU, against the CPU, which tests/vision compares with transformers."""

import pytest
from pytest import approx

from tests.support.fp8 import rewrite
from tests.support.oracle import column, metrics
from tests.support.programs import braid
from tests.support.random_towers import TOWERS, tower_job

pytestmark = pytest.mark.gpu


def with_scaled_queries(job, folder):
    """Gemma 4 does not scale its attention scores, so random weights make a softmax too sharp for bf16.

    Returns the job on a stored model whose query norms apply the usual scale.
    """

    def scale(name, weight):
        return weight * len(weight) ** -0.5 if name.endswith("q_norm.weight") else weight

    braid("train", **job | dict(max_steps=1), device="cpu", precision="fp32", output_dir=folder)
    rewrite(folder, lambda tensors: {name: scale(name, weight) for name, weight in tensors.items()})
    return {name: value for name, value in job.items() if name != "init"} | dict(model=folder)


@pytest.mark.parametrize("model_type", TOWERS)
def test_a_tower_trains_as_on_the_cpu(model_type, gpu, tmp_path):
    job = tower_job(tmp_path, model_type) | dict(train_vision=True, learning_rate=1e-5, save_steps=0)
    if model_type == "gemma4":
        job = with_scaled_queries(job, tmp_path / "scaled")
    braid("train", **job, device="cpu", precision="fp32", output_dir=tmp_path / "cpu")
    for precision, tolerance in dict(fp32=1e-3, bf16=0.05).items():
        braid("train", **job, device=gpu, precision=precision, output_dir=tmp_path / precision)
        for name in ("loss", "grad_norm"):
            expected = column(metrics(tmp_path / "cpu"), name)
            assert column(metrics(tmp_path / precision), name) == approx(expected, rel=tolerance)
