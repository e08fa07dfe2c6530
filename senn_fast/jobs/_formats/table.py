"""What every kind of file gives: rows, a few at a time."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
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
        taken: the titles of the columns that side inputs read from the same file.
    """

    name: str
    names: Names = None
    key: str | None = None
    taken: tuple[str, ...] = ()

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

    def pick_columns(self, titles: list[str]) -> list[int]:
        """A table of activations may hold other inputs too, each in a column named for it."""
        if self.key is not None:
            return [self._chosen(titles, "column")]
        kinds, others = (
            list(map(_plural, titles)),
            {"labels", "concepts", *map(_plural, self.taken)},
        )
        own = [place for place, kind in enumerate(kinds) if kind == _plural(self.name)]
        rest = [place for place, kind in enumerate(kinds) if kind not in others]
        if self.name == "groups" and kinds in (["labels"], ["concepts"]):  # to report by class
            return [0]
        return own if len(own) == 1 else rest

    def is_side_title(self, cell: str) -> bool:
        """Whether a cell is the title of a column that a side input reads."""
        own = [self.key or self.name] * (self.name in SIDE_INPUTS)
        return _plural(cell) in map(_plural, (*own, *self.taken))

    def _chosen(self, titles: list[str], noun: str) -> int:
        for spell in str, _plural:
            places = [i for i, title in enumerate(titles) if spell(title) == spell(str(self.key))]
            if len(places) == 1:
                return places[0]
        raise ValueError(f"it needs one {noun} named {self.key!r}, but has {titles!r:.200}")


def _plural(title: str) -> str:
    return title.strip().lower().removesuffix("s") + "s"


@dataclass(frozen=True)
class Table:
    """An array in a file, whose header has been read. It holds nothing open.

    Attributes:
        shape: ``(rows,)`` or ``(rows, columns)``; a context's rows may have any shape.
        cuts: the rows at which reading can start without reading those before; ``None`` for all.
        remarks: warnings for the user.
    """

    path: Path
    shape: tuple[int, ...]
    is_double: bool
    columns: Names
    cuts: tuple[int, ...] | None
    remarks: tuple[str, ...]

    is_text: ClassVar[bool] = False

    @property
    def rows_per_chunk(self) -> int:
        return rows_per_chunk(math.prod(self.shape[1:]))

    def chunks(self, start: int, stop: int) -> Iterator[np.ndarray]:
        raise NotImplementedError

    def _spans(self, start: int, stop: int) -> Iterator[slice]:
        size = self.rows_per_chunk
        return (slice(first, min(first + size, stop)) for first in range(start, stop, size))


def rows_per_chunk(width: int) -> int:
    return max(1, VALUES_PER_CHUNK // max(16, width))


def names_in(titles: list[str]) -> Names:
    """pandas' 0, 1, 2, ... name nothing."""
    return None if titles == list(map(str, range(len(titles)))) else tuple(titles)


def clipped(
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
    """Name the file in whatever its library raises; each has errors of its own for damage."""
    try:
        yield
    except (MemoryError, ImportError):
        raise
    except Exception as error:
        raise ValueError(f"{path} cannot be read: {error or type(error).__name__}") from error
