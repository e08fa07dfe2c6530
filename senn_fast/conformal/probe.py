"""Made-up rows, by whose logits or scores a head or a user's function is recognised later.

They are saved with a calibration, so none of them may be one of the user's.
"""

import hashlib

import numpy as np

from senn_fast._inputs.activations import Batch

_N_ROWS = 16


def generic_rows(sample: Batch) -> Batch:
    """Return rows that have only the width and dtype of a sample, for a head that takes any."""
    values = np.random.default_rng(0).standard_normal((_N_ROWS, sample.values.shape[1]))
    return Batch(values.astype(sample.values.dtype), slice(0, _N_ROWS))


def made_up_rows(sample: Batch) -> Batch:
    """Return rows that any head of a sample takes: each cell is drawn from its column alone.

    The draws are seeded by the sample, so that nobody who lacks it can undo them.
    """
    arrays = sample.values, *sample.context
    seed = hashlib.blake2b(b"".join(x.astype("<f8").tobytes() for x in arrays)).digest()
    rng = np.random.default_rng(int.from_bytes(seed))
    values, *context = (_like(x, rng) for x in arrays)
    return Batch(values, slice(0, _N_ROWS), tuple(context))


def _like(array: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A category must be one that occurs. Any other value lies between two of its column."""
    table = array.reshape(len(array), -1)
    ends = table.astype(np.float64)
    if len(table) == 1:
        ends = np.vstack([ends, ends / 2])
    shape, columns = (_N_ROWS, table.shape[1]), np.arange(table.shape[1])
    first = rng.integers(len(ends), size=shape)
    second = (first + rng.integers(1, len(ends), size=shape)) % len(ends)
    start, end = ends[first, columns], ends[second, columns]
    between = (start + rng.random(shape) * (end - start)).astype(array.dtype)
    drawn = np.where(_hold_categories(table), table[first % len(table), columns], between)
    return drawn.reshape(_N_ROWS, *array.shape[1:])


def _hold_categories(table: np.ndarray) -> np.ndarray:
    """Mark the columns of whole numbers, and those whose other values mostly repeat."""
    ordered = np.sort(table.astype(np.float64), axis=0)
    are_whole = (ordered == ordered.round()).all(axis=0)
    repeats = (ordered[1:] == ordered[:-1]) & (ordered[1:] != 0)
    return are_whole | (2 * repeats.sum(axis=0) >= np.count_nonzero(ordered, axis=0))
