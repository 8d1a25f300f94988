"""Benchmarks an MoE model against transformers, and under expert parallelism."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from bench.layouts import Layout, Layouts
from bench.peers import Peers, Work
from bench.runs import Row, Runner, with_random_model

# Qwen3-30B-A3B's proportions, in 298M parameters.
SHAPE = dict(
    model_type="qwen3_moe", num_hidden_layers=12, hidden_size=768, intermediate_size=2304, moe_intermediate_size=288,
    num_experts=32, num_experts_per_tok=4, norm_topk_prob=True, num_attention_heads=12, num_key_value_heads=4,
    head_dim=64, vocab_size=32000, tie_word_embeddings=True, router_aux_loss_coef=0.0,
)  # fmt: skip
PEERS = tuple(f"{batches} {experts}" for batches in ("padded", "one-row") for experts in ("grouped_mm", "eager"))


def with_experts(arguments: argparse.Namespace, scratch: Path) -> argparse.Namespace:
    """Returns the arguments, with a model of SHAPE in place of theirs unless that is already an MoE."""
    if "num_experts_per_tok" in Runner(arguments, scratch).config:
        return arguments
    return with_random_model(arguments, scratch, "experts", SHAPE)


def beside_transformers(arguments: argparse.Namespace, scratch: Path) -> Row:
    return Peers(with_experts(arguments, scratch), scratch).compare(Work("Experts, 2 x 512", 2, 0, 1.5, peers=PEERS))


def over_ranks(arguments: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    layout = Layout("Expert parallel", 0.80, dict(expert_parallel=2))
    return Layouts(with_experts(arguments, scratch), scratch).speeds([layout])
