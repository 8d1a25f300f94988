"""Runs programs on the null GPU of tests/null_gpu, and reads its log."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path


def variables(build_dir: Path, log_folder: Path) -> dict[str, str]:
    """The environment in which a program finds the null GPU, and logs to the folder."""
    card = build_dir.resolve() / "tests" / "null_gpu"
    log_folder.mkdir(parents=True)
    return dict(LD_PRELOAD=str(card / "libnull_gpu.so"), LD_LIBRARY_PATH=str(card), NULL_GPU_LOG=str(log_folder))


@dataclass(frozen=True)
class Log:
    """The GPU calls of one process. A line's first word is its kind, such as launch, wait, download or fault."""

    lines: list[str]

    def of_kind(self, kind: str) -> list[str]:
        """Returns the lines of this kind, without their first word."""
        return [line.removeprefix(kind + " ") for line in self.lines if line.startswith(kind + " ")]

    def counts(self) -> Counter[str]:
        return Counter(line.partition(" ")[0] for line in self.lines)

    def steps(self) -> list["Log"]:
        """Splits the log by training step. The first step includes everything before training."""
        ends = [index for index, line in enumerate(self.lines) if line == "point step ended"]
        return [Log(self.lines[begin:end]) for begin, end in zip([0, *ends], ends, strict=False)]


def read_logs(log_folder: Path) -> list[Log]:
    """Returns one log per process, in start order."""
    files = sorted(log_folder.glob("*.log"), key=lambda file: int(file.stem))
    return [Log(file.read_text().splitlines()) for file in files]
