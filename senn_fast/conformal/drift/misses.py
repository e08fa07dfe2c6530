"""The watch on a predictor's misses."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from senn_fast._core.arrays import Array, flattened
from senn_fast._core.devices import Values, to_numpy
from senn_fast._core.row_ids import check_same_rows
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._inputs.schema import Rows, Truth
from senn_fast._inputs.targets import are_given
from senn_fast.conformal import storage
from senn_fast.conformal.calibration import Calibration
from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.drift.activations import LEAST_ROWS
from senn_fast.conformal.drift.bag import Bag
from senn_fast.conformal.drift.martingales import Martingales
from senn_fast.conformal.history import History
from senn_fast.conformal.interactive import simulation
from senn_fast.conformal.interactive import storage as dialogue_storage
from senn_fast.conformal.interactive.calibration import InteractiveCalibration

_WHAT_MISSED = {
    storage.SETS: "The label sets missed",
    storage.ONLINE: "The label sets, as they stood at fit, missed",
    storage.DIALOGUES: "The dialogues missed",
    storage.GATE: "A wrong label was accepted in",
}


@dataclass(frozen=True, eq=False)
class MissWatch:
    """A martingale whose bag starts with the calibration's own scores.

    A set misses where the true label's score is high. Testing the miss rate against ``alpha``
    itself would ring falsely, since each calibration's rate is a little off it.

    A dialogue's score takes answers that a new row is never asked for, and a row with several
    labels has several scores. So there it bets on the misses themselves, against a rate that the
    calibration's is almost surely below. A row that misses a share counts with that probability.

    Attributes:
        kind: that of the predictor's file.
        misses: the number of rows that have been missed.
    """

    kind: str
    calibration: Calibration
    dialogues: InteractiveCalibration | None
    level: Level
    martingales: Martingales
    misses: History

    @classmethod
    def fit(
        cls,
        kind: str,
        calibration: Calibration,
        dialogues: InteractiveCalibration | None,
        level: Level,
        false_alarm: float,
        rng: np.random.Generator,
    ) -> Self:
        if not calibration.label_scorer().rule._guaranteed or calibration.schema.has_weights:
            raise ValueError(
                "a monitor's predictor needs a conformal label rule and no weights, so that new "
                "rows' scores are exchangeable with its own. Or leave out predictor="
            )
        scores = calibration.targets["labels"].calibrator.exchangeable_scores()
        if len(scores) < LEAST_ROWS:
            raise ValueError(
                f"a monitor's predictor needs at least {LEAST_ROWS} labelled calibration rows, "
                f"and has {len(scores)}"
            )
        if dialogues or not calibration.label_scorer().rule._has_one_score:
            rate = _highest_miss_rate(calibration, level, false_alarm / 2)
            martingales = Martingales.on_events(rate, false_alarm / 2, int(rng.integers(2**63)))
        else:
            scores = rng.permutation(scores)[:, None]
            for_edges, others = np.split(scores, [min(len(scores) // 4, 1000)])
            bag = Bag.empty(for_edges)
            bag, seed = bag.with_bins(bag.bins(others)), int(rng.integers(2**63))
            martingales = Martingales.start(bag, np.array([false_alarm]), [0], seed)
        of_labels = replace(calibration, targets={"labels": calibration.targets["labels"]})
        return cls(kind, of_labels, dialogues, level, martingales, History.starting_at(0))

    def after(
        self,
        activations: Activations,
        labels: Array,
        concepts: Array | None,
        groups: Any,
        backend: str,
    ) -> Self:
        if (concepts is None) == bool(self.dialogues):
            raise ValueError(
                "concepts= are a dialogue's answers. Pass them with the labels if, and only if, "
                "the monitor's predictor is an InteractivePredictor"
            )
        schema = self.calibration.schema
        labels, has_label = _filled(labels, activations)
        if len(has_label) == activations.n_rows and not has_label.any():
            schema.read(activations, None, groups)
            return self
        rows = schema.read(
            activations, None, groups, None, Truth(concepts, labels), may_be_empty=True
        )
        if self.dialogues or not self.calibration.label_scorer().rule._has_one_score:
            shares = self._shares_missed(rows, backend)[has_label]
            shares = shares[~np.isnan(shares)]
            stream = np.random.PCG64(self.martingales.seed + 1).advance(self.martingales.n_rows)
            scores = missed = np.random.Generator(stream).random(len(shares)) < shares
        else:
            scores, missed = self._of_scores(rows, has_label, backend)
        misses = self.misses.extended(self.misses.last + missed.cumsum()[:, None])
        return replace(self, martingales=self.martingales.after(scores[:, None]), misses=misses)

    def _of_scores(
        self, rows: Rows, has_label: np.ndarray, backend: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the labelled rows' scores, and whether each is above its threshold."""
        scorer, frozen = (
            self.calibration.label_scorer(backend),
            self.calibration.at(self.level, backend),
        )
        scorer.check()
        thresholds = frozen.thresholds["labels"].of(rows.strata)
        scores, missed = np.empty(len(has_label)), np.empty(len(has_label), bool)

        def score(batch: Batch) -> None:
            if not len(places := np.flatnonzero(has_label[batch.rows])):
                return
            shape, own = (len(batch.values), frozen.schema.n_labels), batch.rows.start + places
            labels = rows.labels_of(batch)[places]
            scores[own] = scorer.rule._watched_scores(scorer.batch(batch.at(places)), labels)
            columns = 0 if frozen.schema.has_label_table else to_numpy(labels)
            limits = np.broadcast_to(thresholds.at(batch.rows), shape)[places, columns]
            missed[own] = scores[own] > limits

        scorer.run(score, rows.activations, "monitor", n_scores=1)
        return scores[has_label], missed[has_label]

    def _shares_missed(self, rows: Rows, backend: str) -> np.ndarray:
        """Return the share of each row's truth that is missed, or NaN if none is known."""
        shares = np.empty(rows.activations.n_rows)

        def store(batch: Batch, hits: Values, trials: Values) -> None:
            with np.errstate(invalid="ignore"):
                shares[batch.rows] = 1 - to_numpy(hits) / to_numpy(trials)

        if self.dialogues:
            limits = self.dialogues.thresholds(self.level, rows)
            interviewer = self.dialogues.interviewer(backend, rows.activations.device, limits[1])

            def replay(batch: Batch) -> None:
                own = simulation.tallies(interviewer, batch, rows, *limits)
                store(batch, own["hits"][:, -1], own["trials"])

            interviewer.run(replay, rows.activations, "monitor")
            return shares
        scorer = self.calibration.label_scorer(backend)
        scorer.check()
        thresholds = self.calibration.at(self.level, backend).thresholds["labels"].of(rows.strata)

        def count(batch: Batch) -> None:
            own = scorer.rule._tallies(scorer.batch(batch), thresholds.at(batch.rows), rows)
            store(batch, own["hits"], own["trials"])

        scorer.run(count, rows.activations, "monitor")
        return shares

    def predicted_labels(self, rows: Activations, backend: str) -> np.ndarray:
        """Return the head's choices. Rows that have drifted may get NaN, and still get one."""
        head = self.calibration.label_scorer(backend).prepared
        predicted = np.empty(rows.n_rows, np.int64)

        def choose(batch: Batch) -> None:
            logits = head.distinct_logits(head.region(batch._replace(context=())), are_moves=True)
            predicted[batch.rows] = to_numpy(head.for_all_labels(logits, batch).argmax(1))

        head.for_each_batch(choose, rows, 1, "monitor")
        return predicted

    def miss_rate(self, since: int = 0) -> float:
        """Return that of the labelled rows from about this one on."""
        rows, counts = self.misses.curve()
        before = np.interp(since, [0, *rows], [0, *counts[:, 0]])
        return float((self.misses.last[0] - before) / (self.misses.n_rows - since))

    def summary(self) -> list[str]:
        if not (own := self.martingales).n_rows:
            return []
        name = "max_error" if self.kind == storage.GATE else "alpha"
        lines = [
            f"{_WHAT_MISSED[self.kind]} {self.miss_rate():.1%} of {own.n_rows} labelled rows, at "
            f"{name}={self.level.alpha}."
        ]
        if own.first_to_ring is not None:
            lines.append(
                f"Their scores rang the alarm at labelled row {own.alarm_rows[0]}. Since about "
                f"{own.change_rows[0]}, they missed {self.miss_rate(own.change_rows[0]):.1%}."
            )
        return lines

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        if self.dialogues:
            settings, arrays = dialogue_storage.parts(self.dialogues, self.level)
        else:
            settings, arrays = storage.parts(self.calibration, self.level)
        arrays |= self.martingales.state("scores") | self.misses.state("misses")
        return settings | {"kind": self.kind}, arrays

    @classmethod
    def from_file(cls, saved: storage.SavedFile, head: Any, rule: Any, policy: Any) -> Self:
        kind, dialogues = saved.settings["calibration"].get("kind", storage.SETS), None
        if kind == storage.DIALOGUES:
            dialogues, level = dialogue_storage.from_file(saved, head, rule, policy)
            calibration = dialogues.base
        else:
            calibration, level = saved.calibration(head, rule)
        martingales = Martingales.from_state(saved.arrays, "scores")
        misses = History.from_state(saved.arrays, "misses")
        return cls(kind, calibration, dialogues, level, martingales, misses)


def _highest_miss_rate(calibration: Calibration, level: Level, risk: float) -> float:
    """Return a rate that, but for this share of calibrations, no threshold's misses exceed."""
    ranks = calibration.targets["labels"].calibrator.ranks(level)
    if not ranks:
        raise ValueError(
            "with several labels a row, a monitor compares misses with the rate of a fixed "
            "calibration. Pass the predictor that the online one started from"
        )
    if calibration.schema.has_label_table:
        risk /= math.e  # Bentkus' bound, for rows that miss a share
    return max(level.alpha, *(1 - rank.coverage(risk / len(ranks)) for rank in ranks))


def _filled(labels: Array, rows: Activations) -> tuple[Array, np.ndarray]:
    """Return labels in which a missing one is a copy of another, and which are not missing.

    So an error about a label gives the number of its row among all.
    """
    # In a list of names, NumPy would turn NaN into one more.
    listed = np.array(labels, object) if isinstance(labels, list | tuple) else labels
    values = to_numpy(flattened(listed, "labels"))
    if values.ndim != 1 or (has_label := are_given(values)).all():
        return labels, np.ones(rows.n_rows, bool)
    check_same_rows(rows.kind, labels, "labels")
    filled = np.where(has_label, values, values[has_label.argmax()])
    if filled.dtype.kind == "O" and not any(isinstance(x, str) for x in filled):
        filled = np.array(filled.tolist())
    return filled, has_label
