"""Runs one command to its end, on the calling thread."""

import os
import selectors
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from braid import _process
from braid._arguments import TemporaryData, flags
from braid._callables import Callables
from braid._errors import InputError

OnRecord = Callable[[dict[str, Any]], None]


class _Output:
    """Reads a process's output to its end, and meanwhile answers its calls of rewards."""

    def __init__(self, process: "subprocess.Popen[bytes]", messages: _process.Messages, callables: Callables) -> None:
        assert process.stdout is not None and process.stderr is not None
        self.stdout = bytearray()
        self._stderr = bytearray()
        self._messages = messages
        self._callables = callables
        self._selector = selectors.PollSelector()
        self._selector.register(process.stdout, selectors.EVENT_READ, self.stdout)
        self._selector.register(process.stderr, selectors.EVENT_READ, self._stderr)
        self._open_pipes = 2
        if callables.listener is not None:
            self._selector.register(callables.listener, selectors.EVENT_READ)

    def read(self, on_record: OnRecord, answers_calls: bool = True) -> None:
        if not answers_calls and self._callables.listener is not None:
            self._selector.unregister(self._callables.listener)
        self._take_lines(on_record)
        while self._open_pipes:
            for key, _ in self._selector.select():
                if key.data is None:
                    self._callables.answer()
                elif chunk := os.read(key.fd, 1 << 16):
                    key.data.extend(chunk)
                    self._take_lines(on_record)
                else:
                    self._selector.unregister(key.fileobj)
                    self._open_pipes -= 1

    def _take_lines(self, on_record: OnRecord) -> None:
        while (end := self._stderr.find(b"\n")) >= 0:
            line = bytes(self._stderr[:end])
            del self._stderr[: end + 1]
            if (record := self._messages.take(line)) is not None:
                on_record(record)


def run_command(
    command: str, config: Any, options: Mapping[str, Any], quiet: bool, on_record: OnRecord = lambda record: None
) -> tuple[str, bool]:
    """Returns what the command printed, and whether it ran to its end. It may instead have stopped and saved.

    On Ctrl-C or an exception from `on_record`, this asks the command to stop, waits for it, and raises that exception.
    """
    with tempfile.TemporaryDirectory(prefix="braid-") as folder, closing(Callables(Path(folder))) as callables:
        data = TemporaryData(Path(folder).resolve())
        if config is not None and not Path(config).expanduser().exists():
            raise InputError(f"there is no config file {config}. Other options are keywords, such as model=")
        files = [] if config is None else ["--config", str(Path(config).expanduser())]
        words = [command, *files, *flags(callables.as_names(data.as_files(options)))]
        messages = _process.Messages(quiet, data.with_callers_names)
        with _process.start(
            words, subprocess.DEVNULL, {**callables.variables, "BRAID_CALLER_FILES": folder}
        ) as process:
            output = _Output(process, messages, callables)
            try:
                output.read(on_record)
                process.wait()
            except BaseException:
                _stop(process, output, saves=command == "train")
                raise
        if process.returncode not in (0, _process.STOPPED_AND_SAVED):
            raise messages.error(process.returncode) from callables.last_error
        return data.with_callers_names(output.stdout.decode(errors="replace")), process.returncode == 0


def _stop(process: "subprocess.Popen[bytes]", output: _Output, saves: bool) -> None:
    try:
        process.send_signal(signal.SIGTERM)
        if saves:
            tqdm.write("Saving the run. Interrupt again to stop without saving.", file=sys.stderr)
        output.read(lambda record: None, answers_calls=False)
        process.wait()
    finally:
        # The ranks end with their launcher.
        process.kill()
        process.wait()
