"""The interface of a file format: read the header, then the rows in chunks."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from senn_fast._inputs.targets import Names

VALUES_PER_CHUNK = 2**21
SIDE_INPUTS = "context", "groups", "weights"


class InputSpec(NamedTuple):
    """What a file is read as: activations, concepts, labels, or one of ``SIDE_INPUTS``.

    Attributes:
        names: those that its values may use.
        key: the array or column that the user chose, with ``PATH:NAME``.
        side_columns: the names of the columns that side inputs read from the same file.
    """

    name: str
    names: Names = None
    key: str | None = None
    side_columns: tuple[str, ...] = ()

    def pick_array(self, keys: list[str]) -> str:
        if self.key is not None:
            return keys[self._chosen(keys, "array")]
        named = [key for key in keys if key.lower() == self.name]
        if len(named or keys) != 1:
            advice = ". Choose one with PATH:NAME" * (self.name in SIDE_INPUTS)
            raise ValueError(
                f"it holds the arrays {keys!r:.200}, and none is named {self.name!r}{advice}"
            )
        return (named or keys)[0]

    def pick_columns(self, header: list[str]) -> list[int]:
        """Return this input's columns. A table may hold other inputs, in columns named for them."""
        if self.key is not None:
            return [self._chosen(header, "column")]
        kinds, others = (
            list(map(_plural, header)),
            {"labels", "concepts", *map(_plural, self.side_columns)},
        )
        own = [index for index, kind in enumerate(kinds) if kind == _plural(self.name)]
        rest = [index for index, kind in enumerate(kinds) if kind not in others]
        if self.name == "groups" and kinds in (["labels"], ["concepts"]):  # to report by class
            return [0]
        return own if len(own) == 1 else rest

    def is_side_column(self, cell: str) -> bool:
        """Return whether a cell names a column that a side input reads."""
        own = [self.key or self.name] * (self.name in SIDE_INPUTS)
        return _plural(cell) in map(_plural, (*own, *self.side_columns))

    def _chosen(self, header: list[str], noun: str) -> int:
        for spell in str, _plural:
            indices = [i for i, name in enumerate(header) if spell(name) == spell(str(self.key))]
            if len(indices) == 1:
                return indices[0]
        raise ValueError(f"it needs one {noun} named {self.key!r}, but has {header!r:.200}")


def _plural(name: str) -> str:
    return name.strip().lower().removesuffix("s") + "s"


@dataclass(frozen=True)
class Table(ABC):
    """An array in a file, whose header has been read. It holds nothing open.

    Attributes:
        shape: ``(rows,)`` or ``(rows, columns)``; a context's rows may have any shape.
        is_double: whether the values are float64.
        columns: the columns' names, if the file has any.
        seek_rows: the rows beyond the first at which reading can start without reading those
            before; ``None`` for all.
        warnings: messages for the user.
    """

    path: Path
    shape: tuple[int, ...]
    is_double: bool
    _: KW_ONLY
    columns: Names = None
    seek_rows: tuple[int, ...] | None = None
    warnings: tuple[str, ...] = ()

    is_text: ClassVar[bool] = False

    @property
    def rows_per_chunk(self) -> int:
        return rows_per_chunk(math.prod(self.shape[1:]))

    @classmethod
    @abstractmethod
    def scan(cls, path: Path, spec: InputSpec) -> "Table":
        """Read the header of the array or the columns that ``spec`` picks in a file."""

    @abstractmethod
    def chunks(self, start: int, stop: int) -> Iterator[np.ndarray]:
        """Yield rows ``start`` to ``stop``, at most ``rows_per_chunk`` at a time."""

    def _chunk_slices(self, start: int, stop: int) -> Iterator[slice]:
        size = self.rows_per_chunk
        return (slice(first, min(first + size, stop)) for first in range(start, stop, size))


def rows_per_chunk(width: int) -> int:
    return max(1, VALUES_PER_CHUNK // max(16, width))


def column_names(header: list[str]) -> Names:
    """Return the column names, or ``None`` for pandas' default 0, 1, 2, ..."""
    return None if header == list(map(str, range(len(header)))) else tuple(header)


def rows_between(
    chunks: Iterator[np.ndarray], first: int, start: int, stop: int
) -> Iterator[np.ndarray]:
    """Yield rows ``start`` to ``stop`` of chunks that begin at row ``first``."""
    for chunk in chunks:
        if len(part := chunk[max(0, start - first) : stop - first]):
            yield part
        first += len(chunk)
        if first >= stop:
            return


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn any error that a library raises for a file into a ValueError that names the file."""
    try:
        yield
    except (MemoryError, ImportError):
        raise
    except Exception as error:
        raise ValueError(f"{path} cannot be read: {error or type(error).__name__}") from error
