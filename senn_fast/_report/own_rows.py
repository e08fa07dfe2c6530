"""Whether the rows of a report are evidently those that the predictor was calibrated on."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from senn_fast._inputs.activations import Activations
from senn_fast.conformal.summary import ROWS_SIGNED, MeanRow, RowSummary, signatures_of

_FEWEST_DISTINCT_VALUES = 12
"""Rows of fewer, such as 0 and 1, may open alike or sum alike by chance."""


class RowSource(NamedTuple):
    """Rows in memory or in files. ``part`` reads a few. ``chunks`` has all, and is read once."""

    n_rows: int
    part: Callable[[int, int], Activations]
    chunks: Iterable[Activations]


def has_calibration_rows(summary: RowSummary, rows: RowSource) -> bool:
    """Whether they open or end as a calibrated batch opens, or are all the rows in any order."""
    if rows.n_rows < ROWS_SIGNED:
        return False
    first = rows.part(0, ROWS_SIGNED)
    is_varied = len(np.unique(first.sample().values)) >= _FEWEST_DISTINCT_VALUES
    signed = {signature for signature, _ in summary.batches()}
    for length in {length for _, length in summary.batches()}:
        openings = [first] if is_varied or length == rows.n_rows else []
        if is_varied and length < rows.n_rows:
            start = rows.n_rows - length
            openings.append(rows.part(start, start + ROWS_SIGNED))
        if any(signed.intersection(signatures_of(x, length)) for x in openings):
            return True
    mean_row = summary.mean_row
    if not is_varied or mean_row is None or mean_row.n_rows != rows.n_rows:
        return False
    return np.array_equal(sum(MeanRow.of(chunk).sums for chunk in rows.chunks), mean_row.sums)
