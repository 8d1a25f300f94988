"""Benchmarks a hybrid model: beside transformers and llama.cpp, over row lengths, and against its planned memory."""

import argparse
import os
import shutil
import statistics
from collections.abc import Iterator
from pathlib import Path

from bench.generation import Generation
from bench.peers import Peers, Work
from bench.planner import SETTINGS, Planner
from bench.runs import Row, Runner, with_random_model

# Qwen3.5-0.8B's text model.
SHAPE = dict(
    model_type="qwen3_5_text", num_hidden_layers=24, hidden_size=1024, intermediate_size=3584, num_attention_heads=8,
    num_key_value_heads=2, head_dim=256, linear_num_key_heads=16, linear_num_value_heads=16, linear_key_head_dim=128,
    linear_value_head_dim=128, full_attention_interval=4, vocab_size=248320, tie_word_embeddings=True,
)  # fmt: skip
# With both rows at once, transformers needs about 23 GiB for full fine-tuning.
HAS_ROOM_TO_PAD = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") > 28 << 30
FULL_MODES = ("padded", "one-row") if HAS_ROOM_TO_PAD else ("one-row",)
WORKS = {
    "hybrid-lora": Work("Qwen3.5-0.8B, LoRA rank 16, 2 x 512", 2, 16, 2.0, 1.0, 0.70),
    "hybrid-full": Work("Qwen3.5-0.8B, full, 2 x 512", 2, 0, 2.0, 1.0, 0.70, peers=FULL_MODES),
}
SHORT, LONG = 1024, 16384


def beside_transformers(work: Work, arguments: argparse.Namespace, scratch: Path) -> Row:
    return Peers(with_random_model(arguments, scratch, "hybrid", SHAPE), scratch).compare(work)


def over_lengths(arguments: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    """Trains two gated delta layers, with next to no MLP or vocabulary, on the same tokens as short and long rows."""
    shape = SHAPE | dict(num_hidden_layers=2, intermediate_size=64, vocab_size=256)
    runner = Runner(with_random_model(arguments, scratch, "recurrent", shape), scratch)

    def speed(length: int) -> float:
        runner.write_random_rows(LONG // length * arguments.steps, length)
        return runner.train(
            global_batch_size=LONG // length, max_length=LONG, micro_batch_tokens=LONG
        ).tokens_per_second

    rounds = [(speed(LONG), speed(SHORT)) for _ in range(arguments.rounds)]
    long, short = map(statistics.median, zip(*rounds, strict=True))
    ratio = statistics.median(ours / theirs for ours, theirs in rounds)
    name = f"Gated delta layers, 1 x {LONG:,}"
    yield f"| {name} | {long:.0f} tokens/s | {short:.0f} at 16 x {SHORT:,} | {ratio:.0%} (95%) |", ratio >= 0.95


def decoding(arguments: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    """The weights are bf16, as published. A GGUF file needs a tokenizer, so the model borrows the benchmark's."""
    own = with_random_model(arguments, scratch, "hybrid-bf16", SHAPE, save_dtype="bf16")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(Runner(arguments, scratch).model / name, own.model)
    generation = Generation(own, scratch)
    for streams in (1, 8):
        yield from generation.speed(streams, name="Qwen3.5-0.8B", target=1)


def predicted_memory(arguments: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    shape = SHAPE | dict(num_hidden_layers=4, vocab_size=32768)
    planner = Planner(with_random_model(arguments, scratch, "hybrid-cut", shape, save_dtype="bf16"), scratch)
    planner.write_random_rows(2, 256)
    errors = [planner.prediction_error(options) for options in SETTINGS]
    yield planner.row_of_errors(f"{len(SETTINGS)} settings of Qwen3.5", errors)


MEASURES = {"hybrid-lengths": over_lengths, "hybrid-generate": decoding, "hybrid-predicted": predicted_memory}
