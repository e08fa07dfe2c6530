"""The conformal threshold."""

import functools
import math
from fractions import Fraction

import numpy as np

from senn_fast._core import options
from senn_fast._core.arrays import Array, real_array
from senn_fast._core.warn import warn


def conformal_quantile(scores: Array, alpha: float) -> float:
    """Return the ``ceil((n + 1) * (1 - alpha))``-th smallest of ``n`` scores.

    A new score that is exchangeable with them is at most this threshold with probability at least
    ``1 - alpha``. The rank is exact for the decimal that ``alpha`` was typed as. If it exceeds
    ``n`` the threshold is ``inf``, and a warning says how many scores are needed.

    Args:
        scores: ``(n,)``; they may be infinite.
        alpha: the miscoverage, between 0 and 1.
    """
    alpha = options.miscoverage(alpha)
    values = real_array(scores, "scores")
    if values.ndim != 1 or not len(values):
        raise ValueError(
            f"scores must have shape (rows,) with at least one row, got {values.shape}"
        )
    if np.isnan(values.max()):
        raise ValueError(f"scores has nan in row {np.isnan(values).argmax()}; drop or repair it")
    place = rank(len(values), alpha) - 1
    if place >= len(values):
        warn(f"the threshold is inf: {too_few_rows(len(values), alpha)}")
        return math.inf
    return float(np.partition(values, place)[place])


@functools.lru_cache(256)
def as_fraction(alpha: float) -> Fraction:
    """Return a checked ``alpha`` as its decimal; ``Fraction(0.7)`` is not 7/10."""
    return Fraction(repr(alpha))


def rank(n_scores: int, alpha: float) -> int:
    """Return the threshold's place among the sorted scores, counted from 1."""
    numerator, denominator = as_fraction(alpha).as_integer_ratio()
    return n_scores + 1 - (int(n_scores) + 1) * numerator // denominator


def too_few_rows(n_scores: int, alpha: float) -> str:
    needed = math.ceil(1 / as_fraction(alpha)) - 1
    return f"alpha={alpha} needs at least {needed} calibration rows, and there are {n_scores}"
