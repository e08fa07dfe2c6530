"""Abstention as a rule: the head's label, and whether the row is confident enough to accept it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from senn_fast._core import tables
from senn_fast._core.columns import Names
from senn_fast._core.devices import Values, to_device_of, to_numpy
from senn_fast._core.lazy import torch
from senn_fast._inputs.schema import Rows
from senn_fast.conformal import metrics
from senn_fast.conformal.calibrators import learn_then_test
from senn_fast.conformal.calibrators.binned_scores import BinnedScores
from senn_fast.conformal.calibrators.learn_then_test import FIRST_LABEL, PILOT, RIGHT, WRONG
from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.calibrators.sorted_scores import SortedScores
from senn_fast.conformal.rules.base import GRAPH_SLACK, Constants, Output
from senn_fast.conformal.rules.batch import GraphBatch, ScoreBatch
from senn_fast.conformal.rules.wrapping import WrappingRule


@dataclass(frozen=True)
class GateClass:
    """The figures for the rows of one label.

    Attributes:
        miss_rate, interval: the share of them that are accepted as another label, which is what
            ``max_miss`` bounds, and its 95% Clopper-Pearson interval.
    """

    n_rows: int
    accepted_rate: float
    miss_rate: float
    interval: tuple[float, float]


@dataclass(frozen=True, repr=False)
class GateEvaluation:
    """What ``SelectivePredictor.evaluate`` returns. It prints as a table.

    Attributes:
        accepted_rate: the share of rows that are accepted.
        error, interval: the share of those whose label is wrong, and its 95% Clopper-Pearson
            interval. The share is ``None`` if no row is accepted.
        error_of_all: the share of all rows whose label is wrong.
        by_class: each true label's ``n_rows``, ``accepted_rate``, ``miss_rate`` and ``interval``.
        max_miss: the bound on the ``miss_rate`` of each label that has one.
        groups: an evaluation of each group's rows, if ``groups`` was given.
    """

    max_error: float
    confidence: float
    n_rows: int
    n_accepted: int
    accepted_rate: float
    error: float | None
    interval: tuple[float, float]
    error_of_all: float
    by_class: dict[str | int, GateClass]
    max_miss: metrics.Alphas
    groups: dict[str | int, GateEvaluation] | None = None

    def __repr__(self) -> str:
        return "\n\n".join(map(tables.as_text, [self._table(), self._worst_labels()]))

    def _repr_html_(self) -> str:
        return "".join(map(tables.as_html, [self._table(), self._worst_labels()]))

    def _worst_labels(self) -> tables.Table:
        title, worst = metrics.worst_of(self.by_class, lambda own: -own.miss_rate)
        lines = [(title, "rows", "accepted", "accepted as another")]
        for label, own in worst:
            missed = metrics.with_interval(own.miss_rate, own.interval)
            lines.append((str(label), str(own.n_rows), f"{own.accepted_rate:.3f}", missed))
        return lines

    def _table(self) -> tables.Table:
        titles = "rows", "accepted", "error of the accepted", "error of all"
        lines = [(f"max_error={self.max_error}", *titles)]
        for name, part in ({"all rows": self} | (self.groups or {})).items():
            error = "" if part.error is None else metrics.with_interval(part.error, part.interval)
            cells = str(part.n_rows), f"{part.accepted_rate:.3f}", error, f"{part.error_of_all:.3f}"
            lines.append((str(name), *cells))
        return lines


@dataclass(frozen=True)
class Gate(WrappingRule):
    """A row's confidence is the lowest score among the labels that the head does not choose.

    Attributes:
        by_probability: whether it is the log odds of the head's choice instead.
        label_values: what stands for each label in a result, if not its index.
        max_miss: pairs of a label's index, and the share of its rows that may be accepted wrongly.
    """

    _outputs = Output("label", "label"), Output("accepted", "flag")
    _is_pilot = np.empty(0, bool)
    by_probability: bool
    label_values: list[Any] | None = None
    max_miss: Sequence[tuple[int, float]] = ()

    def __post_init__(self) -> None:
        if not self.rule._guaranteed:
            raise ValueError(f"score={self.rule!r} cannot rank rows; use 'probability' or 'radius'")
        super().__post_init__()

    @property
    def _public(self) -> Any:
        return "probability" if self.by_probability else self.rule._public

    def _label_values(self) -> list[Any] | None:
        return self.label_values

    def _saved(self) -> dict[str, Any]:
        own = {"by_probability": self.by_probability, "label_values": self.label_values}
        return {"gate": own | ({"max_miss": self.max_miss} if self.max_miss else {})}

    def named_max_miss(self, names: Names) -> metrics.Alphas:
        return metrics.by_name(self.max_miss, names)

    def _check_takes_overlapping_groups(self) -> None:
        raise ValueError(
            "each group's threshold for abstaining is tested on that group's own rows, so groups "
            "cannot overlap; pass one for each row"
        )

    def _for_calibration(self, rows: Rows) -> Self:
        is_pilot = np.zeros(rows.activations.n_rows, bool)
        for _, members in rows.strata.split(slice(None)):
            places = np.arange(len(is_pilot))[members]
            is_pilot[places[learn_then_test.pilot_rows(len(places))]] = True
        return self._replaced(_is_pilot=is_pilot)

    def _binned(self, batch: ScoreBatch, rows: Rows) -> BinnedScores:
        logits = to_numpy(batch._head.logits(batch._rows))
        labels, confidences = (
            to_numpy(rows.labels_of(batch._rows)),
            self._confidences(batch, logits),
        )
        is_right = logits.argmax(1) == labels
        bins = np.where(self._is_pilot[batch._rows.rows], PILOT, np.where(is_right, RIGHT, WRONG))
        parts = [(confidences, np.arange(len(bins)), bins)]
        for bin_, (label, _) in enumerate(self.max_miss, FIRST_LABEL):
            own = np.flatnonzero(labels == label)
            if_wrong = np.where(is_right[own], -np.inf, confidences[own])
            parts.append((if_wrong, own, np.full(len(own), bin_)))
        values, places, bins = map(np.concatenate, zip(*parts, strict=True))
        return BinnedScores(values, places, bins, FIRST_LABEL + len(self.max_miss))

    def _confidences(self, batch: ScoreBatch, logits: np.ndarray) -> np.ndarray:
        if self.by_probability:
            return _log_odds(logits)
        scores = to_numpy(self.rule._scores_up_to(batch, None))
        return _of_others(scores, logits, np.inf).min(1).astype(np.float64)

    def _watched_scores(self, batch: ScoreBatch, labels: Values) -> np.ndarray:
        """A right row scores ``-inf``, and a wrong one its confidence."""
        logits = to_numpy(batch._head.logits(batch._rows))
        is_right = logits.argmax(1) == to_numpy(labels)
        return np.where(is_right, -np.inf, self._confidences(batch, logits))

    def _watched(self, scores: SortedScores) -> np.ndarray:
        return np.append(np.full(len(scores.bin(RIGHT)), -np.inf), scores.bin(WRONG))

    def _thresholds(self, scores: SortedScores, level: Level) -> np.ndarray:
        return np.array([learn_then_test.lowest_threshold(scores, level, dict(self.max_miss))])

    def _why_infinite(self, scores: SortedScores, level: Level, names: Names) -> str:
        return learn_then_test.summary(scores, level, self.named_max_miss(names))

    def _predict(self, batch: ScoreBatch, thresholds: np.ndarray) -> tuple[Values, ...]:
        logits = to_numpy(batch._head.logits(batch._rows))
        if self.by_probability:
            accepted = _log_odds(logits) > thresholds[:, 0]
        else:
            # Within a threshold of inf lies every label, and within -inf none.
            sets = to_numpy(self._within(batch, thresholds))
            accepted = _of_others(sets, logits, False).sum(1) == 0
        return tuple(to_device_of(x, batch._rows.values) for x in (logits.argmax(1), accepted))

    def _tallies(self, batch: ScoreBatch, thresholds: np.ndarray, rows: Rows) -> metrics.RowTallies:
        labels, accepted = map(to_numpy, self._predict(batch, thresholds))
        true = to_numpy(rows.labels_of(batch._rows))
        is_wrong = labels != true
        by_class = partial(
            metrics.ByClass, np.arange(len(true)), true, n_classes=batch._head.n_labels
        )
        return {
            "accepted": accepted,
            "missed": accepted & is_wrong,
            "wrong": is_wrong,
            "class_rows": by_class(np.ones_like(accepted)),
            "class_accepted": by_class(accepted),
            "class_missed": by_class(accepted & is_wrong),
        }

    def _metrics(self, totals: metrics.Tallies, names: Names, alphas: metrics.Alphas) -> Any:
        sums = metrics.seen_classes(totals, names, "class_rows", "class_accepted", "class_missed")
        by_class = {
            name: GateClass(
                int(n), taken / n, missed / n, metrics.clopper_pearson(missed, n - missed)
            )
            for name, (n, taken, missed) in sums.items()
        }
        return totals, by_class, self.named_max_miss(names)

    def _evaluation(
        self, level: Level, n_rows: int, figures: dict[str, Any], groups: dict[Any, Any] | None
    ) -> GateEvaluation:
        totals, by_class, max_miss = figures["labels"]
        n_accepted, n_missed, n_wrong = (int(totals[x]) for x in ("accepted", "missed", "wrong"))
        assert level.confidence is not None
        return GateEvaluation(
            max_error=level.alpha,
            confidence=level.confidence,
            n_rows=n_rows,
            n_accepted=n_accepted,
            accepted_rate=n_accepted / n_rows,
            error=n_missed / n_accepted if n_accepted else None,
            interval=metrics.clopper_pearson(n_missed, n_accepted - n_missed),
            error_of_all=n_wrong / n_rows,
            by_class=by_class,
            max_miss=max_miss,
            groups=groups,
        )

    def _constants(self, thresholds: np.ndarray) -> dict[str, np.ndarray]:
        constants = self.rule._constants(thresholds) | {"indices": np.arange(len(thresholds))}
        values = np.array(self.label_values or ())
        is_numeric = values.size and values.dtype.kind in "biuf"
        return constants | {"values": values if is_numeric else constants["indices"]}

    def _graph(self, batch: GraphBatch, constants: Constants) -> tuple[torch.Tensor, ...]:
        """A row that rounding could put on either side of the threshold is not accepted."""
        logits = batch.logits.double()
        labels = logits.argmax(1)
        is_chosen = labels[:, None] == constants["indices"]
        if self.by_probability:
            odds = logits.amax(1) - logits.masked_fill(is_chosen, -math.inf).logsumexp(1)
            least = odds - GRAPH_SLACK * odds.abs() - batch._rounding[:, 0]
            accepted = least > constants["thresholds"][0]
        else:
            accepted = ~(self.rule._graph(batch, constants)[0] & ~is_chosen).any(1)
        return constants["values"][labels], accepted & logits.isfinite().all(1)


def _of_others(table: np.ndarray, logits: np.ndarray, blank: float) -> np.ndarray:
    """Return a table of labels with ``blank`` in place of the head's choice."""
    others = table.copy()
    others[np.arange(len(others)), logits.argmax(1)] = blank
    return others


def _log_odds(logits: np.ndarray) -> np.ndarray:
    """Return those of the head's choice. Its probability would round to 1 in the best rows."""
    others = _of_others(logits.astype(np.float64), logits, -np.inf)
    second = others.max(1)
    return logits.max(1) - second - np.log(np.exp(others - second[:, None]).sum(1))
