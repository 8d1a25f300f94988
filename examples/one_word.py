"""A reward function, as TRL takes them."""

import re
from typing import Any


def share_of_words(completions: list[list[dict[str, str]]], answer: list[str], **_: Any) -> list[float]:
    """1 for the right word alone, less for each word beside it, and 0 without it."""
    said = [re.findall(r"\w+", completion[0]["content"]) for completion in completions]
    return [1 / len(words) if wanted in words else 0 for words, wanted in zip(said, answer, strict=True)]
