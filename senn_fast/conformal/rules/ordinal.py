"""Sets of grades, which are always one run."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from senn_fast._ball import Ball
from senn_fast._core.arrays import Array
from senn_fast._core.columns import Names
from senn_fast._core.devices import Values, namespace, positions, to_device_of
from senn_fast._core.lazy import torch
from senn_fast._heads import capture, capture_cumulative
from senn_fast._heads.base import BaseHead
from senn_fast._heads.cumulative import Cumulative
from senn_fast._inputs.activations import Batch
from senn_fast._inputs.tasks import ORDINAL, number_of_grades
from senn_fast._kernels.table import Backend
from senn_fast._search.base import Search
from senn_fast.conformal.rules.auto import Auto
from senn_fast.conformal.rules.base import Constants
from senn_fast.conformal.rules.batch import GraphBatch, ScoreBatch
from senn_fast.conformal.rules.softmax import NonEmptyLAC
from senn_fast.conformal.rules.wrapping import WrappingRule


@dataclass(frozen=True)
class Ordinal(WrappingRule):
    """A grade's score is the least threshold at which the inner rule's set reaches round it.

    That is the larger of the lowest score at or below it, and the lowest at or above it.

    Attributes:
        n_grades: how many the labels or their names show.
        cumulative: how the head is read, if it has cumulative logits.
    """

    _task = ORDINAL
    n_grades: int | None = None
    cumulative: Cumulative | None = None

    def __post_init__(self) -> None:
        self.rule._check_conformal("its sets cannot be made runs of grades")
        super().__post_init__()
        vars(self)["_leader_scores_0"] = self.rule._leader_scores_0

    @property
    def _witness_search(self) -> Search | None:
        """A grade that fills a hole has no witness within the threshold."""
        return None

    def _saved(self) -> dict[str, Any]:
        return {"ordinal": {"cumulative": self.cumulative}}

    def _for_labels(self, labels: Array | None, names: Names) -> Self:
        return replace(self, n_grades=number_of_grades(labels, names))

    def _captured(self, head: Any, sample: Batch) -> BaseHead:
        captured = capture(head, sample)
        if captured.classes and isinstance(captured.classes[0], str):
            raise ValueError(
                f"the head's classes_ are words, {list(captured.classes)!r:.100}, which it sorts "
                "by spelling and not by grade. Fit it on numbers, and name them by label_names="
            )
        if self.cumulative or 2 < captured.n_outputs + 1 == self.n_grades:
            return capture_cumulative(head, captured, sample, self.cumulative)
        return captured

    def _resolved(self, head: BaseHead, ball: Ball, backend: Backend) -> Self:
        """Grades are few, and lie along one line. There the softmax beats the radius."""
        rule = NonEmptyLAC() if self.rule == Auto() and ball == Ball() else self.rule
        return replace(self, rule=rule._resolved(head, ball, backend), cumulative=head.cumulative)

    def _scores(self, batch: ScoreBatch, labels: Values | None) -> Values:
        scores = self.rule._scores(batch, None)
        from_below, from_above = _lowest_so_far(scores), _lowest_so_far(scores, is_reversed=True)
        scores = namespace(scores).maximum(from_below, from_above)
        return scores if labels is None else scores[positions(scores), to_device_of(labels, scores)]

    def _within(self, batch: ScoreBatch, thresholds: np.ndarray) -> Values:
        """Where each grade has a threshold of its own, the holes that remain are filled."""
        if thresholds.shape[1] == 1:
            return _filled(self.rule._within(batch, thresholds))
        scores = self._scores(batch, None)
        return _filled(scores <= to_device_of(thresholds, scores))

    def _to_additive_scale(self, scores: np.ndarray) -> np.ndarray:
        return self.rule._to_additive_scale(scores)

    def _from_additive_scale(self, thresholds: np.ndarray) -> np.ndarray:
        return self.rule._from_additive_scale(thresholds)

    def _graph(self, batch: GraphBatch, constants: Constants) -> tuple[torch.Tensor, ...]:
        if batch._sets_by_op:
            return super()._graph(batch, constants)
        return (_filled(super()._graph(batch, constants)[0]),)

    def _least_scores(self, batch: GraphBatch, constants: Constants) -> torch.Tensor:
        scores = self.rule._least_scores(batch, constants)
        return _lowest_so_far(scores).maximum(_lowest_so_far(scores, is_reversed=True))


def _lowest_so_far(scores: Values, *, is_reversed: bool = False) -> Values:
    """Grades are few, and ONNX has no running minimum."""
    xp, step = namespace(scores), -1 if is_reversed else 1
    columns = [scores[:, grade] for grade in range(scores.shape[1])][::step]
    for place in range(1, len(columns)):
        columns[place] = xp.minimum(columns[place], columns[place - 1])
    return xp.stack(columns[::step], 1)


def _filled(sets: Values) -> Values:
    so_far = (sets * 1).cumsum(1)
    return (so_far > 0) & ((so_far < so_far[:, -1:]) | sets)
