"""Reward functions as TRL's users write them."""

import json
import os
from pathlib import Path


def by_tokens(completion_ids, **_):
    """Avoids rewards equal to their group's mean, where TRL's rounding would give a non-zero advantage."""
    return [(sum(ids) % 97) ** 0.5 / 5 for ids in completion_ids]


def alternating(completions, **_):
    return [index % 2 for index in range(len(completions))]


def with_gaps(completion_ids, number, **_):
    """Gives the second prompt equal rewards and some other completions none. Logs completions to $COMPLETIONS_FILE."""
    if "COMPLETIONS_FILE" in os.environ:
        with Path(os.environ["COMPLETIONS_FILE"]).open("a") as file:
            print(json.dumps(completion_ids), file=file)
    return [
        0.5 if own == 1 else None if ids[0] % 4 == 0 else len(ids) % 5
        for ids, own in zip(completion_ids, number, strict=True)
    ]
