"""A hash of each row, which depends on the row's values and a seed alone."""

import functools

import numpy as np

from senn_fast._core.devices import Values, converted, namespace, to_device_of, to_numpy
from senn_fast._core.sparse import CompressedRows
from senn_fast._kernels.reading import keyed_sums

ROUNDS, LAST_SHIFT = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)), 31
"""The output function of SplitMix64 (Steele, Lea and Flood 2014)."""


def _mix(state: np.ndarray) -> np.ndarray:
    for shift, factor in ROUNDS:
        state = (state ^ (state >> shift)) * np.uint64(factor)
    return state ^ (state >> LAST_SHIFT)


@functools.lru_cache(maxsize=8)
def keys_for(width: int, seed: int) -> np.ndarray:
    """Return an offset, and then a factor for each column."""
    counters = np.arange(1, width + 2, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return _mix(counters + np.uint64(seed)) | np.uint64(1)


def fingerprints(values: Values, seed: int = 0) -> np.ndarray:
    """Return a uint64 for each row. Saved APS calibrations rely on these exact values."""
    keys = keys_for(values.shape[1], seed)
    if isinstance(values, CompressedRows):
        return _mix(_keyed_sums_of_entries(values, keys[1:]) + keys[0])
    bits = converted(values, np.float32).view(namespace(values).uint32)
    if isinstance(bits, np.ndarray):
        return _mix(keyed_sums(bits, keys[1:]) + keys[0])
    # torch has no arithmetic on uint64, but int64 wraps around to the same bits.
    sums = (bits.long() * to_device_of(keys[1:].view(np.int64), bits)).sum(1)
    return _mix(to_numpy(sums).view(np.uint64) + keys[0])


def _keyed_sums_of_entries(rows: CompressedRows, keys: np.ndarray) -> np.ndarray:
    terms = np.zeros(len(rows.entries) + 1, np.uint64)
    keys.take(rows.columns, out=terms[:-1], mode="wrap")
    terms[:-1] *= converted(rows.entries, np.float32).view(np.uint32)
    return np.add.reduceat(terms, rows.starts[:-1]) * (rows.starts[1:] > rows.starts[:-1])
