"""Gaussian knockoffs of the columns' normal scores, mapped back through their own quantiles."""

import copy
import functools
import math

import torch
from torch import Tensor

from senn_fast._core.batches import progress
from senn_fast._paths.gram import gram
from senn_fast.knockoffs import _covariance
from senn_fast.knockoffs._columns import Columns, standardise
from senn_fast.knockoffs._covariance import Correlation
from senn_fast.knockoffs._gaussian import Gaussian
from senn_fast.knockoffs._random import Stream
from senn_fast.knockoffs._ranks import Ranks, normal_scores

_SWEEPS = 30
_BLOCK = 16
_SAME_VALUE = 1e-10
"""Room for the rounding of a value that is standardised apart from its column."""


class CopulaSampler:
    """Knockoffs that take only values that their column takes, as often as it does.

    A tie only confines its scores to an interval. Drawn there at random, they would understate the
    correlations, so they are drawn given the other columns, by Gibbs sweeps (Hoff 2007).

    Attributes:
        correlation: that of the scores.
        ordered: each column's values, sorted.
    """

    def __init__(self, columns: Columns, s_method: str, n_copies: int, stream: Stream) -> None:
        self.ordered, self._scores = (torch.empty_like(columns.values) for _ in range(2))
        n, tied = columns.values.shape[1], {}
        for j, column in enumerate(columns.values):
            ranks = Ranks.of(column)
            self.ordered[j] = ranks.sorted
            first, count = ranks.first[ranks.codes], ranks.counts[ranks.codes]
            self._scores[j] = normal_scores((first + 0.5 + stream.uniform(n) * (count - 1)) / n)
            if ranks.has_large_tie():
                tied[j] = ranks.codes.int(), normal_scores(ranks.edges() / n)
        with progress(_SWEEPS, "tied values", "sweep") as advance:
            for _ in range(_SWEEPS if tied else 0):
                _sweep(self._scores, tied, _correlation(self._scores).matrix, stream)
                advance(1)
        self.correlation, self._tied = _correlation(self._scores), list(tied)
        self._gaussian = Gaussian(self.correlation.matrix, columns.groups, s_method, n_copies)

    def sample(self, stream: Stream) -> Tensor:
        """Return ``(copies, q, n)``, in the units of ``columns.values``."""
        copies = self._copies_of_scores(stream)
        for scores in copies:
            torch.gather(self.ordered, 1, self._places_at(scores), out=scores)
        return copies

    def places_of(self, values: Tensor) -> Tensor:
        """Return where each of ``(q, n)`` values first stands in ``ordered``, or would."""
        return torch.searchsorted(self.ordered, values - _SAME_VALUE)

    def for_new_rows(self) -> "CopulaSampler":
        """Return a copy without the scores of its own rows."""
        light = copy.copy(self)
        light._scores = self._scores[:, :0].clone()
        return light

    def places_with_copies(self, values: Tensor, stream: Stream) -> Tensor:
        """Return the ``(1 + copies, q, n)`` places in ``ordered`` of other rows and their copies.

        A value that is not there counts as the next one, as a copy could not take it either.
        """
        n = self.ordered.shape[1]
        first = self.places_of(values).clamp_(max=n - 1)
        end = self._ends.gather(1, first)
        shares = (first + 0.5 + stream.uniform(*first.shape).double() * (end - first - 1)) / n
        scores, rows = normal_scores(shares), torch.arange(values.shape[1])
        limits = {
            j: normal_scores(torch.stack([first[j], end[j]], 1).ravel().double() / n)
            for j in self._tied
        }
        tied = {j: (2 * rows, edges) for j, edges in limits.items()}
        for _ in range(_SWEEPS if tied else 0):
            _sweep(scores, tied, self.correlation.matrix, stream)
        return torch.cat([first[None], self._places_at(self._gaussian.copies(scores, stream))])

    @functools.cached_property
    def _ends(self) -> Tensor:
        """Where the tie of each place ends."""
        return torch.searchsorted(self.ordered, self.ordered, right=True)

    def _places_at(self, scores: Tensor) -> Tensor:
        """This overwrites the scores."""
        n = self.ordered.shape[1]
        return scores.div_(math.sqrt(2)).erf_().add_(1).mul_(n / 2).long().clamp_(max=n - 1)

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
