"""Data frames: pandas' own, and through narwhals those of polars, Arrow and others."""

import sys
from typing import Any

import numpy as np


def as_narwhals(table: Any) -> Any:
    """Return a narwhals ``DataFrame`` or ``LazyFrame``, or ``None`` if it is neither."""
    import narwhals.stable.v2 as nw

    if isinstance(table, getattr(sys.modules.get("pyarrow"), "RecordBatch", ())):
        table = sys.modules["pyarrow"].table(table)
    frame = nw.from_native(table, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame | nw.LazyFrame) else None


def selected(table: Any, places: list[int]) -> Any:
    """Return the columns at these places."""
    if hasattr(table, "iloc"):
        return table.iloc[:, places]
    frame = as_narwhals(table)
    names = column_names(frame)
    return frame.select([names[place] for place in places]).to_native()


def cells(table: Any, place: int, n_rows: int | None = None) -> np.ndarray:
    """Return a column of any type, or its first rows, as objects, with ``None`` for a null."""
    if hasattr(table, "iloc"):
        return table.iloc[:n_rows, place].astype(object).to_numpy(object, na_value=None, copy=True)
    frame = as_narwhals(table)
    if not hasattr(frame, "shape"):
        raise TypeError("a table of concepts is a lazy frame; collect it first")
    values = frame[:n_rows, place].to_list()
    return np.fromiter(values, object, len(values))


def pandas_values(frame: Any, name: str) -> np.ndarray:
    dtypes = frame.dtypes.tolist()
    for dtype in dict.fromkeys(dtypes):
        if dtype.kind not in "biuf":
            raise _not_numbers(name, frame.columns[dtypes.index(dtype)], dtype)
    values = frame.to_numpy()
    # Nullable columns, and booleans beside numbers, come out as objects.
    return frame.to_numpy(np.float64, na_value=np.nan) if values.dtype == object else values


def narwhals_values(frame: Any, name: str) -> np.ndarray:
    """Return the numbers of a frame, with NaN for a null."""
    import narwhals.stable.v2 as nw

    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{name} is a lazy frame; collect it first")
    for column in _one_column_of_each_type(frame):
        dtype = frame.get_column(column).dtype
        if not (dtype.is_numeric() or dtype == nw.Boolean):
            raise _not_numbers(name, column, dtype)
    values = frame.to_numpy()
    return frame.select(nw.all().cast(nw.Float64)).to_numpy() if values.dtype == object else values


def _one_column_of_each_type(frame: Any) -> list[str]:
    """narwhals takes microseconds to translate each type, and a frame may have thousands."""
    native, columns = frame.to_native(), frame.columns
    if frame.implementation.is_polars():
        kinds = list(map(type, native.dtypes))
    elif frame.implementation.is_pyarrow():
        kinds = [own.id for own in native.schema.types]
    else:
        return columns
    return [columns[kinds.index(kind)] for kind in dict.fromkeys(kinds)]


def column_names(frame: Any) -> list[str]:
    """A lazy frame, which has no shape, has them only in its schema."""
    return frame.columns if hasattr(frame, "shape") else frame.collect_schema().names()


def _not_numbers(name: str, column: Any, dtype: Any) -> TypeError:
    return TypeError(f"{name} must hold numbers, but its column {column!r} is {dtype}")
