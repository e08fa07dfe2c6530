"""Gaussian knockoffs of the columns' normal scores, mapped back through their own quantiles."""

import copy
import functools
import math

import torch
from torch import Tensor
from torch.special import ndtri

from senn_fast._core.batches import progress
from senn_fast._paths.gram import gram
from senn_fast.knockoffs._columns import Columns, standardise
from senn_fast.knockoffs._random import Stream
from senn_fast.knockoffs._ranks import Ranks
from senn_fast.knockoffs.samplers import _covariance
from senn_fast.knockoffs.samplers._base import Sampler, SamplerOptions
from senn_fast.knockoffs.samplers._covariance import Correlation
from senn_fast.knockoffs.samplers._gaussian import GaussianConditional

_SWEEPS = 30
_BLOCK = 16
_SAME_VALUE = 1e-10
"""Allows for rounding in a value that is standardised apart from its column."""


class CopulaSampler(Sampler):
    """Gaussian-copula knockoffs, which keep each column's empirical distribution.

    Tied values only confine their scores to an interval. Independent draws there would understate
    the correlations, so they are drawn given the other columns, by Gibbs sweeps (Hoff 2007).

    Attributes:
        correlation: that of the scores.
        ordered: each column's values, sorted.
    """

    def __init__(self, columns: Columns, options: SamplerOptions, stream: Stream) -> None:
        self.ordered, self._scores = (torch.empty_like(columns.values) for _ in range(2))
        n, tied = columns.values.shape[1], {}
        for j, column in enumerate(columns.values):
            ranks = Ranks.of(column)
            self.ordered[j] = ranks.sorted
            first, count = ranks.first[ranks.codes], ranks.counts[ranks.codes]
            self._scores[j] = ndtri((first + 0.5 + stream.uniform(n) * (count - 1)) / n)
            if ranks.has_large_tie():
                tied[j] = ranks.codes.int(), ndtri(ranks.edges() / n)
        with progress(_SWEEPS, "tied values", "sweep") as advance:
            for _ in range(_SWEEPS if tied else 0):
                _gibbs_sweep(self._scores, tied, _correlation(self._scores).matrix, stream)
                advance(1)
        (self.correlation, self.shrinkage), self._tied = _correlation(self._scores), list(tied)
        self._gaussian = GaussianConditional(self.correlation, columns.groups, options)

    def sample(self, stream: Stream) -> Tensor:
        copies = self._sample_scores(stream)
        for scores in copies:
            torch.gather(self.ordered, 1, self._ranks_at(scores), out=scores)
        return copies

    def ranks_of(self, values: Tensor) -> Tensor:
        """Return the rank of each of ``(q, n)`` values: its first index in ``ordered``."""
        return torch.searchsorted(self.ordered, values - _SAME_VALUE)

    def without_rows(self) -> "CopulaSampler":
        """Return a copy without the scores of its own rows."""
        trimmed = copy.copy(self)
        trimmed._scores = self._scores[:, :0].clone()
        return trimmed

    def augmented_ranks(self, values: Tensor, stream: Stream) -> Tensor:
        """Return the ``(1 + copies, q, n)`` ranks of new rows and of their knockoffs.

        A value not in ``ordered`` counts as the next one, since no knockoff could take it.
        """
        n = self.ordered.shape[1]
        first = self.ranks_of(values).clamp_(max=n - 1)
        end = self._ends.gather(1, first)
        levels = (first + 0.5 + stream.uniform(*first.shape).double() * (end - first - 1)) / n
        scores, rows = ndtri(levels), torch.arange(values.shape[1])
        edges = {j: torch.stack([first[j], end[j]], 1).ravel().double() / n for j in self._tied}
        tied = {j: (2 * rows, ndtri(edges[j])) for j in self._tied}
        for _ in range(_SWEEPS if tied else 0):
            _gibbs_sweep(scores, tied, self.correlation, stream)
        return torch.cat([first[None], self._ranks_at(self._gaussian.sample(scores, stream))])

    @functools.cached_property
    def _ends(self) -> Tensor:
        """The index in ``ordered`` at which each value's run of ties ends."""
        return torch.searchsorted(self.ordered, self.ordered, right=True)

    def _ranks_at(self, scores: Tensor) -> Tensor:
        """Return the ranks at these normal scores, which are overwritten."""
        n = self.ordered.shape[1]
        return scores.div_(math.sqrt(2)).erf_().add_(1).mul_(n / 2).long().clamp_(max=n - 1)

    def _sample_scores(self, stream: Stream) -> Tensor:
        return self._gaussian.sample(self._scores, stream)


def _correlation(scores: Tensor) -> Correlation:
    standard = scores.clone()
    standardise(standard)
    return _covariance.estimate(standard, gram(standard) / scores.shape[1])


def _gibbs_sweep(
    scores: Tensor, tied: dict[int, tuple[Tensor, Tensor]], correlation: Tensor, stream: Stream
) -> None:
    """Run one Gibbs sweep in place: redraw each tied column's scores given the others.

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
        for i, j in enumerate(block):
            mean = means[i].addmv_(changes[:i].T, within[i, :i], alpha=-1)
            codes, edges = tied[j]
            limits = edges.index_select(0, codes), edges[1:].index_select(0, codes)
            drawn = _truncated_normal(mean, deviations[j], *limits, stream)
            torch.sub(drawn, scores[j], out=changes[i])
            scores[j] = drawn


def _truncated_normal(
    mean: Tensor, deviation: float, low: Tensor, high: Tensor, stream: Stream
) -> Tensor:
    """Draw by inverting the CDF. An interval too far in the tail gives its nearer end."""
    unit, limit = deviation * math.sqrt(2), 1 - 1e-15
    below, above = (low - mean).div_(unit).erf_(), (high - mean).div_(unit).erf_()
    levels = stream.uniform(len(mean)).double().add_(2.0**-25)
    drawn = below.lerp_(above, levels).clamp_(-limit, limit).erfinv_().mul_(unit).add_(mean)
    return drawn.clamp_(low, high)
