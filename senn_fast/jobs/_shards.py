"""A job's inputs, cut into shards: ranges of rows that one task reads, a chunk at a time."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from senn_fast._core.rows import RowError
from senn_fast._inputs.activations import Activations
from senn_fast._inputs.targets import Names
from senn_fast.jobs._formats import scan
from senn_fast.jobs._formats.table import Role, Table
from senn_fast.jobs._runners import Runner
from senn_fast.jobs._source import Paths, Source, find_files

VALUES_PER_SHARD = 2**24
HALVES = "concepts", "labels"


class Chunk(NamedTuple):
    """Some rows, of which the first is row ``first`` of the whole input."""

    first: int
    activations: Activations
    concepts: np.ndarray | None
    labels: np.ndarray | None


@dataclass(frozen=True)
class Shard:
    number: int
    start: int
    stop: int
    sources: Mapping[str, Source]
    is_double: bool
    columns: Names

    def __str__(self) -> str:
        path, row = self.sources["activations"].locate(self.start)
        return f"{path}, from row {row}"

    def stamp(self) -> list[Any]:
        """What must be the same for a result of this shard to be used again."""
        paths = [table.path for source in self.sources.values() for table in source.tables]
        files = [[str(path), path.stat().st_size, path.stat().st_mtime_ns] for path in paths]
        firsts = [source.starts[0] for source in self.sources.values()]
        return [self.start, self.stop, self.is_double, firsts, files]

    def chunks(self, names: Mapping[str, Names]) -> Iterator[Chunk]:
        """``names`` are those by which the concepts and the labels may be given."""
        truths = {
            name: _Stream(source.chunks(self.start, self.stop), names.get(name))
            for name, source in self.sources.items()
            if name != "activations"
        }
        first = self.start
        for values in self.sources["activations"].chunks(self.start, self.stop):
            with self.naming_rows(first):
                is_widened = self.is_double and values.dtype.kind in "biuf"
                rows = Activations(values.astype(np.float64, copy=False) if is_widened else values)
            rows.columns = self.columns
            taken = (truths[n].take(len(values)) if n in truths else None for n in HALVES)
            yield Chunk(first, rows, *taken)
            first += len(values)

    @contextlib.contextmanager
    def naming_rows(self, first: int) -> Iterator[None]:
        """Turn an error about a chunk, or one of its rows, into one about its file."""
        try:
            yield
        except RowError as error:
            path, row = self.sources[error.argument].locate(first + error.row)
            raise ValueError(f"{path}: {error.at(row)}") from None
        except (ValueError, TypeError) as error:
            paths = dict.fromkeys(str(source.locate(first)[0]) for source in self.sources.values())
            raise ValueError(f"{', '.join(paths)}: {error}") from error


class _Stream:
    """Hands out a truth's rows in the sizes of the activations' chunks."""

    def __init__(self, chunks: Iterator[np.ndarray], names: Names) -> None:
        self._chunks, self._held = chunks, list[np.ndarray]()
        folded = {name.casefold(): name for name in names or ()}
        self._spellings = folded if len(folded) == len(names or ()) else {}

    def take(self, n_rows: int) -> np.ndarray:
        while sum(map(len, self._held)) < n_rows:
            chunk = next(self._chunks)
            self._held.append(chunk.astype(str) if chunk.dtype.kind == "S" else chunk)
        has_names = any(part.dtype.kind in "OU" for part in self._held)
        rows = np.concatenate([part.astype(object) if has_names else part for part in self._held])
        self._held = [rows[n_rows:]] if len(rows) > n_rows else []
        rows = rows[:n_rows, 0] if rows.shape[1] == 1 else rows[:n_rows]
        return np.vectorize(self._spelled, [object])(rows) if has_names else rows

    def _spelled(self, name: Any) -> Any:
        return self._spellings.get(name.casefold(), name) if isinstance(name, str) else name


class Inputs:
    """The activations and their truth, which have been found to have the same number of rows."""

    def __init__(
        self, runner: Runner, paths: Mapping[str, Paths | None], names: Mapping[str, Names]
    ) -> None:
        self.sources: dict[str, Source] = {}
        for name, given in paths.items():
            if given is not None:
                files = find_files(given, name)
                if name == "concepts":  # which a table of activations may have named
                    names = {**names, name: names.get(name) or self.activations.columns}
                tables = dict(runner.map(_scan, Role(name, names.get(name)), files))
                self.sources[name] = Source.checked(name, [tables[file] for file in files])
                _check_lengths(self.sources[name], self.activations)
        if "labels" in self.sources and (labels := self.sources["labels"]).width > 1:
            raise ValueError(
                f"{labels.locate(0)[0]} has {labels.width} columns. Pass one label for each row, "
                "or name its column 'label'"
            )

    @property
    def activations(self) -> Source:
        return self.sources["activations"]

    @property
    def files(self) -> dict[str, list[str]]:
        return {name: [str(t.path) for t in source.tables] for name, source in self.sources.items()}

    def check_has_rows(self) -> None:
        if not self.activations.n_rows:
            raise ValueError(f"activations has no rows, in {self.activations.tables[0].path}")

    @functools.cached_property
    def shards(self) -> list[Shard]:
        """They depend on the files alone, not on the workers."""
        source = self.activations
        size = max(1, VALUES_PER_SHARD // max(16, source.width))
        cuts = {source.n_rows}
        for table, first in zip(source.tables, source.starts, strict=False):
            cuts.update(first + cut for cut in _cuts(table, size))
        return [self.shard(i, *rows) for i, rows in enumerate(itertools.pairwise(sorted(cuts)))]

    def shard(self, number: int, start: int, stop: int) -> Shard:
        parts = {name: source.part(start, stop) for name, source in self.sources.items()}
        return Shard(number, start, stop, parts, *self._form)

    @functools.cached_property
    def _form(self) -> tuple[bool, Names]:
        source = self.activations
        return any(table.is_double for table in source.tables if table.shape[0]), source.columns

    def opening(self, n_rows: int = 256) -> Activations:
        """Return the first rows, checked, on which to try the head and the names."""
        shard = self.shard(0, 0, min(n_rows, self.activations.n_rows))
        parts = []
        for chunk in shard.chunks({}):
            with shard.naming_rows(chunk.first):
                parts.append(chunk.activations.read(slice(0, chunk.activations.n_rows)).values)
        rows = Activations(np.concatenate(parts))
        rows.columns = shard.columns
        return rows


def _scan(role: Role, path: Any) -> Table:
    return scan(path, role)


def _cuts(table: Table, size: int) -> Iterator[int]:
    last = -size
    for cut in range(0, table.shape[0], size) if table.cuts is None else (0, *table.cuts):
        if cut >= last + size:
            yield (last := cut)


def _check_lengths(truth: Source, activations: Source) -> None:
    if truth.n_rows == activations.n_rows:
        return
    pairs = zip(truth.tables, activations.tables, strict=False)
    own, other = next(((t, a) for t, a in pairs if t.shape[0] != a.shape[0]), (None, None))
    if own and other and len(truth.tables) == len(activations.tables):
        where = f"{own.path} has {own.shape[0]} rows, but {other.path} has {other.shape[0]}"
    else:
        short, long = sorted((truth, activations), key=lambda source: source.n_rows)
        path, row = long.locate(short.n_rows)
        where = f"{short.tables[-1].path} ends before row {row} of {path}"
    is_text = any(hasattr(t, "layout") for t in (*truth.tables, *activations.tables))
    advice = ". If a header was taken for a row, or a row for one, title that column 'label'"
    raise ValueError(
        f"{truth.name} has {truth.n_rows} rows, but activations has {activations.n_rows}: {where}"
        + advice * (is_text and abs(truth.n_rows - activations.n_rows) <= len(truth.tables))
    )
