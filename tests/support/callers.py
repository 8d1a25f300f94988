"""Runs programs that call the Python API, and finds the processes that they start."""

import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

from tests.support.processes import running
from tests.support.programs import ROOT


def start_python(script):
    """The script leads a process group, as a terminal's job or a notebook's kernel does."""
    words = [sys.executable, "-c", "import os, sys, time, braid\n" + textwrap.dedent(script)]
    return running(words, dict(PYTHONPATH=ROOT / "python"), stdout=subprocess.PIPE, start_new_session=True)


def child_pids(pid):
    """Returns all of a process's descendants."""
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parents[int(stat.parent.name)] = int(stat.read_text().rpartition(") ")[2].split()[1])
    found, newest = set(), {pid}
    while newest := {child for child, parent in parents.items() if parent in newest}:
        found |= newest
    return found
