"""Concept sets with three answers: present, absent and unsure."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from senn_fast._core.columns import Names
from senn_fast._core.devices import Values, to_numpy
from senn_fast._core.ordering import ascending
from senn_fast._core.sparse import cells_of
from senn_fast._inputs.schema import Rows
from senn_fast.conformal import metrics
from senn_fast.conformal.calibrators.binned_scores import BinnedScores
from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.calibrators.risk_control import least_threshold
from senn_fast.conformal.calibrators.sorted_scores import SortedScores
from senn_fast.conformal.rules.base import Output
from senn_fast.conformal.rules.batch import ScoreBatch
from senn_fast.conformal.rules.concepts import Recall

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
    _has_one_threshold = _takes_sparse = False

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
        own = BinnedScores(-values, places, recall.n_bins + rises - 1, recall.n_bins + _PARTS)
        return BinnedScores.joined([recall.with_bins(recall.bins, own.n_bins), own], [0, 0])

    def _sorted(self, scores: BinnedScores, weights: np.ndarray | None) -> SortedScores:
        if weights is None:
            return SortedScores.of(scores, None)
        rises = scores.bins - (scores.n_bins - _PARTS) + 1
        shares = np.where(rises > 0, rises / _PARTS, 1 / scores.bins)
        two_bins = scores.with_bins((rises > 0).astype(np.int64), 2)
        return SortedScores.of(two_bins, weights * shares)

    def _counts_by_size(self, scores: SortedScores) -> np.ndarray:
        return scores.sizes()[:-_PARTS] if scores.n_bins > _PARTS else scores.sizes()

    def _thresholds(self, scores: SortedScores, level: Level) -> np.ndarray:
        rises = np.maximum(np.arange(scores.n_bins) - (scores.n_bins - _PARTS) + 1, 0)
        present = least_threshold(scores, rises, _PARTS, level)
        return np.append(super()._thresholds(scores, level), present)

    @property
    def _rates(self) -> tuple[str, ...]:
        return "concepts", "present"

    def _by_column(self, thresholds: np.ndarray, width: int) -> dict[str, np.ndarray]:
        below = np.nextafter(-thresholds[:, 1:], -np.inf, dtype=thresholds.dtype)
        return {"concepts": thresholds[:, :1], "present": np.minimum(thresholds[:, :1], below)}

    def _predict(self, batch: ScoreBatch, thresholds: np.ndarray) -> tuple[Values, ...]:
        return tuple(self._within(batch, x) for x in self._by_column(thresholds, 0).values())

    def _tallies(self, batch: ScoreBatch, thresholds: np.ndarray, rows: Rows) -> metrics.RowTallies:
        sets, present = map(to_numpy, self._predict(batch, thresholds))
        truth, known = rows.true_concepts().on_host(batch._rows)
        listed = present if known is None else present & known
        n_listed, n_true = metrics.sizes_of(listed), metrics.sizes_of(listed & truth)
        truths = metrics.Truths.of(sets, *cells_of(truth))
        return metrics.tallies_of_sets(sets, truths, *self._hits(truths), known) | {
            "listed": n_listed,
            "listed_true": n_true,
            "false_share": metrics.shares(n_listed - n_true, n_listed),
            "unsure": metrics.sizes_of(sets & ~present),
        }

    def _metrics(self, totals: metrics.Tallies, names: Names, alphas: metrics.Alphas) -> Any:
        if (figures := super()._metrics(totals, names, alphas)) is None:
            return None
        n_rows, n_listed = int(totals["rows"]), int(totals["listed"])
        return replace(
            figures,
            precision=int(totals["listed_true"]) / n_listed if n_listed else None,
            false_discovery_rate=float(totals["false_share"]) / n_rows,
            unsure_rate=int(totals["unsure"]) / (n_rows * len(totals["class_rows"])),
        )


def _rises_of_loss(scores: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the score, the row and the size of each rise of the rows' running maximum loss."""
    # Once over eleven twelfths of a list are false, its loss is whole, and rises no more.
    n_listed = min(scores.shape[1], _PARTS // _COARSE * int(metrics.sizes_of(truth).max()) + 1)
    order = ascending(scores, n_listed).T + np.arange(len(scores)) * scores.shape[1]
    lengths = np.arange(1, n_listed + 1)[:, None]
    n_false = (~truth.ravel()[order]).cumsum(0)
    losses = np.ceil(_PARTS * n_false / lengths).astype(np.int16)
    losses = np.where(losses > _PARTS // 2, -(-losses // _COARSE) * _COARSE, losses)
    rises = np.diff(
        np.maximum.accumulate(losses), axis=0, prepend=np.int16(0), append=np.int16(_PARTS)
    )
    ordered = np.vstack([scores.ravel()[order], np.full(len(scores), np.inf, scores.dtype)])
    rows, places = cells_of(np.ascontiguousarray(rises.T != 0))
    cells = places * len(scores) + rows
    return ordered.ravel()[cells], rows, rises.ravel()[cells].astype(np.int64)
