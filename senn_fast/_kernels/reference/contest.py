"""A tile of (row, label) pairs, and how far each label leads after a change."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from senn_fast._kernels.fingerprint import fingerprints
from senn_fast._kernels.problem import ROUNDING, Pairs
from senn_fast._kernels.reference.geometry import Box
from senn_fast._kernels.reference.model import Model
from senn_fast._kernels.reference.tiles import repeatable, tiles


class Standing(NamedTuple):
    """A label's lead over its best rival, less the room for rounding: it wins at 0 and above."""

    lead: Tensor
    gradient: Tensor  # of the lead, by the features


class Contest:
    """Each row's label against its rivals."""

    def __init__(self, model: Model, box: Box, labels: Tensor) -> None:
        self.model, self.box, self.labels = model, box, labels
        self._start = model.features(box.start)

    def standing(self, activations: Tensor) -> Standing:
        features = self.model.features(activations).detach().requires_grad_()
        logits = self.model.logits(features)
        own = logits.gather(1, self.labels[:, None])[:, 0]
        lead = own - logits.scatter(1, self.labels[:, None], -torch.inf).max(1).values
        magnitudes = self._start.abs() + (features.detach() - self._start).abs()
        gradient = gradient_of(lead, features)
        if self.model.problem.function is None:
            rounding = self.model.rounding(magnitudes)
        else:  # its terms cannot be seen, so leave more room on what the outside shows of them
            visible = logits.detach().abs().amax(1) + (gradient.abs() * magnitudes).sum(1)
            rounding = 16 * ROUNDING * visible
        return Standing(lead.detach() - rounding, gradient)


def gradient_of(values: Tensor, features: Tensor) -> Tensor:
    """Return the gradient of each row's value by that row's features."""
    gradient = None
    if values.requires_grad:
        (gradient,) = torch.autograd.grad(values.sum(), features, allow_unused=True)
    if gradient is None:
        raise ValueError(
            "the head's logits have no gradient by the activations, which a search needs. "
            "Remove any detach() or no_grad() from it, or use label_rule='lac'"
        )
    return gradient.nan_to_num(0.0)


def run_in_tiles(
    search: Callable[[Contest], tuple[Tensor, Tensor]],
    model: Model,
    pairs: Pairs,
    witnesses: np.ndarray | None,
) -> np.ndarray:
    """Run ``search``, which returns each pair's size and change, and gather the results."""
    sizes = np.empty(len(pairs.rows), pairs.activations.dtype)
    costs = np.broadcast_to(pairs.cost, pairs.activations.shape)
    keys = fingerprints(pairs.activations)[pairs.rows] + pairs.labels.astype(np.uint64)
    with repeatable(model.device):
        for tile in tiles(keys):
            rows, labels = pairs.rows[tile.items], model.tensor(pairs.labels[tile.items])
            box = Box(model, model.tensor(pairs.activations[rows]), model.tensor(costs[rows]))
            size, change = search(Contest(model.at(rows), box, labels))
            tile.store(sizes, size)
            if witnesses is not None:
                tile.store(witnesses, box.activations(change))
    return sizes
