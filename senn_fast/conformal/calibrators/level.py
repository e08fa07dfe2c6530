"""The risk that a predictor is asked to keep."""

from typing import NamedTuple

from senn_fast._core.quantile import rank, too_few_rows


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
        """Return the threshold's place among sorted scores, counted from 1."""
        return rank(n_scores, self.alpha)

    def too_few_rows(self, n_scores: int) -> str:
        return too_few_rows(n_scores, self.alpha)
