"""Parquet, with a column for each concept or with one column of lists, which may be nested."""

import itertools
import math
import uuid
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet

from senn_fast._tables.formats import cells
from senn_fast._tables.formats.columns import ROWS_SAMPLED, Sample, choose, is_id_title
from senn_fast._tables.formats.numbers import as_numbers
from senn_fast._tables.formats.table import InputSpec, Key, Table, rows_between

_CELLS_SAMPLED, _FEWEST_ROWS_SAMPLED = 2**16, 20


@dataclass(frozen=True)
class Parquet(Table):
    """Some columns of a Parquet file.

    Attributes:
        fields: their names.
        header: those of all columns, with a data frame's index first.
        ranged: that index, if it only counts.
        parses_text: whether text stands for numbers, as ``yes`` does among concepts.
    """

    fields: list[str]
    header: list[str]
    ranged: range | None
    parses_text: bool

    @classmethod
    def scan(cls, path: Path, spec: InputSpec) -> Table:
        with parquet.ParquetFile(path) as file:
            metadata = file.metadata
            sample, ranged = _sample(file)
            header = list(sample.header or ())
            values, facts = choose(sample, spec)
            kinds = {field.name: field.type for field in file.schema_arrow}
            fields = [header[i] for i in values if header[i] in kinds]
            types = [kinds[field] for field in fields]
            is_vector = spec.name == "context" and len(fields) == 1
            row_shape: tuple[int, ...] = () if is_vector else (len(fields),)
            if len(fields) == 1 and _holds_lists(types[0]):
                row_shape, kind = _row_shape(_first_rows(file, fields, 1)[0])
                types, facts["columns"] = [kind], None
        if len(fields) > 1 and "categorical" not in facts:
            text = {header[i] for i in sample.text}
            for field, kind in zip(fields, types, strict=True):
                if _holds_lists(kind) or field in text:
                    raise ValueError(
                        f"its column {field!r} holds {kind}, not numbers. Name the ids with "
                        "--id-column, or choose one column with PATH:NAME"
                    )
        sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
        return cls(
            path,
            (metadata.num_rows, *row_shape),
            any(kind == pa.float64() or pa.types.is_decimal(kind) for kind in types),
            fields,
            header,
            ranged,
            len(fields) > 1 or not spec.may_hold_names,
            seek_rows=tuple(itertools.accumulate(sizes, initial=0)),
            **facts,
        )

    def key_column(self, key: Key) -> Table:
        shape, field = (self.shape[0], 1), self.header[key.place]
        if self.ranged is not None and key.place == 0:
            return _RangeIndex(self.path, shape, False, self.ranged)
        return _KeyColumn(
            self.path, shape, False, [field], [], None, False, seek_rows=self.seek_rows
        )

    def chunks(self, start: int, stop: int) -> Iterator[np.ndarray]:
        assert self.seek_rows is not None
        groups = range(bisect_right(self.seek_rows, start) - 1, bisect_left(self.seek_rows, stop))
        with parquet.ParquetFile(self.path, buffer_size=2**16, pre_buffer=False) as file:
            batches = file.iter_batches(self.rows_per_chunk, groups, self.fields, use_threads=False)
            first = self.seek_rows[groups[0]]
            yield from rows_between(self._matrices(batches, first), first, start, stop)

    def _matrices(self, batches: Iterator[Any], first: int) -> Iterator[np.ndarray]:
        for batch in batches:
            if _holds_lists(batch[0].type):
                yield _as_numpy(self._flattened(batch[0], first)).reshape(len(batch), -1)
            elif self._are_floats(batch):
                yield batch.select(self.fields).to_tensor(null_to_nan=True).to_numpy()
            else:
                yield np.stack([self._values(batch, field, first) for field in self.fields]).T
            first += len(batch)

    def _are_floats(self, batch: Any) -> bool:
        """Whether Arrow can make the matrix itself, which spares a call for each column."""
        kinds = {kind.id for kind in batch.schema.types}
        is_plain = len(self.fields) > 1 and not self.categorical
        return is_plain and kinds in ({pa.float32().id}, {pa.float64().id})

    def _values(self, batch: Any, field: str, first: int) -> np.ndarray:
        if self.categorical:
            return _as_numpy(batch[field].cast(pa.string()))
        values = _as_numpy(batch[field])
        if values.dtype != object or not self.parses_text:
            return values
        numbers, bad = as_numbers(batch[field].cast(pa.string()).fill_null(""), ".")
        if bad is not None:
            raise ValueError(
                f"row {first + bad} has {values[bad]!r:.60} in column {field!r}, which is not a "
                "number"
            )
        return numbers

    def _flattened(self, column: Any, first: int) -> Any:
        """Return the values inside a column of lists, all of whose rows have the table's shape."""
        is_tensor = isinstance(column.type, pa.FixedShapeTensorType)
        widths = [math.prod(self.shape[1:])] if is_tensor else self.shape[1:]
        column, lists_per_row = column.storage if is_tensor else column, 1
        for width in widths:
            sizes = compute.list_value_length(column).fill_null(0).to_numpy()
            if (wrong := sizes != width).any():
                row, size = first + wrong.argmax() // lists_per_row, sizes[wrong.argmax()]
                raise ValueError(f"row {row} has {size} values, but row 0 has {width}")
            column, lists_per_row = column.flatten(), lists_per_row * width
        return column


class _KeyColumn(Parquet):
    def _values(self, batch: Any, field: str, first: int) -> np.ndarray:
        return _as_ids(batch[field])


@dataclass(frozen=True)
class _RangeIndex(Table):
    """An index of pandas that counts, and so is stored in the metadata and not as a column."""

    values: range

    def chunks(self, start: int, stop: int) -> Iterator[np.ndarray]:
        for part in (self.values[rows] for rows in self._chunk_slices(start, stop)):
            yield np.arange(part.start, part.stop, part.step)[:, None]


def _sample(file: Any) -> tuple[Sample, range | None]:
    """Return the columns as a CSV file would have them, with the index first, and any range."""
    schema, ranged = file.schema_arrow, None
    stored = (schema.pandas_metadata or {}).get("index_columns", [])
    index = [name for name in stored if name in schema.names]
    if stored and isinstance(described := stored[0], dict):
        values = range(described["start"], described["stop"], described["step"])
        name = str(described["name"] or "")
        # Other programs keep the metadata when they cut a table.
        if len(values) == file.metadata.num_rows and name not in schema.names:
            index, ranged = [name], values
    header = index + [name for name in schema.names if name not in index]
    kinds = {field.name: field.type for field in schema}
    # Floats are values unless something names them as ids, and a table may have very many.
    sampled = [x for x in kinds if not _holds_lists(kinds[x])]
    sampled = [
        x for x in sampled if not pa.types.is_floating(kinds[x]) or x in index or is_id_title(x)
    ]
    n_rows = min(ROWS_SAMPLED, max(_FEWEST_ROWS_SAMPLED, _CELLS_SAMPLED // max(1, len(sampled))))
    first = dict(zip(sampled, map(_as_text, _first_rows(file, sampled, n_rows)), strict=True))
    if ranged is not None:
        first[header[0]] = list(map(str, ranged[:n_rows]))
    columns = [first.get(name, []) for name in header]
    text = {
        i
        for i, x in enumerate(header)
        if x in kinds and x in first and _holds_text(kinds[x], columns[i])
    }
    return Sample(header, columns, text, range(len(index))), ranged


def _first_rows(file: Any, fields: list[str], n_rows: int) -> list[Any]:
    first = next(file.iter_batches(n_rows, columns=fields, use_threads=False), None)
    if first is None:
        return [pa.array([], file.schema_arrow.field(field).type) for field in fields]
    return [first[field] for field in fields]


def _as_text(column: Any) -> list[str]:
    if pa.types.is_integer(column.type) or column.type == pa.bool_():
        return column.cast(pa.string()).fill_null("").to_pylist()
    return [cells.as_text(value) or "" for value in _as_ids(column).tolist()]


def _holds_text(kind: Any, first: list[str]) -> bool:
    """Text that stands for fractions, or for yes and no, is values. Distinct digits are ids."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    checks = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal
    if any(is_kind(kind) for is_kind in checks):
        return False
    return not any(first) or cells.holds_text(first) or cells.are_distinct_integers(first)


def _holds_lists(kind: Any) -> bool:
    return isinstance(
        kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.FixedShapeTensorType
    )


def _row_shape(column: Any) -> tuple[tuple[int, ...], Any]:
    """Return the shape of the first row of a column of lists, and the type of its values."""
    if isinstance(kind := column.type, pa.FixedShapeTensorType):
        if kind.permutation and kind.permutation != sorted(kind.permutation):
            raise ValueError("its tensors have permuted axes; save them in C order")
        return tuple(kind.shape), kind.value_type
    shape, has_rows = [], bool(len(column))
    while _holds_lists(column.type):
        column = column[:1].flatten()
        shape.append(len(column))
    if has_rows and not all(shape):
        raise ValueError("row 0 has no values; drop or repair that row")
    return tuple(shape), column.type


def _as_numpy(column: Any) -> np.ndarray:
    """Convert a column. A missing number becomes NaN, and a missing name ``None``."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_decimal(column.type):  # by way of text, it is rounded as that text would be
        column = column.cast(pa.string()).cast(pa.float64())
    if column.type == pa.null() or (column.null_count and column.type == pa.bool_()):
        column = column.cast(pa.float32())
    return column.to_numpy(zero_copy_only=False)


def _as_ids(column: Any) -> np.ndarray:
    """Convert a column without rounding, and to the text that a CSV file would have."""
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    kind = column.type
    if kind == pa.binary(16):
        found = [None if x is None else str(uuid.UUID(bytes=x)) for x in column.to_pylist()]
        return np.array(found, object)
    has_gaps = pa.types.is_integer(kind) and column.null_count
    if has_gaps or pa.types.is_decimal(kind) or pa.types.is_temporal(kind):
        column = column.cast(pa.string())
    return _as_numpy(column)
