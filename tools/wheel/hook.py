"""Hatchling's build hook, which adds the native programs to the wheel. `./dev wheel` and pip both come through here."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The most that PyPI takes.
MAX_BYTES = 100 << 20


def build(root: Path) -> str:
    """Has `./dev` set up its environments and build, and returns the folder of the files."""
    # pip's isolation must not reach the Pythons of those environments, and another checkout may own that build folder.
    dropped = ("PYTHONPATH", "PYTHONHOME", "BRAID_BUILD_DIR")
    variables = {name: value for name, value in os.environ.items() if name not in dropped}
    command = [str(root / "dev"), "wheel", "--files"]
    result = subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)
    if result.returncode != 0:
        raise SystemExit("./dev could not build the native programs. Its messages are above")
    return result.stdout.splitlines()[-1]


class NativePrograms(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # An editable install runs the program that `./dev build` wrote.
        if version == "editable":
            return
        staged = Path(os.environ.get("BRAID_WHEEL_FILES") or build(Path(self.root)))
        built_for = json.loads((staged / "native/built_for.json").read_text())
        if f"torch=={built_for['torch']}" not in self.metadata.core.dependencies:
            raise SystemExit(f"pyproject.toml must depend on torch=={built_for['torch']}, as env/pip_torch.yml does")
        build_data.update(pure_python=False, tag=f"py3-none-{built_for['platform']}")
        build_data["force_include"][str(staged / "native")] = "braid/_native"
        build_data["shared_data"][str(staged / "share")] = "share"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        wheel = Path(artifact_path)
        if (size := wheel.stat().st_size) >= MAX_BYTES:
            wheel.unlink()
            raise SystemExit(f"{wheel.name} would have {size >> 20} MiB, and must stay under {MAX_BYTES >> 20}")
