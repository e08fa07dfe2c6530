"""How far each pair's label leads its rivals after a change, and the gradient of that."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from senn_fast._core.devices import Values, to_device_of, to_numpy
from senn_fast._core.lazy import torch
from senn_fast._core.tiles import as_tensor, repeatable, tiles
from senn_fast._heads.base import BaseHead
from senn_fast._kernels.fingerprint import fingerprints
from senn_fast._search.base import LabelPairs
from senn_fast._search.prepared import PreparedHead, gradient_of
from senn_fast._search.region import Box, Region


class MarginAndGradient(NamedTuple):
    """A label's lead over its best rival, less the room for rounding: it wins at 0 and above."""

    margin: torch.Tensor
    gradient: torch.Tensor  # of the margin, by the features


@dataclass(frozen=True)
class MarginObjective:
    """A batch of pairs as tensors, with a row for each pair."""

    head: BaseHead
    box: Box
    context: list[torch.Tensor]
    labels: torch.Tensor

    @classmethod
    def of(
        cls,
        head: PreparedHead,
        region: Region,
        rows: Values,
        labels: Values,
        *,
        aligned: bool = False,
    ) -> MarginObjective:
        device = head.device(region)
        arrays = *(values[to_device_of(rows, values)] for values in region.context), labels
        *context, own = (as_tensor(x, head.dtype, device, copy=aligned) for x in arrays)
        return cls(head.distinct, region.box(rows, device), context, own)

    @property
    def size(self) -> int:
        """The number of values that the head is given for all pairs."""
        return sum(x.numel() for x in (self.box.start, *self.context))

    def at(self, pairs: torch.Tensor) -> MarginObjective:
        """Return the objective of some of its pairs."""
        context = [x.index_select(0, pairs) for x in self.context]
        return MarginObjective(self.head, self.box.at(pairs), context, self.labels[pairs])

    def margin_and_grad(self, activations: torch.Tensor) -> MarginAndGradient:
        features = self.head.features(activations).detach().requires_grad_()
        logits = self.head.after_link(features, self.context)
        own = logits.gather(1, self.labels[:, None])[:, 0]
        margin = own - logits.scatter(1, self.labels[:, None], -torch.inf).max(1).values
        gradient, start = gradient_of(margin, features), self.head.features(self.box.start)
        magnitudes = start.abs() + (features.detach() - start).abs()
        rounding = self.head.rounding(magnitudes, logits.detach(), gradient)
        return MarginAndGradient(margin.detach() - rounding, gradient)


def run_in_tiles(
    search: Callable[[MarginObjective], tuple[torch.Tensor, torch.Tensor]],
    head: PreparedHead,
    region: Region,
    pairs: LabelPairs,
    out: Values | None,
) -> Values:
    """Run ``search``, which returns each pair's size and change, the same way in any batch."""
    rows, labels = map(to_numpy, pairs)
    sizes = np.empty(len(rows), head.dtype)
    changed = np.empty((0 if out is None else len(rows), head.given.n_concepts), head.dtype)
    keys = fingerprints(region.activations)[rows] + labels.astype(np.uint64)
    with repeatable(head.device(region)):
        for tile in tiles(keys):
            own = rows[tile.items], labels[tile.items]
            objective = MarginObjective.of(head, region, *own, aligned=True)
            size, change = search(objective)
            tile.store(sizes, size)
            if out is not None:
                tile.store(changed, objective.box.activations(change))
    if out is not None:
        out[:] = to_device_of(changed, out)
    return to_device_of(sizes, region.activations)
