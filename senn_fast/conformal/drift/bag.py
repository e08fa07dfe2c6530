"""Online conformal p-values of several measures, in memory that does not grow.

Each score is rounded to one of a few bins, which are fixed beforehand. The bag of earlier scores is
then a table of counts. A new score joins it before the next is ranked, and ties are broken at
random. So if rows are exchangeable, one measure's p-values are independent and uniform (Vovk,
Gammerman and Shafer 2005).
"""

from typing import NamedTuple

import numpy as np

_LOWER_LEVELS = 1 / 128, 1 / 32, 1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2
_MARGINS = 0, 1 / 32, 1 / 16, 1 / 10, 1 / 6
"""More edges lie so far beyond each end of the scores' range, as shares of it."""

_SLACK = 1e-6
"""Keeps edges off values that many rows share, which rounding could carry across."""


class Bag(NamedTuple):
    """The scores so far.

    Attributes:
        edges: ``(edges, measures)``. A score's bin is the number of edges below it.
        n_below: ``(measures, edges + 2)``, the number of scores below each bin, and of all.
    """

    edges: np.ndarray
    n_below: np.ndarray

    @classmethod
    def empty(cls, scores: np.ndarray) -> "Bag":
        """Place the edges at quantiles of ``(rows, measures)`` scores that are never added."""
        places = (len(scores) * np.array(_LOWER_LEVELS)).astype(int)
        ordered = np.sort(scores, axis=0).astype(np.float64).clip(-1e300, 1e300)
        low, high = ordered[places], ordered[::-1][places[::-1]]
        margins = np.outer(_MARGINS, ordered[-1] - ordered[0])
        low = np.vstack([ordered[0] - margins[::-1], low])
        high = np.vstack([high, ordered[-1] + margins])
        edges = np.vstack([low - _SLACK * abs(low) - 1e-30, high + _SLACK * abs(high)])
        return cls(edges, np.zeros((scores.shape[1], len(edges) + 2), np.int64))

    @property
    def quantiles(self) -> np.ndarray:
        """The edges that lie at scores, and not beyond their range."""
        n_beyond = len(self.edges) // 2 - len(_LOWER_LEVELS)
        return self.edges[n_beyond : len(self.edges) - n_beyond]

    def bins(self, scores: np.ndarray) -> np.ndarray:
        return (scores > self.edges[:, None, : scores.shape[1]]).sum(axis=0, dtype=np.uint8)

    def with_bins(self, bins: np.ndarray) -> "Bag":
        """Return it with these ``(rows, measures)`` bins, which may be of its first measures."""
        counts = np.bincount((self._places(bins) + 1).ravel(), minlength=self.n_below.size)
        return Bag(self.edges, self.n_below + counts.reshape(self.n_below.shape).cumsum(axis=1))

    def p_values(self, bins: np.ndarray, uniform: np.ndarray) -> np.ndarray:
        """Rank each of a few rows among the bag, the rows before it, and itself.

        A low score has a low p-value. Time grows with the square of the rows, at most 255.
        """
        places, n_rows = self._places(bins), len(bins)
        # others[i, j] holds row i's bins if it comes before row j, and else lies above every bin.
        others = bins[:, None] | 255 * np.tri(n_rows, dtype=np.uint8)[:, :, None]
        n_less, n_at_most = (
            self.n_below.take(places + step) + marks.view(np.uint8).sum(axis=0, dtype=np.uint8)
            for step, marks in enumerate((others < bins, others <= bins))
        )
        sizes = self.n_below[:, -1] + np.arange(1, n_rows + 1)[:, None]
        return (n_less + uniform[:, None] * (n_at_most - n_less + 1)) / sizes

    def _places(self, bins: np.ndarray) -> np.ndarray:
        return bins + self.n_below.shape[1] * np.arange(bins.shape[1])
