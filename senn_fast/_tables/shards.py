"""Shards: ranges of a job's rows that one task reads, a chunk at a time."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from senn_fast._core.arrays import NamedArray
from senn_fast._core.columns import Names, folded
from senn_fast._core.rows import RowError
from senn_fast._inputs.activations import Activations
from senn_fast._tables.formats.cells import NOT_AVAILABLE
from senn_fast._tables.formats.table import Table, rows_per_chunk
from senn_fast._tables.source import Source

VALUES_PER_SHARD = 2**24
TARGETS = "concepts", "labels"


class Chunk(NamedTuple):
    """Some rows, from row ``first`` of the whole input on. The activations hold their context."""

    first: int
    activations: Activations
    concepts: np.ndarray | None
    labels: np.ndarray | None
    groups: np.ndarray | None
    weights: np.ndarray | None
    concept_mask: np.ndarray | None
    ids: np.ndarray | None


class ContextSpec(NamedTuple):
    """The shape of a row of one context array, and the dtype and names that its files share."""

    shape: tuple[int, ...]
    dtype: np.dtype
    columns: Names
    is_text: bool

    def convert(self, values: np.ndarray) -> np.ndarray:
        dtype = np.result_type(values, self.dtype)  # a missing integer stays NaN
        if self.is_text and self.dtype.kind == "f":
            dtype = self.dtype
        return values.astype(dtype, copy=False).reshape(len(values), *self.shape)


@dataclass(frozen=True)
class Shard:
    number: int
    start: int
    stop: int
    sources: Mapping[str, Source]
    is_double: bool
    columns: Names
    context: Mapping[str, ContextSpec]

    def __str__(self) -> str:
        path, row = next(iter(self.sources.values())).locate(self.start)
        return f"{path}, from row {row}"

    def stamp(self) -> list[Any]:
        """Return the cache key of its results: its rows, and its files' sizes and times."""
        sources = [source for name, source in self.sources.items() if name != "ids"]
        files = [stamp for source in sources for table in source.tables for stamp in table.stamps]
        firsts = [source.starts[0] for source in sources]
        dtypes = [form.dtype.name for form in self.context.values()]
        return [self.start, self.stop, self.is_double, firsts, files, *dtypes]

    def chunks(self, names: Mapping[str, Names], *, may_be_sparse: bool = False) -> Iterator[Chunk]:
        """Yield the checked rows. ``names`` are those by which concepts and labels may be given."""
        readers = {name: self.reader(name) for name in self.sources if name != "activations"}
        first = self.start
        for values in self._activations(may_be_sparse):
            taken = {name: reader.take(values.shape[0]) for name, reader in readers.items()}
            with self.locating_errors(first):
                is_widened = self.is_double and values.dtype.kind in "biuf"
                rows = self.named(
                    values.astype(np.float64, copy=False) if is_widened else values,
                    tuple(form.convert(taken[name]) for name, form in self.context.items()),
                )
            concepts = taken.get("concepts")
            if concepts is not None and not self.sources["concepts"].categorical:
                concepts = _match_case(concepts, names.get("concepts"))
            labels = _match_case(taken.get("labels"), names.get("labels"))
            yield Chunk(first, rows, concepts, labels, *map(taken.get, Chunk._fields[4:]))
            first += rows.n_rows

    def whole(self) -> Activations:
        """Return all its activations, checked, with their context."""
        parts = []
        for chunk in self.chunks({}):
            with self.locating_errors(chunk.first):
                batch = chunk.activations.read(slice(0, chunk.activations.n_rows))
            parts.append((batch.values, *batch.context))
        values, *context = map(np.concatenate, zip(*parts, strict=True))
        return self.named(values, tuple(context))

    def named(self, values: np.ndarray, context: tuple[np.ndarray, ...]) -> Activations:
        """Return rows that have the column names of their files, as a data frame would."""
        forms = zip(context, self.context.values(), strict=False)
        sides = tuple(NamedArray(side, form.columns) for side, form in forms)
        return Activations(NamedArray(values, self.columns), sides)

    def reader(self, name: str) -> "RowReader":
        chunks = self.sources[name].chunks(self.start, self.stop)
        return RowReader(chunks, is_exact=name in ("groups", "ids"))

    def _activations(self, may_be_sparse: bool) -> Iterator[Any]:
        """Yield the activations, in chunks whose context fits in memory too."""
        size, source = rows_per_chunk(context_width(self.context)), self.sources["activations"]
        for values in source.chunks(self.start, self.stop, may_be_sparse=may_be_sparse):
            yield from (values[first : first + size] for first in range(0, values.shape[0], size))

    @contextlib.contextmanager
    def locating_errors(self, first: int) -> Iterator[None]:
        """Turn an error about a chunk, or one of its rows, into one about its file."""
        try:
            yield
        except RowError as error:
            path, row = self.sources[error.argument].locate(first + error.row)
            raise ValueError(f"{path}: {error.at(row)}") from None
        except (ValueError, TypeError) as error:
            paths = dict.fromkeys(str(source.locate(first)[0]) for source in self.sources.values())
            raise ValueError(f"{', '.join(paths)}: {error}") from error


class RowReader:
    """Reads an input's rows in the sizes of another's chunks. One column becomes a vector.

    With ``is_exact``, files of different dtypes are joined as objects, and so are not rounded.
    """

    def __init__(self, chunks: Iterator[np.ndarray], *, is_exact: bool) -> None:
        self._chunks, self._is_exact, self._held = chunks, is_exact, list[np.ndarray]()

    def take(self, n_rows: int) -> np.ndarray:
        held = self._held
        while sum(map(len, held)) < n_rows:
            chunk = next(self._chunks)
            held.append(chunk.astype(str) if chunk.dtype.kind == "S" else chunk)
        n_last = n_rows - sum(map(len, held[:-1]))
        parts, rest = [*held[:-1], held[-1][:n_last]], held[-1][n_last:]
        self._held = [rest] if len(rest) else []
        kinds = {part.dtype.kind for part in parts}
        as_objects = len(kinds) > 1 and (self._is_exact or "U" in kinds)
        rows = np.concatenate(parts, dtype=object if as_objects else None)
        return rows[:, 0] if rows.shape[1] == 1 else rows


def _match_case(values: np.ndarray | None, names: Names) -> np.ndarray | None:
    """Return concepts or labels with their names in the case and spacing of ``names``.

    A mark such as ``NA`` that is none of them is ``None``.
    """
    if values is None or values.dtype.kind not in "OU":
        return values
    spellings = {folded(name): name for name in names or ()}
    absent = NOT_AVAILABLE - set(spellings) if names else set()
    if len(spellings) < len(set(names or ())):
        spellings = {}

    @functools.lru_cache(maxsize=None, typed=True)
    def matched(name: Any) -> Any:
        if not isinstance(name, str):
            return name
        return None if folded(name) in absent else spellings.get(folded(name), name)

    return np.vectorize(matched, [object])(values.astype(object))


def context_width(context: Mapping[str, ContextSpec]) -> int:
    return sum(math.prod(form.shape) for form in context.values())


def shard_ranges(source: Source, width: int) -> Iterator[tuple[int, int]]:
    """Yield the first row and the end of each shard, for rows of so many values."""
    size, cuts = max(1, VALUES_PER_SHARD // max(16, width)), {source.n_rows}
    for table, first in zip(source.tables, source.starts, strict=False):
        cuts.update(first + cut for cut in _cuts(table, size))
    return itertools.pairwise(sorted(cuts))


def _cuts(table: Table, size: int) -> Iterator[int]:
    last = -size
    for cut in range(0, table.shape[0], size) if table.seek_rows is None else (0, *table.seek_rows):
        if cut >= last + size:
            yield (last := cut)
