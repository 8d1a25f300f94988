"""Gathers the wheel's native files from a build: the programs, their libraries, and the libraries' licences.

It runs on the Python of env/wheel.yml. `auditwheel repair` cannot do this job: it would rename the libraries, so that
LibTorch loaded a second libstdc++, and it never packs that library, which the programs need in a later version than
most systems have.
"""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from tools.wheel.licenses import write_licenses

ENVIRONMENT = Path(sys.prefix)
GLIBC = (2, 28)
FROM_SYSTEM = ("libc.so", "libm.so", "libdl.so", "librt.so", "libpthread.so", "libresolv.so", "libutil.so", "ld-linux")
# `_program.py` names another file where a system lacks this one.
CERTIFICATES = b"/etc/ssl/certs/ca-certificates.crt"


def run(*words: str | Path) -> str:
    return subprocess.run(words, stdout=subprocess.PIPE, text=True, check=True).stdout


def libraries_to_pack(programs: list[Path], torch_folders: list[Path]) -> dict[str, Path]:
    """What the programs load, less glibc and what pip installs with torch. OpenMP is torch's, so there is one pool."""
    folders = [Path(str(metadata.distribution("pyarrow").locate_file("pyarrow"))), ENVIRONMENT / "lib"]
    found: dict[str, Path] = {}
    pending = list(programs)
    while pending:
        file = pending.pop()
        for name in run("patchelf", "--print-needed", file).split():
            if name in found or name.startswith(FROM_SYSTEM) or any((f / name).exists() for f in torch_folders):
                continue
            path = next((folder / name for folder in folders if (folder / name).exists()), None)
            if path is None:
                raise SystemExit(f"{file} needs {name}, which is neither in {ENVIRONMENT} nor comes with torch")
            found[name] = path.resolve()
            pending.append(path)
    return found


def forget_folders(file: Path, folders: list[Path]) -> None:
    """Libraries look for settings and plug-ins where they were installed. On another machine, anyone may own that."""
    data = file.read_bytes()
    own_certificates = os.fsencode(ENVIRONMENT / "ssl/cacert.pem")
    data = data.replace(own_certificates, CERTIFICATES.ljust(len(own_certificates), b"\0"))
    for folder in map(os.fsencode, folders):
        data = data.replace(folder, b"/dev/null".ljust(len(folder), b"/"))
    file.write_bytes(data)


def copy_binary(source: Path, target: Path, search_path: list[str], forgotten: list[Path]) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    target.chmod(0o755)
    run(f"{platform.machine()}-conda-linux-gnu-strip", "--strip-unneeded", target)
    # DT_RPATH comes before LD_LIBRARY_PATH, which on a cluster often names an older libstdc++ or another CUDA.
    run("patchelf", "--force-rpath", "--set-rpath", ":".join(search_path), target)
    forget_folders(target, forgotten)


def check_glibc(file: Path) -> None:
    words = run(f"{platform.machine()}-conda-linux-gnu-readelf", "--version-info", file).split()
    for version in {word.removeprefix("GLIBC_") for word in words if word.startswith("GLIBC_")}:
        if not version[0].isdigit() or tuple(map(int, version.split(".")))[:2] > GLIBC:
            raise SystemExit(f"{file.name} needs glibc {version}, and the wheel is for {GLIBC[0]}.{GLIBC[1]}")


def stage(build_dir: Path, packages: Path, out: Path) -> None:
    shutil.rmtree(out, ignore_errors=True)
    run("cmake", "--install", build_dir, "--prefix", out)
    native = out / "native"
    programs = sorted((out / "bin").iterdir())
    torch_folders = [packages / "torch/lib", *sorted(packages.glob("nvidia/*/lib"))]
    libraries = libraries_to_pack(programs, torch_folders)

    # The programs are in site-packages/braid/_native/bin.
    beside = [f"$ORIGIN/../../../{folder.relative_to(packages)}" for folder in torch_folders]
    forgotten = [ENVIRONMENT, packages, build_dir]
    for program in programs:
        copy_binary(program, native / "bin" / program.name, ["$ORIGIN/../lib", *beside], forgotten)
    for name, library in libraries.items():
        copy_binary(library, native / "lib" / name, ["$ORIGIN"], forgotten)
    for file in native.glob("*/*"):
        check_glibc(file)
    write_licenses(ENVIRONMENT, list(libraries.values()), native / "licenses")

    (torch,) = metadata.distributions(name="torch", path=[str(packages)])
    (runtime,) = packages.glob("nvidia/*/lib/libcudart.so.*")
    built_for = {
        "torch": torch.version,
        "cuda": runtime.suffix.lstrip("."),
        "platform": f"manylinux_{GLIBC[0]}_{GLIBC[1]}_{platform.machine()}",
    }
    (native / "built_for.json").write_text(json.dumps(built_for) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build_dir", type=Path)
    parser.add_argument("packages", type=Path, help="the site-packages of the torch that the build used")
    parser.add_argument("out", type=Path)
    stage(**vars(parser.parse_args()))
