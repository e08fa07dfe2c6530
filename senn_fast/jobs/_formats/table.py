"""What every kind of file gives: rows, a few at a time."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from senn_fast._inputs.targets import Names

VALUES_PER_CHUNK = 2**21


class Role(NamedTuple):
    """What a file is read as (activations, concepts or labels), and the names it may use."""

    name: str
    names: Names = None

    def pick_array(self, keys: list[str]) -> str:
        named = [key for key in keys if key.lower() == self.name]
        if len(named or keys) != 1:
            raise ValueError(f"it holds the arrays {keys!r:.200}, and none is named {self.name!r}")
        return (named or keys)[0]

    def pick_columns(self, titles: list[str]) -> list[int]:
        """A table of activations may hold its truth too, in a column named for that."""
        kinds = [title.strip().lower().removesuffix("s") + "s" for title in titles]
        own = [place for place, kind in enumerate(kinds) if kind == self.name]
        rest = [place for place, kind in enumerate(kinds) if kind not in ("labels", "concepts")]
        return own if len(own) == 1 else rest


@dataclass(frozen=True)
class Table:
    """An array in a file, whose header has been read. It holds nothing open.

    Attributes:
        shape: ``(rows,)`` or ``(rows, columns)``.
        cuts: the rows at which reading can start without reading those before; ``None`` for all.
        remarks: warnings for the user.
    """

    path: Path
    shape: tuple[int, ...]
    is_double: bool
    columns: Names
    cuts: tuple[int, ...] | None
    remarks: tuple[str, ...]

    @property
    def rows_per_chunk(self) -> int:
        return max(1, VALUES_PER_CHUNK // max(16, int(np.prod(self.shape[1:]))))

    def chunks(self, start: int, stop: int) -> Iterator[np.ndarray]:
        raise NotImplementedError

    def _spans(self, start: int, stop: int) -> Iterator[slice]:
        size = self.rows_per_chunk
        return (slice(first, min(first + size, stop)) for first in range(start, stop, size))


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
