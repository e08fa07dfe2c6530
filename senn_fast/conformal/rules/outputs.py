"""Regression, and several labels at once: a concept rule, on the head's outputs."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, cast

import numpy as np

from senn_fast._ball import Ball
from senn_fast._core.columns import Names
from senn_fast._core.devices import Values, to_numpy
from senn_fast._core.lazy import torch
from senn_fast._heads import capture_outputs
from senn_fast._heads.base import BaseHead
from senn_fast._inputs.activations import Batch
from senn_fast._inputs.schema import Rows
from senn_fast._inputs.targets import Concepts
from senn_fast._inputs.tasks import MULTILABEL, REGRESSION, UNKNOWN
from senn_fast._kernels.table import Backend
from senn_fast.conformal import metrics
from senn_fast.conformal.calibrators.binned_scores import BinnedScores
from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.calibrators.sorted_scores import SortedScores
from senn_fast.conformal.rules.base import Constants, LabelRule, Output
from senn_fast.conformal.rules.batch import GraphBatch, ScoreBatch
from senn_fast.conformal.rules.concepts import ConceptRule, PerConcept, Recall
from senn_fast.conformal.rules.interval import Interval


class _Truth(NamedTuple):
    """A batch's labels, as a concept rule reads true concepts."""

    values: np.ndarray
    known: np.ndarray | None = None

    def on_host(self, batch: Batch) -> tuple[np.ndarray, np.ndarray | None]:
        return self


@dataclass(frozen=True, repr=False)
class OutputRule(LabelRule):
    """Its labels are a table, with a column for each of the head's ``n_outputs``."""

    _has_graph, _takes_sparse, _scores_every_label = True, True, False
    n_outputs: int = 0

    @cached_property
    @abstractmethod
    def _inner(self) -> ConceptRule: ...

    @abstractmethod
    def _truth(self, labels: np.ndarray) -> _Truth: ...

    @abstractmethod
    def _focus(self, outputs: Values, n_asked: Values) -> Values:
        """Return the output that each row's next question should be about."""

    def __repr__(self) -> str:
        return repr(self._name)

    @property
    def _public(self) -> Any:
        return "auto"

    @property
    def _has_one_score(self) -> bool:
        return False

    def _captured(self, head: Any, sample: Batch) -> BaseHead:
        return capture_outputs(head, sample, self._task)

    def _resolved(self, head: BaseHead, ball: Ball, backend: Backend) -> Self:
        return replace(self, n_outputs=head.n_outputs)

    def _n_labels(self, head: BaseHead) -> int:
        return head.n_outputs

    def _of_logits(self, logits: Values) -> Values:
        """Return the outputs. A head gives a single one as the second of two logits."""
        return logits[:, -self.n_outputs :]

    def _outputs_of(self, batch: ScoreBatch) -> Values:
        return self._of_logits(batch._head.logits(batch._rows))

    def _binned(self, batch: ScoreBatch, rows: Rows) -> BinnedScores:
        return self._binned_at(self._outputs_of(batch), rows.labels_of(batch._rows))

    def _binned_at(self, outputs: Values, labels: np.ndarray) -> BinnedScores:
        scores = self._inner._scores(to_numpy(outputs))
        return self._inner._of_truth(scores, self._truth(labels).values)

    def _covered_apart(self, width: int) -> Sequence[int]:
        return self._inner._covered_apart(width)

    def _sorted(self, scores: BinnedScores, weights: np.ndarray | None) -> SortedScores:
        return self._inner._sorted(scores, weights)

    def _thresholds(self, scores: SortedScores, level: Level) -> np.ndarray:
        return self._inner._thresholds(scores, level)

    def _by_column(self, thresholds: np.ndarray, width: int) -> dict[str, np.ndarray]:
        return {self._target: self._inner._by_column(thresholds, width)[self._inner._target]}

    def _predict(self, batch: ScoreBatch, thresholds: np.ndarray) -> tuple[Values, ...]:
        return self._predict_at(self._outputs_of(batch), thresholds)

    def _predict_at(self, outputs: Values, thresholds: np.ndarray) -> tuple[Values, ...]:
        return self._inner._predict(_as_activations(outputs), thresholds)

    def _tallies(self, batch: ScoreBatch, thresholds: np.ndarray, rows: Rows) -> metrics.RowTallies:
        return self._tallies_at(self._outputs_of(batch), thresholds, rows.labels_of(batch._rows))

    def _tallies_at(
        self, outputs: Values, thresholds: np.ndarray, labels: np.ndarray
    ) -> metrics.RowTallies:
        truth = Rows(cast(Any, None), concepts=cast(Concepts, self._truth(labels)))
        return self._inner._tallies(_as_activations(outputs), thresholds, truth)

    def _scores(self, batch: ScoreBatch, labels: Values | None) -> Values:
        raise ValueError(
            f"a p-value ranks one label's score among those of one true label a row, which "
            f"task={self._task!r} does not have. Use predict with a list of alphas"
        )

    def _within(self, batch: ScoreBatch, thresholds: np.ndarray) -> Values:
        return self._predict(batch, thresholds)[0]


def _as_activations(outputs: Values) -> ScoreBatch:
    return ScoreBatch(Batch(outputs, slice(0, len(outputs)), ()), None, 0)


@dataclass(frozen=True, repr=False)
class MultiLabel(OutputRule):
    """It keeps the mean share of a row's true labels, or ``by_label`` each one's sensitivity."""

    _name = _task = MULTILABEL
    by_label: bool = False

    @cached_property
    def _inner(self) -> ConceptRule:
        return PerConcept() if self.by_label else Recall()

    def _truth(self, labels: np.ndarray) -> _Truth:
        return _Truth(labels == 1, labels != UNKNOWN)

    def _focus(self, outputs: Values, n_asked: Values) -> Values:
        """Take the least sure label. A row of probabilities is unsure at a half."""
        are_probabilities = ((outputs >= 0) & (outputs <= 1)).all(1)
        return abs(outputs - 0.5 * are_probabilities[:, None]).argmin(1)

    def _check_takes_overlapping_groups(self) -> None:
        if self.n_outputs > 1:
            raise ValueError(
                "where groups overlap, a row has one score, but for task='multilabel' it has one "
                "for each true label. Pass one group for each row"
            )

    def _why_infinite(self, scores: SortedScores, level: Level, names: Names) -> str:
        if self.by_label:
            return scores.rare_bins(level, self._target, names, "are in every set")
        return f"label sets are full: {level.too_few_rows(self._inner._n_rows(scores))}"

    def _ranked(self, scores: SortedScores) -> list[tuple[int, int]]:
        return super()._ranked(scores) if self.by_label else [(0, self._inner._n_rows(scores))]

    def _graph(self, batch: GraphBatch, constants: Constants) -> tuple[torch.Tensor, ...]:
        most = self._of_logits(batch.logits).double() + batch._rounding
        return (~(-most > constants["thresholds"]),)


@dataclass(frozen=True, repr=False)
class Regression(OutputRule):
    """Each output's interval is its prediction, plus and minus a quantile of its errors."""

    _name = _task = REGRESSION
    _outputs = (Output("label_intervals", "intervals"),)

    @cached_property
    def _inner(self) -> ConceptRule:
        return Interval()

    def _truth(self, labels: np.ndarray) -> _Truth:
        return _Truth(labels)

    def _focus(self, outputs: Values, n_asked: Values) -> Values:
        return n_asked % self.n_outputs

    @property
    def _has_one_score(self) -> bool:
        return self.n_outputs == 1

    def _watched_scores(self, batch: ScoreBatch, labels: Values) -> np.ndarray:
        return self._binned_at(self._outputs_of(batch), labels).values

    def _check_takes_overlapping_groups(self) -> None:
        if self.n_outputs > 1:
            raise ValueError(
                "where groups overlap, a row has one threshold, but this head has several outputs. "
                "Calibrate a predictor for each, or pass one group for each row"
            )

    def _from_additive_scale(self, thresholds: np.ndarray) -> np.ndarray:
        return np.maximum(thresholds, 0)

    def _why_infinite(self, scores: SortedScores, level: Level, names: Names) -> str:
        if self.n_outputs == 1:
            return f"intervals are infinite: {level.too_few_rows(len(scores.values))}"
        return scores.rare_bins(level, "outputs", names, "have infinite intervals")

    def _graph(self, batch: GraphBatch, constants: Constants) -> tuple[torch.Tensor, ...]:
        centres = self._of_logits(batch.logits).double()
        half = constants["thresholds"] + batch._rounding
        return (torch.stack([centres - half, centres + half], 2),)
