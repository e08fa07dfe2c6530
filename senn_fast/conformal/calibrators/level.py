"""The level at which thresholds are read."""

import bisect
import functools
import math
from fractions import Fraction
from typing import NamedTuple

from senn_fast._core.quantile import as_fraction, rank, too_few_rows


class Level(NamedTuple):
    """Checked values, each as the decimal that the user typed.

    Attributes:
        alpha: the share of rows that may be missed, or of accepted rows that may be wrong.
        confidence: the share of calibrations in which that must hold. Without one, it holds on
            average over calibrations.
    """

    alpha: float
    confidence: float | None = None

    @property
    def risk(self) -> float:
        """The share of calibrations in which it may fail."""
        assert self.confidence is not None
        return 1 - self.confidence

    def rank(self, n_scores: int) -> int:
        """Return the threshold's place among sorted scores, counted from 1 (Vovk 2012)."""
        if self.confidence is None:
            return rank(n_scores, self.alpha)
        return n_scores - _most_misses(n_scores, self.alpha, self.risk)

    def allowed_loss(self, n_rows: int, is_binary: bool) -> Fraction | int:
        """Return the most that so many rows may lose together, if each loses from 0 to 1.

        With a confidence, Bentkus' bound is the binomial's times e (Bates et al. 2021). It needs
        no such factor where nothing is lost, or where rows lose all or nothing.
        """
        if self.confidence is None:
            return as_fraction(self.alpha) * (n_rows + 1) - 1
        most = _most_misses(n_rows, self.alpha, self.risk)
        if is_binary or most < 0:
            return most
        return max(0, _most_misses(n_rows, self.alpha, self.risk / math.e))

    @property
    def fewest_rows(self) -> int:
        """How many rows without a miss show that it holds, at its confidence."""
        return math.ceil(math.log(self.risk) / math.log1p(-self.alpha))

    def too_few_rows(self, n_scores: int) -> str:
        if self.confidence is None:
            return too_few_rows(n_scores, self.alpha)
        return (
            f"alpha={self.alpha} at confidence={self.confidence} needs at least "
            f"{self.fewest_rows} calibration rows, and there are {n_scores}"
        )


@functools.lru_cache(1024)
def _most_misses(n_rows: int, alpha: float, risk: float) -> int:
    """Return the most misses that a rate of ``alpha`` makes unlikely, or -1 if none are so few."""
    from scipy.special import bdtr

    return bisect.bisect_right(range(n_rows), risk, key=lambda k: bdtr(k, n_rows, alpha)) - 1
