"""The watch on a predictor's misses, through the scores of true labels."""

import sys
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from senn_fast._core.arrays import Array, flattened
from senn_fast._core.devices import to_numpy
from senn_fast._core.row_ids import check_same_rows
from senn_fast._inputs.activations import Activations, Batch
from senn_fast.conformal import _storage
from senn_fast.conformal._calibration import Calibration
from senn_fast.conformal._history import History
from senn_fast.conformal.calibrators._split import SplitCalibrator
from senn_fast.conformal.drift._activations import LEAST_ROWS
from senn_fast.conformal.drift._bag import Bag
from senn_fast.conformal.drift._martingales import Martingales


@dataclass(frozen=True, eq=False)
class MissWatch:
    """A martingale whose bag starts with the calibration's own scores.

    A set misses where the true label's score is high. Testing the miss rate against ``alpha``
    itself would ring falsely, since each calibration's rate is a little off it.

    Attributes:
        misses: the number of rows that have been missed.
    """

    calibration: Calibration
    alpha: float
    martingales: Martingales
    misses: History

    @classmethod
    def fit(
        cls, calibration: Calibration, alpha: float, level: float, rng: np.random.Generator
    ) -> Self:
        target = calibration.label_target()
        calibrator = target.calibrator
        assert isinstance(calibrator, SplitCalibrator)
        if not target.rule._guaranteed or calibrator.is_weighted:
            raise ValueError(
                "a monitor's predictor needs a conformal label rule and no weights, so that new "
                "rows' scores are exchangeable with its own. Or leave out predictor="
            )
        if calibrator.n_scores < LEAST_ROWS:
            raise ValueError(
                f"a monitor's predictor needs at least {LEAST_ROWS} labelled calibration rows, "
                f"and has {calibrator.n_scores}"
            )
        scores = rng.permutation(np.concatenate([x.values for x in calibrator.scores.values()]))
        for_edges, others = np.split(scores[:, None], [min(len(scores) // 4, 1000)])
        bag = Bag.empty(for_edges)
        bag, seed = bag.with_bins(bag.bins(others)), int(rng.integers(2**63))
        martingales = Martingales.start(bag, np.array([level]), [0], seed)
        return cls(replace(calibration, concepts=None), alpha, martingales, History.starting_at(0))

    def after(self, rows: Activations, labels: Array, groups: Array | None, backend: str) -> Self:
        calibration, target = self.calibration, self.calibration.label_target()
        given = calibration.groups_and_weights(calibration.check_input(rows), groups, None)
        labels, has_label = _filled(labels, rows)
        if len(has_label) == rows.n_rows and not has_label.any():
            return self
        truth = calibration.reading(labels).label_indices(labels, rows)
        head, thresholds = target.prepared(backend), target.calibrator.thresholds(self.alpha, given)
        scores, missed = np.empty(rows.n_rows), np.empty(rows.n_rows, bool)

        def score(batch: Batch) -> None:
            places = np.flatnonzero(has_label[batch.rows])
            if not len(places):
                return
            table = np.broadcast_to(thresholds.at(batch.rows), (len(batch.values), head.n_labels))
            positions = batch.rows.start + places
            own = truth[positions]
            scores[positions] = to_numpy(target.scores(head, batch.at(places), own))
            missed[positions] = scores[positions] > table[places, to_numpy(own)]

        head.for_each_batch(
            score, rows, target.passes(head, 1), "monitor", threaded=not target.custom
        )
        scores, missed = scores[has_label], missed[has_label]
        misses = self.misses.extended(self.misses.last + missed.cumsum()[:, None])
        return replace(self, martingales=self.martingales.after(scores[:, None]), misses=misses)

    def miss_rate(self, since: int = 0) -> float:
        """Return that of the labelled rows from about this one on."""
        rows, counts = self.misses.curve()
        before = np.interp(since, [0, *rows], [0, *counts[:, 0]])
        return float((self.misses.last[0] - before) / (self.misses.n_rows - since))

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        settings, arrays = _storage.parts(self.calibration, self.alpha)
        return settings, arrays | self.martingales.state("scores") | self.misses.state("misses")

    @classmethod
    def from_state(
        cls, settings: dict[str, Any], arrays: dict[str, np.ndarray], head: Any, label_rule: Any
    ) -> Self:
        calibration = _storage.from_parts(settings, arrays, head, label_rule=label_rule)
        martingales = Martingales.from_state(arrays, "scores")
        return cls(
            calibration, settings["alpha"], martingales, History.from_state(arrays, "misses")
        )


def are_given(labels: np.ndarray) -> np.ndarray:
    """Return which labels are not NaN, ``None`` or pandas' ``NA``."""
    if labels.dtype.kind == "f":
        return ~np.isnan(labels)
    if labels.dtype.kind != "O":
        return np.ones(len(labels), bool)
    missing = None, getattr(sys.modules.get("pandas"), "NA", None)
    # Only NaN differs from itself.
    return np.array([not any(x is y for y in missing) and x == x for x in labels], bool)


def _filled(labels: Array, rows: Activations) -> tuple[Array, np.ndarray]:
    """Return labels in which a missing one is a copy of another, and which are not missing.

    So an error about a label gives the number of its row among all.
    """
    # In a list of names, NumPy would turn NaN into one more.
    listed = np.array(labels, object) if isinstance(labels, list | tuple) else labels
    values = to_numpy(flattened(listed, "labels"))
    if values.ndim != 1 or (has_label := are_given(values)).all():
        return labels, np.ones(rows.n_rows, bool)
    check_same_rows(rows.kind, labels, "labels", is_truth=True)
    filled = np.where(has_label, values, values[has_label.argmax()])
    if filled.dtype.kind == "O" and not any(isinstance(x, str) for x in filled):
        filled = np.array(filled.tolist())
    return filled, has_label
