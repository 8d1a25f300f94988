"""The process behind a Session, and its requests and replies. See src/cli/session.cpp."""

import json
import os
import subprocess
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from braid import _process
from braid._arguments import flags, with_keywords
from braid._errors import InputError, RunError

_SECONDS_TO_END = 10


class Worker:
    def __init__(self, options: Mapping[str, Any], quiet: bool) -> None:
        self._process = _process.start(["session", *flags(options)], subprocess.PIPE)
        self._owner = os.getpid()
        self._messages = _process.Messages(quiet)
        self._listener = threading.Thread(target=self._read_messages, daemon=True)
        self._listener.start()
        # Ctrl-C interrupts only the wait for this thread, so a request is never half sent, or its reply left unread.
        self._exchanges = ThreadPoolExecutor(1)
        self._is_busy = False
        self._is_closed = False

    def _read_messages(self) -> None:
        assert self._process.stderr is not None
        with self._process.stderr as lines:
            for line in lines:
                self._messages.take(line)

    def ask(self, request: str | None) -> Any:
        """Sends a line of JSON, and returns the result. With no request, returns the worker's first reply."""
        if self._is_closed:
            raise InputError("this session is closed")
        if os.getpid() != self._owner:
            raise InputError("a session can be used only in the process that opened it")
        line = self._exchanges.submit(self._exchange, request).result()
        if not line.endswith(b"\n"):
            status = self._process.wait()
            self._listener.join()
            raise self._messages.error(status)
        reply = json.loads(line)
        if "input_error" in reply:
            raise InputError(with_keywords(reply["input_error"]))
        if "run_error" in reply:
            raise RunError(reply["run_error"])
        return reply["result"]

    def _exchange(self, request: str | None) -> bytes:
        assert self._process.stdout is not None
        self._is_busy = True
        if request is not None:
            self._send(request)
        line = self._process.stdout.readline()
        self._is_busy = False
        return line

    def _send(self, line: str) -> None:
        assert self._process.stdin is not None
        # If the worker has ended, the missing reply reports that.
        with suppress(BrokenPipeError):
            self._process.stdin.write(line.encode() + b"\n")
            self._process.stdin.flush()

    def close(self) -> None:
        # A forked process, such as a DataLoader's, has a copy of this object.
        if self._is_closed or os.getpid() != self._owner:
            return
        assert self._process.stdin is not None and self._process.stdout is not None
        self._is_closed = True
        if self._is_busy:
            self._process.terminate()
        else:
            self._send("")
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_END)
        # The ranks end with their launcher.
        self._process.kill()
        self._process.wait()
        self._exchanges.shutdown(wait=False, cancel_futures=True)
        with suppress(BrokenPipeError):
            self._process.stdin.close()
        self._process.stdout.close()
