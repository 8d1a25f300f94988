"""With sharding, no rank may hold the whole model, even while loading, resuming or exporting."""

import pytest

from tests.support.models import make_model
from tests.support.processes import largest_peak_bytes
from tests.support.programs import write_rows

pytestmark = pytest.mark.counts_memory


def largest_ranks_peak_mib(**options):
    return largest_peak_bytes(**options) / 2**20


def test_a_rank_holds_its_share_from_start_to_end(tiny_model, tmp_path):
    model = make_model(tmp_path / "model", hidden_size=384, intermediate_size=1024, num_hidden_layers=24)
    model_mib = (model / "model.safetensors").stat().st_size / 2**20
    data = write_rows(tmp_path / "rows.jsonl", [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}] * 4)
    job = dict(data=data, max_steps=2, save_steps=1, ranks=4, zero=3)
    idle = largest_ranks_peak_mib(**job, model=tiny_model, output_dir=tmp_path / "idle")
    fresh = largest_ranks_peak_mib(**job, model=model, output_dir=tmp_path / "fresh")
    first = tmp_path / "fresh/checkpoints/step-000001"
    resumed = largest_ranks_peak_mib(**job, model=model, output_dir=tmp_path / "resumed", resume=first)
    # A rank's quarter of the weights, gradients and two moments equals the model's size. A full copy would double it.
    assert model_mib * 0.9 < fresh - idle < model_mib * 1.5
    assert resumed < fresh + 0.1 * model_mib
    sizes = [file.stat().st_size / 2**20 for file in first.glob("*.safetensors")]
    assert len(sizes) == 4 and max(sizes) < 1.01 * 3 * model_mib / 4
