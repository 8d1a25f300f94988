"""Turns keyword arguments into the command line's flags, so that the worker's one table checks them."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from braid._errors import InputError
from braid._rows import is_one_source, is_pillows, png_of, row_to_json, rows_of, to_json
from braid._types import Data, Functions, Images, Words
from braid.options import EvaluateOptions, ExportOptions, GenerateOptions, MergeOptions, PlanOptions

_OPTION_TYPES = {
    name: annotation
    for options in (PlanOptions, EvaluateOptions, GenerateOptions, ExportOptions, MergeOptions)
    for name, annotation in options.__annotations__.items()
}
_DATA_OPTIONS = {name for name, annotation in _OPTION_TYPES.items() if annotation == Data | None}
_LIST_TYPES = (Data | None, Functions | None, Images | None, Words | None)


def _word(name: str, value: Any) -> str:
    if isinstance(value, (str, os.PathLike)):
        return str(os.fspath(value))
    if isinstance(value, (int, float, Mapping)) or getattr(value, "ndim", None) == 0:
        return to_json(value, name)
    advice = {"environment_factory": ". Pass the class, and not an instance", "reward_funcs": ". Use reward"}
    raise InputError(f"{name} cannot take a value of type {type(value).__name__}{advice.get(name, '')}")


def flags(options: Mapping[str, Any]) -> list[str]:
    """Returns a flag for each value. None leaves an option unset."""
    words = []
    for name, value in options.items():
        if value is None:
            continue
        if not isinstance(value, (list, tuple, set)):
            value = [value]
        elif name in _OPTION_TYPES and _OPTION_TYPES[name] not in _LIST_TYPES:
            hint = (
                ". For several, or a chat, pass data=[{'prompt': ...}, {'messages': ...}]" if name == "prompt" else ""
            )
            raise InputError(f"{name} takes one value, and not a {type(value).__name__}{hint}")
        for item in sorted(value) if isinstance(value, set) else value:
            word = _word(name, item)
            # After an equals sign a value may start with dashes, but it may not be empty.
            words += [f"--{name}={word}"] if word else [f"--{name}", word]
    return words


def with_keywords(message: str) -> str:
    """Spells the options that a message names as keyword arguments, and not as flags."""

    def keyword(match: re.Match[str]) -> str:
        name = match[1].replace("-", "_")
        return name if name in _OPTION_TYPES else match[0]

    return re.sub(r"(?<![^\s(])--([a-z][\w-]*)", keyword, message)


class TemporaryData:
    """Writes the rows that are in memory to files in `folder`, and names them as the caller did in messages."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._names: dict[str, str] = {}

    def as_files(self, options: Mapping[str, Any]) -> dict[str, Any]:
        """Returns the options, with a path in place of each table and Pillow image."""
        changed = dict(options)
        for name in _DATA_OPTIONS & {name for name, value in options.items() if value is not None}:
            if is_one_source(options[name]):
                changed[name] = self._path_of(options[name], name, name)
            else:
                sources = enumerate(options[name])
                changed[name] = [self._path_of(one, f"{name}[{index}]", f"{name}-{index}") for index, one in sources]
        if (images := options.get("image")) is not None:
            images = images if isinstance(images, (list, tuple)) else [images]
            changed["image"] = [self._file_of(image, index) for index, image in enumerate(images)]
        return changed

    def _file_of(self, image: Any, index: int) -> Any:
        if not is_pillows(image):
            return image
        path = self._folder / f"image-{index}.png"
        path.write_bytes(png_of(image))
        return path

    def _path_of(self, source: Any, name: str, stem: str) -> Any:
        if isinstance(source, (str, os.PathLike)):
            return source
        path = self._folder / f"{stem}.jsonl"
        with path.open("w", encoding="utf-8") as file:
            for index, row in enumerate(rows_of(source, name)):
                print(row_to_json(row, f"{name}[{index}]"), file=file)
            if file.tell() == 0:
                raise InputError(f"{name} has no rows")
        self._names[str(path)] = name
        return path

    def with_callers_names(self, text: str) -> str:
        """Replaces a temporary file's line with its index, as in `data[2]`."""

        def name_of(match: re.Match[str]) -> str:
            name = self._names[match[1]]
            return f"{name}[{int(match[2]) - 1}]" if match[2] else name

        if not self._names:
            return text
        # A run's record has the temporary file of an earlier call.
        earlier = r"\b(\w+) was \[.*/braid-\w+/.*\] and is now .*"
        text = re.sub(earlier, r"the rows of \1 have changed", text)
        return re.sub(rf"({'|'.join(map(re.escape, self._names))})(?::(\d+))?", name_of, text)
