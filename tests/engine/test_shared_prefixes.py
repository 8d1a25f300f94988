"""A tree of shared prefixes is computed once, and gives the result of transformers, which computes every row whole."""

import json
import random

import pytest
from pytest import approx

from tests.support.layouts import PENALTIES, THREE_STEPS, assert_same_result, request, train_in_process
from tests.support.models import VOCABULARY, load_model, make_adapter, make_model
from tests.support.oracle import assert_tensors_close, column, first_gradients, metrics, reference_run
from tests.support.programs import braid, write_rows


def chats_about_documents():
    """Three steps of 12 rows: a system prompt, one of three documents, and a chat cut after each of its turns."""
    draw = random.Random(0)

    def text(length):
        return draw.choices(range(VOCABULARY - 1), k=length)

    system, rows = text(40), []
    for _ in range(3):
        step = []
        for _ in range(3):
            ids = system + text(draw.randint(20, 50))
            for _ in range(3):
                question, answer = text(draw.randint(4, 9)), text(draw.randint(1, 9))
                step.append(dict(input_ids=ids + question + answer, labels=[-100] * len(ids + question) + answer))
                ids = ids + question + answer
            step.append(dict(input_ids=ids, labels=ids))
        rows += draw.sample(step, len(step))
    return rows


ROWS = chats_about_documents()


def distinct_share(rows):
    prefixes = {tuple(row["input_ids"][:end]) for row in rows for end in range(1, len(row["input_ids"]))}
    return len(prefixes) / sum(len(row["input_ids"]) - 1 for row in rows)


@pytest.fixture
def job(tmp_path):
    data = write_rows(tmp_path / "rows.jsonl", ROWS)
    return THREE_STEPS | dict(data=data, global_batch_size=12, learning_rate=1e-3, precision="fp32")


@pytest.mark.gpu_too
@pytest.mark.parametrize(("variant", "tolerance"), [("qwen3", 1e-5), ("mistral", 1e-5), ("qwen3_5_text", 1e-4)])
def test_training_equals_transformers(variant, tolerance, job, tmp_path):
    model = make_model(tmp_path / "model", variant)
    train_in_process(request(1, job | dict(model=model, output_dir=tmp_path / "out", micro_batch_tokens=1024)))
    expected, gradients, _ = reference_run(load_model(model), ROWS, 3, 12, 1e-3)
    ours = metrics(tmp_path / "out")
    assert column(ours, "loss") == approx(column(expected, "loss"), rel=1e-5)
    assert_tensors_close(first_gradients(tmp_path / "out"), gradients, tolerance)
    possible = 1 - distinct_share(ROWS[:12])
    # A recurrent model shares the documents, each with its own copy of the system prompt.
    assert (0.75 if variant == "qwen3_5_text" else 0.97) * possible < ours[0]["shared_prefix_share"] <= possible


@pytest.mark.parametrize("variant", ["qwen3", "qwen3_moe"])
def test_every_way_to_split_the_tree_gives_the_result_of_sharing_nothing(variant, job, tmp_path):
    model = make_model(tmp_path / "model", variant)
    if variant == "qwen3":
        make_adapter(tmp_path / "adapter", model, lora_dropout=0.2, lora_alpha=40)
    job |= dict(model=tmp_path / "adapter") if variant == "qwen3" else PENALTIES | dict(model=model)
    layouts = [
        (1, dict(micro_batch_tokens=1)),
        (1, dict(micro_batch_tokens=1024, recompute=True, offload_activations="host")),
        (2, dict(micro_batch_tokens=512, sequence_parallel=2, tiled_mlp=True)),
        (3, dict(micro_batch_tokens=200, zero=3)),
        (2, dict(micro_batch_tokens=300, pipeline_stages=2)),
    ]
    train_in_process(
        *(request(ranks, job | more | dict(output_dir=tmp_path / str(i))) for i, (ranks, more) in enumerate(layouts))
    )
    shares = [metrics(tmp_path / str(i))[0]["shared_prefix_share"] for i in range(len(layouts))]
    assert shares[0] == 0 and min(shares[1:]) > 0.1
    for i in range(1, len(layouts)):
        assert_same_result(tmp_path / str(i), tmp_path / "0")


def test_the_plan_says_what_sharing_saves(job, tmp_path):
    job |= dict(model=make_model(tmp_path / "model", "qwen3"), output_dir=tmp_path / "out", micro_batch_tokens=1024)
    planned = json.loads(braid("plan", **job, json=True).stdout)["shared_prefix_share"]
    assert f"saves about {planned:.0%} of the tokens" in braid("plan", **job).stdout
    assert f"saves about {planned:.0%} of the tokens" in braid("train", **job).stderr
    assert column(metrics(tmp_path / "out"), "shared_prefix_share") == approx([planned] * 3, abs=0.05)
