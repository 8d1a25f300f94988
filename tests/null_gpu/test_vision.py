"""Vision towers run on the null GPU (a mock) without host-side faults. Numerical results are not checked."""

import pytest

from tests.support.random_towers import TOWERS, tower_job


@pytest.mark.parametrize("tuning", [{}, dict(train_vision=True)], ids=["frozen", "trained"])
@pytest.mark.parametrize("model_type", TOWERS)
def test_a_tower_trains_and_generates_with_fused_attention(model_type, tuning, card, tmp_path):
    job, on_gpu = tower_job(tmp_path, model_type), dict(device="cuda", threads=1)
    card.run("train", **job, **tuning, **on_gpu, output_dir=tmp_path / "out", save_steps=0)
    # Only the portable form takes a softmax of scores that it has stored.
    launched = card.worker.steps()[-1].of_kind("launch")
    assert launched and not [name for name in launched if "logical_or" in name or "softmax_warp" in name]
    answers = card.run("generate", model=tmp_path / "out", data=job["data"], max_tokens=2, **on_gpu)
    assert len(answers.stdout.splitlines()) == 3
