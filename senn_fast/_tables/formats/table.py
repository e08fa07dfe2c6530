"""The interface of a file format: read the header, then the rows in chunks."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from senn_fast._core.columns import Names
from senn_fast._inputs.categorical import Column
from senn_fast._tables.formats.cells import folded
from senn_fast._tables.formats.options import ReadOptions

VALUES_PER_CHUNK = 2**21
IN_MEMORY = "<in memory>"
SIDE_INPUTS = "context", "groups", "weights"


class InputSpec(NamedTuple):
    """What a file is read as.

    Attributes:
        name: one of ``options.INPUTS``.
        names: those that its values may use; ``None`` if any will do.
        key: the array or column that the user chose, with ``PATH:NAME``.
        side_columns: the names of the columns that other inputs read from the same file.
        columns: the names of its columns, which choose and order them if the file has them all.
        shared_keys: the folded names of columns that are keys in another input, and so here too.
        keeps_empty_rows: whether those are rows of missing values, and not mere gaps.
        may_grow: whether a text file may end in a line that is still being written.
        is_label_table: whether labels are numbers, in a column for each of the head's outputs.
        is_beside_activations: whether the file holds those too.
    """

    name: str
    names: Names = None
    key: str | None = None
    side_columns: tuple[str, ...] = ()
    options: ReadOptions = ReadOptions()
    columns: Names = None
    shared_keys: frozenset[str] = frozenset()
    keeps_empty_rows: bool = False
    may_grow: bool = False
    is_label_table: bool = False
    is_beside_activations: bool = False

    @property
    def may_hold_names(self) -> bool:
        return self.name in ("concepts", "labels", "groups") and not self.is_label_table

    @property
    def folded_names(self) -> set[str]:
        return set(map(folded, self.names or ()))

    def flag(self, option: str, value: str) -> str:
        """Return the flag that sets an option for this input alone."""
        return f"--{option} {self.name}={value}"


class Stamp(NamedTuple):
    """What tells one state of a file from another."""

    path: str
    size: int
    time: int

    @classmethod
    def of(cls, path: Path) -> "Stamp":
        status = path.stat()
        return cls(str(path), status.st_size, status.st_mtime_ns)

    def check_unchanged(self) -> None:
        if self.path == IN_MEMORY:
            return
        if not Path(self.path).exists() or self != Stamp.of(Path(self.path)):
            raise OSError(
                f"{self.path} has changed during the job, so no result was written. Run the job "
                "again, and it keeps the work on the other files"
            )


class Key(NamedTuple):
    """A column or an array that holds no values, and so may say which row is which.

    Attributes:
        name: ``""`` if it has none of its own, as the index of a data frame.
        place: by which its table finds it.
        first: its first cells, as text.
        names_rows: whether it may do so alone, as a column of a few sites does not.
        is_titled: whether its name says that it holds ids.
        is_chosen: whether ``--id-column`` names it.
    """

    name: str
    place: Any
    first: Sequence[str]
    names_rows: bool
    is_titled: bool
    is_chosen: bool


@dataclass(frozen=True)
class Table(ABC):
    """An array in a file, whose header has been read. It holds nothing open.

    Attributes:
        shape: ``(rows,)`` or ``(rows, columns)``; a context's rows may have any shape.
        is_double: whether the values are float64.
        columns: what the file calls the columns, even if it only numbers them.
        keys: the possible keys beside the values.
        lost_key: why a key that the file holds cannot be used.
        whole_columns: the columns of whole numbers, which another input may show to be keys.
        doubt: why one of them cannot be read until something says which it is.
        word_columns: those that hold a few words, and may have been meant as concepts.
        categorical: what each column says of the concepts, if it is a table of words.
        seek_rows: the rows beyond the first at which reading can start without reading those
            before; ``None`` for all.
        stamps: those of its files, from before they were first read.
        is_text: whether the values have no types, and may have been typed by hand.
        notes: how the file was read, and what was left out.
        header_advice: what to do if the table has a row too many or too few.
        n_empty_rows: how many were left out.
        first_gap: the first row that has such a one above it.
    """

    path: Path
    shape: tuple[int, ...]
    is_double: bool
    _: KW_ONLY
    columns: Names = None
    keys: tuple[Key, ...] = ()
    lost_key: str = ""
    whole_columns: tuple[str, ...] = ()
    doubt: str = ""
    word_columns: tuple[str, ...] = ()
    categorical: tuple[Column, ...] = ()
    seek_rows: tuple[int, ...] | None = None
    stamps: tuple[Stamp, ...] = ()
    is_text: bool = False
    notes: tuple[str, ...] = ()
    header_advice: str = ""
    n_empty_rows: int = 0
    first_gap: int | None = None

    @property
    def rows_per_chunk(self) -> int:
        return rows_per_chunk(math.prod(self.shape[1:]))

    @abstractmethod
    def chunks(self, start: int, stop: int) -> Iterator[np.ndarray]:
        """Yield rows ``start`` to ``stop``, at most ``rows_per_chunk`` at a time."""

    def chunks_as_stored(self, start: int, stop: int) -> Iterator[Any]:
        """Yield the same rows, which may be more at a time if they stay sparse."""
        return self.chunks(start, stop)

    def key_column(self, key: Key) -> "Table":
        """Return one of ``keys`` as a table."""
        raise NotImplementedError

    def without_keys(self) -> Self:
        """Return it without what only the pairing of rows needs, and no worker."""
        return replace(self, keys=(), whole_columns=())

    def in_float64(self) -> "Table":
        """Return it with its numbers read as float64, if they have no type of their own."""
        return self

    def locate(self, row: int) -> tuple[Path, int]:
        """Return the file in which the user finds a row, and its number there."""
        return self.path, row

    def _chunk_slices(self, start: int, stop: int) -> Iterator[slice]:
        size = self.rows_per_chunk
        return (slice(first, min(first + size, stop)) for first in range(start, stop, size))


def rows_per_chunk(width: int) -> int:
    return max(1, VALUES_PER_CHUNK // max(16, width))


def regrouped(
    parts: Iterable[Any], size: int, concatenate: Callable[[Any], Any] = np.concatenate
) -> Iterator[Any]:
    """Yield the same rows in chunks of one size, but for the last."""
    held: list[Any] = []
    n_held = 0
    for part in parts:
        while n_held + len(part) >= size:
            yield concatenate([*held, part[: size - n_held]])
            part = part[size - n_held :]
            held, n_held = [], 0
        held.append(part)
        n_held += len(part)
    if n_held:
        yield concatenate(held)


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
