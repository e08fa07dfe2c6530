"""The gap to the largest logit as a label score."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from senn_fast._core.devices import Values, positions, to_device_of
from senn_fast._core.lazy import torch
from senn_fast.conformal.rules.base import GRAPH_SLACK, Constants, LabelRule
from senn_fast.conformal.rules.batch import GraphBatch, ScoreBatch


@dataclass(frozen=True)
class LogitGap(LabelRule):
    """``"logit_gap"``: the largest logit less the label's. Sets are never empty."""

    _name, _leader_scores_0, _has_graph = "logit_gap", True, True
    _takes_sparse = True

    def _scores(self, batch: ScoreBatch, labels: Values | None) -> Values:
        logits = batch._head.logits(batch._rows)
        largest = largest_logits(logits)
        if labels is None:
            return largest[:, None] - logits
        return largest - logits[positions(logits), to_device_of(labels, logits)]

    def _within(self, batch: ScoreBatch, thresholds: np.ndarray) -> Values:
        scores = self._scores(batch, None)
        return scores <= to_device_of(thresholds, scores)

    def _least_scores(self, batch: GraphBatch, constants: Constants) -> torch.Tensor:
        gaps = batch.logits.amax(1, keepdim=True) - batch.logits
        return (1 - GRAPH_SLACK) * gaps.double() - batch._rounding


def largest_logits(logits: Values) -> Values:
    """Return each row's. NumPy's ``max`` of many short rows is slower."""
    if len(logits) == 1 and isinstance(logits, np.ndarray):
        return np.maximum.reduce(logits, 1)
    return logits[positions(logits), logits.argmax(axis=1)]
