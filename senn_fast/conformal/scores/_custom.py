"""Users' own scores: called with checks on what they return, and recognised when they come back."""

from __future__ import annotations

from collections.abc import Callable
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
from senn_fast._core.rows import RowError
from senn_fast._heads.base import BaseHead
from senn_fast._inputs.activations import Batch
from senn_fast._kernels.table import Backend
from senn_fast._search.base import Search
from senn_fast.conformal.scores._base import BuiltIn, LabelRule, Score, overrides
from senn_fast.conformal.scores._batch import ScoreBatch

_TOLERANCE = 1e-3
"""Leaves room for a backend's rounding, relative to the typical score."""


def is_custom(rule: Score) -> bool:
    """Whether a user's code computes its scores or its sets."""
    return not isinstance(rule, BuiltIn) or overrides(rule, "scores") or overrides(rule, "within")


@dataclass(frozen=True)
class CustomScore:
    """A user's rule, which is called as it is.

    Attributes:
        noun: ``"label"`` or ``"concept"``.
        probe_scores: its scores of a few made-up rows.
    """

    rule: Score
    noun: str
    probe_scores: np.ndarray | None = None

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

    def probed(self, probe: Batch, batch_of: Callable[[Batch], ScoreBatch]) -> Self:
        """Check on a few rows what the guarantee asks of a score, and keep their scores."""
        scores = to_numpy(self.scores(batch_of(probe)))
        if not self._agree(self.scores(batch_of(probe)), scores):
            raise ValueError(
                f"{self.name}.scores gives two answers for one input. Take any randomness from "
                "batch.uniform"
            )
        half = slice(0, (len(scores) + 1) // 2)
        fewer = Batch(probe.values[half], half, tuple(x[half] for x in probe.context))
        if not self._agree(self.scores(batch_of(fewer)), scores[half]):
            raise ValueError(
                f"{self.name}.scores of a row depend on the other rows of its batch, so no set "
                "built on them could keep its guarantee"
            )
        for threshold in np.quantile(scores, [0.25, 0.5, 0.75], method="lower"):
            sets = to_numpy(self.within(batch_of(probe), np.array([[threshold]])))
            if not self._agree(sets * 1.0, (scores <= threshold) * 1.0):
                raise ValueError(
                    f"{self.name}.within(batch, thresholds) differs from scores(batch) <= "
                    f"thresholds, at a threshold of {threshold:g}"
                )
        return replace(self, probe_scores=scores)

    def check_same(self, probe: ScoreBatch, expected: np.ndarray | None = None) -> None:
        """Raise unless it still gives the probe's scores."""
        expected = self.probe_scores if expected is None else expected
        if expected is not None and not self._agree(self.scores(probe), expected):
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
    score: CustomScore

    @property
    def _search(self) -> Search | None:  # type: ignore[override]
        return getattr(self.score.rule, "_search", None)

    @property
    def _method(self) -> str:
        return getattr(self.score.rule, "_method", "auto")

    def _options(self) -> dict[str, Any]:
        return {"class": self.score.name}

    def _resolve_auto(self, head: BaseHead, ball: Ball, backend: Backend) -> Self:
        return self._changed(lambda rule: rule._resolve_auto(head, ball, backend))

    def _with_search(self, search: type[Search]) -> Self:
        return self._changed(lambda rule: rule._with_search(search))

    def _changed(self, change: Callable[[LabelRule], LabelRule]) -> Self:
        rule = self.score.rule
        changed = change(rule) if isinstance(rule, LabelRule) else rule
        return replace(self, score=replace(self.score, rule=changed))

    def _scores(self, batch: ScoreBatch, labels: Values | None) -> Values:
        scores = self.score.scores(batch)
        return scores if labels is None else scores[positions(scores), to_device_of(labels, scores)]

    def _within(self, batch: ScoreBatch, thresholds: np.ndarray) -> Values:
        return self.score.within(batch, thresholds)
