"""Some columns of a text file: its rows are counted once, and then read a block at a time.

Activations are read as float32, which gives back exactly a float32 that was written, unless the
job asks for float64. Labels and a context of integers are read as int64, other numbers as float64,
and groups, keys and tables of words as text.
"""

import bisect
import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute

from senn_fast._tables.formats import cells, records, totals
from senn_fast._tables.formats.columns import choose
from senn_fast._tables.formats.layout import Layout, find_layout
from senn_fast._tables.formats.numbers import as_numbers
from senn_fast._tables.formats.separator import find_decimal
from senn_fast._tables.formats.table import InputSpec, Key, Table, regrouped, rows_per_chunk

_SEPARATOR_NAMES = {"\t": "tabs", " ": "spaces"}
_MOST_RANGES = 50
"""So many labels such as ``<5`` or ``10 kg`` may be classes. More are formatted numbers."""


class _Dialect(NamedTuple):
    """How a file's lines become rows.

    Attributes:
        used: the positions in a record of the table's columns.
        least: the fewest cells in a row. Words at its end may be left off, but a number that is
            left out would move the later ones.
    """

    encoding: str | None
    separator: str
    decimal: str
    used: list[int]
    least: int
    keeps_empty_rows: bool
    may_grow: bool

    def blocks(self, path: Path, place: int) -> Iterator[tuple[Any, np.ndarray, int]]:
        """Yield the rows of each block, which of them are empty, and where the next one starts."""
        size = 8 * rows_per_chunk(1)  # the cells of a block take no more memory than a chunk
        with records.opened(path, self.encoding) as file:
            file.seek(place)
            while text := records.read_records(file, self.separator, size):
                rows = records.as_array(text)
                if self.may_grow and not text.endswith("\n") and self._is_cut(rows[-1].as_py()):
                    rows = rows[:-1]
                is_empty = records.are_empty(rows, self.separator)
                if is_empty.any() and len(self.used) > 1:  # a row would have its separators
                    is_row = ~records.are_empty(compute.replace_substring(rows, "\t", ","))
                    rows, is_empty = rows.filter(is_row), is_empty[is_row]
                yield rows, is_empty, file.tell()

    def _is_cut(self, record: str) -> bool:
        """Whether a last line that has no line end lacks a cell, or a part of its last number."""
        found = records.cells_of(record, self.separator)
        if len(found) <= self.used[-1] or not found[-1]:
            return True
        return len(found) == self.least and cells.number(found[-1], self.decimal) is None


@dataclass(frozen=True)
class Csv(Table):
    """Some columns of a text file.

    Attributes:
        positions: theirs in a record.
        dtype: ``object`` for text.
        places: where in the file some of the rows start, by their numbers.
    """

    dialect: _Dialect
    positions: list[int]
    dtype: type
    places: dict[int, int]
    checks_rows: bool = True

    @classmethod
    def scan(cls, path: Path, spec: InputSpec) -> Table:
        layout = find_layout(path, spec)
        sample, used = layout.sample, layout.used
        values, facts = choose(sample, spec)
        numeric = [i for i in values[:100] if spec.name != "groups" and i not in sample.text]
        first_cells = [cell for i in numeric for cell in sample.columns[i]]
        decimal = find_decimal(first_cells, layout.separator, spec)
        with_numbers = [x for i, x in enumerate(used) if i not in sample.text and sample.columns[i]]
        least = max(with_numbers, default=-1) + 1
        encoding, keeps = spec.options.encoding, spec.keeps_empty_rows
        dialect = _Dialect(encoding, layout.separator, decimal, used, least, keeps, spec.may_grow)
        rows = _count_rows(path, dialect, layout.first_line)
        is_vector = spec.name == "context" and len(values) == 1
        facts["notes"] = (*_notes(layout, decimal, rows.n_empty), *facts.get("notes", ()))
        table = cls(
            path,
            (rows.n_rows,) if is_vector else (rows.n_rows, len(values)),
            False,
            dialect,
            [used[i] for i in values],
            np.float32,
            rows.places,
            seek_rows=() if records.is_compressed(path) else tuple(rows.places),
            is_text=True,
            header_advice=_header_advice(layout, spec),
            n_empty_rows=rows.n_empty,
            first_gap=rows.first_gap,
            **facts,
        )
        if spec.name == "activations" and rows.n_rows > 1:
            last = records.cells_of(rows.last, layout.separator) + [""] * (used[-1] + 1)
            totals.check(table, sample, values, [last[i] for i in used], decimal)
        return replace(table, dtype=table._find_dtype(spec))

    def key_column(self, key: Key) -> Table:
        column = {"positions": [self.dialect.used[key.place]], "shape": (self.shape[0], 1)}
        return replace(self.without_keys(), **column, dtype=object, checks_rows=False)  # type: ignore[arg-type]

    def in_float64(self) -> Table:
        return replace(self, dtype=np.float64)

    def chunks(self, start: int, stop: int) -> Iterator[np.ndarray]:
        blocks = (self._values(found, first) for first, found in self._cells(start, stop))
        return regrouped(blocks, self.rows_per_chunk)

    def _cells(self, start: int, stop: int) -> Iterator[tuple[int, Any]]:
        """Yield each block's first row, and its rows' cells in one array."""
        firsts = list(self.places)
        first = firsts[bisect.bisect_right(firsts, start) - 1]
        with contextlib.closing(self.dialect.blocks(self.path, self.places[first])) as blocks:  # type: ignore[type-var]
            for rows, is_empty, _ in blocks:
                if is_empty.any() and not self.dialect.keeps_empty_rows:
                    rows, is_empty = rows.filter(~is_empty), is_empty[~is_empty]
                part = slice(max(0, start - first), min(stop - first, len(rows)))
                if part.start < part.stop:
                    own = first + part.start
                    yield own, self._cut(rows[part], is_empty[part], own)
                first += len(rows)
                if first >= stop:
                    return

    def _cut(self, rows: Any, is_empty: np.ndarray, first: int) -> Any:
        most = None if self.checks_rows else max(self.positions) + 1
        lists = records.split(rows, self.dialect.separator, most)
        found, offsets = lists.values, lists.offsets.to_numpy()
        lengths, positions = np.diff(offsets), np.array(self.positions, np.int32)
        if self.checks_rows:
            self._check_lengths(found, offsets, is_empty, first)
        if (lengths == len(positions)).all() and (positions == np.arange(len(positions))).all():
            return found
        is_absent = (positions >= lengths[:, None]).ravel()
        places = (offsets[:-1, None] + positions).ravel()
        if not is_absent.any():
            return found.take(places)
        return found.take(pa.array(places, mask=is_absent)).fill_null("")

    def _check_lengths(
        self, found: Any, offsets: np.ndarray, is_empty: np.ndarray, first: int
    ) -> None:
        """Raise if a row lacks a cell, or has one outside the table's columns."""
        lengths, used = np.diff(offsets), self.dialect.used
        advice = "Repair that row, or see --sep and --header"
        if (is_short := (lengths < self.dialect.least) & ~is_empty).any():
            row = is_short.argmax()
            raise ValueError(
                f"row {first + row} has {lengths[row]} cells, where the first rows have "
                f"{used[-1] + 1}. {advice}"
            )
        if lengths.max() <= len(used) and used[-1] < len(used):
            return
        columns = np.arange(len(found)) - offsets[:-1].repeat(lengths)
        outside = np.flatnonzero(~np.isin(columns, used))
        for index in outside[~records.are_empty(found.take(outside))][:1]:
            row = offsets.searchsorted(index, "right") - 1
            raise ValueError(
                f"row {first + row} has {found[index].as_py().strip()!r:.60} in column "
                f"{columns[index] + 1}, where the first rows have nothing. {advice}"
            )

    def _values(self, found: Any, first: int) -> np.ndarray:
        separator, decimal = self.dialect.separator, self.dialect.decimal
        if self.dtype is object:
            text = records.as_written(found, separator)
            values = compute.if_else(compute.equal(text, ""), None, text).to_numpy(False)
        elif self.dtype is np.int64:
            text = compute.ascii_ltrim(records.as_written(found, separator), "+")
            values = text.cast(pa.int64()).to_numpy()
        else:
            if decimal == separator:
                found = records.as_written(found, separator)
            values, bad = as_numbers(found, decimal)
            if bad is not None:
                row, column = divmod(bad, len(self.positions))
                cell = records.as_written(found[bad : bad + 1], separator)[0].as_py()
                raise self._not_a_number(cell, first + row, self.positions[column] + 1)
        with np.errstate(over="ignore"):
            return values.astype(self.dtype).reshape(-1, len(self.positions))

    def _not_a_number(self, cell: str, row: int, column: int) -> ValueError:
        message = f"row {row} has {cell!r:.60} in column {column}, which is not a number"
        if cells.is_value(cell):
            message += f" with {self.dialect.decimal!r} for decimals. See --decimal"
        elif cells.is_meant_as_value(cell):
            message += ". Save plain numbers, without units, brackets or marks for thousands"
        elif any(mark in cell for mark in ",;|\t "):
            message += ". See --sep"
        return ValueError(message)

    def _find_dtype(self, spec: InputSpec) -> type:
        """Look at all the cells where that matters, so that every chunk has the same type."""
        if spec.name == "groups" or self.categorical:
            return object
        if spec.is_label_table:
            return np.float64
        is_target = spec.may_hold_names and len(self.positions) == 1
        if not (is_target or spec.name == "context"):
            return np.float64 if spec.name == "weights" else np.float32
        separator = self.dialect.separator
        blocks = (records.as_written(x, separator) for _, x in self._cells(0, self.shape[0]))
        if is_target:
            return _dtype_of_targets(blocks, self.dialect.decimal, spec)
        return np.int64 if all(map(_are_integers, blocks)) else np.float64


def _are_integers(found: Any) -> bool:
    return compute.all(compute.match_substring_regex(found, r"^[+-]?\d{1,18}$")).as_py()


def _dtype_of_targets(blocks: Iterator[Any], decimal: str, spec: InputSpec) -> type:
    """Return ``object`` for names. Among numbers, a stray word is an error and not a name."""
    known, are_integers, n_numbers, n_strays = spec.folded_names, True, 0, 0
    for block in blocks:
        distinct, counts = compute.value_counts(block).flatten()
        for cell, count in zip(distinct.to_pylist(), counts.to_pylist(), strict=True):
            is_integer = cells.is_integer(cell)
            are_integers &= is_integer
            if (
                known
                and cells.folded(cell) in known
                and not (is_integer and str(int(cell)) == cell)
            ):
                return object
            is_word = cells.is_word(cell) and cell.lower() not in cells.MISSING
            if is_word and len(distinct) > _MOST_RANGES and cells.is_meant_as_value(cell):
                return np.float64  # which then names the cell
            if is_word and spec.names is None:
                return object
            if cells.number(cell, decimal) is None:
                n_strays += count
            elif cell.lower() not in cells.NOT_AVAILABLE:
                n_numbers += count
    if n_strays > n_numbers:
        return object
    return np.int64 if are_integers else np.float64


class _Rows(NamedTuple):
    """How many rows there are, where some start, the empty ones, and the last one's record."""

    n_rows: int
    places: dict[int, int]
    n_empty: int
    first_gap: int | None
    last: str


def _count_rows(path: Path, dialect: _Dialect, first_line: int) -> _Rows:
    with records.opened(path, dialect.encoding) as file:
        for _ in range(first_line):
            records.read_lines(file)
        places = {0: file.tell()}
    n_rows, n_empty, first_gap, last = 0, 0, None, ""
    for rows, is_empty, place in dialect.blocks(path, places[0]):
        filled = np.flatnonzero(~is_empty | dialect.keeps_empty_rows)
        if len(filled) < len(rows) and first_gap is None:
            first_gap = n_rows + int(is_empty.argmax())
        if len(filled):
            last = rows[filled[-1]].as_py()
        n_rows += len(filled)
        n_empty += len(rows) - len(filled)
        places[n_rows] = place
    if n_rows:
        del places[n_rows]
    return _Rows(n_rows, places, n_empty, None if first_gap == n_rows else first_gap, last)


def _notes(layout: Layout, decimal: str, n_empty: int) -> Iterator[str]:
    header = layout.sample.header
    yield f"header: {cells.listed(header)}" if header else "no header"
    if layout.separator:
        yield f"separated by {_SEPARATOR_NAMES.get(layout.separator, repr(layout.separator))}"
    if decimal == ",":
        yield "decimal commas"
    if titles := layout.skipped[: -1 if header else None]:
        yield f"left out above the table: {cells.listed(titles, 2)}"
    if n_empty:
        yield f"left out: {n_empty} empty rows"


def _header_advice(layout: Layout, spec: InputSpec) -> str:
    if layout.skipped:
        return (
            f"{cells.listed(layout.skipped[-2:])} was taken for a header or a title. If that is a "
            f"row, repair it or pass {spec.flag('header', 'no')}"
        )
    return (
        f"the first line was taken for a row. If it is a header, pass {spec.flag('header', 'yes')}"
    )
