"""Values as the lines of a CSV file, in which text stays text when a spreadsheet opens it.

Numbers are bare and all else is quoted. Arrow joins whole columns, so Python sees each distinct
value once, and no row.
"""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_NOT_PLAIN_TEXT = re.compile(
    r"\s*['=+@#\uff1d\uff0b\uff0d\uff20-].*|[\t\r\n].*"  # a formula, an error, or our own mark
    rf"|\s*(true|false|({_MONTH}|[ap]m|[et\W])*+\d({_MONTH}|[ap]m|[et\W\d])*+)\s*",  # number, date
    re.IGNORECASE | re.DOTALL,
)
_LARGEST_EXACT = 10**15 - 1
"""Spreadsheets keep 15 digits."""


def header(names: Iterable[str]) -> bytes:
    """By its byte order mark, Excel knows UTF-8."""
    return "\ufeff".encode() + line(names)


def line(values: Iterable[Any]) -> bytes:
    return (",".join(map(_field, values)) + "\r\n").encode()


def lines(columns: Iterable[Any]) -> Any:
    """Return a buffer with the ``line`` of each row of some Arrow arrays."""
    from pyarrow import compute

    rows = compute.binary_join_element_wise(*map(_fields, columns), ",")
    _, offsets, text = (rows := compute.binary_join_element_wise(rows, "\r\n", "")).buffers()
    return text[: np.frombuffer(offsets, np.int32)[len(rows)]]


def as_cell(value: Any) -> Any:
    """Return a list as JSON, and put an apostrophe before text that would not stay text."""
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, int) and abs(value) > _LARGEST_EXACT:
        return f"'{value}"
    return f"'{value}" if isinstance(value, str) and _NOT_PLAIN_TEXT.fullmatch(value) else value


def _field(value: Any) -> str:
    if isinstance(cell := as_cell(value), int | float):
        return str(cell)
    return '""' if cell is None else '"' + cell.replace('"', '""') + '"'


def _fields(column: Any) -> Any:
    """Return the ``_field`` of each value of an Arrow array."""
    import pyarrow as pa
    from pyarrow import compute

    if pa.types.is_integer(column.type) and not column.null_count:
        least, most = compute.min_max(column).as_py().values()
        if max(-least, most) <= _LARGEST_EXACT:
            return column.cast(pa.string())
    if not pa.types.is_list(column.type):
        return _by_distinct_values(_field, column)
    if pa.types.is_list(column.type.value_type):
        return pa.array(map(_field, column.to_pylist()), pa.string())
    members = _by_distinct_values(lambda x: _field([x])[2:-2], column.values)
    joined = compute.binary_join(pa.ListArray.from_arrays(column.offsets, members), ", ")
    return compute.binary_join_element_wise('"[', joined, ']"', "")


def _by_distinct_values(as_text: Callable[[Any], str], column: Any) -> Any:
    import pyarrow as pa

    encoded = column.dictionary_encode("encode")
    texts = [as_text(value) for value in encoded.dictionary.to_pylist()]
    return pa.array(texts, pa.string()).take(encoded.indices)
