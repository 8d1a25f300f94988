"""Tiled cross-entropy is exact by default. With cce_filter, it drops only gradient tiles below the threshold."""

import pytest
import torch

from tests.support.models import load_model, make_model
from tests.support.oracle import assert_tensors_close, distance, first_gradients, label_count
from tests.support.programs import braid


def gradients_by_torch(folder, rows, floor):
    model = load_model(folder)
    for row in rows:
        logits = model(input_ids=torch.tensor([row["input_ids"]])).logits[0, :-1]
        labels = torch.tensor(row["labels"][1:])
        logits, labels = logits[labels != -100], labels[labels != -100]
        error = logits.detach().softmax(1) - torch.nn.functional.one_hot(labels, logits.shape[1])
        tiles = [tile * (tile.abs().max() > floor) for tile in error.split(128, 1)]
        logits.backward(torch.cat(tiles, 1) / label_count(rows))
    return {name: value.grad for name, value in model.named_parameters()}


@pytest.fixture(scope="module")
def wide_model(tmp_path_factory):
    """A model whose probabilities for the upper half of the vocabulary are below the filter's threshold."""
    folder = make_model(tmp_path_factory.mktemp("wide"), vocab_size=6000)
    model = load_model(folder)
    model.lm_head.weight.data[3000:] *= 0.01
    model.save_pretrained(folder)
    return folder


@pytest.mark.sampled(2)
@pytest.mark.parametrize("tiled", [False, True])
def test_only_the_filter_drops_small_gradients(tiled, wide_model, job, rows, tmp_path):
    job |= dict(model=wide_model, max_steps=1, shuffle=False, tiled_vocabulary=tiled, micro_batch_tokens=1)
    exact = gradients_by_torch(wide_model, rows[:4], 0)
    assert "lossy" not in braid("train", **job).stderr
    assert_tensors_close(first_gradients(job["output_dir"]), exact, 1e-5)

    assert "cce_filter is lossy" in braid("train", **job | dict(output_dir=tmp_path / "cut"), cce_filter=True).stderr
    filtered = first_gradients(tmp_path / "cut")
    assert_tensors_close(filtered, gradients_by_torch(wide_model, rows[:4], 2**-12), 1e-5)
    assert distance(filtered["model.embed_tokens.weight"], exact["model.embed_tokens.weight"]) > 1e-3


def test_in_bf16_many_tiles_are_as_near_to_exact_as_one(job, rows, tmp_path):
    model = make_model(tmp_path / "model", "mistral", torch.bfloat16, vocab_size=49152, num_hidden_layers=1)
    exact = gradients_by_torch(model, rows[:4], 0)["model.norm.weight"]
    errors = []
    for tiled in (False, True):
        options = dict(model=model, output_dir=tmp_path / str(tiled), precision="bf16", tiled_vocabulary=tiled)
        braid("train", **job | options, max_steps=1, shuffle=False)
        errors.append(distance(first_gradients(tmp_path / str(tiled))["model.norm.weight"], exact))
    assert errors[1] < 1.2 * errors[0]
