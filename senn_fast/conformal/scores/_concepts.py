"""The ways to build a concept set. In each, a lower score is a more plausible concept."""

from __future__ import annotations

import bisect
from abc import abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from senn_fast._ball import top_k_mask
from senn_fast._core import categories, options
from senn_fast._core.columns import PerColumn
from senn_fast._core.devices import Values, converted, namespace, to_device_of, to_numpy
from senn_fast._core.lazy import torch
from senn_fast._core.quantile import as_fraction, too_few_rows
from senn_fast._heads.stack import sigmoid
from senn_fast._inputs.targets import Names
from senn_fast.conformal.calibrators._sorted_scores import BinnedScores, SortedScores
from senn_fast.conformal.scores._base import BuiltIn, ConceptScore
from senn_fast.conformal.scores._batch import ScoreBatch

WHOLE_VECTORS = (
    "WeightedL1 scores a row's whole vector of concepts, not each one. Subclass ConceptScore"
)

_SINGLE_ROUNDING = 2.0**-22
"""How far float32 may put a difference of two activations off, relative to the larger."""


class ConceptRule(BuiltIn, ConceptScore):
    """A concept score, and the guarantee that its calibration gives.

    ``truth`` is a bool ``(N, C)`` matrix; thresholds are ``(N or 1, bins)``. Both are on the
    activations' device. Calibration scores are kept on the host.
    """

    def scores(self, batch: ScoreBatch) -> torch.Tensor:
        """Return the ``(N, C)`` scores."""
        return batch._tensor(self._scores(batch._rows.values))

    def _scores(self, activations: Values) -> Values:
        return -activations

    @abstractmethod
    def _binned(self, scores: Values, truth: Values) -> BinnedScores:
        """Return the calibration scores of these rows."""

    def _why_infinite(self, scores: SortedScores, alpha: float, names: Names) -> str:
        return f"concept sets are full: {too_few_rows(self._n_rows(scores), alpha)}"

    def _n_rows(self, scores: SortedScores) -> int:
        return len(scores.values)

    def _by_concept(self, threshold: Values, n_concepts: int) -> Values:
        """Return thresholds that broadcast to ``(N, C)``."""
        return threshold

    def _for_precision(self, threshold: Values, activations: Values) -> Values:
        """Keep a value that ties with a threshold inside, if just one of the two is float32."""
        if threshold.itemsize == activations.itemsize:
            return threshold
        sizes = namespace(activations).amax(abs(activations), 1)[:, None]
        return converted(threshold, np.float64) + _SINGLE_ROUNDING * converted(sizes, np.float64)

    def _sets(self, activations: Values, threshold: Values, one_per_row: bool) -> Values:
        return activations >= -threshold

    def _coverage(
        self, sets: np.ndarray, truth: np.ndarray, contains: np.ndarray
    ) -> tuple[Fraction | int, int]:
        """Return the sum of what the rule guarantees about each row, and how many rows count."""
        counts = truth.any(axis=1)
        return contains[counts].sum(), counts.sum()


@dataclass(frozen=True)
class Recall(ConceptRule):
    """``"recall"``: on average, at least ``1 - alpha`` of a row's true concepts are in its set.

    This is conformal risk control (Angelopoulos et al. 2024). Rows with no true concept are left
    out of the calibration, and of the guarantee.
    """

    _name = "recall"

    def _binned(self, scores: Values, truth: Values) -> BinnedScores:
        # Bin b holds the scores of rows with b true concepts: each is 1/b of its row.
        sizes, scores = to_numpy(truth.sum(axis=1)), to_numpy(scores[truth])
        rows = np.arange(len(sizes)).repeat(sizes)
        return BinnedScores(scores, rows, sizes[rows], truth.shape[1] + 1)

    def _sorted(self, scores: BinnedScores, weights: np.ndarray | None) -> SortedScores:
        if weights is None:  # counts keep the threshold exact
            return SortedScores.of(scores, None)
        return SortedScores.of(BinnedScores.one_per_row(scores.values), weights / scores.bins)

    def _n_rows(self, scores: SortedScores) -> int:
        return sum(len(scores.bin(size)) // size for size in scores.filled_bins())

    def _thresholds(self, scores: SortedScores, alpha: float) -> np.ndarray:
        allowed = as_fraction(alpha) * (self._n_rows(scores) + 1) - 1
        if allowed < 0:
            return np.array([np.inf], scores.values.dtype)
        bins = [(Fraction(1, size), scores.bin(size)) for size in scores.filled_bins()]
        return least_threshold(bins, allowed, scores.values.dtype)

    def _coverage(
        self, sets: np.ndarray, truth: np.ndarray, contains: np.ndarray
    ) -> tuple[Fraction | int, int]:
        sizes = truth.sum(axis=1)
        hits = np.bincount(sizes, (sets & truth).sum(axis=1))
        recall = sum(Fraction(int(hits[size]), size) for size in np.flatnonzero(hits).tolist())
        return recall, (sizes > 0).sum()


def least_threshold(
    bins: list[tuple[Fraction, np.ndarray]], allowed: Fraction, dtype: np.dtype
) -> np.ndarray:
    """Return the least score above which lies a loss of at most ``allowed``, as ``(1,)``.

    Args:
        bins: sorted scores, after the loss that each of them stands for.
    """

    def loses_little_enough(threshold: float) -> bool:
        counts = ((len(own) - int(own.searchsorted(threshold, "right")), x) for x, own in bins)
        return sum(n_above * loss for n_above, loss in counts) <= allowed

    # Each bin narrows the range in which the least such score lies.
    too_low, enough = np.array([-np.inf, np.inf], dtype)
    for _, own in bins:
        first, last = int(own.searchsorted(too_low, "right")), int(own.searchsorted(enough))
        place = bisect.bisect_left(own, True, first, last, key=loses_little_enough)
        too_low = own[place - 1] if place > first else too_low
        enough = own[place] if place < last else enough
    return np.array([enough])


@dataclass(frozen=True)
class Joint(ConceptRule):
    """``"joint"``: with probability at least ``1 - alpha``, all true concepts are in the set.

    Rows with no true concept are left out of the calibration, and of the guarantee.
    """

    _name = "joint"

    def _binned(self, scores: Values, truth: Values) -> BinnedScores:
        xp = namespace(scores)
        worst = to_numpy(xp.amax(xp.where(truth, scores, -np.inf), 1))
        return BinnedScores.one_per_row(worst).at(to_numpy(truth.any(axis=1)))


@dataclass(frozen=True)
class PerConcept(ConceptRule):
    """``"per_concept"``: each concept, when present, is in the set with probability ``1 - alpha``.

    Each has a threshold of its own. One with too few calibration rows is in every set.
    """

    _name = "per_concept"

    def _binned(self, scores: Values, truth: Values) -> BinnedScores:
        rows, concepts = map(to_numpy, namespace(truth).where(truth))
        return BinnedScores(to_numpy(scores[truth]), rows, concepts, truth.shape[1])

    def _why_infinite(self, scores: SortedScores, alpha: float, names: Names) -> str:
        return scores.rare_bins(alpha, "concepts", names)

    def _coverage(
        self, sets: np.ndarray, truth: np.ndarray, contains: np.ndarray
    ) -> tuple[Fraction | int, int]:
        return (sets & truth).sum(), truth.sum()


@dataclass(frozen=True)
class Exclusive(ConceptRule):
    """``"exclusive"``: for concepts that come in groups of alternatives, such as a wing's colours.

    Each group has a threshold of its own, on how far a concept lies behind the group's leading
    one. Where a group has a true concept, the set holds it (or all of them) with probability at
    least ``1 - alpha``. A concept that is alone in its group is treated as by ``"per_concept"``.

    Args:
        groups: for each concept, the name or number of its group. By default all are in one.
    """

    _name = "exclusive"
    groups: Any = None

    def __post_init__(self) -> None:
        if self.groups is not None:
            if np.ndim(self.groups) != 1:
                raise TypeError(f"groups must list each concept's group, got {self.groups!r:.80}")
            groups = categories.labels(self.groups, "groups", len(self.groups), "concept")
            object.__setattr__(self, "groups", PerColumn.of(groups.tolist(), self.groups))

    def _codes(self, n_concepts: int) -> np.ndarray:
        if self.groups is not None and len(self.groups) != n_concepts:
            raise ValueError(
                f"the rule's groups name {len(self.groups)} concepts, but there are {n_concepts}"
            )
        return categories.group_codes(self.groups or [0] * n_concepts, n_concepts)

    def _members(self, like: Values) -> list[Values]:
        codes = self._codes(like.shape[1])
        return [to_device_of(np.flatnonzero(codes == g), like) for g in range(codes.max() + 1)]

    def _scores(self, activations: Values) -> Values:
        xp, lags = namespace(activations), -activations
        for members in self._members(activations):
            if len(members) > 1:
                lags[:, members] += xp.amax(activations[:, members], 1)[:, None]
        return lags

    def _binned(self, scores: Values, truth: Values) -> BinnedScores:
        xp, members = namespace(scores), self._members(scores)
        scores = xp.where(truth, scores, -np.inf)
        worst = to_numpy(xp.stack([xp.amax(scores[:, own], 1) for own in members], 1))
        rows, groups = to_numpy(xp.stack([truth[:, own].any(1) for own in members], 1)).nonzero()
        return BinnedScores(worst[rows, groups], rows, groups, len(members))

    def _by_concept(self, threshold: Values, n_concepts: int) -> Values:
        return threshold[:, to_device_of(self._codes(n_concepts), threshold)]

    def _sets(self, activations: Values, threshold: Values, one_per_row: bool) -> Values:
        return self._scores(activations) <= self._by_concept(threshold, activations.shape[1])

    def _why_infinite(self, scores: SortedScores, alpha: float, names: Names) -> str:
        groups = tuple(map(str, dict.fromkeys(self.groups or ())))
        return scores.rare_bins(alpha, "groups of concepts", groups)

    def _coverage(
        self, sets: np.ndarray, truth: np.ndarray, contains: np.ndarray
    ) -> tuple[Fraction | int, int]:
        trials, misses = (
            sum(table[:, own].any(axis=1).sum() for own in self._members(sets))
            for table in (truth, truth & ~sets)
        )
        return trials - misses, trials


@dataclass(frozen=True)
class WeightedL1(ConceptRule):
    """``"weighted_l1"``: Theorem 1 of Qian et al. (2024), on the score of ``topk_score``.

    With probability at least ``1 - alpha`` the true concept vector scores within the threshold,
    which ``sets.contains`` tests. ``sets.concepts`` is the union of all vectors that do: of the
    one-hot ones, if the calibration had one concept per row.

    Args:
        k, tail_weight: as in ``topk_score``.
    """

    _name = "weighted_l1"
    k: int | None = None
    tail_weight: float = 0.0

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "tail_weight", options.non_negative(self.tail_weight, "tail_weight")
        )
        if self.k is not None:
            object.__setattr__(self, "k", options.count(self.k, "k"))

    def _terms(self, activations: Values) -> tuple[Values, Values]:
        """Return what each concept adds to the score if it is present, and if it is absent."""
        options.check_k_fits(self.k, activations.shape[1])
        values = converted(activations, np.float64)
        if self.k is None:
            return sigmoid(-values), self.tail_weight * sigmoid(values)
        xp = namespace(values)
        weights = xp.where(top_k_mask(activations, self.k), xp.ones_like(values), self.tail_weight)
        return weights * sigmoid(-values), weights * sigmoid(values)

    def _row_scores(self, activations: Values, truth: Values) -> Values:
        return namespace(truth).where(truth, *self._terms(activations)).sum(axis=1)

    def scores(self, batch: ScoreBatch) -> torch.Tensor:
        """Raise: this rule scores a row's whole vector of concepts."""
        raise TypeError(WHOLE_VECTORS)

    def _for_precision(self, threshold: Values, activations: Values) -> Values:
        return threshold  # its scores are float64, whatever the activations are

    def _scores(self, activations: Values) -> Values:
        return activations  # which are scored once the truth is known

    def _binned(self, scores: Values, truth: Values) -> BinnedScores:
        return BinnedScores.one_per_row(to_numpy(self._row_scores(scores, truth)))

    def _sets(self, activations: Values, threshold: Values, one_per_row: bool) -> Values:
        (present, absent), xp = self._terms(activations), namespace(activations)
        others = absent if one_per_row else xp.minimum(present, absent)
        # Each concept's best vector, summed without cancellation from both sides of it.
        best = present
        best[:, 1:] += others[:, :-1].cumsum(axis=1)
        best[:, :-1] += xp.flip(xp.flip(others[:, 1:], (1,)).cumsum(axis=1), (1,))
        # That is another order than the scores were summed in, and a tie must stay inside.
        return best <= threshold * (1 + activations.shape[1] * np.finfo(np.float64).eps)

    def _contains(self, activations: Values, truth: Values, threshold: Values) -> Values:
        return self._row_scores(activations, truth) <= threshold[:, 0]

    def _coverage(
        self, sets: np.ndarray, truth: np.ndarray, contains: np.ndarray
    ) -> tuple[Fraction | int, int]:
        return contains.sum(), len(contains)
