"""Finds the native program, and the environment to start it in. Nothing here imports torch."""

import importlib.util
import json
import os
import re
import sys
from pathlib import Path

# Not resolved, since an installer may link each file to its own cache.
_PACKAGE = Path(__file__).absolute().parent
_NATIVE = _PACKAGE / "_native"
# Debian's, which the wheel's libcurl reads by itself, then Red Hat's and SUSE's.
_CERTIFICATES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem")


class InstallError(RuntimeError):
    """The native program is missing, or cannot run with the packages that are installed."""


def program() -> Path:
    """Returns the wheel's own executable or, in a checkout, the one that `./dev build` wrote."""
    if _NATIVE.is_dir():
        _check_torch()
        return _NATIVE / "bin/braid"
    build_dir = Path(os.environ.get("BRAID_BUILD_DIR") or _PACKAGE.resolve().parents[1] / "build")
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
    if not _NATIVE.is_dir():
        return variables
    if folders := _libraries_out_of_reach():
        given = variables.get("LD_LIBRARY_PATH")
        variables["LD_LIBRARY_PATH"] = ":".join([*map(str, folders), *([given] if given else [])])
    if not any(variables.get(name) for name in ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE")):
        found = next((file for file in _CERTIFICATES if Path(file).is_file()), _CERTIFICATES[0])
        if found != _CERTIFICATES[0]:
            variables["CURL_CA_BUNDLE"] = found
    return variables


def _package_folders(name: str) -> list[Path]:
    """Where a package is installed. The program looks beside Braid first, so this does too."""
    spec = importlib.util.find_spec(name)
    folders = [_PACKAGE.parent / name, *map(Path, (spec and spec.submodule_search_locations) or [])]
    return [folder for folder in dict.fromkeys(folders) if folder.is_dir()]


def _torch_folder() -> Path | None:
    return next((folder for folder in _package_folders("torch") if (folder / "version.py").is_file()), None)


def _check_torch() -> None:
    """LibTorch's C++ interface changes with each release, so any other torch would crash or fail to load."""
    built_for = json.loads((_NATIVE / "built_for.json").read_text())
    folder = _torch_folder()
    if folder is None:
        found = "torch is not installed"
    else:
        fields = dict(re.findall(r"^(\w+)\b[^=\n]*= ['\"](.*)['\"]", (folder / "version.py").read_text(), re.MULTILINE))
        version, cuda = fields.get("__version__", "of an unknown version"), fields.get("cuda", "").partition(".")[0]
        if (version.partition("+")[0], cuda) == (built_for["torch"], built_for["cuda"]):
            return
        found = f"{folder} is torch {version}, {f'for CUDA {cuda}' if cuda else 'without CUDA'}"
    raise InstallError(
        f"Braid needs torch {built_for['torch']} for CUDA {built_for['cuda']}, even with no GPU, but {found}. Install "
        f"Braid in a virtual environment of its own, or run: pip install --force-reinstall torch=={built_for['torch']}"
    )


def _libraries_out_of_reach() -> list[Path]:
    """The folders of torch's and NVIDIA's libraries, if they are not all in the program's own site-packages.

    That is so after `pip install --user`, or in an environment that inherits the system's packages.
    """
    torch = _torch_folder()
    packages = [
        *([torch] if torch else []),
        *(part for f in _package_folders("nvidia") for part in sorted(f.iterdir())),
    ]
    folders = [package / "lib" for package in packages if (package / "lib").is_dir()]
    site_packages = (_NATIVE / "bin/braid").resolve().parents[3]
    return [] if all(folder.resolve().is_relative_to(site_packages) for folder in folders) else folders
