"""Each family of vision towers on a GPU, against transformers on the CPU."""

import pytest
from pytest import approx

from tests.support.models import load_model
from tests.support.oracle import column, metrics
from tests.support.programs import braid

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.05)])
@pytest.mark.parametrize("family", ["idefics3", "qwen3_vl", "gemma3", "gemma4_both_ways"])
def test_a_tower_trains_as_in_transformers(family, precision, tolerance, gpu, tmp_path):
    pytest.importorskip("torchvision")
    from tests.support.vision import inputs_with_labels, make_vision_model, reference_steps, write_mixed_rows

    (model := tmp_path / "model").mkdir()
    make_vision_model(model, family)
    data, rows = write_mixed_rows(tmp_path / "rows")
    options = dict(max_steps=2, global_batch_size=5, learning_rate=1e-4, lr_scheduler_type="constant", save_steps=0)
    braid(
        "train",
        model=model,
        data=data,
        output_dir=tmp_path / "out",
        train_vision=True,
        device=gpu,
        precision=precision,
        **options,
    )
    expected, _ = reference_steps(load_model(model), inputs_with_labels(model, data, rows), 2, 1e-4)
    for name in ("loss", "grad_norm"):
        assert column(metrics(tmp_path / "out"), name) == approx(column(expected, name), rel=tolerance)
