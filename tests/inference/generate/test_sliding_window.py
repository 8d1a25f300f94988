"""Layers with a sliding window keep only that window in the KV cache, and the answers stay those of transformers."""

import json
import random
import re
import signal
from pathlib import Path

import pytest
import torch
from transformers import PreTrainedTokenizerFast

from tests.support.greedy import assert_greedy, prompts
from tests.support.models import WIDE, load_model, make_text_model
from tests.support.processes import ending
from tests.support.programs import ROOT, braid, json_lines, write_rows
from tests.support.server import serving
from tests.support.tasks import WORDS, make_policy


@pytest.mark.parametrize(
    ("variant", "options"),
    [
        ("gemma3_text", {}),
        ("gemma2", dict(kernels="portable")),
        ("lfm3_plain", {}),
        ("olmo3", {}),
        ("mistral", dict(pipeline_stages=2)),
    ],
)
def test_shared_and_preempted_answers_far_past_the_window_equal_transformers(variant, options, tmp_path):
    folder = make_text_model(tmp_path, variant, **WIDE, sliding_window=24)
    model, draw = load_model(folder), random.Random(0)
    asked = [draw.choices(range(700), k=length) for length in (190, 170, 175)] + prompts(3)
    with serving(model=folder, max_sequences=3, micro_batch_tokens=37, cache_tokens=592, **options) as server:
        assert_greedy(server.complete(asked, max_tokens=30), model, asked, 30, 1e-3)
        assert server.metric("preemptions_total") > 0

        # The second of these starts from the window that the first left at the end of its prompt.
        opening = draw.choices(range(700), k=305)
        for prompt, reused in [(opening, 0), ([*opening, 5, 6], 304)]:
            before = server.metric("cached_prompt_tokens_total")
            assert_greedy(server.complete([prompt], max_tokens=8), model, [prompt], 8, 1e-3)
            assert server.metric("cached_prompt_tokens_total") - before == reused
        server.process.send_signal(signal.SIGTERM)
        assert "the cache holds 592, or 432 in a sliding layer" in ending(server.process)[1]


@pytest.mark.counts_memory
def test_a_long_sequence_takes_little_more_memory_than_a_short_one(tmp_path):
    sizes = dict(num_hidden_layers=4, num_attention_heads=4, num_key_value_heads=4, head_dim=128)
    folder = make_text_model(tmp_path, "mistral", **sizes, sliding_window=64, max_position_embeddings=8192)

    def peak_bytes(length):
        with serving(model=folder, max_sequences=2, max_context=length + 8, precision="fp32") as server:
            server.complete([[5] * length], max_tokens=8)
            return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1])

    keys_and_values = 8000 * 4 * 2 * 4 * 128 * 4
    assert peak_bytes(8000) - peak_bytes(200) < keys_and_values / 10


@pytest.mark.parametrize("layout", [dict(ranks=2, zero=3), dict(ranks=2, pipeline_stages=2), dict(max_sequences=3)])
def test_a_rollouts_completions_are_those_of_transformers(layout, tmp_path):
    folder, draw = make_policy(tmp_path / "model", "gemma3_text", **WIDE), random.Random(0)
    # Logits this far apart make sampling greedy.
    model = load_model(folder)
    model.lm_head.weight.data *= 1000
    model.generation_config.eos_token_id = [300]
    model.save_pretrained(folder)
    chats = [[dict(role="user", content=" ".join(draw.choices(WORDS, k=60)))] for _ in range(2)]
    data = write_rows(tmp_path / "rows.jsonl", [dict(prompt=chat, number=0) for chat in chats])
    rewards = [f"{ROOT}/tests/train/tasks/rewards.py:{name}" for name in ("with_gaps", "alternating")]
    braid(
        "train", model=folder, data=data, output_dir=tmp_path / "out", task="grpo", max_steps=1, shuffle=False,
        global_batch_size=2, num_generations=4, max_completion_length=60, temperature=0.01, micro_batch_tokens=32,
        reward=rewards, env=dict(COMPLETIONS_FILE=tmp_path / "drawn"), **layout,
    )  # fmt: skip
    tokenizer, expected = PreTrainedTokenizerFast.from_pretrained(folder), []
    for chat in chats:
        ids = torch.tensor([tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]])
        answer = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=60, use_cache=False)
        expected += 4 * [answer[0, ids.shape[1] :].tolist()]
    drawn = [ids for line in json_lines((tmp_path / "drawn").read_text()) for ids in line]
    assert sorted(drawn) == sorted(expected) and max(map(len, drawn)) == 60


def test_the_planner_counts_only_the_windows_of_a_rollout(tmp_path):
    config = json.loads((ROOT / "recipes/models/meta-llama/Llama-3.1-8B-Instruct.json").read_text())
    job = dict(
        model=tmp_path, hardware="H100", task="grpo", reward="numeric", lora_r=16, max_length=512, json=True,
        max_completion_length=8192, global_batch_size=8, num_generations=8, max_sequences=32, recompute=True,
    )  # fmt: skip

    def activation_bytes(window):
        fields = dict(model_type="mistral", sliding_window=window, max_position_embeddings=16384)
        (tmp_path / "config.json").write_text(json.dumps(config | fields))
        return json.loads(braid("plan", **job).stdout)["memory"]["device"]["activations"]

    bytes_per_token = 32 * 2 * 8 * 128 * 2
    assert activation_bytes(None) > 32 * 8192 * bytes_per_token
    assert activation_bytes(4096) - activation_bytes(2048) == pytest.approx(32 * 2048 * bytes_per_token, rel=0.05)
    assert activation_bytes(2048) < 0.35 * activation_bytes(None)
