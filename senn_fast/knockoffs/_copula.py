"""Gaussian knockoffs of the columns' normal scores, mapped back through their own quantiles."""

import math

import torch
from torch import Tensor

from senn_fast._batches import progress
from senn_fast._paths.gram import gram
from senn_fast.knockoffs import _covariance
from senn_fast.knockoffs._columns import Columns, standardise
from senn_fast.knockoffs._covariance import Correlation
from senn_fast.knockoffs._gaussian import Gaussian
from senn_fast.knockoffs._random import Stream
from senn_fast.knockoffs._ranks import Ranks, normal_scores

_SWEEPS = 30
_BLOCK = 16


class CopulaSampler:
    """Knockoffs that take only values that their column takes, as often as it does.

    A tie only confines its scores to an interval. Drawn there at random, they would understate the
    correlations, so they are drawn given the other columns, by Gibbs sweeps (Hoff 2007).

    Attributes:
        correlation: that of the scores.
    """

    def __init__(self, columns: Columns, s_method: str, n_copies: int, stream: Stream) -> None:
        self._sorted, self._scores = (torch.empty_like(columns.values) for _ in range(2))
        n, tied = columns.values.shape[1], {}
        for j, column in enumerate(columns.values):
            ranks = Ranks.of(column)
            self._sorted[j] = ranks.sorted
            first, count = ranks.first[ranks.codes], ranks.counts[ranks.codes]
            self._scores[j] = normal_scores((first + 0.5 + stream.uniform(n) * (count - 1)) / n)
            if ranks.has_large_tie():
                tied[j] = ranks.codes.int(), normal_scores(ranks.edges() / n)
        with progress(_SWEEPS, "tied values", "sweep") as advance:
            for _ in range(_SWEEPS if tied else 0):
                _sweep(self._scores, tied, _correlation(self._scores).matrix, stream)
                advance(1)
        self.correlation = _correlation(self._scores)
        self._gaussian = Gaussian(self.correlation.matrix, columns.groups, s_method, n_copies)

    def sample(self, stream: Stream) -> Tensor:
        """Return ``(copies, q, n)``, in the units of ``columns.values``."""
        copies, n = self._copies_of_scores(stream), self._sorted.shape[1]
        for copy in copies:
            places = copy.div_(math.sqrt(2)).erf_().add_(1).mul_(n / 2).long().clamp_(max=n - 1)
            torch.gather(self._sorted, 1, places, out=copy)
        return copies

    def _copies_of_scores(self, stream: Stream) -> Tensor:
        return self._gaussian.copies(self._scores, stream)


def _correlation(scores: Tensor) -> Correlation:
    standard = scores.clone()
    standardise(standard)
    return _covariance.estimated(standard, gram(standard) / scores.shape[1])


def _sweep(
    scores: Tensor, tied: dict[int, tuple[Tensor, Tensor]], correlation: Tensor, stream: Stream
) -> None:
    """Draw each tied column's scores again, in place, given all the other columns.

    ``tied`` holds, for each such column, its rows' intervals and the edges between them.
    """
    precision = torch.cholesky_inverse(torch.linalg.cholesky(correlation))
    slopes = precision / precision.diagonal()[:, None]
    deviations, order = precision.diagonal().rsqrt().tolist(), list(tied)
    for first in range(0, len(order), _BLOCK):
        # One product serves a block of columns; each then allows for those drawn since.
        block = order[first : first + _BLOCK]
        means, within = scores[block] - slopes[block] @ scores, slopes[block][:, block]
        changes = torch.empty_like(means)
        for place, j in enumerate(block):
            mean = means[place].addmv_(changes[:place].T, within[place, :place], alpha=-1)
            codes, edges = tied[j]
            limits = edges.index_select(0, codes), edges[1:].index_select(0, codes)
            drawn = _truncated_normal(mean, deviations[j], *limits, stream)
            torch.sub(drawn, scores[j], out=changes[place])
            scores[j] = drawn


def _truncated_normal(
    mean: Tensor, deviation: float, low: Tensor, high: Tensor, stream: Stream
) -> Tensor:
    """Invert the distribution function. An interval beyond its precision gives its nearer end."""
    unit, limit = deviation * math.sqrt(2), 1 - 1e-15
    below, above = (low - mean).div_(unit).erf_(), (high - mean).div_(unit).erf_()
    share = stream.uniform(len(mean)).double().add_(2.0**-25)
    drawn = below.lerp_(above, share).clamp_(-limit, limit).erfinv_().mul_(unit).add_(mean)
    return drawn.clamp_(low, high)
