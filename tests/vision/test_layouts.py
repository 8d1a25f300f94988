"""Every layout trains on images as one rank does, though some ranks get none."""

import pytest
import torch
from pytest import approx

from tests.support.layouts import request, train_in_process
from tests.support.models import load_model
from tests.support.oracle import assert_tensors_close, column, first_gradients, metrics
from tests.support.programs import braid, write_rows
from tests.support.vision import inputs_with_labels, summed_loss

LAYOUTS = [
    (1, dict(micro_batch_tokens=1, recompute=True, recompute_attention=True)),
    (1, dict(offload_params="disk", offload_optimizer="disk", offload_activations="host")),
    (6, dict(zero=2)),
    (3, dict(zero=3)),
    (3, dict(pipeline_stages=3, pipeline_interleave=2)),
    (2, dict(sequence_parallel=2)),
    (8, dict(pipeline_stages=2, sequence_parallel=2, zero=3)),
]


def rows_for(task, rows):
    if task == "sft":
        return rows
    prompts = [{"prompt": row["messages"][:1]} for row in rows]
    if task == "grpo":
        return prompts
    rejected = [{"role": "assistant", "content": [{"type": "text", "text": "I cannot tell."}]}]
    return [
        prompt | dict(chosen=row["messages"][1:], rejected=rejected) for prompt, row in zip(prompts, rows, strict=True)
    ]


@pytest.mark.parametrize(
    ("family", "task", "tuning"),
    [
        pytest.param("idefics3", "sft", dict(lora_r=4), marks=pytest.mark.threads),
        ("qwen3_vl", "sft", dict(train_vision=True)),
        ("gemma3", "dpo", dict(train_vision=True, lora_r=4)),
        pytest.param("idefics3", "sft", dict(train_vision=True, lora_r=4, lora_dropout=0.1), marks=pytest.mark.slow),
        ("qwen3_5", "grpo", {}),
        pytest.param("gemma4", "sft", dict(train_vision=True), marks=pytest.mark.slow),
        pytest.param("gemma4_both_ways", "grpo", dict(train_vision=True), marks=pytest.mark.slow),
        pytest.param("qwen3_vl_moe", "dpo", {}, marks=pytest.mark.slow),
    ],
)
def test_every_layout_gives_the_same_run(family, task, tuning, vision_model, mixed, tmp_path):
    data = write_rows(tmp_path / "rows.jsonl", rows_for(task, mixed[1]))
    job = dict(model=vision_model(family), data=data, task=task, global_batch_size=5, max_steps=2, learning_rate=1e-4)
    job |= dict(save_steps=1, save_total_limit=0, output_dir=tmp_path / "alone", **tuning)
    if task == "grpo":
        job |= dict(reward="length:12", num_generations=3, max_completion_length=6)
    train_in_process(
        request(1, job),
        *(
            request(ranks, job | own | dict(output_dir=tmp_path / str(index)), stress_seed=index)
            for index, (ranks, own) in enumerate(LAYOUTS)
        ),
    )
    alone = job["output_dir"]
    expected = {name: value for name, value in first_gradients(alone).items() if not name.endswith("k_proj.bias")}
    assert metrics(alone)[0]["grad_norm"] > 0.01
    for index in range(len(LAYOUTS)):
        folder = tmp_path / str(index)
        assert column(metrics(folder), "grad_norm") == approx(column(metrics(alone), "grad_norm"), rel=1e-4)
        gradients = first_gradients(folder)
        assert_tensors_close({name: gradients[name] for name in expected}, expected, 2e-5)


def test_dpo_has_the_gradient_of_its_definition(vision_model, mixed, tmp_path):
    model, pairs = vision_model("gemma3"), rows_for("dpo", mixed[1])
    sides = []
    for side in ("chosen", "rejected"):
        rows = [{"messages": pair["prompt"] + pair[side]} for pair in pairs]
        sides.append(inputs_with_labels(model, write_rows(tmp_path / f"{side}.jsonl", rows), rows))
    options = dict(task="dpo", beta=0.2, global_batch_size=5, max_steps=1, save_steps=1, train_vision=True)
    braid(
        "train", model=model, data=write_rows(tmp_path / "pairs.jsonl", pairs), output_dir=tmp_path / "out", **options
    )

    reference = load_model(model)
    for chosen, rejected in zip(*sides, strict=True):
        margin = summed_loss(reference, rejected) - summed_loss(reference, chosen)
        (-torch.nn.functional.logsigmoid(0.2 * (margin - margin.detach())) / len(pairs)).backward()
    expected = {name: value.grad for name, value in reference.named_parameters() if not name.endswith("k_proj.bias")}
    gradients = first_gradients(tmp_path / "out")
    assert_tensors_close({name: gradients[name] for name in expected}, expected, 5e-5)
