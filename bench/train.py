"""Compares speed and memory with other tools and between layouts. docs/benchmarks.md explains the method."""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench import (
    agents,
    distilled,
    experts,
    families,
    generation,
    gguf_lora,
    hybrids,
    layouts,
    less_work,
    memory,
    peers,
    planner,
    post_training,
    python_session,
    saving,
    tokenizing,
    vision,
)
from bench.runs import Row

PLANNED = memory.MEASURES | planner.MEASURES
OWN_MODELS = hybrids.MEASURES | less_work.MEASURES | gguf_lora.MEASURES | python_session.MEASURES | agents.MEASURES
OWN_MODELS |= distilled.MEASURES | families.MEASURES | vision.MEASURES
BESIDE_PEERS = [*peers.WORKS, *post_training.WORKS, "experts", *hybrids.WORKS, *families.WORKS, *vision.WORKS]
BETWEEN_LAYOUTS = [*layouts.LAYOUTS, "expert-ranks", *OWN_MODELS, *layouts.MEASURES]
ALL_WORKS = [*BESIDE_PEERS, *BETWEEN_LAYOUTS, *PLANNED, *saving.MEASURES, "generate", "schema", "tokenize"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    public = Path(os.environ.get("BRAID_TEST_DATA", "$BRAID_TEST_DATA"))
    parser.add_argument("works", nargs="*", choices=ALL_WORKS, help="all of them by default")
    parser.add_argument("--build-dir", type=Path, required=True)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--chats", type=Path, default=public / "datasets" / "openai_gsm8k_chat_train.jsonl")
    parser.add_argument(
        "--datasets", type=Path, default=public / "datasets", help="has the files for grpo, dpo and tokenize"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, default=4, help="in each run, the first of several untimed")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    arguments = parser.parse_args()
    arguments.works = arguments.works or ALL_WORKS
    # The baselines allocate optimizer state in their first step. Braid allocates all its memory before that.
    if arguments.steps < 2 and set(BESIDE_PEERS) & set(arguments.works):
        parser.error("a peer needs a step to warm up, so --steps must be at least 2")
    return arguments


def rows_of(arguments: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    beside_peers, between_layouts = peers.Peers(arguments, scratch), layouts.Layouts(arguments, scratch)
    lacking = {} if beside_peers.has_bf16() else {work: "this CPU has no bf16" for work in ALL_WORKS if "bf16" in work}
    if not arguments.chats.exists():
        lacking |= dict.fromkeys(
            ["chats", "lossy", "rounding", "int8-loss", "gguf-lora"],
            f"there is no {arguments.chats}; name a file with --chats",
        )
    for work, name in (post_training.FILES | dict.fromkeys(["tokenize", "distilled"], "gsm8k_test.jsonl")).items():
        if not (arguments.datasets / name).exists():
            lacking[work] = f"there is no {arguments.datasets / name}; name its folder with --datasets"
    for work in lacking.keys() & arguments.works:
        print(f"Skipping {work}: {lacking[work]}.", file=sys.stderr)
    works = [work for work in arguments.works if work not in lacking]

    if set(BESIDE_PEERS) & set(works):
        yield peers.TABLE_HEAD, True
        yield from (beside_peers.compare(peers.WORKS[work]) for work in works if work in peers.WORKS)
        if "experts" in works:
            yield experts.beside_transformers(arguments, scratch)
        for work in filter(hybrids.WORKS.__contains__, works):
            yield hybrids.beside_transformers(hybrids.WORKS[work], arguments, scratch)
        for work in filter(families.WORKS.__contains__, works):
            yield families.beside_transformers(work, arguments, scratch)
        for work in filter(vision.WORKS.__contains__, works):
            yield from vision.Vision(arguments, scratch).beside_trl(vision.WORKS[work])
        beside_trl = post_training.PostTraining(arguments, scratch)
        yield from (post_training.WORKS[work](beside_trl) for work in works if work in post_training.WORKS)
    if set(works) - set(BESIDE_PEERS):
        yield "\n" + layouts.TABLE_HEAD, True
    if layouts.LAYOUTS.keys() & works:
        yield from between_layouts.speeds([layouts.LAYOUTS[work] for work in works if work in layouts.LAYOUTS])
    if "expert-ranks" in works:
        yield from experts.over_ranks(arguments, scratch)
    for work in filter(OWN_MODELS.__contains__, works):
        yield from OWN_MODELS[work](arguments, scratch)
    yield from (layouts.MEASURES[work](between_layouts) for work in works if work in layouts.MEASURES)
    within_limits = planner.Planner(arguments, scratch)
    for work in filter(PLANNED.__contains__, works):
        yield from PLANNED[work](within_limits)
    for work in filter(saving.MEASURES.__contains__, works):
        yield from saving.MEASURES[work](saving.Saving(arguments, scratch))
    if "generate" in works:
        yield from generation.Generation(arguments, scratch).all_rows()
    if "schema" in works:
        yield from generation.Generation(arguments, scratch).under_a_schema()
    if "tokenize" in works:
        yield from tokenizing.Tokenizing(arguments, scratch).all_rows()


def main() -> int:
    arguments = parse_arguments()
    missed = 0
    with tempfile.TemporaryDirectory(dir=arguments.build_dir) as scratch:
        for row, met in rows_of(arguments, Path(scratch)):
            print(row if met else f"{row} MISSED", flush=True)
            missed += not met
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
