"""CSV. Numbers are read as float32, which gives back exactly a float32 that was written.

Weights are read as float64, a context of integers as int64, and groups as text.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from senn_fast.jobs._formats.layout import ENCODING, Layout, find_layout
from senn_fast.jobs._formats.table import InputSpec, Table, column_names, rows_between

_BOOLEANS = {"true": 1, "false": 0}


@dataclass(frozen=True)
class Csv(Table):
    layout: Layout
    indices: list[int]
    input_name: str
    holds_integers: bool = False

    is_text = True

    @classmethod
    def scan(cls, path: Path, spec: InputSpec) -> Table:
        layout = find_layout(path, spec)
        indices, columns = list(range(layout.has_index, layout.width)), None
        if layout.header:
            indices = [indices[i] for i in spec.pick_columns([layout.header[p] for p in indices])]
        elif spec.key is not None and layout.width:
            raise ValueError(f"it has no header, so no column is named {spec.key!r}")
        table = cls(path, (0, len(indices)), False, layout, indices, spec.name, seek_rows=())
        n_rows, n_gaps, last, is_filled = 0, 0, -1, np.zeros(layout.width, bool)
        is_integer = np.ones(layout.width, bool)
        for frame in table._frames():
            n_rows, last = n_rows + len(frame), frame.index[-1]
            n_gaps, is_filled = last + 1 - n_rows, is_filled | frame.notna().any().to_numpy()
            is_integer &= [dtype.kind in "iu" for dtype in frame.dtypes]
        # A spreadsheet saves cells that were only formatted, as empty columns without a name.
        indices = [p for p in indices if is_filled[p] or (layout.header and layout.header[p])]
        if layout.header:
            columns = column_names([layout.header[index] for index in indices])
        warning = f"{path} has {n_gaps} empty rows among the others, which are left out"
        is_context = spec.name == "context"
        return replace(
            table,
            shape=(n_rows,) if is_context and len(indices) == 1 else (n_rows, len(indices)),
            columns=columns,
            warnings=(warning,) * bool(n_gaps),
            indices=indices,
            holds_integers=is_context and bool(is_integer[indices].all()),
        )

    def chunks(self, start: int, stop: int) -> Iterator[np.ndarray]:
        return rows_between(self._matrices(), 0, start, stop)

    def _frames(self) -> Iterator[Any]:
        layout = self.layout
        if not layout.width:
            return
        with pd.read_csv(
            self.path,
            sep=r"\s+" if layout.separator == " " else layout.separator,
            decimal=layout.decimal,
            encoding=ENCODING,
            skiprows=layout.n_skipped,
            names=range(layout.width),
            skipinitialspace=True,
            keep_default_na=False,
            na_values=[""],
            low_memory=False,
            dtype=str if self.input_name == "groups" else None,
            chunksize=max(1, self.rows_per_chunk // 8),
        ) as frames:
            for frame in frames:
                if not isinstance(frame.index, pd.RangeIndex) and len(frame):
                    raise ValueError(f"its first row has more than {layout.width} cells")
                if len(frame := frame.dropna(how="all")):
                    yield frame

    def _matrices(self) -> Iterator[np.ndarray]:
        first = 0
        for frame in self._frames():
            yield np.stack([self._values(frame[index], first) for index in self.indices]).T
            first += len(frame)

    def _values(self, column: Any, first: int) -> np.ndarray:
        if self.input_name == "groups":
            return column.str.strip().to_numpy(object, na_value=None)
        if self.holds_integers:
            return column.to_numpy(np.int64)
        may_hold_names = self.input_name in ("concepts", "labels") and len(self.indices) == 1
        if column.dtype.kind not in "biuf":
            text = column.astype("string").str.strip()
            plain = text.str.lower().str.replace(self.layout.decimal, ".")
            numbers = pd.to_numeric(plain.astype(object).replace(_BOOLEANS), errors="coerce")
            if (is_text := (numbers.isna() & text.notna()).to_numpy()).any():
                if may_hold_names:
                    return text.to_numpy(object, na_value=None)
                row = is_text.argmax()
                raise ValueError(
                    f"row {first + row} has {text.iloc[row]!r:.60} in column {column.name + 1}, "
                    "which is not a number"
                )
            column = numbers
        with np.errstate(over="ignore"):
            is_wide = may_hold_names or self.input_name == "weights"
            return column.to_numpy(np.float64 if is_wide else np.float32, na_value=np.nan)
