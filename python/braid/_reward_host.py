"""Calls a reward function as TRL would. Requests come on descriptor 3 and replies go to 4, a line of JSON each."""

from __future__ import annotations

import asyncio
import importlib.util
import inspect
import json
import math
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any


def load_module(path: Path) -> Any:
    root, names = path.parent, [path.stem]
    while (root / "__init__.py").exists():
        root, names = root.parent, [root.name, *names]
    # It can import its neighbours, as a script does, and any package that it is part of.
    sys.path[:0] = [str(root), str(path.parent)]
    spec: Any = importlib.util.spec_from_file_location(".".join(names), path)
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(spec.name, module)
    spec.loader.exec_module(module)
    return module


def load(path: Path, name: str) -> Any:
    function = getattr(load_module(path), name)
    if not callable(function):
        raise TypeError(f"{name} is not callable")
    return function


def plain(value: Any) -> Any:
    """A finite number or None. Anything else is spelt out, for the message that refuses it."""
    if value is None:
        return None
    try:
        if not isinstance(value, (str, bytes)) and math.isfinite(float(value)):
            return float(value)
    except (TypeError, ValueError, OverflowError, RuntimeError):
        pass
    return repr(value)


def call_reward(function: Any, request: dict[str, Any], wait_for: Callable[[Any], Any]) -> dict[str, Any]:
    columns: dict[str, list[Any]] = {}
    metrics: dict[str, list[Any]] = {}

    def log_extra(column: str, values: Any) -> None:
        columns.setdefault(column, []).extend(json.loads(json.dumps(list(values), default=repr), parse_constant=str))

    def log_metric(name: str, value: float) -> None:
        metrics.setdefault(name, []).append(plain(value))

    request["trainer_state"] = SimpleNamespace(**request["trainer_state"])
    rewards = function(**request, log_extra=log_extra, log_metric=log_metric)
    if inspect.isawaitable(rewards):
        rewards = wait_for(rewards)
    if isinstance(rewards, (str, bytes, dict)) or not hasattr(rewards, "__iter__"):
        return {"error": f"it returned {repr(rewards)[:200]}, and must return a list"}
    return {"rewards": [plain(reward) for reward in rewards], "columns": columns, "metrics": metrics}


def failure(error: BaseException) -> dict[str, Any]:
    # The Python API's callables run in another process, which has their traceback.
    if hasattr(error, "in_caller"):
        return {"error": error.in_caller}
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<")]
    lines = traceback.format_exception_only(type(error), error) + traceback.format_list(frames[-8:])
    return {"error": "".join(lines).rstrip()}


def main() -> None:
    for descriptor in (3, 4):
        os.set_inheritable(descriptor, False)
    with os.fdopen(3, "rb") as requests, os.fdopen(4, "wb") as replies:

        def reply(answer: dict[str, Any]) -> None:
            replies.write(json.dumps(answer, ensure_ascii=False).encode(errors="replace") + b"\n")
            replies.flush()

        loop = asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
        path, name = sys.argv.pop(1), sys.argv.pop(1)
        try:
            function = load(Path(path).resolve(), name)
        except BaseException as error:
            return reply(failure(error))
        reply({})
        for line in requests:
            try:
                reply(call_reward(function, json.loads(line), loop.run_until_complete))
            except BaseException as error:
                reply(failure(error))


if __name__ == "__main__":
    main()
