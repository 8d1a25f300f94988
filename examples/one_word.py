"""A reward function with TRL's signature."""

import re
from typing import Any


def share_of_words(completions: list[list[dict[str, str]]], answer: list[str], **_: Any) -> list[float]:
    """Scores 1 for the right word alone, less for each extra word, and 0 if the right word is missing."""
    said = [re.findall(r"\w+", completion[0]["content"]) for completion in completions]
    return [1 / len(words) if wanted in words else 0 for words, wanted in zip(said, answer, strict=True)]
