"""Vision towers run on the null GPU (a mock), with their published head sizes. Numerical results are not checked."""

import pytest

from tests.support.vision import make_vision_model, write_mixed_rows

TEXT = dict(hidden_size=256, head_dim=64)
TOWERS = dict(
    idefics3=dict(hidden_size=128),
    qwen3_vl=dict(hidden_size=144, out_hidden_size=256),
    gemma3=dict(hidden_size=144),
    gemma4_both_ways=dict(hidden_size=128, head_dim=64),
)


@pytest.mark.parametrize("tuning", [dict(lora_r=8), dict(train_vision=True)], ids=["frozen", "trained"])
@pytest.mark.parametrize("family", TOWERS)
def test_a_tower_trains_and_generates_with_fused_attention(family, tuning, card, tmp_path):
    (model := tmp_path / "model").mkdir()
    make_vision_model(model, family, TOWERS[family], **TEXT | (dict(global_head_dim=64) if "gemma4" in family else {}))
    job = dict(model=model, data=write_mixed_rows(tmp_path / "rows")[0], device="cuda", threads=1)
    card.run("train", **job, **tuning, output_dir=tmp_path / "out", max_steps=2, global_batch_size=5, save_steps=0)
    # Only the portable form takes a softmax of scores that it has stored.
    assert not [name for name in card.worker.of_kind("launch") if "logical_or" in name or "softmax_warp" in name]
    assert len(card.run("generate", **job, max_tokens=2).stdout.splitlines()) == 5
