import csv
import io
import math

import pyarrow as pa
import pytest

from senn_fast.jobs import _csv_text

NAMES = ["plain", 'say "so"', "a, b", "line\nbreak", "=1+1", "007", "é\\", ""]
COLUMNS = {
    "small numbers": pa.array(range(-3, 5)),
    "long numbers": pa.array([10**15 + i for i in range(-4, 4)]),
    "floats": pa.array([0.5, 1.0, 1e20, 0.1] * 2),
    "flags": pa.array([True, False] * 4),
    "text": pa.array([None, *NAMES[1:]]),
    "sets": pa.array([list(range(i % 3)) for i in range(8)], pa.list_(pa.int32())),
    "empty sets": pa.array([[]] * 8, pa.list_(pa.string())),
    "names": pa.array([NAMES[i:] for i in range(8)]),
    "intervals": pa.array([[[-math.inf, math.inf], [1.0, 1e-7]]] * 8),
}


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize("rows", [slice(None), slice(3, 6)])
def test_lines_are_those_of_the_csv_module(name, rows):
    columns = [COLUMNS["small numbers"][rows], COLUMNS[name][rows]]
    values = list(zip(*(column.to_pylist() for column in columns), strict=True))
    writer = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(_csv_text.as_cell, row) for row in values)
    assert _csv_text.lines(columns).to_pybytes() == text.getvalue().encode()
    assert b"".join(map(_csv_text.line, values)) == text.getvalue().encode()
