"""Helpers that watch, signal or kill a running job."""

import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.programs import NO_GENERATED_GEMMS, command, environment_with

ENDLESS = dict(max_steps=10**6, save_steps=0)

# For an isolated script: this node is 10.7.0.1, and $there runs a command on a second node across the link `near`.
SECOND_NODE = """
unshare --net sleep 400 & other=$!
while [ "$(readlink /proc/$other/ns/net)" = "$(readlink /proc/self/ns/net)" ]; do sleep 0.01; done
there="nsenter --target $other --net"
ip link add near type veth peer name far netns $other
ip address add 10.7.0.1/24 dev near; ip link set near up
$there ip address add 10.7.0.2/24 dev far; $there ip link set far up; $there ip link set lo up
"""

# Measures from a small process, because a child's peak memory starts at its parent's.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def largest_peak_bytes(**options):
    """Trains, and returns the largest rank's peak memory from start to exit, as the OS counts it."""
    words = [sys.executable, "-S", "-c", MEASURE, *command("train", **options)]
    environment = environment_with(NO_GENERATED_GEMMS)
    # Plan first, or the process that benchmarks the machine might have the largest peak.
    subprocess.run(command("plan", **options), env=environment, check=True, capture_output=True, timeout=600)
    return int(subprocess.run(words, env=environment, check=True, capture_output=True, timeout=600).stdout) * 1024


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def workers_once_training(folder):
    wait_until(lambda: (folder / "metrics.jsonl").exists() and (folder / "metrics.jsonl").stat().st_size > 0)
    return json.loads((folder / "run.json").read_text())["pids"]


@contextmanager
def running(words, env=None, **options):
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True, env=environment_with(env), **options) as process:
        try:
            yield process
        finally:
            process.kill()


def ending(process):
    """Waits for the process, and returns its exit status and its messages."""
    said = process.communicate(timeout=120)[1]
    return process.returncode, said


def worker(rank, world, port, options, **popen):
    """Starts a worker as Kubernetes would, with environment variables alone."""
    variables = dict(RANK=rank, WORLD_SIZE=world, MASTER_ADDR="127.0.0.1", MASTER_PORT=port)
    return running(command("train", **options), variables, **popen)


def isolated(script):
    """Returns a command that runs a script in its own network and PID namespaces: launchers listen on all addresses."""
    unshare = ["unshare", "--map-root-user", "--net", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]
    setup = "export PATH=$PATH:/usr/sbin:/sbin; set -e; ip link set lo up; hostname localhost"
    trial = subprocess.run([*unshare, "bash", "-c", setup], capture_output=True, text=True)
    if trial.returncode != 0:
        pytest.skip(f"no namespaces here: {trial.stderr}")
    return [*unshare, "bash", "-c", f"{setup}\n{script}"]
