"""Finds the native program, and the environment to start it in. Nothing here imports torch."""

import os
import sys
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent
_NATIVE = _PACKAGE / "_native"


class InstallError(RuntimeError):
    """The native program is missing, or cannot run with the packages that are installed."""


def program() -> Path:
    """Returns the wheel's own executable or, in a checkout, the one that `./dev build` wrote."""
    if _NATIVE.is_dir():
        return _NATIVE / "bin/braid"
    build_dir = Path(os.environ.get("BRAID_BUILD_DIR") or _PACKAGE.parents[1] / "build")
    built = build_dir.absolute() / "bin/braid"
    if not built.is_file():
        raise InstallError(f"{built} does not exist. Run ./dev build, or name the build folder in BRAID_BUILD_DIR")
    return built


def environment() -> dict[str, str]:
    """Returns this process's environment, with what the program needs added."""
    variables = dict(os.environ)
    # Rewards and trackers then see the packages that the caller sees.
    if not variables.get("BRAID_PYTHON"):
        variables["BRAID_PYTHON"] = sys.executable
    return variables
