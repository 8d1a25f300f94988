"""Compares a server's greedy completions with those of transformers."""

import random

import torch
from pytest import approx


def prompts(count, seed=0, longest=90):
    """Half of the prompts share a prefix."""
    draw = random.Random(seed)
    opening = draw.choices(range(700), k=40)
    return [opening * (index % 2) + draw.choices(range(700), k=draw.randint(1, longest)) for index in range(count)]


def log_probs_of(reply):
    return [choice["logprobs"]["token_logprobs"] for choice in reply["choices"]]


@torch.no_grad()
def greedy_log_probs(model, prompt, count, process=lambda ids, logits: logits):
    """Decodes without a KV cache."""
    ids, found = torch.tensor([prompt]), []
    for _ in range(count):
        logits = model(ids).logits[:, -1]
        token = process(ids, logits.clone()).argmax()
        found.append(logits[0].log_softmax(-1)[token].item())
        ids = torch.cat([ids, token.view(1, 1)], 1)
    return found


def assert_greedy(reply, model, asked, count, tolerance=2e-4):
    for ours, prompt in zip(log_probs_of(reply), asked, strict=True):
        assert ours == approx(greedy_log_probs(model, prompt, count), abs=tolerance)
