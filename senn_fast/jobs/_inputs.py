"""A job's inputs: their files found, their headers read, and their rows cut into shards."""

import contextlib
import functools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeAlias

import numpy as np

from senn_fast._core.arrays import check_real
from senn_fast._inputs.activations import Activations
from senn_fast._inputs.targets import Names
from senn_fast.jobs._formats import scan
from senn_fast.jobs._formats.table import SIDE_INPUTS, InputSpec, Table, reading, rows_per_chunk
from senn_fast.jobs._runners import Runner
from senn_fast.jobs._shards import ContextSpec, Shard, context_width, shard_ranges
from senn_fast.jobs._source import Paths, Source, context_hint, find_files, split_key

ContextPaths: TypeAlias = Paths | tuple[Paths, ...]
"""One input, or a tuple of them."""

_MOST_FIRST_ROWS, _FEWEST_FIRST_ROWS = 256, 16


def side_paths(
    context: ContextPaths | None, groups: Paths | None, weights: Paths | None
) -> dict[str, Paths | None]:
    """Return the side inputs under the names that errors give them."""
    arrays = () if context is None else context if isinstance(context, tuple) else (context,)
    named = {f"context[{index}]": paths for index, paths in enumerate(arrays)}
    return {**named, "groups": groups, "weights": weights}


class Inputs:
    """The activations and the other inputs, checked to have the same number of rows."""

    def __init__(
        self, runner: Runner, paths: Mapping[str, Paths | None], names: Mapping[str, Names]
    ) -> None:
        self.sources: dict[str, Source] = {}
        self.context: dict[str, ContextSpec] = {}
        self._keys: dict[str, str | None] = {}
        found: dict[str, list[Path]] = {}
        for name, given in paths.items():
            if given is not None:
                if _kind(name) in SIDE_INPUTS:
                    given, self._keys[name] = split_key(given, name)
                found[name] = find_files(given, name)
        side_keys = [(x, key or _kind(x), set(found[x])) for x, key in self._keys.items()]
        for name, files in found.items():
            if name == "concepts":  # which a table of activations may have named
                names = {**names, name: names.get(name) or self.activations.columns}
            spec = InputSpec(_kind(name), names.get(name), self._keys.get(name))
            items = [
                (file, tuple(key for x, key, own in side_keys if x != name and file in own))
                for file in files
            ]
            tables = dict(runner.map(_scan, spec, items))
            source = self.sources[name] = Source.checked(name, [tables[item] for item in items])
            _check_one_column(source)
            _check_lengths(source, self.activations)
            if spec.name == "context":
                filled = [table for table in source.tables if table.shape[0]]
                dtypes = {dtype for _, dtype in runner.map(_dtype_of, name, filled)}
                self.context[name] = ContextSpec(source.row_shape, np.result_type(bool, *dtypes))

    @property
    def activations(self) -> Source:
        return self.sources["activations"]

    @property
    def files(self) -> dict[str, list[str]]:
        """Each input's files, with the ``:NAME`` that was chosen in them."""
        ends = {name: f":{key}" for name, key in self._keys.items() if key}
        return {
            name: [f"{table.path}{ends.get(name, '')}" for table in source.tables]
            for name, source in self.sources.items()
        }

    def check_has_rows(self) -> None:
        if not self.activations.n_rows:
            raise ValueError(f"activations has no rows, in {self.activations.tables[0].path}")

    def match_context(self, calibrated: Sequence[np.ndarray]) -> None:
        """Give the context the calibration's shape and dtype, where a table is ambiguous.

        One column may be ``(N,)`` or ``(N, 1)``, and floats may have been written as integers.
        """
        for (name, (shape, dtype)), like in zip(self.context.items(), calibrated, strict=False):
            shape = like.shape[1:] if {shape, like.shape[1:]} == {(), (1,)} else shape
            if like.dtype.kind == "f" and dtype.kind != "f":
                dtype = like.dtype
            self.context[name] = ContextSpec(shape, dtype)

    @functools.cached_property
    def shards(self) -> list[Shard]:
        """The job's shards, which depend on the files alone and not on the workers."""
        # A context that is read from its start for each shard must not call for more shards.
        seekable = {
            name: form
            for name, form in self.context.items()
            if all(table.seek_rows != () for table in self.sources[name].tables)
        }
        width = self.activations.width + context_width(seekable)
        ranges = shard_ranges(self.activations, width)
        return [self.shard(i, *rows) for i, rows in enumerate(ranges)]

    def shard(
        self, number: int, start: int, stop: int, names: Iterable[str] | None = None
    ) -> Shard:
        """Return some rows of the inputs with these names, or of all."""
        parts = {name: self.sources[name].part(start, stop) for name in names or self.sources}
        return Shard(number, start, stop, parts, *self._form, self.context)

    @functools.cached_property
    def _form(self) -> tuple[bool, Names]:
        source = self.activations
        return any(table.is_double for table in source.tables if table.shape[0]), source.columns

    def first_rows(self) -> Activations:
        """Return the first rows, checked, on which to try the head and the names."""
        shard, parts = self._first_rows_shard(), []
        for chunk in shard.chunks({}):
            with shard.locating_errors(chunk.first):
                batch = chunk.activations.read(slice(0, chunk.activations.n_rows))
            parts.append((batch.values, *batch.context))
        values, *context = map(np.concatenate, zip(*parts, strict=True))
        rows = Activations(values, tuple(context))
        rows.columns = shard.columns
        return rows

    def locating_errors_in_first_rows(self) -> contextlib.AbstractContextManager[None]:
        """Turn an error about the first rows into one about their files."""
        return self._first_rows_shard().locating_errors(0)

    def _first_rows_shard(self) -> Shard:
        fitting = rows_per_chunk(context_width(self.context)) if self.context else _MOST_FIRST_ROWS
        n_rows = min(max(fitting, _FEWEST_FIRST_ROWS), _MOST_FIRST_ROWS, self.activations.n_rows)
        return self.shard(0, 0, n_rows)


def _kind(name: str) -> str:
    return name.partition("[")[0]


def _scan(spec: InputSpec, item: tuple[Path, tuple[str, ...]]) -> Table:
    return scan(item[0], spec._replace(side_columns=item[1]))


def _dtype_of(name: str, table: Table) -> np.dtype:
    with reading(table.path):
        values = next(table.chunks(0, 1))
        check_real(values, name)
    return values.dtype


def _check_one_column(source: Source) -> None:
    if source.name in ("labels", "groups", "weights") and source.n_rows and source.width != 1:
        noun = source.name.removesuffix("s")
        raise ValueError(
            f"{source.locate(0)[0]} has {source.width} columns. Pass one {noun} for each row, "
            f"or name its column {noun!r}"
        )


def _check_lengths(other: Source, activations: Source) -> None:
    if other.n_rows == activations.n_rows:
        return
    pairs = zip(other.tables, activations.tables, strict=False)
    own, theirs = next(((t, a) for t, a in pairs if t.shape[0] != a.shape[0]), (None, None))
    if own and theirs and len(other.tables) == len(activations.tables):
        where = f"{own.path} has {own.shape[0]} rows, but {theirs.path} has {theirs.shape[0]}"
    else:
        short, long = sorted((other, activations), key=lambda source: source.n_rows)
        path, row = long.locate(short.n_rows)
        where = f"{short.tables[-1].path} ends before row {row} of {path}"
    column = _kind(other.name).removesuffix("s") if _kind(other.name) in SIDE_INPUTS else "label"
    is_text = any(table.is_text for table in (*other.tables, *activations.tables))
    advice = f". If a header was taken for a row, or a row for one, name that column {column!r}"
    raise ValueError(
        f"{other.name} has {other.n_rows} rows, but activations has {activations.n_rows}: {where}"
        + advice * (is_text and abs(other.n_rows - activations.n_rows) <= len(other.tables))
        + context_hint(other.name) * (other.n_rows == len(other.tables) * activations.n_rows)
    )
