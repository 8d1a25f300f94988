"""Turns rows in memory into JSON, as the workers read it."""

import json
import math
import os
import sys
from collections.abc import Iterator, Mapping, Sized
from typing import Any

from braid._errors import InputError


def _is_frame(value: Any) -> bool:
    # Whoever has a frame has imported pandas.
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def _plain(value: Any) -> Any:
    """Converts what `json` does not know: arrays, tensors, dates and paths."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a value of type {type(value).__name__} is not text, a number, a list or a dict")


def to_json(value: Any, name: str) -> str:
    """Returns `value` as one line of JSON. An error starts with `name`."""
    try:
        return json.dumps(value, default=_plain, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name}: {error}") from None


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
        table = table.astype(object).where(table.notna(), None).to_dict("records")
    if isinstance(table, Mapping):
        keys = ", ".join(map(str, table))
        raise InputError(f"{name} is a dict of {keys}. Give a list of rows or, of a DatasetDict, one split")
    if isinstance(table, (str, bytes)) or not isinstance(table, Sized) or not hasattr(table, "__iter__"):
        kind = type(table).__name__
        raise InputError(f"{name} must be a list of dicts, a datasets.Dataset or a pandas frame, and is of type {kind}")
    for index, row in enumerate(table):
        if not isinstance(row, Mapping):
            raise InputError(f"{name}[{index}] must be a dict, and is of type {type(row).__name__}")
        # pandas marks an empty cell with NaN.
        yield {key: None if _is_empty_cell(key, value) else value for key, value in row.items()}


def _is_empty_cell(column: Any, value: Any) -> bool:
    return column != "weights" and isinstance(value, float) and math.isnan(value)
