"""Tests and measures Braid on a GPU, in parts that each end within 8 minutes. It goes on after a failure."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tarfile
import tempfile
import time
import zipfile
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

from tools.gpu_check.parts import PARTS, Setting
from tools.gpu_check.steps import Step, run_step

ROOT = Path(__file__).resolve().parents[2]
PART_SECONDS = 460


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev gpu-check", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="parts:\n" + "\n".join(f"  {name:<10}{part.__doc__}" for name, part in PARTS.items()),
    )  # fmt: skip
    parser.add_argument("parts", nargs="*", metavar="PART", help="all of them by default")
    parser.add_argument("--bundle", type=Path, metavar="FILE", help="from ./dev bundle; without one, it is built here")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", default=ROOT / "build" / "gpu-check",
        help="gets results.json, check.log and files.zip, and keeps earlier parts'; build/gpu-check by default",
    )  # fmt: skip
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses at a tiny size")
    arguments = parser.parse_intermixed_args()
    for name in set(arguments.parts) - PARTS.keys():
        hint = "a bundle goes after --bundle" if Path(name).is_file() else f"the parts are {', '.join(PARTS)}"
        parser.error(f"there is no part '{name}'; {hint}")
    return arguments


def build_bundle() -> Path:
    if subprocess.run([ROOT / "dev", "bundle"]).returncode != 0:
        sys.exit("gpu-check: the bundle could not be built")
    return Path(os.environ.get("BRAID_BUILD_DIR", ROOT / "build")) / "bundle.tar.xz"


def unpack(bundle: Path, folder: Path) -> None:
    """Links the programs to this Python's torch, which must be the release that they were built against."""
    try:
        with tarfile.open(bundle, "r:xz") as archive:
            archive.extractall(folder, filter="data")
    except (OSError, EOFError, tarfile.TarError) as error:
        sys.exit(f"gpu-check: cannot unpack {bundle}: {error}")
    torch, built_for = metadata.distribution("torch"), folder / "torch-version"
    if not built_for.exists():
        sys.exit(f"gpu-check: {bundle} is not a bundle of this version of Braid; ./dev bundle makes one")
    if (needed := built_for.read_text().strip()) != torch.version.partition("+")[0]:
        sys.exit(f"gpu-check: {bundle} needs torch {needed}, and {sys.executable} has {torch.version}")
    (folder / "packages").symlink_to(str(torch.locate_file("")))


class Results:
    """The output folder. Each step is written as it ends, so a check that is cut off keeps what it has found."""

    def __init__(self, folder: Path) -> None:
        self.file, self.log, self.archive = (folder / name for name in ("results.json", "check.log", "files.zip"))
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self.parts: dict[str, dict[str, Any]] = json.loads(self.file.read_text()) if self.file.exists() else {}
        except (OSError, ValueError) as error:
            sys.exit(f"gpu-check: cannot use {self.file}: {error}. Name another folder with --out")

    def start_part(self, name: str, steps: list[Step], device: str) -> None:
        not_run = {"passed": False, "failure": "it has not run to its end"}
        self.parts[name] = {"is_rehearsal": device == "cpu", "steps": {step.name: not_run for step in steps}}
        self.write()

    def add(self, part: str, step: Step, result: dict[str, Any], files: Path) -> None:
        for file in files.iterdir():
            name = f"{time.strftime('%Y%m%d-%H%M%S')}-{file.name}"
            with zipfile.ZipFile(self.archive, "a", zipfile.ZIP_DEFLATED) as archive:
                archive.write(file, name)
            result.setdefault("files", []).append(name)
            file.unlink()
        self.parts[part]["steps"][step.name] = result
        self.write()

    def write(self) -> None:
        partial = self.file.with_suffix(".partial")
        partial.write_text(json.dumps(self.parts, indent=1) + "\n")
        partial.replace(self.file)


def summary(result: dict[str, Any]) -> str:
    """Returns one line that says whether the step passed, with its main metrics."""
    figures = result.get("figures")
    if isinstance(figures, dict):
        figures = ", ".join(f"{name} {value:,.6g}" for name, value in figures.items() if isinstance(value, float))
    verdict = "passed" if result["passed"] else f"FAILED, as {result['failure']},"
    return f"{verdict} in {result['seconds']:.0f} s" + (f": {figures}" if figures and isinstance(figures, str) else "")


def run_part(name: str, setting: Setting, results: Results) -> bool:
    deadline = time.monotonic() + PART_SECONDS
    steps = PARTS[name](setting)
    results.start_part(name, steps, setting.device)
    for step in steps:
        result = run_step(replace(step, name=f"{name}/{step.name}"), deadline - time.monotonic(), results.log)
        results.add(name, step, result, setting.files)
        print(f"{name}/{step.name}: {summary(result)}", flush=True)
    return all(result["passed"] for result in results.parts[name]["steps"].values())


def main() -> int:
    arguments = parse_arguments()
    results = Results(arguments.out.resolve())

    def stop(number: int, _: object) -> None:
        print(f"\nStopped. What has run so far is in {results.file.parent}.")
        sys.exit(128 + number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        setting = Setting(scratch / "bundle", arguments.device, scratch, scratch / "files")
        unpack(arguments.bundle or build_bundle(), setting.build_dir)
        if setting.rehearses:
            print("This is a rehearsal on the CPU, with tiny models and no profiler. It says nothing of a GPU.")
        setting.files.mkdir()
        os.chdir(ROOT)
        failed = [name for name in arguments.parts or PARTS if not run_part(name, setting, results)]
    print(f"{'These parts FAILED: ' + ', '.join(failed) if failed else 'All passed'}. See {results.file.parent}.")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
