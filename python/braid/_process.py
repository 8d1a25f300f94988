"""Starts the native program, and reads what it says on standard error."""

import errno
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from typing import Any

from tqdm.auto import tqdm

from braid._arguments import with_keywords
from braid._errors import InputError, RunError
from braid._program import environment, program

BAD_INPUT = 2
STOPPED_AND_SAVED = 75
_RECORD_SEPARATOR = "\x1e"
_ERROR_PREFIX = "braid: "
_MAX_ERROR_LINES = 200


def start(words: list[str], stdin: int, variables: Mapping[str, str] | None = None) -> "subprocess.Popen[bytes]":
    """Starts a command that ends when this process does. See src/launch/caller.h."""
    variables = {**environment(), **(variables or {}), "BRAID_CALLER": str(os.getpid()), "BRAID_RECORDS": "1"}
    try:
        # In a session of its own, it does not get the terminal's Ctrl-C, whose meaning the caller decides.
        return subprocess.Popen(
            [program(), *words],
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=variables,
            start_new_session=True,
        )
    except ValueError as error:
        raise InputError(f"an option's value cannot be passed on: {error}") from None
    except OSError as error:
        if error.errno != errno.E2BIG:
            raise
        raise InputError("an option's value is longer than 128 KiB. Pass so long a prompt as a row of data") from None


class Messages:
    """Shows a worker's notes and warnings, and keeps its error for the exception."""

    def __init__(self, quiet: bool, reword: Callable[[str], str] = str) -> None:
        self._quiet = quiet
        self._reword = reword
        self._error: list[str] = []
        self._last = ""

    def take(self, line: bytes) -> dict[str, Any] | None:
        """Handles one line of standard error, and returns the record in it, if it has one."""
        # A reward may have printed half a line before the record.
        text, separator, record = line.decode(errors="replace").rstrip("\n").partition(_RECORD_SEPARATOR + "{")
        if text or not separator:
            self._take_text(self._reword(text))
        return json.loads("{" + record) if separator else None

    def _take_text(self, text: str) -> None:
        self._last = text or self._last
        if text.startswith("Starting the workers again"):
            tqdm.write("\n".join([*self._error, text]), file=sys.stderr)
            self._error.clear()
        elif self._error or text.startswith(_ERROR_PREFIX):
            self._error = [*self._error, text][:_MAX_ERROR_LINES]
        elif not self._quiet or text.startswith(("warning: ", "This run has already finished")):
            tqdm.write(text, file=sys.stderr)

    def error(self, status: int) -> InputError | RunError:
        """Returns the exception for a worker that has ended with this status."""
        message = with_keywords("\n".join(line.removeprefix(_ERROR_PREFIX) for line in self._error))
        if not message and status < 0:
            cause = ", which is what the system sends when memory runs out" if -status == signal.SIGKILL else ""
            message = f"the worker was ended by signal {-status} ({signal.strsignal(-status)}){cause}"
        elif not message:
            message = f"the worker ended with status {status}. Its last line was: {self._last}"
        return InputError(message) if status == BAD_INPUT else RunError(message)
