"""The order of the values in each row of a table."""

import numpy as np

from senn_fast._core.devices import Values, namespace


def ascending(values: Values, count: int | None = None) -> Values:
    """Return each row's columns from its least value to its largest. Ties go to the lower column.

    NumPy sorts integers several times faster than it gives a stable order. So a float32 value and
    its column are sorted as the two halves of one integer.

    Args:
        count: how many of them are wanted, if not all.
    """
    if not (isinstance(values, np.ndarray) and values.dtype == np.float32):
        return namespace(values).argsort(values, axis=1, stable=True)[:, :count]
    bits = (values + 0).view(np.int32)  # -0.0 becomes 0.0
    bits ^= (bits >> 31) & 0x7FFFFFFF  # which orders them as the values are ordered
    keys = bits.astype(np.int64)
    keys <<= 32
    keys |= np.arange(values.shape[1])
    if count and 4 * count < values.shape[1]:
        keys.partition(count, axis=1)
        keys = keys[:, :count]
    keys.sort(axis=1)
    return keys[:, :count] & 0xFFFFFFFF
