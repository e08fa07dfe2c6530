"""A hash of each row, which depends on the row's values and a seed alone."""

import numpy as np

from senn_fast._core.devices import Values, converted, namespace, to_device_of, to_numpy
from senn_fast._kernels.reading import keyed_sums


def _mix(state: np.ndarray) -> np.ndarray:
    """The output function of SplitMix64 (Steele, Lea and Flood 2014)."""
    state = (state ^ (state >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> 27)) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> 31)


def fingerprints(values: Values, seed: int = 0) -> np.ndarray:
    """Return a uint64 for each row. Saved APS calibrations rely on these exact values."""
    counters = np.arange(1, values.shape[1] + 2, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    keys = _mix(counters + np.uint64(seed)) | np.uint64(1)
    bits = converted(values, np.float32).view(namespace(values).uint32)
    if isinstance(bits, np.ndarray):
        return _mix(keyed_sums(bits, keys[1:]) + keys[0])
    # torch has no arithmetic on uint64, but int64 wraps around to the same bits.
    sums = (bits.long() * to_device_of(keys[1:].view(np.int64), bits)).sum(1)
    return _mix(to_numpy(sums).view(np.uint64) + keys[0])
