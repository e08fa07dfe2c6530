"""Users' own scores: called with checks on what they return, and recognised when they come back."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from senn_fast._ball import Ball
from senn_fast._core.arrays import check_real, sliceable
from senn_fast._core.devices import (
    Values,
    converted,
    copy_of,
    namespace,
    of_same_dtype,
    positions,
    to_device_of,
    to_numpy,
)
from senn_fast._core.lazy import torch
from senn_fast._core.rows import RowError
from senn_fast._heads.base import BaseHead
from senn_fast._kernels.table import Backend
from senn_fast._search.base import Search
from senn_fast.conformal.rules.base import GRAPH_SLACK, Constants, LabelRule, Rule, Score, overrides
from senn_fast.conformal.rules.batch import GraphBatch, ScoreBatch

_TOLERANCE = 1e-3
"""Leaves room for a backend's rounding, relative to the typical score."""


def is_custom(rule: Score) -> bool:
    """Whether a user's code computes its scores or its sets."""
    return not isinstance(rule, Rule) or overrides(rule, "scores") or overrides(rule, "within")


@dataclass(frozen=True)
class CustomScore:
    """A user's rule, which is called as it is. ``noun`` is ``"label"`` or ``"concept"``."""

    rule: Score
    noun: str

    @property
    def name(self) -> str:
        return type(self.rule).__qualname__

    def scores(self, batch: ScoreBatch) -> Values:
        """Return checked float64 scores, on the batch's device."""
        scores = converted(self._table(self.rule.scores(batch), "scores", batch), np.float64)
        if namespace(scores).isnan(scores).any():
            row = batch._rows.rows.start + np.isnan(to_numpy(scores)).any(axis=1).argmax()
            raise RowError("activations", f"{self.name}.scores gives NaN in row ", row, "")
        return scores

    def within(self, batch: ScoreBatch, thresholds: Values) -> Values:
        thresholds = converted(to_device_of(thresholds, batch._rows.values), np.float64)
        if not overrides(self.rule, "within"):
            return self.scores(batch) <= thresholds
        sets = self._table(self.rule.within(batch, batch._tensor(thresholds)), "within", batch)
        if of_same_dtype(sets).dtype != bool:
            raise TypeError(f"{self.name}.within must return booleans, got dtype {sets.dtype}")
        return copy_of(sets)  # the rule may use its array again

    def tried_on(self, probe: ScoreBatch) -> np.ndarray:
        """Check on a few rows what the guarantee asks of a score, and return their scores."""
        scores = to_numpy(self.scores(probe._fresh()))
        if not self._agree(self.scores(probe._fresh()), scores):
            raise ValueError(
                f"{self.name}.scores gives two answers for one input. Take any randomness from "
                "batch.uniform"
            )
        half = slice(0, (len(scores) + 1) // 2)
        if not self._agree(self.scores(probe._fresh(half)), scores[half]):
            raise ValueError(
                f"{self.name}.scores of a row depend on the other rows of its batch, so no set "
                "built on them could keep its guarantee"
            )
        for threshold in np.quantile(scores, [0.25, 0.5, 0.75], method="lower"):
            sets = to_numpy(self.within(probe._fresh(), np.array([[threshold]])))
            if not self._agree(sets * 1.0, (scores <= threshold) * 1.0):
                raise ValueError(
                    f"{self.name}.within(batch, thresholds) differs from scores(batch) <= "
                    f"thresholds, at a threshold of {threshold:g}"
                )
        return scores

    def check_same(self, probe: ScoreBatch, expected: np.ndarray) -> None:
        """Raise unless it still gives the probe's scores."""
        if not self._agree(self.scores(probe), expected):
            raise ValueError(
                f"the {self.noun}_rule, a {self.name}, is not the one that was calibrated: its "
                "scores of the trial rows differ. Restore its settings, or calibrate again"
            )

    def _agree(self, scores: Values, expected: np.ndarray) -> bool:
        typical = np.median(np.append(np.abs(expected[np.isfinite(expected)]), 0))
        close = np.isclose(to_numpy(scores), expected, _TOLERANCE, _TOLERANCE * typical)
        # A search can take another turn on a rounding error.
        return bool(close.mean() >= (0.95 if getattr(self.rule, "_search", None) else 1))

    def _table(self, returned: Any, method: str, batch: ScoreBatch) -> Values:
        name, rows = f"{self.name}.{method}", batch._rows.values
        table = sliceable(returned, f"the result of {name}")
        shape = len(rows), batch._head.n_labels if self.noun == "label" else rows.shape[1]
        if tuple(table.shape) != shape:
            raise ValueError(
                f"{name} must return shape (rows, {self.noun}s), here {shape}, but returned "
                f"{tuple(table.shape)}"
            )
        check_real(of_same_dtype(table), f"the result of {name}")
        return to_device_of(table, rows)


@dataclass(frozen=True)
class CustomLabelRule(LabelRule):
    """A user's label score as a rule. If it subclasses one of ours, it keeps that one's search."""

    _name, _is_random = "custom", True
    _leader_scores_0 = True  # which a dialogue checks as it goes
    score: CustomScore

    def __post_init__(self) -> None:
        rule = self.score.rule
        # A subclass of one of our rules may call that rule, which no graph can follow.
        vars(self).update(_custom=self.score, _has_graph=not isinstance(rule, Rule))
        vars(self).update(_search=getattr(rule, "_search", None))

    @property
    def _method(self) -> str:
        return getattr(self.score.rule, "_method", "auto")

    @property
    def _witness_search(self) -> Search | None:
        return None if overrides(self.score.rule, "scores") else self._search

    @property
    def _radius_search(self) -> Search | None:
        return getattr(self.score.rule, "_radius_search", None)

    def _options(self) -> dict[str, Any]:
        return {"class": self.score.name}

    def _resolved(self, head: BaseHead, ball: Ball, backend: Backend) -> Self:
        rule = self.score.rule
        return (
            self._of(rule._resolved(head, ball, backend)) if isinstance(rule, LabelRule) else self
        )

    def _with_search(self, search: type[Search]) -> Self:
        rule = self.score.rule
        return self._of(rule._with_search(search)) if isinstance(rule, LabelRule) else self

    def _of(self, rule: Score) -> Self:
        return replace(self, score=replace(self.score, rule=rule))

    def _scores(self, batch: ScoreBatch, labels: Values | None) -> Values:
        scores = self.score.scores(batch)
        return scores if labels is None else scores[positions(scores), to_device_of(labels, scores)]

    def _within(self, batch: ScoreBatch, thresholds: np.ndarray) -> Values:
        return self.score.within(batch, thresholds)

    def _least_scores(self, batch: GraphBatch, constants: Constants) -> torch.Tensor:
        return least_scores_of(self.score, batch)


def least_scores_of(score: CustomScore, batch: Any) -> torch.Tensor:
    """Return a user's scores in a graph, less what its rounding may have added."""
    scores = score.rule.scores(batch).double()
    return (scores * (1 - GRAPH_SLACK)).minimum(scores * (1 + GRAPH_SLACK))
