"""Intervals for concepts that are grades or measurements."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from senn_fast._core import options
from senn_fast._core.arrays import real_array
from senn_fast._core.columns import Names, PerColumn, check_columns, entry_names
from senn_fast._core.devices import (
    Values,
    converted,
    device_of,
    empty,
    namespace,
    to_device_of,
    to_numpy,
)
from senn_fast._core.lazy import torch
from senn_fast._inputs.grades import Grades
from senn_fast._inputs.schema import Rows
from senn_fast.conformal import metrics
from senn_fast.conformal.calibrators.binned_scores import BinnedScores, ScoreTable
from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.calibrators.sorted_scores import SortedScores
from senn_fast.conformal.rules.base import Constants, Output
from senn_fast.conformal.rules.batch import GraphBatch, ScoreBatch
from senn_fast.conformal.rules.concepts import ConceptRule

_ROOM_FOR_ROUNDING = 1 + 4 * np.finfo(np.float64).eps
"""A true value whose score ties with the threshold must stay inside."""


@dataclass(frozen=True)
class Interval(ConceptRule):
    """``"interval"``: for real-valued concepts, whose activations estimate them.

    Each of ``sets.intervals`` holds its concept's value with probability at least ``1 - alpha``.

    Args:
        joint: whether all of a row's intervals hold their values together, with that probability.
        scale: for each concept, the size of its errors, to which a joint interval's width is
            proportional. Take it from other rows than the calibration's. By default all are alike.
    """

    _name, _table, _outputs = "interval", Grades, (Output("intervals", "intervals"),)
    _why_no_scores = (
        "Interval scores a concept's true value, so it has no scores to call or override"
    )
    joint: bool = False
    scale: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "joint", options.flag(self.joint, "joint"))
        if self.scale is not None:
            scale = real_array(self.scale, "scale").astype(np.float64)
            if scale.ndim != 1 or not ((scale >= 1e-30) & (scale <= 1e30)).all():
                raise ValueError(
                    f"scale must have each concept's, from 1e-30 to 1e30, got {scale!r:.80}"
                )
            object.__setattr__(self, "scale", PerColumn.of(scale.tolist(), self.scale))

    @property
    def _has_one_threshold(self) -> bool:
        return self.joint

    def _covered_apart(self, width: int) -> Sequence[int]:
        return () if self.joint else range(width)

    def _check_names(self, names: Names, source: str) -> None:
        check_columns(entry_names(self.scale), names, "the rule's scale", source, may_rename=True)

    def _scales(self, n_concepts: int) -> np.ndarray:
        if self.scale is not None and len(self.scale) != n_concepts:
            raise ValueError(
                f"the rule's scale has {len(self.scale)} concepts, but there are {n_concepts}"
            )
        return np.array(self.scale) if self.scale else np.ones(n_concepts)

    def _scores(self, activations: Values) -> Values:
        return activations  # which are scored once the truth is known

    def _of_truth(self, scores: Values, truth: Values) -> BinnedScores:
        """``truth`` is float64, with NaN where it is unknown."""
        errors = to_numpy(truth) - to_numpy(scores)
        np.abs(errors, out=errors)
        if self.scale is not None:
            errors /= self._scales(truth.shape[1])
        by_bin = np.fmax.reduce(errors, 1)[None] if self.joint else errors.T
        table = ScoreTable(by_bin)
        return table.at(~np.isnan(table.values)) if np.isnan(by_bin.max(initial=0)) else table

    def _why_infinite(self, scores: SortedScores, level: Level, names: Names) -> str:
        if self.joint:
            return f"concept intervals are infinite: {level.too_few_rows(scores.size)}"
        return scores.rare_bins(level, self._target, names, "have infinite intervals")

    def _by_column(self, thresholds: np.ndarray, width: int) -> dict[str, np.ndarray]:
        """Return the half widths."""
        return {self._target: thresholds * self._scales(width) * _ROOM_FOR_ROUNDING}

    def _predict(self, batch: ScoreBatch, thresholds: np.ndarray) -> tuple[Values, ...]:
        centres = converted(batch._rows.values, np.float64)
        half = to_device_of(self._by_column(thresholds, centres.shape[1])[self._target], centres)
        xp, ends = namespace(centres), empty((*centres.shape, 2), np.float64, device_of(centres))
        xp.subtract(centres, half, out=ends[..., 0])
        xp.add(centres, half, out=ends[..., 1])
        return (ends,)

    def _contains(self, batch: ScoreBatch, thresholds: np.ndarray, truth: Values) -> Values:
        (ends,) = self._predict(batch, thresholds)
        return ~((truth < ends[..., 0]) | (truth > ends[..., 1])).any(axis=1)

    def _tallies(self, batch: ScoreBatch, thresholds: np.ndarray, rows: Rows) -> metrics.RowTallies:
        """An interval's size is its width, averaged over concepts."""
        low, high = to_numpy(self._predict(batch, thresholds)[0]).transpose(2, 0, 1)
        truth, _ = rows.true_concepts().on_host(batch._rows)
        inside, known = (low <= truth) & (truth <= high), ~np.isnan(truth)
        hits, trials = inside.sum(axis=1), known.sum(axis=1)
        if self.joint:
            hits, trials = (hits == trials) & (trials > 0), trials > 0
        never, widths = np.zeros(len(truth), bool), high - low
        counts = {"hits": hits, "trials": trials, "empty": never, "exact": never}
        by_class = {"class_rows": known, "class_hits": inside}
        sizes = {"size": widths.mean(axis=1), "class_size": np.where(known, widths, 0)}
        return counts | by_class | sizes

    def _graph(self, batch: GraphBatch, constants: Constants) -> tuple[torch.Tensor, ...]:
        centres, half = batch._rows.values.double(), constants["thresholds"]
        return (torch.stack([centres - half, centres + half], 2),)
