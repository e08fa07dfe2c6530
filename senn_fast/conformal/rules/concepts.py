"""The ways to build a concept set. In each, a lower score is a more plausible concept."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from senn_fast._core.columns import Names
from senn_fast._core.devices import Values, converted, namespace, to_device_of, to_numpy
from senn_fast._core.lazy import torch
from senn_fast._core.sparse import CompressedRows, cells_of, values_at
from senn_fast._inputs.schema import Rows
from senn_fast._inputs.targets import Concepts
from senn_fast.conformal import metrics
from senn_fast.conformal.calibrators.binned_scores import BinnedScores
from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.calibrators.risk_control import least_threshold
from senn_fast.conformal.calibrators.sorted_scores import SortedScores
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
        return scores.size

    def _predict(self, batch: ScoreBatch, thresholds: np.ndarray) -> tuple[Values, ...]:
        return (self._within(batch, thresholds),)

    def _within(self, batch: ScoreBatch, thresholds: np.ndarray) -> Values:
        """``thresholds`` broadcasts to ``(N, C)``."""
        if self._custom:
            return self._custom.within(batch, thresholds)
        values = batch._rows.values
        if isinstance(values, CompressedRows):
            if thresholds.itemsize == values.itemsize:
                return _entries_within(values, thresholds)
            values = values[:]
        thresholds = to_device_of(thresholds, values)
        if thresholds.itemsize != values.itemsize:  # a tie must survive the rounding to float32
            sizes = converted(namespace(values).amax(abs(values), 1)[:, None], np.float64)
            thresholds = converted(thresholds, np.float64) + _SINGLE_ROUNDING * sizes
        return self._is_at_most(values, thresholds)

    def _is_at_most(self, activations: Values, thresholds: Values) -> Values:
        return activations >= -thresholds

    def _tallies(self, batch: ScoreBatch, thresholds: np.ndarray, rows: Rows) -> metrics.RowTallies:
        sets = to_numpy(self._predict(batch, thresholds)[0])
        truth, known = rows.true_concepts().on_host(batch._rows)
        truths = metrics.Truths.of(sets, *cells_of(truth))
        return metrics.tallies_of_sets(sets, truths, *self._hits(truths), known)

    def _hits(self, truths: metrics.Truths) -> tuple[np.ndarray, np.ndarray]:
        """Return what the rule guarantees about each row, and out of how many trials."""
        n_true = truths.n_true
        return (n_true > 0) & (truths.n_held == n_true), n_true > 0

    def _graph(self, batch: GraphBatch, constants: Constants) -> tuple[torch.Tensor, ...]:
        if self._custom:
            scores = least_scores_of(self._custom, batch)
        else:
            scores = self._graph_scores(batch._rows.values, constants)
        name = "thresholds" if scores.dtype == torch.float64 else "singles"
        return (~(scores > constants[name]),)

    def _constants(self, thresholds: np.ndarray) -> dict[str, np.ndarray]:
        """A float32 score is above a threshold just if it is above that rounded down to float32."""
        nearest: np.ndarray = converted(thresholds, np.float32)
        singles = np.where(nearest > thresholds, np.nextafter(nearest, -np.inf), nearest)
        return {"thresholds": thresholds, "singles": singles}

    def _graph_scores(self, activations: torch.Tensor, constants: Constants) -> torch.Tensor:
        return -activations


def _entries_within(values: CompressedRows, thresholds: np.ndarray) -> np.ndarray:
    sets = np.empty(values.shape, bool)
    sets[:] = thresholds >= 0
    if thresholds.size > 1:
        thresholds = np.broadcast_to(thresholds, values.shape)[values.rows, values.columns]
    sets.reshape(-1)[values.places] = values.entries >= -thresholds.ravel()
    return sets


def true_scores(scores: Values, truth: Values) -> BinnedScores:
    """Return, on the host, the scores of the true concepts, each in its concept's bin."""
    rows, concepts = cells_of(truth)
    values = to_numpy(values_at(scores, rows, concepts))
    return BinnedScores(values, to_numpy(rows), to_numpy(concepts), truth.shape[1])


def worst_in_bins(scores: BinnedScores, n_rows: int) -> BinnedScores:
    """Return each row's highest score in each bin where it has any."""
    places = scores.rows * scores.n_bins + scores.bins
    worst = np.full(n_rows * scores.n_bins, -np.inf, scores.values.dtype)
    np.maximum.at(worst, places, scores.values)
    has_score = np.zeros(len(worst), bool)
    has_score[places] = True
    rows, bins = cells_of(has_score.reshape(n_rows, scores.n_bins))
    return BinnedScores(worst[has_score], rows, bins, scores.n_bins)


@dataclass(frozen=True)
class Recall(ConceptRule):
    """``"recall"``: on average, at least ``1 - alpha`` of a row's true concepts are in its set.

    This is conformal risk control (Angelopoulos et al. 2024). Rows with no true concept are left
    out of the calibration, and of the guarantee.
    """

    _name, _takes_sparse = "recall", True

    def _of_truth(self, scores: Values, truth: Values) -> BinnedScores:
        # Bin b holds the scores of rows with b true concepts: each is 1/b of its row.
        found = true_scores(scores, truth)
        return found.with_bins(np.bincount(found.rows)[found.rows], truth.shape[1] + 1)

    def _sorted(self, scores: BinnedScores, weights: np.ndarray | None) -> SortedScores:
        if weights is None:  # counts keep the threshold exact
            return SortedScores.of(scores, None)
        return SortedScores.of(BinnedScores.one_per_row(scores.values), weights / scores.bins)

    def _n_rows(self, scores: SortedScores) -> int:
        counts = self._counts_by_size(scores)
        return int((counts[1:] // np.arange(1, len(counts))).sum())

    def _counts_by_size(self, scores: SortedScores) -> np.ndarray:
        """Return the number of scores in each of the bins of ``_of_truth``."""
        return scores.sizes()

    def _thresholds(self, scores: SortedScores, level: Level) -> np.ndarray:
        sizes = self._counts_by_size(scores).nonzero()[0].tolist()
        whole = math.lcm(*sizes)
        losses = np.zeros(scores.n_bins, np.int64 if whole * scores.size < 2**63 else object)
        losses[sizes] = [whole // size for size in sizes]
        return least_threshold(scores, losses, whole, level)

    def _hits(self, truths: metrics.Truths) -> tuple[np.ndarray, np.ndarray]:
        n_true = truths.n_true
        return metrics.shares(truths.n_held, n_true), n_true > 0


@dataclass(frozen=True)
class Joint(ConceptRule):
    """``"joint"``: with probability at least ``1 - alpha``, all true concepts are in the set.

    Rows with no true concept are left out of the calibration, and of the guarantee.
    """

    _name, _takes_sparse = "joint", True

    def _of_truth(self, scores: Values, truth: Values) -> BinnedScores:
        found = true_scores(scores, truth)
        return worst_in_bins(found.with_bins(np.zeros_like(found.bins), 1), len(scores))


@dataclass(frozen=True)
class PerConcept(ConceptRule):
    """``"per_concept"``: each concept, when present, is in the set with probability ``1 - alpha``.

    Each has a threshold of its own. One with too few calibration rows is in every set.
    """

    _name, _has_one_threshold, _takes_sparse = "per_concept", False, True

    def _of_truth(self, scores: Values, truth: Values) -> BinnedScores:
        return true_scores(scores, truth)

    def _covered_apart(self, width: int) -> Sequence[int]:
        return range(width)

    def _why_infinite(self, scores: SortedScores, level: Level, names: Names) -> str:
        return scores.rare_bins(level, self._target, names, "are in every set")

    def _hits(self, truths: metrics.Truths) -> tuple[np.ndarray, np.ndarray]:
        return truths.n_held, truths.n_true
