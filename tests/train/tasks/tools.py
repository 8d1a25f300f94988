"""Tools, an environment and rewards, written as TRL takes them. Environment variables make them slow or faulty."""

import asyncio
import json
import os
import random
import signal
import time
from pathlib import Path

VALUES = dict(a="red", b="green", c="blue")


def misbehave(key):
    time.sleep(random.random() * float(os.environ.get("TOOL_DELAY", 0)))
    fault = Path(os.environ.get("TOOL_FAULT", "/nowhere"))
    if key == "c" and fault.exists():
        {"hang": lambda: time.sleep(600), "die": lambda: os.kill(os.getpid(), signal.SIGKILL)}[fault.read_text()]()


def look(key: str) -> str:
    """Looks up.

    Args:
        key: A key.
    """
    misbehave(key)
    return VALUES[key]


async def count(word: str) -> int:
    """Counts.

    Args:
        word: A word.
    """
    await asyncio.sleep(0)
    return len(word)


class Shelf:
    def reset(self, key, **_):
        self.key, self.looked = key, []
        return f" Key {key}."

    async def count(self, word: str) -> int:
        """Counts.

        Args:
            word: A word.
        """
        return len(word)

    def look(self, key: str) -> str:
        """Looks up.

        Args:
            key: A key.
        """
        misbehave(key)
        self.looked.append(key)
        return VALUES[key]

    def get_reward(self):
        return float(self.key in self.looked)


def by_episode(prompts, completions, completion_ids, environments=None, **_):
    """Depends on everything that a reward is given, and records it in the file EPISODES_FILE."""
    if name := os.environ.get("EPISODES_FILE"):
        with Path(name).open("a") as file:
            print(json.dumps(dict(prompts=prompts, completions=completions, ids=completion_ids)), file=file)
    looks = [len(environment.looked) for environment in environments] if environments else [0] * len(prompts)
    parts = zip(completions, completion_ids, looks, strict=True)
    return [len(messages) + len(ids) % 7 / 3 + looked for messages, ids, looked in parts]
