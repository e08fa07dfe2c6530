"""The prototype score: Algorithm 2 of Qian et al. (2024)."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from senn_fast._core.devices import Values, namespace, positions, to_device_of, to_numpy
from senn_fast._core.lazy import torch
from senn_fast._core.rows import RowError
from senn_fast._inputs.activations import Batch
from senn_fast._search.base import LabelPairs
from senn_fast._search.objective import MarginObjective, run_in_tiles
from senn_fast._search.prepared import PreparedHead, gradient_of
from senn_fast._search.region import Region
from senn_fast._search.self_check import Trial


def prototype_scores(
    head: PreparedHead, batch: Batch, labels: Values, max_loss: float, steps: int, step_size: float
) -> Values:
    """Descend on ``|cross-entropy - max_loss|`` inside the box; return how far each row went."""
    head.logits(batch)  # checks them
    if head.duplicate_labels is not None:  # the cross-entropy, unlike a ranking, counts them all
        head = PreparedHead(head.given, head.ball, head.backend, head.dtype, merge_duplicates=False)
    region, settings = head.region(batch), (max_loss, steps, step_size)
    pairs = LabelPairs(positions(region.activations), to_device_of(labels, region.activations))
    scores = _scores(head, region, pairs, *settings)
    if not namespace(scores).isfinite(scores).all():
        row = batch.rows.start + np.isfinite(to_numpy(scores)).argmin()
        raise RowError(
            "activations", "the descent diverged in row ", row, "; pass a smaller step_size"
        )
    return to_device_of(scores, batch.values)


def _scores(head: PreparedHead, region: Region, pairs: LabelPairs, *settings: Any) -> Values:
    if kernel := head.kernel(_TRIAL, region):
        return kernel(head.model(region), pairs.for_kernel(region), *settings)
    return run_in_tiles(functools.partial(_descend, *settings), head, region, pairs, None)


_TRIAL = Trial(
    "prototype", lambda head, region, *pairs: _scores(head, region, LabelPairs(*pairs), 0.1, 3, 0.1)
)


def _descend(
    max_loss: float, steps: int, step_size: float, objective: MarginObjective
) -> tuple[torch.Tensor, torch.Tensor]:
    head, box = objective.head, objective.box
    change, limits = torch.zeros_like(box.start), box.change_limits()
    for _ in range(steps):
        activations = box.activations(change)
        features = head.features(activations).detach().requires_grad_()
        logits = head.after_link(features, objective.context)
        loss = torch.nn.functional.cross_entropy(logits, objective.labels, reduction="none")
        gradient = gradient_of((loss - max_loss).abs(), features)
        step = step_size * box.cost**2 * (gradient * box.slope(activations, head.link))
        change = (change - step).clamp(*limits)
    return change.abs().sum(1), change
