"""Label sets and logits that no graph can compute, as torch custom ops.

An op takes tensors and plain values. So a scorer goes in as a hash of its settings, which is the
same in every process, and is looked up at each call.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from senn_fast._core.devices import Values, to_numpy
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._ops.compiled import custom_op, on_a_fresh_thread
from senn_fast.conformal.saved_scorers import key_of
from senn_fast.conformal.scorer import LabelScorer

_SCORERS: dict[str, LabelScorer] = {}
"""An exported program outlives its module, so these are kept."""


class HeadByOps(torch.nn.Module):
    """Computes just as ``predict`` does."""

    def __init__(self, scorer: LabelScorer) -> None:
        super().__init__()
        self._scorer, self.n_labels = scorer, scorer.head.n_labels
        self.key = f"{key_of(scorer)}:{scorer.backend_here()}"
        _SCORERS[self.key] = scorer

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        _SCORERS[self.key] = self._scorer

    def sets(self, rows: Batch, thresholds: Tensor) -> Tensor:
        return _label_sets(rows.values, list(rows.context), thresholds, self.key)

    def logits(self, rows: Batch) -> tuple[Tensor, Tensor]:
        """Return them in float64, and their rounding, which is none."""
        logits = _logits(rows.values, list(rows.context), self.n_labels, self.key)
        return logits, torch.zeros_like(logits[:, :1])


@custom_op("label_sets")
def _label_sets(activations: Tensor, context: list[Tensor], thresholds: Tensor, key: str) -> Tensor:
    scorer, limits = _scorer_of(key), to_numpy(thresholds)[None]
    limits = limits if scorer.is_by_label else limits[:, :1]

    def within(batch: Batch) -> Values:
        return scorer.rule._within(scorer.batch(batch), limits)

    return _by_batches(scorer, within, activations, context, bool)


@_label_sets.register_fake
def _(activations: Tensor, context: list[Tensor], thresholds: Tensor, key: str) -> Tensor:
    return activations.new_empty(activations.shape[0], thresholds.shape[0], dtype=torch.bool)


@custom_op("logits")
def _logits(activations: Tensor, context: list[Tensor], n_labels: int, key: str) -> Tensor:
    scorer = _scorer_of(key)
    return _by_batches(scorer, scorer.prepared.logits, activations, context, np.float64)


@_logits.register_fake
def _(activations: Tensor, context: list[Tensor], n_labels: int, key: str) -> Tensor:
    return activations.new_empty(activations.shape[0], n_labels, dtype=torch.float64)


def _scorer_of(key: str) -> LabelScorer:
    if key not in _SCORERS:
        raise ValueError(
            "this program's label sets come from a calibration that is not loaded. First call "
            "senn_fast.load(path).as_module()"
        )
    return _SCORERS[key]


def _by_batches(
    scorer: LabelScorer,
    compute: Callable[[Batch], Values],
    activations: Tensor,
    context: list[Tensor],
    dtype: Any,
) -> Tensor:
    def run() -> Tensor:
        rows = Activations(activations, tuple(context))
        table = rows.new(scorer.head.n_labels, dtype)

        def store(batch: Batch) -> None:
            table[batch.rows] = compute(batch)

        scorer.check()
        scorer.run(store, rows, "predict")
        return rows.kind.rows(table)

    backend, search = scorer.prepared.backend, scorer.rule._search
    if search and backend.is_threaded and backend.has(search.name) and not scorer.may_change:
        return run()  # in which torch does no work
    return on_a_fresh_thread(run, activations.device)
