"""Collects the licences of the other projects whose code is in the wheel."""

import json
import shutil
import sys
from importlib import metadata
from pathlib import Path

# These are compiled into the programs, so no library of theirs is packed.
CONDA_HEADERS = ("cli11", "cpp-httplib", "nlohmann_json")
FROM_PIP = ("pyarrow", "nvidia-cudnn-frontend")


def write_licenses(environment: Path, libraries: list[Path], out: Path) -> None:
    """Writes a folder of texts for each project, and a list of them all."""
    packed = {str(path.relative_to(environment.resolve())) for path in libraries}
    lines = ["xgrammar: Apache-2.0"]
    for record in sorted(environment.glob("conda-meta/*.json")):
        package = json.loads(record.read_text())
        if package["name"] not in CONDA_HEADERS and packed.isdisjoint(package["files"]):
            continue
        lines.append(f"{package['name']} {package['version']}: {package['license']}")
        unpacked = Path(package["extracted_package_dir"])
        if not unpacked.is_dir():
            print(f"The wheel lacks the licence text of {package['name']}, since {unpacked} is gone", file=sys.stderr)
        for texts in (unpacked / "info/licenses", unpacked / "share/licenses"):
            if texts.is_dir():
                shutil.copytree(texts, out / package["name"], dirs_exist_ok=True)
    for name in FROM_PIP:
        distribution = metadata.distribution(name)
        lines.append(f"{name} {distribution.version}: see {name}/")
        (out / name).mkdir(parents=True)
        for file in distribution.files or []:
            if file.parent.name == "licenses":
                shutil.copyfile(file.locate(), out / name / file.name)
    (out / "README.txt").write_text("".join(f"{line}\n" for line in sorted(lines)))
