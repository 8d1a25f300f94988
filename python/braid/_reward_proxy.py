"""A worker imports a copy of this file, whose attributes are the rewards that _callables.py runs in the caller."""

import functools
import json
import os
import socket
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

_FOLDER = os.open(Path(__file__).parent, os.O_RDONLY)


class RewardError(Exception):
    """The reward raised an exception in the caller's process."""

    def __init__(self, message: str) -> None:
        self.in_caller = message


def _call(name: str, /, log_extra: Callable[..., None], log_metric: Callable[..., None], **arguments: Any) -> Any:
    arguments["trainer_state"] = vars(arguments["trainer_state"])
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as replies:
        connection.connect(f"/proc/self/fd/{_FOLDER}/socket")
        connection.sendall(json.dumps({"name": name, "arguments": arguments}).encode() + b"\n")
        line = replies.readline()
    if not line:
        # The caller was interrupted, and is stopping the run. That is no failure of the reward.
        threading.Event().wait()
    reply = json.loads(line)
    if "error" in reply:
        raise RewardError(reply["error"])
    for column, values in reply["log_extra"]:
        log_extra(column, values)
    for metric, value in reply["log_metric"]:
        log_metric(metric, value)
    return reply["rewards"]


def __getattr__(name: str) -> Callable[..., Any]:
    return functools.partial(_call, name)
