"""An Arrow array of text as numbers."""

import contextlib
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute

from senn_fast._tables.formats import cells, records

_SWAP_MARKS = bytes.maketrans(b".,", b",.")
_PLAIN = r"^-?\d+(\.\d*)?([eE][+-]?\d+)?$"


def as_numbers(found: Any, decimal: str) -> tuple[np.ndarray, int | None]:
    """Return the cells as float64, and the index of the first that is no number."""
    if decimal == ",":  # a point then marks thousands, and must not pass for decimals
        nulls, offsets, text = found.buffers()
        swapped = pa.py_buffer(text.to_pybytes().translate(_SWAP_MARKS))
        buffers = [nulls, offsets, swapped]
        found = pa.Array.from_buffers(found.type, len(found), buffers, offset=found.offset)
    found = compute.ascii_trim_whitespace(found)
    with contextlib.suppress(pa.ArrowInvalid):
        found[:256].cast(pa.float64())  # Arrow goes on past a failure, and each one is slow
        return found.cast(pa.float64()).to_numpy(), None
    is_plain = compute.match_substring_regex(found, _PLAIN).to_numpy(False)
    values = np.empty(len(found))
    values[is_plain] = found.filter(is_plain).cast(pa.float64()).to_numpy()
    others = records.as_written(found.filter(~is_plain), " ").dictionary_encode()
    numbers = [cells.number(cell, ".") for cell in others.dictionary.to_pylist()]
    codes = others.indices.to_numpy()
    values[~is_plain] = np.array(numbers, float)[codes]
    if None in numbers:  # a dictionary is in the order of first appearance
        return values, int(np.flatnonzero(~is_plain)[(codes == numbers.index(None)).argmax()])
    return values, None
