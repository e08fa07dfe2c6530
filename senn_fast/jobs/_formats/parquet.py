"""Parquet, with a column for each concept or with one column of lists."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute, parquet

from senn_fast.jobs._formats.table import Role, Table, clipped, names_in


@dataclass(frozen=True)
class Parquet(Table):
    fields: list[str]

    @classmethod
    def scan(cls, path: Path, role: Role) -> Table:
        with parquet.ParquetFile(path) as file:
            schema, metadata = file.schema_arrow, file.metadata
            index = (schema.pandas_metadata or {}).get("index_columns", [])
            titles = [title for title in schema.names if title not in index]
            fields = [titles[place] for place in role.pick_columns(titles)]
            types = [schema.field(field).type for field in fields]
            columns = names_in(fields)
            width = len(fields)
            if width == 1 and _holds_lists(types[0]):
                first = next(file.iter_batches(1, columns=fields), None)
                width = len(first[0][0].values or ()) if first else 0
                types, columns = [types[0].value_type], None
        if width > 1:
            for field, kind in zip(fields, types, strict=True):
                if not (
                    pa.types.is_floating(kind) or pa.types.is_integer(kind) or kind == pa.bool_()
                ):
                    raise ValueError(f"its column {field!r} holds {kind}, not numbers")
        sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
        cuts, shape = tuple(itertools.accumulate(sizes, initial=0)), (metadata.num_rows, width)
        return cls(path, shape, pa.float64() in types, columns, cuts, (), fields)

    def chunks(self, start: int, stop: int) -> Iterator[np.ndarray]:
        assert self.cuts is not None
        groups = range(
            np.searchsorted(self.cuts, start, "right") - 1, np.searchsorted(self.cuts, stop)
        )
        with parquet.ParquetFile(self.path, buffer_size=2**16, pre_buffer=False) as file:
            batches = file.iter_batches(self.rows_per_chunk, groups, self.fields, use_threads=False)
            first = self.cuts[groups[0]]
            yield from clipped(self._matrices(batches, first), first, start, stop)

    def _matrices(self, batches: Iterator[Any], first: int) -> Iterator[np.ndarray]:
        for batch in batches:
            if _holds_lists(batch[0].type):
                sizes = compute.list_value_length(batch[0]).fill_null(0).to_numpy()
                if (wrong := sizes != self.shape[1]).any():
                    row = wrong.argmax()
                    raise ValueError(
                        f"row {first + row} has {sizes[row]} values, not {self.shape[1]}"
                    )
                yield _values(batch[0].flatten()).reshape(len(batch), -1)
            else:
                yield np.stack([_values(column) for column in batch.columns]).T
            first += len(batch)


def _holds_lists(kind: Any) -> bool:
    return (
        pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    )


def _values(column: Any) -> np.ndarray:
    """A missing number becomes NaN, and a missing name ``None``."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if column.null_count and column.type == pa.bool_():
        column = column.cast(pa.float32())
    return column.to_numpy(zero_copy_only=False)
