"""Measures the cost of checkpointing, the startup time of a new run, and the recovery time of a killed one."""

import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from bench.runs import Row, Runner, flags, output_of


class Saving(Runner):
    def record(self) -> dict[str, Any]:
        return dict(json.loads((self.out / "run.json").read_text()))

    def blocked_seconds(self, **options: object) -> float:
        """Returns the mean time for which a mid-run save blocks the training loop."""
        output_of(*self.command(global_batch_size=2, max_steps=5, save_steps=2, **options))
        return float(self.record()["saving"]["blocked_seconds"] / 2)

    def blocking(self) -> Iterator[Row]:
        self.write_random_rows(10)
        peer = flags(model=self.model, data=self.data, output_dir=self.scratch / "peer", threads=self.arguments.threads)
        rounds = []
        for _ in range(self.arguments.rounds):
            theirs = float(output_of(sys.executable, "-m", "bench.saving_peer", *peer).splitlines()[-1])
            rounds.append((self.blocked_seconds(), self.blocked_seconds(snapshot_steps=2), theirs))
            print(f"Seconds blocked, by default, through memory and in Trainer: {rounds[-1]}", file=sys.stderr)
        theirs = statistics.median(seconds[-1] for seconds in rounds)
        for column, name in enumerate(["A save blocks the loop, 2 x 512", "The same, through shared memory"]):
            ours = statistics.median(seconds[column] for seconds in rounds)
            ratio = statistics.median(seconds[column] / seconds[-1] for seconds in rounds)
            yield f"| {name} | {ours * 1000:.1f} ms | {theirs:.2f} s in Trainer | {ratio:.4f}x (0.1x) |", ratio < 0.1

    def snapshots(self) -> Iterator[Row]:
        """A step's time includes the previous step's snapshot, so the first step is left out."""
        steps = max(3, self.arguments.steps)
        self.write_random_rows(8 * steps)
        pairs = []
        for _ in range(self.arguments.rounds):
            pairs.append([self.train(global_batch_size=8, max_steps=steps, snapshot_steps=each) for each in (0, 1)])
            print(f"With no snapshots, and with one a step: {pairs[-1]}", file=sys.stderr)
        without, ours = (statistics.median(run.tokens_per_second for run in side) for side in zip(*pairs, strict=True))
        cost = 1 - statistics.median(ours.tokens_per_second / plain.tokens_per_second for plain, ours in pairs)
        yield (
            f"| A snapshot at every step, 8 x 512 | {ours:.0f} tokens/s | {without:.0f} with none | {cost:.1%} (5%) |",
            cost < 0.05,
        )

    def start(self) -> Iterator[Row]:
        """Starts a run as a user would: with the model given by name, and chats that are not yet tokenized."""
        chats = Path(__file__).parents[1] / "examples" / "captain.jsonl"
        job = self.command(model=self.arguments.model, data=chats, precision="auto", max_steps=1000)
        seconds = []
        for _ in range(self.arguments.rounds + 1):
            shutil.rmtree(self.out, ignore_errors=True)
            shutil.rmtree(self.scratch / "home" / "tokens", ignore_errors=True)
            variables = os.environ | {"BRAID_HOME": str(self.scratch / "home")}
            start = time.perf_counter()
            with subprocess.Popen([str(word) for word in job], stderr=subprocess.DEVNULL, env=variables) as launcher:
                # The log is made just before the first step.
                while not (self.out / "metrics.jsonl").exists():
                    if launcher.poll() is not None:
                        sys.exit(f"{launcher.args!r} failed")
                    time.sleep(0.005)
                seconds.append(time.perf_counter() - start)
                launcher.terminate()
        first, usual = seconds[0], statistics.median(seconds[1:])
        yield (
            f"| From the command to the first step | {usual:.2f} s | {first:.1f} s on a new machine | (2 s) |",
            usual < 2,
        )

    def recovery(self) -> Iterator[Row]:
        """Kills the run alternately during a snapshot and in the middle of a step."""
        self.write_random_rows(8)
        (self.out / "metrics.jsonl").unlink(missing_ok=True)
        kills = 2 * self.arguments.rounds
        job = self.command(global_batch_size=2, max_steps=1000, snapshot_steps=1, max_restarts=kills)
        seconds, lost = [], []
        with subprocess.Popen([str(word) for word in job], stderr=subprocess.DEVNULL) as launcher:

            def wait_until(condition: Callable[[], bool]) -> None:
                while not condition():
                    if launcher.poll() is not None:
                        sys.exit(f"{launcher.args!r} failed")
                    time.sleep(0.01)

            def logged() -> int:
                log = self.out / "metrics.jsonl"
                return log.read_text().count("\n") if log.exists() else 0

            def kill_and_time(delay_in_steps: float) -> None:
                finished = logged() + 2
                wait_until(lambda: logged() >= finished)
                time.sleep(delay_in_steps * self.metrics()[-1]["step_seconds"])
                pids, log = self.record()["pids"], (self.out / "metrics.jsonl").stat().st_ino
                finished, start = logged(), time.perf_counter()
                os.kill(pids[0], signal.SIGKILL)
                # The log is written anew just before the first step.
                wait_until(lambda: (self.out / "metrics.jsonl").stat().st_ino != log)
                seconds.append(time.perf_counter() - start)
                lost.append(finished - logged())
                print(f"Training again after {seconds[-1]:.2f} s, with {lost[-1]} steps lost", file=sys.stderr)

            for kill in range(kills):
                kill_and_time(kill % 2 * 0.5)
            launcher.terminate()
        cells = f"{statistics.median(seconds):.1f} s, {max(seconds):.1f} at most | | (5 s)"
        yield f"| From a kill to training again | {cells} |", statistics.median(seconds) < 5
        yield f"| Finished steps lost in {kills} kills | {max(lost)} at most | | (1) |", max(lost) <= 1


MEASURES = {"save": Saving.blocking, "snapshot": Saving.snapshots, "restart": Saving.recovery, "start": Saving.start}
