"""Passes over users' activations: by the extension where it is at hand, or else by NumPy."""

import numpy as np

from senn_fast._core import devices
from senn_fast._core.devices import Values
from senn_fast._core.lazy import torch
from senn_fast._core.sparse import CompressedRows, cells_of, values_at
from senn_fast._kernels import native_if_built as _native

_HALF, _SINGLE = np.dtype(np.float16), np.dtype(np.float32)
_MOST_VALUES_COPIED = 2**24

SUMS_SCALE = 2.0**20
"""Terms are rounded to its inverse, so that float64 sums them exactly, in any order."""

COARSE_BITS = 6
_FINE_BITS = 24 - COARSE_BITS


def converted(values: Values, dtype: np.dtype) -> Values:
    if values.dtype == _HALF and dtype == _SINGLE and _native():
        return _native().widen_halves(devices.converted(values, _HALF))
    return devices.converted(values, dtype)


def are_within(values: Values, limit: float) -> bool:
    """Whether converted values lie within ``+-limit``. NaN does not."""
    return largest_size(values if isinstance(values, np.ndarray) else extremes(values)) <= limit


def are_finite(values: Values) -> bool:
    return largest_size(values if isinstance(values, np.ndarray) else extremes(values)) < np.inf


def extremes(values: Values) -> np.ndarray:
    """Return a tensor's least and largest value as float64, or NaN if any value is."""
    if not values.numel():
        return np.zeros(2)
    if not (values.is_floating_point() and values.is_contiguous()):
        parts = values.split(1 + _MOST_VALUES_COPIED // values[0].numel())
        found = np.array([extremes(part.double().contiguous()) for part in parts])
        return np.array([found.min(), found.max()])
    torch.aminmax(values, out=(both := values.new_empty(2)).unbind())
    return np.array(both.tolist())


def largest_size(values: np.ndarray) -> float:
    """Return NaN if any value is."""
    if values.dtype is _SINGLE and _native():
        return _native().largest_size(values)
    return np.maximum(values.max(initial=0), -values.min(initial=0))


def keyed_sums(bits: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return ``bits @ keys`` for uint32 and uint64, modulo 2**64."""
    return _native().keyed_sums(bits, keys) if _native() else np.einsum("ij,j->i", bits, keys)


def rounded_sums(values: Values, scale: float) -> np.ndarray:
    """Return the float64 column sums of ``round(values * scale)``, for a power of 2."""
    if isinstance(values, CompressedRows):
        return np.bincount(values.columns, (values.entries * scale).round(), values.shape[1])
    if values.dtype is _SINGLE and _native():
        return _native().rounded_sums(values, scale)
    whole = (values * scale).round()
    return devices.to_numpy(whole.sum(0, dtype=devices.namespace(whole).float64))


def coarse_moments(values: Values, chosen: Values | None = None) -> np.ndarray:
    """Return five float64 rows for the columns, of which ``chosen`` may mark some cells.

    They are the number of those cells, their sum and the sum of their squares, once each is rounded
    to ``COARSE_BITS`` significant bits; then the lowest and the highest of all cells, in float32.
    """
    if isinstance(values, CompressedRows):
        return _coarse_moments_of_entries(values, chosen)
    values = converted(values, _SINGLE)
    chosen = None if chosen is None else devices.to_device_of(chosen, values)
    if isinstance(values, np.ndarray) and _native():
        return _native().coarse_moments(values, chosen, _FINE_BITS, SUMS_SCALE)
    xp = devices.namespace(values)
    weights = xp.ones_like(values) if chosen is None else chosen
    sums = (terms.sum(0) for terms in _coarse_terms(values * weights))
    ends = (devices.converted(x, np.float64) for x in (xp.amin(values, 0), xp.amax(values, 0)))
    return devices.to_numpy(xp.stack([weights.sum(0, dtype=xp.float64), *sums, *ends]))


def _coarse_terms(values: Values) -> tuple[Values, Values]:
    """Return float32 values with few bits, and their squares, as float64 that adds up exactly."""
    xp = devices.namespace(values)
    bits = (values.view(xp.int32) + 2 ** (_FINE_BITS - 1)) & -(2**_FINE_BITS)
    coarse = devices.converted(bits.view(xp.float32), np.float64)
    return (coarse * SUMS_SCALE).round() / SUMS_SCALE, (coarse**2 * SUMS_SCALE).round() / SUMS_SCALE


def _coarse_moments_of_entries(rows: CompressedRows, chosen: Values | None) -> np.ndarray:
    (n_rows, width), entries = rows.shape, converted(rows.entries, _SINGLE)
    columns = rows.columns.astype(np.intp)
    has_zeros = np.bincount(columns, minlength=width) < n_rows
    lowest, highest = (np.where(has_zeros, 0, end).astype(_SINGLE) for end in (np.inf, -np.inf))
    np.minimum.at(lowest, columns, entries)
    np.maximum.at(highest, columns, entries)
    counts = np.full(width, n_rows)
    if chosen is not None:
        places, columns = cells_of(chosen)
        entries = converted(values_at(rows, places, columns), _SINGLE)
        counts = np.bincount(columns, minlength=width)
    sums = (np.bincount(columns, terms, width) for terms in _coarse_terms(entries))
    return np.stack([counts, *sums, lowest, highest], dtype=np.float64)
