"""A host of a test's own, in namespaces, for daemons that must not be reachable from outside or outlive the test."""

import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.processes import is_alive, wait_until
from tests.support.saves import children_of

NAMESPACES = ["--net", "--uts", "--ipc", "--mount", "--pid"]


@dataclass
class Host:
    enter: list[str]
    environment: dict[str, str]

    def run(self, *words, check=True, input=None, env=None):
        result = subprocess.run(
            [*self.enter, *map(str, words)],
            env=self.environment | {name: str(value) for name, value in (env or {}).items()},
            input=input, capture_output=True, text=True, timeout=120,
        )  # fmt: skip
        assert not check or result.returncode == 0, f"{words}\n{result.stdout}{result.stderr}"
        return result

    def wait_for(self, *words):
        wait_until(lambda: self.run(*words, check=False).returncode == 0)


@contextmanager
def private_host(folder, script, environment, needs=None):
    """Runs a script that starts daemons in `folder`, and yields their host, which has no route out.

    `needs` maps each further privilege that the daemons need to a command that fails without it.
    """
    user = [] if os.geteuid() == 0 else ["--map-root-user"]
    unshare = ["unshare", *user, *NAMESPACES, "--fork", "--kill-child", "--mount-proc", "bash", "-ec"]
    environment = environment | dict(PATH=f"{environment['PATH']}:/usr/sbin:/sbin")
    setup = "ip link set lo up; mount -t tmpfs own /run; mount -t tmpfs own /dev/shm"
    for privilege, check in ({"namespaces": ""} | (needs or {})).items():
        trial = subprocess.run([*unshare, f"{setup}\n{check}"], env=environment, capture_output=True, text=True)
        if trial.returncode != 0:
            pytest.skip(f"this test needs {privilege}: {trial.stderr}")
    log, started = folder / "host.log", folder / "started"
    # The shell reads its input until this process closes it or dies. The kernel then kills all that the shell started.
    words = [*unshare, f"{setup}\n{script}\ntouch started\nread -r"]
    with (
        log.open("w") as output,
        subprocess.Popen(
            words, cwd=folder, env=environment, stdin=subprocess.PIPE, stdout=output, stderr=output
        ) as top,
    ):
        try:
            wait_until(lambda: started.exists() or top.poll() is not None)
            assert started.exists(), log.read_text()
            (shell,) = children_of(top.pid)
            assert Path(f"/proc/{shell}/ns/net").readlink() != Path("/proc/self/ns/net").readlink()
            user = ["--user", "--preserve-credentials"] if user else []
            yield Host(["nsenter", f"--target={shell}", *user, *NAMESPACES, "--wd"], environment)
        finally:
            shells = children_of(top.pid)
            top.kill()
            wait_until(lambda: not any(map(is_alive, shells)))
