"""Concept sets with three answers: present, absent and unsure."""

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from senn_fast._core.columns import Names
from senn_fast._core.devices import Values, to_numpy
from senn_fast._inputs.schema import Rows
from senn_fast.conformal import metrics
from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.calibrators.sorted_scores import BinnedScores, SortedScores
from senn_fast.conformal.rules.base import Output
from senn_fast.conformal.rules.batch import ScoreBatch
from senn_fast.conformal.rules.concepts import Recall, least_threshold

_PARTS = 720
"""A row's loss is rounded up to so many parts of 1, so that whole numbers count it."""

_COARSE = _PARTS // 12
"""Above a half it is rounded up to twelfths, which keeps few scores for each row."""


@dataclass(frozen=True)
class ThreeWay(Recall):
    """``"three_way"``: the sets of ``"recall"``, and within them ``sets.present``.

    On average, at most ``alpha`` of the concepts that ``present`` lists for a row are false; an
    empty list counts as 0. That share can fall as a list grows, so conformal risk control is
    applied to its running maximum. Concepts in ``sets.concepts`` but not in ``present`` are unsure.
    """

    _name, _outputs = "three_way", (Output("concepts", "set"), Output("present", "set"))
    _has_one_threshold = False

    # The bins of Recall come first. Bin k after them holds the negated scores at which a row's
    # loss rises by k + 1 parts; with weights, one bin holds them all. A last rise at -inf brings
    # every row to a loss of 1. Thresholds have two columns: that of Recall, and the negated score
    # above which a concept is present.

    def _binned(self, batch: ScoreBatch, rows: Rows) -> BinnedScores:
        scores = to_numpy(self._scores_of(batch))
        truth, known = rows.true_concepts().on_host(batch._rows)
        if known is not None:
            scores = np.where(known, scores, np.inf)
        recall = self._of_truth(scores, truth)
        values, places, rises = _rises_of_loss(scores, truth)
        own = -values, places, recall.n_bins + rises - 1
        joined = (np.concatenate(both) for both in zip(recall[:3], own, strict=True))
        return BinnedScores._make([*joined, recall.n_bins + _PARTS])

    def _sorted(self, scores: BinnedScores, weights: np.ndarray | None) -> SortedScores:
        if weights is None:
            return SortedScores.of(scores, None)
        rises = scores.bins - (scores.n_bins - _PARTS) + 1
        shares = np.where(rises > 0, rises / _PARTS, 1 / scores.bins)
        two_bins = scores._replace(bins=(rises > 0).astype(np.int64), n_bins=2)
        return SortedScores.of(two_bins, weights * shares)

    def _n_rows(self, scores: SortedScores) -> int:
        return super()._n_rows(_of_recall(scores) if scores.n_bins > _PARTS else scores)

    def _thresholds(self, scores: SortedScores, level: Level) -> np.ndarray:
        recall = super()._thresholds(_of_recall(scores), level)
        first = scores.n_bins - _PARTS
        filled = (bin_ for bin_ in scores.filled_bins() if bin_ >= first)
        bins = [(Fraction(bin_ - first + 1, _PARTS), scores.bin(bin_)) for bin_ in filled]
        return np.append(recall, least_threshold(bins, level, recall.dtype))

    @property
    def _rates(self) -> tuple[str, ...]:
        return "concepts", "present"

    def _by_column(self, thresholds: np.ndarray, width: int) -> dict[str, np.ndarray]:
        below = np.nextafter(-thresholds[:, 1:], -np.inf, dtype=thresholds.dtype)
        return {"concepts": thresholds[:, :1], "present": np.minimum(thresholds[:, :1], below)}

    def _predict(self, batch: ScoreBatch, thresholds: np.ndarray) -> tuple[Values, ...]:
        return tuple(self._within(batch, x) for x in self._by_column(thresholds, 0).values())

    def _tallies(self, batch: ScoreBatch, thresholds: np.ndarray, rows: Rows) -> metrics.Tallies:
        sets, present = map(to_numpy, self._predict(batch, thresholds))
        truth, known = rows.true_concepts().on_host(batch._rows)
        listed = present if known is None else present & known
        n_listed, n_true = listed.sum(axis=1), (listed & truth).sum(axis=1)
        return metrics.tallies_of_sets(sets, truth, *self._hits(sets, truth), known) | {
            "listed": n_listed,
            "listed_true": n_true,
            "false_share": metrics.shares(n_listed - n_true, n_listed),
            "unsure": (sets & ~present).sum(axis=1),
        }

    def _metrics(self, totals: metrics.Tallies, names: Names) -> Any:
        if (figures := super()._metrics(totals, names)) is None:
            return None
        n_rows, n_listed = int(totals["rows"]), int(totals["listed"])
        return replace(
            figures,
            precision=int(totals["listed_true"]) / n_listed if n_listed else None,
            false_discovery_rate=float(totals["false_share"]) / n_rows,
            unsure_rate=int(totals["unsure"]) / (n_rows * len(totals["class_rows"])),
        )


def _of_recall(scores: SortedScores) -> SortedScores:
    offsets = scores.offsets[:-_PARTS]
    return SortedScores(scores.values[: offsets[-1]], offsets)


def _rises_of_loss(scores: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the score, the row and the size of each rise of the rows' running maximum loss."""
    order = np.argsort(scores, axis=1, kind="stable")
    n_false = (~np.take_along_axis(truth, order, 1)).cumsum(1)
    losses = -(-_PARTS * n_false // np.arange(1, scores.shape[1] + 1))
    losses = np.where(2 * losses > _PARTS, -(-losses // _COARSE) * _COARSE, losses)
    rises = np.diff(np.maximum.accumulate(losses, 1), prepend=0, append=_PARTS)
    rows, places = rises.nonzero()
    ordered = np.pad(np.take_along_axis(scores, order, 1), ((0, 0), (0, 1)), constant_values=np.inf)
    return ordered[rows, places], rows, rises[rows, places]
