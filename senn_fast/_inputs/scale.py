"""Whether activations are logits or probabilities, which are easily passed for each other."""

import numpy as np

_FEWEST_VALUES = 16
_BY_CHANCE = 1e-8
"""Rows are refused only if logits would all lie in [0, 1] less often than this."""

SHARE_OF_LOGITS = 0.3
"""Is assumed to lie in [0, 1], of logits that have not been seen."""


def unit_share(sample: np.ndarray) -> float | None:
    """Return the share of some rows' values that lie in [0, 1]: 1 if they are probabilities.

    It is ``None`` if they are too few, or look like neither probabilities nor logits.
    """
    if sample.size < _FEWEST_VALUES:
        return None
    if _are_probabilities(sample):
        return 1.0
    if (sample < 0).mean() < 0.2:
        return None
    return float((np.count_nonzero((sample >= 0) & (sample <= 1)) + 1) / (sample.size + 2))


def cannot_be_logits(values: np.ndarray, n_values: int, share: float) -> bool:
    """Whether so many values, or their extremes, all lie in [0, 1], as this share of logits do."""
    is_enough = n_values >= _FEWEST_VALUES and share**n_values <= _BY_CHANCE
    return is_enough and _are_probabilities(values)


def _are_probabilities(values: np.ndarray) -> bool:
    """Rows of one value, such as the zeros that warm a service up, are neither."""
    return bool(0 <= values.min() < values.max() <= 1)
