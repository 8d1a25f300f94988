"""The kinds of value that options and rows take."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias


class Table(Protocol):
    """Rows in memory: a list of dicts, a `datasets.Dataset` or a pandas frame."""

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Any]: ...


class PillowImage(Protocol):
    """An image from Pillow, which this package does not depend on."""

    def getexif(self) -> Any: ...


Text: TypeAlias = str | os.PathLike[str]
Words: TypeAlias = Text | float | Sequence[Text | float]
JsonObject: TypeAlias = Mapping[str, Any] | Text
Data: TypeAlias = Text | Table | Sequence[Text | Table]
Images: TypeAlias = Text | PillowImage | Sequence[Text | PillowImage]
Environment: TypeAlias = str | Callable[[], Any]
Functions: TypeAlias = str | Callable[..., Any] | Sequence[str | Callable[..., Any]]
