"""The ways to build a concept set. In each, a lower score is a more plausible concept."""

from __future__ import annotations

import bisect
from abc import abstractmethod
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np

from senn_fast._core import categories
from senn_fast._core.columns import Names, PerColumn, check_columns, entry_names
from senn_fast._core.devices import Values, converted, namespace, to_device_of, to_numpy
from senn_fast._core.lazy import torch
from senn_fast._inputs.schema import Rows
from senn_fast._inputs.targets import Concepts
from senn_fast.conformal import metrics
from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.calibrators.sorted_scores import BinnedScores, SortedScores
from senn_fast.conformal.rules.base import ConceptScore, Constants, Output, Rule
from senn_fast.conformal.rules.batch import GraphBatch, ScoreBatch
from senn_fast.conformal.rules.custom import CustomScore, least_scores_of

_SINGLE_ROUNDING = 2.0**-22
"""How far float32 may put a difference of two activations off, relative to the larger."""


class ConceptRule(Rule, ConceptScore):
    """A concept score, and the guarantee that its calibration gives.

    ``truth`` is ``(N, C)``, on the activations' device.

    Attributes:
        _why_no_scores: why it has no score for each concept, if it has none.
    """

    _target = _calibrated_on = "concepts"
    _outputs: ClassVar[tuple[Output, ...]] = (Output("concepts", "set"),)
    _table: ClassVar[type[Concepts]] = Concepts
    _why_no_scores: ClassVar[str | None] = None
    _custom: CustomScore | None = None

    @property
    def _has_one_threshold(self) -> bool:
        return True

    def _check_takes_overlapping_groups(self) -> None:
        if not self._has_one_threshold:
            raise ValueError(
                f"where groups overlap, a row has one threshold, but concept_rule={self._name!r} "
                "has several. Use 'joint' or Interval(joint=True), or leave out concepts="
            )

    def _with_default_groups(self, groups: tuple[str, ...]) -> ConceptRule:
        """Return it with these groups of alternatives, if it takes some and was given none."""
        return self

    def scores(self, batch: ScoreBatch) -> torch.Tensor:
        """Return the ``(N, C)`` scores."""
        if self._why_no_scores:
            raise TypeError(self._why_no_scores)
        return batch._tensor(self._scores(batch._rows.values))

    def _scores(self, activations: Values) -> Values:
        return -activations

    def _binned(self, batch: ScoreBatch, rows: Rows) -> BinnedScores:
        return self._of_truth(self._scores_of(batch), rows.true_concepts().matrix(batch._rows))

    def _scores_of(self, batch: ScoreBatch) -> Values:
        return self._custom.scores(batch) if self._custom else self._scores(batch._rows.values)

    @abstractmethod
    def _of_truth(self, scores: Values, truth: Values) -> BinnedScores:
        """Return the calibration scores, given each concept's."""

    def _why_infinite(self, scores: SortedScores, level: Level, names: Names) -> str:
        return f"concept sets are full: {level.too_few_rows(self._n_rows(scores))}"

    def _n_rows(self, scores: SortedScores) -> int:
        return len(scores.values)

    def _predict(self, batch: ScoreBatch, thresholds: np.ndarray) -> tuple[Values, ...]:
        return (self._within(batch, thresholds),)

    def _within(self, batch: ScoreBatch, thresholds: np.ndarray) -> Values:
        """``thresholds`` broadcasts to ``(N, C)``."""
        if self._custom:
            return self._custom.within(batch, thresholds)
        values = batch._rows.values
        thresholds = to_device_of(thresholds, values)
        if thresholds.itemsize != values.itemsize:  # a tie must survive the rounding to float32
            sizes = converted(namespace(values).amax(abs(values), 1)[:, None], np.float64)
            thresholds = converted(thresholds, np.float64) + _SINGLE_ROUNDING * sizes
        return self._is_at_most(values, thresholds)

    def _is_at_most(self, activations: Values, thresholds: Values) -> Values:
        return activations >= -thresholds

    def _tallies(self, batch: ScoreBatch, thresholds: np.ndarray, rows: Rows) -> metrics.Tallies:
        sets = to_numpy(self._predict(batch, thresholds)[0])
        truth, known = rows.true_concepts().on_host(batch._rows)
        return metrics.tallies_of_sets(sets, truth, *self._hits(sets, truth), known)

    def _hits(self, sets: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return what the rule guarantees about each row, and out of how many trials."""
        counts = np.asarray(truth.any(axis=1))
        return counts & ~(truth & ~sets).any(axis=1), counts

    def _graph(self, batch: GraphBatch, constants: Constants) -> tuple[torch.Tensor, ...]:
        if self._custom:
            scores = least_scores_of(self._custom, batch)
        else:
            scores = self._graph_scores(batch._rows.values, constants).double()
        return (~(scores > constants["thresholds"]),)

    def _graph_scores(self, activations: torch.Tensor, constants: Constants) -> torch.Tensor:
        return -activations


@dataclass(frozen=True)
class Recall(ConceptRule):
    """``"recall"``: on average, at least ``1 - alpha`` of a row's true concepts are in its set.

    This is conformal risk control (Angelopoulos et al. 2024). Rows with no true concept are left
    out of the calibration, and of the guarantee.
    """

    _name = "recall"

    def _of_truth(self, scores: Values, truth: Values) -> BinnedScores:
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

    def _thresholds(self, scores: SortedScores, level: Level) -> np.ndarray:
        bins = [(Fraction(1, size), scores.bin(size)) for size in scores.filled_bins()]
        return least_threshold(bins, level, scores.values.dtype)

    def _hits(self, sets: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        sizes = truth.sum(axis=1)
        return metrics.shares((sets & truth).sum(axis=1), sizes), sizes > 0


def least_threshold(
    bins: list[tuple[Fraction, np.ndarray]], level: Level, dtype: np.dtype
) -> np.ndarray:
    """Return, as ``(1,)``, the least score above which lies a loss that the level allows.

    Args:
        bins: sorted scores, after the loss that each of them stands for. A row's add up to 1.
    """
    n_rows = sum(loss * len(own) for loss, own in bins)
    allowed = level.allowed_loss(int(n_rows), is_binary=all(loss == 1 for loss, _ in bins))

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

    def _of_truth(self, scores: Values, truth: Values) -> BinnedScores:
        xp = namespace(scores)
        worst = to_numpy(xp.amax(xp.where(truth, scores, -np.inf), 1))
        return BinnedScores.one_per_row(worst).at(to_numpy(truth.any(axis=1)))


@dataclass(frozen=True)
class PerConcept(ConceptRule):
    """``"per_concept"``: each concept, when present, is in the set with probability ``1 - alpha``.

    Each has a threshold of its own. One with too few calibration rows is in every set.
    """

    _name, _has_one_threshold = "per_concept", False

    def _of_truth(self, scores: Values, truth: Values) -> BinnedScores:
        rows, concepts = map(to_numpy, namespace(truth).where(truth))
        return BinnedScores(to_numpy(scores[truth]), rows, concepts, truth.shape[1])

    def _why_infinite(self, scores: SortedScores, level: Level, names: Names) -> str:
        return scores.rare_bins(level, self._target, names, "are in every set")

    def _hits(self, sets: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (sets & truth).sum(axis=1), truth.sum(axis=1)


@dataclass(frozen=True)
class Exclusive(ConceptRule):
    """``"exclusive"``: for concepts that come in groups of alternatives, such as a wing's colours.

    Each group has a threshold of its own, on how far a concept lies behind the group's leading
    one. Where a group has a true concept, the set holds it (or all of them) with probability at
    least ``1 - alpha``. A concept that is alone in its group is treated as by ``"per_concept"``.

    Args:
        groups: for each concept, the name or number of its group. By default the columns of a
            table of words are the groups, and otherwise all concepts are in one.
    """

    _name = "exclusive"
    groups: Any = None

    def __post_init__(self) -> None:
        if self.groups is not None:
            if np.ndim(self.groups) != 1:
                raise TypeError(f"groups must list each concept's group, got {self.groups!r:.80}")
            groups = categories.labels(self.groups, "groups", len(self.groups), "concept")
            object.__setattr__(self, "groups", PerColumn.of(groups.tolist(), self.groups))

    @property
    def _has_one_threshold(self) -> bool:
        return len(set(self.groups or ())) <= 1

    def _check_names(self, names: Names, source: str) -> None:
        check_columns(entry_names(self.groups), names, "the rule's groups", source, may_rename=True)

    def _with_default_groups(self, groups: tuple[str, ...]) -> ConceptRule:
        return self._replaced(groups=groups) if self.groups is None else self

    def _codes(self, n_concepts: int) -> np.ndarray:
        if self.groups is not None and len(self.groups) != n_concepts:
            raise ValueError(
                f"the rule's groups name {len(self.groups)} concepts, but there are {n_concepts}"
            )
        return categories.group_codes(self.groups or [0] * n_concepts, n_concepts)

    def _alternatives(self, n_concepts: int) -> np.ndarray:
        return self._codes(n_concepts)

    def _members(self, like: Values) -> list[Values]:
        codes = self._codes(like.shape[1])
        return [to_device_of(np.flatnonzero(codes == g), like) for g in range(codes.max() + 1)]

    def _scores(self, activations: Values) -> Values:
        xp, lags = namespace(activations), -activations
        for members in self._members(activations):
            if len(members) > 1:
                lags[:, members] += xp.amax(activations[:, members], 1)[:, None]
        return lags

    def _of_truth(self, scores: Values, truth: Values) -> BinnedScores:
        xp, members = namespace(scores), self._members(scores)
        scores = xp.where(truth, scores, -np.inf)
        worst = to_numpy(xp.stack([xp.amax(scores[:, own], 1) for own in members], 1))
        rows, groups = to_numpy(xp.stack([truth[:, own].any(1) for own in members], 1)).nonzero()
        return BinnedScores(worst[rows, groups], rows, groups, len(members))

    def _why_infinite(self, scores: SortedScores, level: Level, names: Names) -> str:
        groups = tuple(map(str, dict.fromkeys(self.groups or ())))
        return scores.rare_bins(level, "groups of concepts", groups, "are in every set")

    def _by_column(self, thresholds: np.ndarray, width: int) -> dict[str, np.ndarray]:
        return {"concepts": thresholds[:, self._codes(width)]}

    def _predict(self, batch: ScoreBatch, thresholds: np.ndarray) -> tuple[Values, ...]:
        return (self._within(batch, thresholds[:, self._codes(batch._rows.values.shape[1])]),)

    def _is_at_most(self, activations: Values, thresholds: Values) -> Values:
        return self._scores(activations) <= thresholds

    def _hits(self, sets: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        trials, misses = (
            np.sum([table[:, own].any(axis=1) for own in self._members(sets)], axis=0)
            for table in (truth, truth & ~sets)
        )
        return trials - misses, trials

    def _constants(self, thresholds: np.ndarray) -> dict[str, np.ndarray]:
        """Groups are padded with repeats. A concept that is alone has the code after the last."""
        codes = self._codes(len(thresholds))
        sizes, groups = np.bincount(codes), self._members(thresholds[None])
        return {
            "thresholds": thresholds,
            "members": np.array([np.resize(own, sizes.max()) for own in groups]),
            "codes": np.where(sizes[codes] > 1, codes, len(sizes)),
        }

    def _graph_scores(self, activations: torch.Tensor, constants: Constants) -> torch.Tensor:
        leaders = activations[:, constants["members"]].amax(2)
        return torch.nn.functional.pad(leaders, (0, 1))[:, constants["codes"]] - activations
