"""Parquet, with a column for each concept or with one column of lists, which may be nested."""

import itertools
import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet

from senn_fast.jobs._formats.table import InputSpec, Table, column_names, rows_between


@dataclass(frozen=True)
class Parquet(Table):
    fields: list[str]

    @classmethod
    def scan(cls, path: Path, spec: InputSpec) -> Table:
        with parquet.ParquetFile(path) as file:
            schema, metadata = file.schema_arrow, file.metadata
            index_columns = (schema.pandas_metadata or {}).get("index_columns", [])
            header = [name for name in schema.names if name not in index_columns]
            fields = [header[index] for index in spec.pick_columns(header)]
            types = [schema.field(field).type for field in fields]
            columns = column_names(fields)
            is_vector = spec.name == "context" and len(fields) == 1
            row_shape: tuple[int, ...] = () if is_vector else (len(fields),)
            if len(fields) == 1 and _holds_lists(types[0]):
                first = next(file.iter_batches(1, columns=fields), None)
                row_shape, kind = _row_shape(first[0] if first else pa.array([], types[0]))
                types, columns = [kind], None
        if math.prod(row_shape) > 1:
            for field, kind in zip(fields, types, strict=True):
                if not (
                    pa.types.is_floating(kind) or pa.types.is_integer(kind) or kind == pa.bool_()
                ):
                    raise ValueError(f"its column {field!r} holds {kind}, not numbers")
        sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
        seek_rows = tuple(itertools.accumulate(sizes, initial=0))
        shape = metadata.num_rows, *row_shape
        return cls(path, shape, pa.float64() in types, fields, columns=columns, seek_rows=seek_rows)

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
                yield _values(self._flattened(batch[0], first)).reshape(len(batch), -1)
            else:
                yield np.stack([_values(column) for column in batch.columns]).T
            first += len(batch)

    def _flattened(self, column: Any, first: int) -> Any:
        """Return the values inside a column of lists, all of whose rows have the table's shape."""
        is_tensor = isinstance(column.type, pa.FixedShapeTensorType)
        widths = [math.prod(self.shape[1:])] if is_tensor else self.shape[1:]
        column, lists_per_row = column.storage if is_tensor else column, 1
        for width in widths:
            sizes = compute.list_value_length(column).fill_null(0).to_numpy()
            if (wrong := sizes != width).any():
                row, size = first + wrong.argmax() // lists_per_row, sizes[wrong.argmax()]
                raise ValueError(f"row {row} has {size} values, not {width}")
            column, lists_per_row = column.flatten(), lists_per_row * width
        return column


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
    shape = []
    while _holds_lists(column.type):
        column = column[:1].flatten()
        shape.append(len(column))
    return tuple(shape), column.type


def _values(column: Any) -> np.ndarray:
    """Convert a column to NumPy. A missing number becomes NaN, and a missing name ``None``."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if column.null_count and column.type == pa.bool_():
        column = column.cast(pa.float32())
    return column.to_numpy(zero_copy_only=False)
