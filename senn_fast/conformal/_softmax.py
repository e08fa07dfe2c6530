"""The scores of the label rules that read the softmax alone.

This is their definition, for NumPy and torch. ``csrc/cpu/softmax.h`` computes them without sorting.
"""

from typing import Any, NamedTuple

import numpy as np

from senn_fast._core.devices import Values, beside, converted, namespace, positions
from senn_fast._heads.stack import softmax


class SoftmaxScore(NamedTuple):
    """LAC's score, or if ``is_ranked`` APS's.

    Attributes:
        penalty: is added for each rank past ``free_ranks``.
        rank_weight: if above 0, stands for every probability but the largest.
    """

    is_ranked: bool
    penalty: float = 0.0
    free_ranks: int = 0
    rank_weight: float = 0.0

    def scores(
        self, backend: Any, logits: Values, uniform: np.ndarray, labels: Values | None
    ) -> Values:
        """``uniform`` is the part of its own probability that counts, for each row."""
        own = None if labels is None else beside(labels, logits)
        if _has_kernel(backend, logits):
            return backend.softmax_scores(self, logits, uniform, own)
        scores = self._by_definition(softmax(logits), beside(uniform[:, None], logits))
        return scores if own is None else scores[positions(scores), own]

    def sets(
        self, backend: Any, logits: Values, uniform: np.ndarray, thresholds: np.ndarray
    ) -> Values:
        if _has_kernel(backend, logits) and thresholds.shape[1] == 1:
            by_row = np.full(len(logits), thresholds[:, 0], np.float64)
            return backend.softmax_sets(self, logits, uniform, by_row)
        return self.scores(backend, logits, uniform, None) <= beside(thresholds, logits)

    def _by_definition(self, softmax: Values, uniform: Values) -> Values:
        if not self.is_ranked:
            return 1 - softmax
        xp, rows = namespace(softmax), positions(softmax)[:, None]
        order = xp.argsort(-softmax, axis=1, stable=True)  # ties: lower index first
        n_ahead, mass_ahead = xp.zeros_like(softmax), xp.zeros_like(softmax)
        n_ahead[rows, order] = converted(positions(softmax.T), np.float64)
        if self.rank_weight:
            top = xp.amax(softmax, 1)[:, None]
            lower = top + (n_ahead - 1 + uniform) * self.rank_weight
            return xp.where(n_ahead == 0, uniform * top, lower)
        mass_ahead[rows, order[:, 1:]] = softmax[rows, order[:, :-1]].cumsum(axis=1)
        excess = (n_ahead + 1 - self.free_ranks).clip(0)
        return mass_ahead + uniform * softmax + self.penalty * excess


def _has_kernel(backend: Any, logits: Values) -> bool:
    return backend.NAME == "native" and isinstance(logits, np.ndarray)
