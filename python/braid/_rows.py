"""Turns rows in memory into JSON, as the workers read it."""

import base64
import io
import json
import math
import os
import re
import sys
from collections.abc import Iterator, Mapping, Sized
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

from braid._errors import InputError

_CLASS_NAMES_KEY = "__class_names__"  # See src/data/readers/record.h.
_URL = re.compile(r"data:|\w+://|\[")


def _is_frame(value: Any) -> bool:
    # Whoever has a frame has imported pandas.
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def is_pillows(value: Any) -> bool:
    return "PIL.Image" in sys.modules and isinstance(value, sys.modules["PIL.Image"].Image)


def png_of(image: Any) -> bytes:
    """Returns a Pillow image as a PNG, which loses nothing, and keeps its EXIF orientation."""
    file = io.BytesIO()
    is_held_by_png = image.mode in ("1", "L", "LA", "P", "RGB", "RGBA")
    (image if is_held_by_png else image.convert("RGB")).save(file, "png", compress_level=1, exif=image.getexif())
    return file.getvalue()


def _with_absolute_paths(images: Any) -> Any:
    """Rows in memory go into a temporary file, so their paths must not stay relative."""
    if isinstance(images, (list, tuple)):
        return [_with_absolute_paths(image) for image in images]
    is_path = isinstance(images, os.PathLike) or (isinstance(images, str) and images and not _URL.match(images))
    return str(Path(images).absolute()) if is_path else images


def _plain(value: Any) -> Any:
    """Converts what `json` does not know: images, arrays, tensors, dates and paths."""
    if is_pillows(value):
        return "data:image/png;base64," + base64.b64encode(png_of(value)).decode()
    if hasattr(value, "tolist"):
        return value.tolist()
    is_of_pandas = type(value).__module__.partition(".")[0] == "pandas"
    if isinstance(value, (date, time, timedelta, Decimal, UUID)) or (is_of_pandas and not isinstance(value, Sized)):
        return str(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a value of type {type(value).__name__} is not text, a number, a list or a dict")


def to_json(value: Any, name: str) -> str:
    """Returns `value` as one line of JSON. An error starts with `name`."""
    try:
        text = json.dumps(value, default=_plain, allow_nan=False, ensure_ascii=False)
        text.encode()  # A lone surrogate is not text.
    except (TypeError, ValueError) as error:
        raise InputError(f"{name}: {error}") from None
    return text


def row_to_json(row: Mapping[Any, Any], name: str) -> str:
    """The same for a row. An error also names the column."""
    try:
        return to_json(row, name)
    except InputError:
        for column, value in row.items():
            to_json(value, f"{name}: column {column}")
        raise


def _cells_of(column: Any) -> Any:
    """Returns a frame's column as Python values, which read as the frame shows them."""
    if column.dtype.kind == "f":
        # Through text, or a float32's 19.99 would be 19.989999771118164. One empty cell makes integers floats.
        cells = column.astype(str).where(column.notna(), "nan").astype(float)
        cells = cells.convert_dtypes() if column.isna().any() else cells
    else:
        cells = column.astype(str) if column.dtype.kind in "Mm" else column
    return cells.astype(object).where(column.notna(), None)


def _with_class_names(dataset: Any) -> Any:
    """Returns a Dataset's rows as plain dicts, with the name of each ClassLabel beside its index."""
    classes = {name: kind.names for name, kind in dataset.features.items() if type(kind).__name__ == "ClassLabel"}
    if dataset.format["type"] not in (None, "custom"):
        dataset = dataset.with_format(None, dataset.format["columns"], dataset.format["output_all_columns"])
    for row in dataset:
        labels = {name: row[name] for name in classes if isinstance(row.get(name), int)}
        names = {name: classes[name][index] if index >= 0 else None for name, index in labels.items()}
        yield {**row, _CLASS_NAMES_KEY: names} if names else row


def is_one_source(value: Any) -> bool:
    """Whether a value of `data` is one path or one table, and not a list of those."""
    if not isinstance(value, (list, tuple)):
        return True
    return not value or any(isinstance(item, Mapping) and not hasattr(item, "column_names") for item in value)


def rows_of(table: Any, name: str) -> Iterator[dict[str, Any]]:
    """Yields each row of a list of dicts, a `datasets.Dataset` or a pandas frame."""
    if _is_frame(table):
        if not table.columns.is_unique:
            raise InputError(f"{name}: the frame has two columns called {table.columns[table.columns.duplicated()][0]}")
        columns = [_cells_of(table[column]) for column in table.columns]
        table = [dict(zip(table.columns, cells, strict=True)) for cells in zip(*columns, strict=True)]
    if isinstance(table, Mapping):
        keys = ", ".join(map(str, table))
        raise InputError(f"{name} is a dict of {keys}. Give a list of rows or, of a DatasetDict, one split")
    if isinstance(table, (str, bytes)) or not isinstance(table, Sized) or not hasattr(table, "__iter__"):
        kind = type(table).__name__
        raise InputError(f"{name} must be a list of dicts, a datasets.Dataset or a pandas frame, and is of type {kind}")
    is_dataset = hasattr(table, "features") and hasattr(table, "with_format")
    for index, row in enumerate(_with_class_names(table) if is_dataset else table):
        if not isinstance(row, Mapping):
            raise InputError(f"{name}[{index}] must be a dict, and is of type {type(row).__name__}")
        # pandas marks an empty cell with NaN.
        cells = {key: None if _is_empty_cell(key, value) else value for key, value in row.items()}
        yield cells | {key: _with_absolute_paths(cells[key]) for key in ("image", "images") if key in cells}


def _is_empty_cell(column: Any, value: Any) -> bool:
    return column != "weights" and isinstance(value, float) and math.isnan(value)
