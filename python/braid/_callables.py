"""Lets the workers call rewards and tools that live in this process, such as a notebook's closures.

Each rank imports a small generated file, as it would any reward's. Its functions send their arguments here over a Unix
socket, in a folder that only this user can open. In a run with tools, _tool_host.py answers instead, rewards too.
"""

import argparse
import asyncio
import dis
import functools
import hashlib
import inspect
import json
import os
import re
import socket
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import CodeType, SimpleNamespace
from typing import Any

from braid._errors import InputError
from braid._tool_host import ToolHost

_PROXY = Path(__file__).with_name("_reward_proxy.py")


def _code_parts(code: CodeType) -> Iterator[Any]:
    yield code.co_code, code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_parts(constant)
        else:
            yield sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant


def _behaviour(value: Any, module: str, seen: set[int]) -> Iterator[Any]:
    """Yields the numbers, strings and code that `value` holds or refers to. Other modules' objects are left out."""
    if isinstance(value, (str, int, float)):
        yield value
    elif id(value) not in seen:
        seen.add(id(value))
        if inspect.isfunction(value) and value.__module__ == module:
            yield from _code_parts(value.__code__)
        for part in _parts_of(value, module):
            yield from _behaviour(part, module, seen)


def _parts_of(value: Any, module: str) -> list[Any]:
    if isinstance(value, dict):
        return [*value, *value.values()]
    if isinstance(value, (list, tuple)):
        return list(value)
    if isinstance(value, (set, frozenset)):
        return sorted(repr(item) for item in value if isinstance(item, (str, int, float)))
    if isinstance(value, re.Pattern):
        return [value.pattern, value.flags]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__func__, value.__self__]
    if getattr(value, "__module__", None) != module and not isinstance(value, (SimpleNamespace, argparse.Namespace)):
        return []
    if not inspect.isfunction(value):
        return [
            type(value),
            *(part for name, part in getattr(value, "__dict__", {}).items() if name != "__firstlineno__"),
        ]
    names = _global_names(value.__code__)
    cells = [*inspect.getclosurevars(value).nonlocals.values()]
    return [value.__defaults__, value.__kwdefaults__, *cells, *(value.__globals__.get(name) for name in names)]


def _global_names(code: CodeType) -> list[str]:
    inner = [name for constant in code.co_consts if isinstance(constant, CodeType) for name in _global_names(constant)]
    return [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"] + inner


def _digest(function: Callable[..., Any]) -> str:
    module = getattr(function.func if isinstance(function, functools.partial) else function, "__module__", "")
    return hashlib.sha256(repr(list(_behaviour(function, module, set()))).encode()).hexdigest()


def _name_of(function: Callable[..., Any]) -> str:
    inner = function.func if isinstance(function, functools.partial) else function
    name = getattr(inner, "__name__", type(inner).__name__)
    return re.sub(r"\W", "", name) or "reward"


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, (Iterator, range, set)):
        return list(value)
    return float(value) if hasattr(value, "__float__") else repr(value)


class Callables:
    """Stands between the workers and the callables among the options."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._functions: dict[str, Callable[..., Any]] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        self.listener: socket.socket | None = None
        self._tool_listener: socket.socket | None = None
        self.variables: dict[str, str] = {}
        self.last_error: BaseException | None = None

    def as_names(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the options with a name in place of each callable, and starts listening if there is one."""
        named = dict(options)
        if isinstance(options.get("environment_factory"), Mapping):
            raise InputError("environment_factory is a dict, and a run takes one environment class")
        for option in ("reward", "tools", "environment_factory"):
            given = options.get(option)
            if isinstance(given, (list, tuple)):
                named[option] = [f"python:{self._add(one)}" if callable(one) else one for one in given]
            elif callable(given):
                named[option] = f"python:{self._add(given)}"
        if not self._functions:
            return named
        # The run records a hash of this file, and so notices when a function has changed.
        digests = {name: _digest(function) for name, function in self._functions.items()}
        proxies = self._folder / "callables.py"
        proxies.write_text(f"{_PROXY.read_text()}\n# {json.dumps(digests)}\n")
        self.variables = {"BRAID_CALLABLES": str(proxies)}
        self.listener = self._listen("socket")
        self._tool_listener = self._listen("tools")
        threading.Thread(target=self._host_tools, args=[self._tool_listener], daemon=True).start()
        return named

    def _listen(self, name: str) -> socket.socket:
        # A socket's path may have only 107 bytes, and the temporary folder's may be longer.
        folder = os.open(self._folder, os.O_RDONLY)
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(f"/proc/self/fd/{folder}/{name}")
        listener.listen()
        os.close(folder)
        return listener

    def _host_tools(self, listener: socket.socket) -> None:
        """Gives each rank of a run with tools a host of its own, until the listener is shut down."""

        def serve(connection: socket.socket) -> None:
            with (
                suppress(OSError),
                connection,
                connection.makefile("rb") as requests,
                connection.makefile("wb") as replies,
            ):
                ToolHost(self._functions).serve(requests, replies)

        with suppress(OSError), listener:
            while True:
                threading.Thread(target=serve, args=[listener.accept()[0]], daemon=True).start()

    def _add(self, function: Callable[..., Any]) -> str:
        name = _name_of(function)
        if name in self._functions:
            name += f"_{len(self._functions) + 1}"
        self._functions[name] = function
        return name

    def answer(self) -> None:
        """Answers one call, on this thread."""
        assert self.listener is not None
        with self.listener.accept()[0] as connection:
            try:
                with connection.makefile("rb") as requests:
                    line = requests.readline()
                if line.endswith(b"\n"):
                    connection.sendall(self._reply(json.loads(line)).encode() + b"\n")
            except ConnectionError:
                pass  # The worker has ended, and its own message says why.

    def _reply(self, request: dict[str, Any]) -> str:
        arguments = request["arguments"]
        arguments["trainer_state"] = SimpleNamespace(**arguments["trainer_state"])
        logged: dict[str, list[Any]] = {"log_extra": [], "log_metric": []}
        try:
            rewards = self._functions[request["name"]](
                **arguments,
                log_extra=lambda column, values: logged["log_extra"].append([column, list(values)]),
                log_metric=lambda name, value: logged["log_metric"].append([name, value]),
            )
            if inspect.isawaitable(rewards):
                rewards = self._wait_for(rewards)
            return json.dumps({"rewards": rewards, **logged}, default=_plain)
        except Exception as error:
            self.last_error = error
            return json.dumps({"error": "".join(traceback.format_exception_only(error)).rstrip()})

    def _wait_for(self, awaitable: Any) -> Any:
        self._loop = self._loop or asyncio.new_event_loop()
        # In a notebook, this thread is running an event loop already.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(self._loop.run_until_complete, awaitable).result()

    def close(self) -> None:
        if self.listener is not None:
            self.listener.close()
        if self._tool_listener is not None:
            self._tool_listener.shutdown(socket.SHUT_RDWR)
        if self._loop is not None and not self._loop.is_running():
            self._loop.close()
