"""Formatters, linters, type checkers, and the rules for includes and type names. Run it as ./dev lint."""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# These libraries must not call ATen directly, or a dry run would miss the memory that ATen allocates.
COMPUTE_THROUGH_OPS = {"layers", "architectures", "executor"}


def files(*suffixes: str) -> list[Path]:
    folders = [ROOT / name for name in ("src", "tests", "bench", "tools", "examples", "deploy")]
    return sorted(path for folder in folders for path in folder.rglob("*") if path.suffix in suffixes)


def passes(*words: object) -> bool:
    result = subprocess.run([str(word) for word in words], cwd=ROOT, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
    return result.returncode == 0


def declared_libraries() -> tuple[dict[Path, str], dict[str, list[str]]]:
    """Returns the library of each folder that a braid_folder call names, and the libraries that each one uses."""
    library_of: dict[Path, str] = {}
    uses: dict[str, list[str]] = {}
    for file in (ROOT / "src").rglob("CMakeLists.txt"):
        if call := re.search(r"braid_folder\((\w+)(?: USES((?: [a-z_]+)+))?(?: WITH ([./a-z]+))?", file.read_text()):
            uses[call[1]] = (call[2] or "").split()
            library_of |= {(file.parent / folder).resolve(): call[1] for folder in (".", call[3] or ".")}
    return library_of, uses


def includes_point_the_right_way() -> bool:
    library_of, uses = declared_libraries()

    def owner(path: Path) -> str | None:
        return next((library_of[folder] for folder in path.parents if folder in library_of), None)

    def reachable(library: str) -> set[str]:
        return {library}.union(*map(reachable, uses[library]))

    problems = []
    for path in files(".h", ".cpp", ".cu"):
        if not (library := owner(path)):
            continue
        allowed = reachable(library)
        may_use_torch = "ops" in allowed and library not in COMPUTE_THROUGH_OPS
        for number, line in enumerate(path.read_text().splitlines(), 1):
            own = re.match(r'#include "(\w+/.+)"', line)
            torch = re.match(r"#include <(ATen|c10|torch)/", line)
            if (own and owner(ROOT / "src" / own[1]) not in allowed) or (torch and not may_use_torch):
                problems.append(f"{path}:{number}: {library} may not have {line}")
    print(*problems, sep="\n", end="\n" if problems else "")
    return not problems


def types_have_one_definition() -> bool:
    """If two types share a name, the linker silently uses one's inline functions and templates for both."""
    first_seen: dict[str, Path] = {}
    problems = []
    for path in files(".h", ".cpp", ".cu"):
        namespaces: list[str] = []
        for number, line in enumerate(path.read_text().splitlines(), 1):
            defined = re.match(r"(?:struct|class|union|enum class|enum) (\w+)(?: final)? [:{]", line)
            if opened := re.match(r"namespace ?([\w:]*) {$", line):
                namespaces.append(opened[1])
            elif line.startswith("}  // namespace"):
                namespaces.pop()
            elif defined and "" not in namespaces:
                name = "::".join([*namespaces, defined[1]])
                if first_seen.setdefault(name, path) != path:
                    problems.append(f"{path}:{number}: {name} is also defined in {first_seen[name]}")
    print(*problems, sep="\n", end="\n" if problems else "")
    return not problems


def with_own_headers(path: Path, found: set[Path]) -> set[Path]:
    if path.is_file() and path not in found:
        found.add(path)
        for name in re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE):
            for base in (ROOT / "src", ROOT):
                with_own_headers(base / name, found)
    return found


def clang_tidy(build_dir: Path, cache: Path, only_cuda: bool) -> bool:
    """clang-tidy takes up to a minute per folder, so passes are cached by headers and flags."""
    entries = json.loads((build_dir / "compile_commands.json").read_text())
    # The kernels in the .cu file are checked where the emulator compiles them.
    entries = [entry for entry in entries if not entry["file"].endswith(".cu")]
    if only_cuda:
        entries = [
            entry for entry in entries if re.search(r"/(cuda|null_gpu)/", entry["file"].removeprefix(str(build_dir)))
        ]
    cache.mkdir(parents=True, exist_ok=True)

    def check(entry: dict[str, str]) -> bool:
        source = Path(entry["file"])
        compiler, *arguments = shlex.split(re.sub(r" (-Werror|-[oc] \S+)", "", entry["command"]))
        # Only the environment's GCC knows its include folder.
        prefix = Path(compiler).parents[1]
        arguments += [f"-isystem{prefix}/include", f"--gcc-toolchain={prefix}"]
        digest = hashlib.sha256(f"{sys.prefix} {arguments}".replace(str(ROOT), "").encode())
        for path in [ROOT / ".clang-tidy", *sorted(with_own_headers(source, set()))]:
            digest.update(path.read_bytes().replace(bytes(ROOT), b""))
        stamp = cache / digest.hexdigest()
        if not stamp.exists() and passes(
            "clang-tidy", "--quiet", f"--config-file={ROOT}/.clang-tidy", source, "--", *arguments
        ):
            stamp.touch()
        return stamp.exists()

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return all(list(pool.map(check, entries)))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build-dir", type=Path, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--fix", action="store_true", help="reformat files, and apply ruff's fixes")
    parser.add_argument("--only-cuda", action="store_true", help="clang-tidy on what only a CUDA build compiles")
    arguments = parser.parse_args()
    if arguments.only_cuda:
        return 0 if clang_tidy(arguments.build_dir, arguments.cache, only_cuda=True) else 1
    fix = arguments.fix
    results = {
        "clang-format": passes(
            "clang-format", *(["-i"] if fix else ["--dry-run", "-Werror"]), *files(".h", ".cpp", ".cu")
        ),
        "ruff format": passes("ruff", "format", *([] if fix else ["--check"])),
        "ruff check": passes("ruff", "check", *(["--fix"] if fix else [])),
        "mypy": passes("mypy"),
        "shellcheck": passes("shellcheck", "dev", ".ci/run", *files(".sh")),
        "includes": includes_point_the_right_way(),
        "type names": types_have_one_definition(),
        "clang-tidy": clang_tidy(arguments.build_dir, arguments.cache, only_cuda=False),
    }
    for name, passed in results.items():
        print(f"{name}: {'ok' if passed else 'FAILED'}")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
