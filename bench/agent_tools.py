"""The environment and the reward of bench/agents.py, for Braid and for TRL."""

import os
import random
import time
from collections.abc import Callable
from typing import Any


class Office:
    def reset(self, **_: Any) -> None:
        self.began, self.slept = time.perf_counter(), 0.0

    def look_up(self, topic: str) -> str:
        """Looks a topic up in the handbook.

        Args:
            topic: What to look up.
        """
        seconds = random.random() * float(os.environ.get("LONGEST_SLEEP", 0))
        time.sleep(seconds)
        self.slept += seconds
        return f"The handbook says that the {topic} is on the second floor, next to the stairs."


def by_place(environments: list[Office], log_metric: Callable[[str, float], None], **_: Any) -> list[float]:
    """Gives each episode another reward, so that neither trainer skips any, and logs how long the rollout took."""
    log_metric("rollout_seconds", time.perf_counter() - min(environment.began for environment in environments))
    log_metric("longest_sleep", max(environment.slept for environment in environments))
    return [float(2**place) for place in range(len(environments))]
