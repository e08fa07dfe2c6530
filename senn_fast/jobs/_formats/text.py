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
from senn_fast.jobs._formats.table import InputSpec, Table, clipped, names_in

_TRUTH_VALUES = {"true": 1, "false": 0}


@dataclass(frozen=True)
class Csv(Table):
    layout: Layout
    places: list[int]
    role: str
    holds_integers: bool = False

    is_text = True

    @classmethod
    def scan(cls, path: Path, role: InputSpec) -> Table:
        layout = find_layout(path, role)
        places, columns = list(range(layout.has_index, layout.width)), None
        if layout.titles:
            places = [places[i] for i in role.pick_columns([layout.titles[p] for p in places])]
        elif role.key is not None and layout.width:
            raise ValueError(f"it has no header, so no column is named {role.key!r}")
        table = cls(path, (0, len(places)), False, None, (), (), layout, places, role.name)
        n_rows, n_gaps, last, is_filled = 0, 0, -1, np.zeros(layout.width, bool)
        is_integer = np.ones(layout.width, bool)
        for frame in table._frames():
            n_rows, last = n_rows + len(frame), frame.index[-1]
            n_gaps, is_filled = last + 1 - n_rows, is_filled | frame.notna().any().to_numpy()
            is_integer &= [dtype.kind in "iu" for dtype in frame.dtypes]
        # A spreadsheet saves cells that were only formatted, as empty columns without a title.
        places = [p for p in places if is_filled[p] or (layout.titles and layout.titles[p])]
        if layout.titles:
            columns = names_in([layout.titles[place] for place in places])
        remark = f"{path} has {n_gaps} empty rows among the others, which are left out"
        is_context = role.name == "context"
        return replace(
            table,
            shape=(n_rows,) if is_context and len(places) == 1 else (n_rows, len(places)),
            columns=columns,
            remarks=(remark,) * bool(n_gaps),
            places=places,
            holds_integers=is_context and bool(is_integer[places].all()),
        )

    def chunks(self, start: int, stop: int) -> Iterator[np.ndarray]:
        return clipped(self._matrices(), 0, start, stop)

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
            dtype=str if self.role == "groups" else None,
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
            yield np.stack([self._values(frame[place], first) for place in self.places]).T
            first += len(frame)

    def _values(self, column: Any, first: int) -> np.ndarray:
        if self.role == "groups":
            return column.str.strip().to_numpy(object, na_value=None)
        if self.holds_integers:
            return column.to_numpy(np.int64)
        may_hold_names = self.role in ("concepts", "labels") and len(self.places) == 1
        if column.dtype.kind not in "biuf":
            text = column.astype("string").str.strip()
            plain = text.str.lower().str.replace(self.layout.decimal, ".")
            numbers = pd.to_numeric(plain.astype(object).replace(_TRUTH_VALUES), errors="coerce")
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
            is_wide = may_hold_names or self.role == "weights"
            return column.to_numpy(np.float64 if is_wide else np.float32, na_value=np.nan)
