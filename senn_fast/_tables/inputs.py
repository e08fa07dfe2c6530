"""A job's inputs: their files found, their headers read, their rows paired and cut into shards."""

import contextlib
import functools
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from senn_fast._core.arrays import check_real
from senn_fast._core.columns import Names, folded
from senn_fast._core.warn import warn
from senn_fast._inputs.activations import Activations
from senn_fast._inputs.schema import ContextForm
from senn_fast._tables.formats.options import ReadOptions
from senn_fast._tables.formats.table import Stamp, Table, reading, rows_per_chunk
from senn_fast._tables.groups import as_memberships
from senn_fast._tables.ids import Keys, RowIds
from senn_fast._tables.pairing import Pairing, check_same_order
from senn_fast._tables.report import LOGGER, describe
from senn_fast._tables.scanning import LABEL_COLUMNS, Scanner, Tasks, kind_of
from senn_fast._tables.shards import ContextSpec, Shard, context_width, shard_ranges
from senn_fast._tables.source import Paths, Source, context_hint, may_be_in_other_orders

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
    """The activations and the other inputs, with a row of each for each row of the activations.

    Args:
        names: for each input, those that its values may use; for the activations, those of their
            columns, which are by default the concepts'.
        options: by kind of input.
        scratch: a folder that lasts as long as the job, for inputs that are joined by id.
        own: what the job writes, which is no part of a folder that it reads.
        is_live: whether files may be growing, and labels may be yet to come.

    Attributes:
        files: each input's files, with the ``:NAME`` that was chosen in them.
    """

    def __init__(
        self,
        runner: Tasks,
        paths: Mapping[str, Paths | None],
        names: Mapping[str, Names],
        options: Mapping[str, ReadOptions] | None = None,
        scratch: Path | None = None,
        *,
        own: Collection[Path] = (),
        is_live: bool = False,
    ) -> None:
        given = {name: files for name, files in paths.items() if files is not None}
        self._options = {name: (options or {}).get(kind_of(name), ReadOptions()) for name in given}
        scanner = Scanner(runner, given, names, self._options, own, is_live)
        self.sources: dict[str, Source] = {}
        self.context: dict[str, ContextSpec] = {}
        self.files: dict[str, list[str]] = {}
        self.stamps: list[Stamp] = []
        for name, source in scanner.sources.items():
            end = f":{scanner.selected[name]}" if scanner.selected.get(name) else ""
            self.files[name] = [f"{path}{end}" for path in source.paths]
            self.stamps += [stamp for table in source.tables for stamp in table.stamps]
            if name != "labels" or LABEL_COLUMNS not in names:
                _check_one_column(source)
            if kind_of(name) == "context":
                self.context[name] = _context_spec(source, runner)
        self._keys = {name: Keys(source) for name, source in scanner.sources.items()}
        self._check_id_column()
        self._check_columns_of(scanner.sources["activations"])
        self._pair_rows(scanner, scratch, is_live)

    @functools.cached_property
    def ids(self) -> RowIds | None:
        """Those of the activations' rows, if they have any."""
        return self._keys["activations"].for_output()

    def _check_id_column(self) -> None:
        """Raise if a name that the user has given is in none of the inputs that it is meant for."""
        for column in {x.id_column for x in self._options.values() if isinstance(x.id_column, str)}:
            meant = [self._keys[x] for x, own in self._options.items() if own.id_column == column]
            if not any(keys.are_chosen for keys in meant):
                lost = [keys.lost for keys in meant if keys.lost]
                where = " or ".join(str(keys.source.paths[0]) for keys in meant)
                why = lost[0] if lost else f"no column of that name is in {where}"
                raise ValueError(f"--id-column is {column!r}, but {why}")

    def _check_columns_of(self, activations: Source) -> None:
        """Raise if a column may be a concept or a key. Warn of words that serve as neither."""
        for table in activations.tables:
            if table.doubt:
                raise ValueError(f"{table.path} cannot be read: {table.doubt}")
        others = [keys for keys in self._keys.values() if keys.source.paths != activations.paths]
        shared = {folded(ids.name) for keys in others for ids in keys.columns}
        if concepts := self._keys.get("concepts"):
            shared |= {folded(column.title) for column in concepts.source.categorical}
        for name in activations.tables[0].word_columns:
            if folded(name) not in shared:
                warn(
                    f"{activations.paths[0]}: its column {name!r} holds words, not numbers, and is "
                    "left out"
                )

    def _pair_rows(self, scanner: Scanner, scratch: Path | None, is_live: bool) -> None:
        """Put every input in the order of the activations, and log a line about each."""
        activations, wanted = scanner.sources["activations"], self._keys["activations"]
        others = [name for name in scanner.sources if name != "activations"]
        is_one_table = bool(others) and all(map(scanner.is_beside_activations, others))
        if not (self.ids or is_one_table):
            _check_has_no_gap(activations)
        self.sources["activations"] = activations.without_keys()
        lines = [describe(activations, [f"ids: {self.ids.title}" if self.ids else "no ids"])]
        by_position: list[Keys] = []
        for name in others:
            source, keys = scanner.sources[name], self._keys[name]
            paired, how = None, "in the same table"
            if not scanner.is_beside_activations(name):
                pairing = Pairing(keys, wanted, scratch, is_live and name == "labels")
                paired, how = pairing.paired(source.without_keys())
            if paired is None and not scanner.is_beside_activations(name):
                n_empty = sum(table.n_empty_rows for table in source.tables)
                if n_empty and source.n_rows + n_empty == activations.n_rows:
                    source = scanner.with_empty_rows(name)
                if self._options[name].id_column is not False:
                    _check_file_order(source, activations)
                by_position.append(keys)
            self.sources[name] = paired or source.without_keys()
            _check_lengths(self.sources[name], activations)
            lines.append(describe(source, [how]))
        for first, other in itertools.combinations(by_position, 2):
            if first.source.paths != other.source.paths:
                check_same_order(first, other, scratch)
        for line in lines:
            LOGGER.info(line)

    @property
    def activations(self) -> Source:
        return self.sources["activations"]

    @property
    def settings(self) -> dict[str, Any]:
        """The options that the user has given, for a job's manifest."""
        given = {name: own.given for name, own in self._options.items() if own.given}
        return {"options for reading": given} if given else {}

    def check_unchanged(self, *also: Stamp) -> None:
        """Raise unless the files, and any others that the job has read, are as they were."""
        for stamp in dict.fromkeys((*self.stamps, *also)):
            stamp.check_unchanged()

    def check_has_rows(self) -> None:
        if not self.activations.n_rows:
            raise ValueError(f"activations has no rows, in {self.activations.tables[0].path}")

    def match_context(self, calibrated: Sequence[ContextForm]) -> None:
        """Give the context the calibration's shape and dtype, where a table is ambiguous.

        One column may be ``(N,)`` or ``(N, 1)``, and floats may have been written as integers.
        """
        for (name, form), like in zip(self.context.items(), calibrated, strict=False):
            shape, dtype = form.shape, form.dtype
            shape = like.shape if {shape, like.shape} == {(), (1,)} else shape
            if like.dtype.kind == "f" and (dtype.kind != "f" or form.is_text):
                dtype = like.dtype
            self.context[name] = form._replace(shape=shape, dtype=dtype)

    def match_precision(self, dtype: np.dtype) -> None:
        """Read activations that are text as the calibration's were held, so that ties stay ties."""
        if dtype == np.float64:
            tables = [table.in_float64() for table in self.activations.tables]
            self.sources["activations"] = Source("activations", tables)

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
        sources = self.sources | ({"ids": self.ids.source} if self.ids else {})
        parts = {name: sources[name].part(start, stop) for name in names or self.sources}
        return Shard(number, start, stop, parts, *self._form, self.context)

    @functools.cached_property
    def _form(self) -> tuple[bool, Names]:
        source = self.activations
        return any(table.is_double for table in source.tables if table.shape[0]), source.columns

    def first_rows(self) -> Activations:
        """Return the first rows, checked, on which to try the head and the names."""
        return self.first_shard().whole()

    def locating_errors_in_first_rows(self) -> contextlib.AbstractContextManager[None]:
        """Turn an error about the first rows into one about their files."""
        return self.first_shard().locating_errors(0)

    def first_shard(self) -> Shard:
        fitting = rows_per_chunk(context_width(self.context)) if self.context else _MOST_FIRST_ROWS
        n_rows = min(max(fitting, _FEWEST_FIRST_ROWS), _MOST_FIRST_ROWS, self.activations.n_rows)
        return self.shard(0, 0, n_rows)


def _context_spec(source: Source, tasks: Tasks) -> ContextSpec:
    """Fractions in text are float32, unless a calibration or another file says otherwise."""
    filled = [table for table in source.tables if table.shape[0]]
    dtype = np.result_type(bool, *(own for _, own in tasks.map(_dtype_of, source.name, filled)))
    is_text = all(table.is_text for table in filled)
    return ContextSpec(
        source.row_shape, dtype, source.columns if source.row_shape else None, is_text
    )


def _dtype_of(name: str, table: Table) -> np.dtype:
    with reading(table.path):
        values = next(table.chunks(0, 1))
        check_real(values, name)
    return np.dtype(np.float32) if table.is_text and values.dtype.kind == "f" else values.dtype


def _check_one_column(source: Source) -> None:
    if source.name in ("labels", "groups", "weights") and source.n_rows and source.width != 1:
        if source.name == "groups" and _opens_with_memberships(source):
            return
        noun = source.name.removesuffix("s")
        message = (
            f"{source.locate(0)[0]} has {source.width} columns. Pass one {noun} for each row, "
            f"name its column {noun!r}, or choose one with PATH:NAME"
        )
        if source.name == "groups":
            message += ". Groups that overlap are columns of 0 and 1 alone"
        if source.name == "labels":
            message += ". Several labels for each row need --task multilabel or regression"
        if source.tables[0].is_text:
            message += f". If each line is one {noun}, pass --sep {source.name}=none"
        raise ValueError(message)


def _opens_with_memberships(groups: Source) -> bool:
    return bool(np.isin(as_memberships(next(groups.chunks(0, 1))), (0, 1)).all())


def _check_has_no_gap(activations: Source) -> None:
    """Rows without ids are known by their numbers, which an empty row puts in doubt."""
    for table in activations.tables:
        row = table.first_gap
        if row is None and table.n_empty_rows and table is not activations.tables[-1]:
            row = table.shape[0] if activations.width > 1 else None
        if row is not None:
            raise ValueError(
                f"row {row} of {table.path} is empty. It may be a gap or a row of missing values, "
                "and the numbers of all later rows depend on which. Remove it, or give the rows ids"
            )


def _check_file_order(other: Source, activations: Source) -> None:
    if may_be_in_other_orders(other.paths, activations.paths):
        raise ValueError(
            f"the files of {other.name} and of activations are listed in different orders, and "
            "their rows share no key. Pass folders, or globs in quotes, for the natural order; or "
            "pass --id-column none to match the rows as they are listed"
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
    suspects = (own, theirs) if own and theirs else (other.tables[0], activations.tables[0])
    message = (
        f"{other.name} has {other.n_rows} rows, but activations has {activations.n_rows}: {where}"
    )
    if abs(other.n_rows - activations.n_rows) <= 2 * len(other.tables):
        for table in suspects:
            if table.n_empty_rows:
                message += f". In {table.path.name}, {table.n_empty_rows} empty rows were left out"
            if table.header_advice:
                message += f". In {table.path.name}, {table.header_advice}"
    if other.n_rows == len(other.tables) * activations.n_rows:
        message += context_hint(other.name)
    raise ValueError(message)
