"""Heads and scores in plain tensor operations, which never read the number of rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from senn_fast._ball import top_k_mask
from senn_fast._heads.base import BaseHead
from senn_fast._heads.mlp import MlpHead
from senn_fast._heads.module import ModuleHead
from senn_fast._inputs.activations import Batch
from senn_fast._kernels.constants import MASKED, ROUNDING
from senn_fast.conformal.scores._concepts import WeightedL1
from senn_fast.conformal.scores._softmax import SoftmaxScore

_ROUNDING_OF_SUMS = 1e-13
"""How far a float64 sum of probabilities may be off."""


class Logits(nn.Module):
    """A head that is not a black box, with its own copy of the weights."""

    rounding_scale: Tensor

    def __init__(self, head: BaseHead, dtype: np.dtype) -> None:
        super().__init__()
        self._head, self._dtype = head, getattr(torch, dtype.name)
        if isinstance(head, MlpHead):
            layers: list[nn.Module] = []
            for arrays in zip(*head.layers, strict=True):
                linear = nn.Linear(arrays[0].shape[1], len(arrays[0]), device="meta")
                linear.weight, linear.bias = (
                    nn.Parameter(torch.tensor(x, dtype=self._dtype), False) for x in arrays
                )
                layers += [linear, nn.ReLU()]
            self.function: Any = nn.Sequential(*layers[:-1])
            scale, offset = head.layers.rounding(skips_masked=True)
            self.register_buffer("rounding_scale", torch.tensor(scale, dtype=self._dtype))
            self._rounding_offset = float(offset)
        elif isinstance(head, ModuleHead):
            self.function, self.owner = head.copied()

    def forward(self, activations: Tensor, context: tuple[Tensor, ...]) -> Tensor:
        head, features = self._head, self._head.features(activations.to(self._dtype))
        if isinstance(head, MlpHead):
            return self.function(features)
        context = tuple(x.to(self._dtype) if x.is_floating_point() else x for x in context)
        if not isinstance(head, ModuleHead):
            return head.after_link(features, context)
        outputs = self.function(features.clone(), *(x.clone() for x in context))  # it may write
        return head.as_logits(outputs if outputs.ndim == 2 else outputs[:, None], self._dtype)

    def rounding(self, activations: Tensor, logits: Tensor) -> Tensor:
        """Return ``(rows, 1)``: how far a margin may be from the one that ``predict`` computes."""
        if isinstance(self._head, MlpHead):
            magnitudes = self._head.features(activations.to(self._dtype)).abs()
            terms = (self.rounding_scale * magnitudes).sum(1, keepdim=True)
            return 2 * (terms + self._rounding_offset).double()
        is_masked = logits < logits.amax(1, keepdim=True) - MASKED
        return 16 * ROUNDING * logits.abs().masked_fill(is_masked, 0).amax(1, keepdim=True).double()


class TensorBatch:
    """What a user's score is given in a graph, in place of a ``ScoreBatch``."""

    def __init__(
        self,
        activations: Tensor,
        context: tuple[Tensor, ...],
        logits: Tensor | None,
        uniform: Callable[[Tensor], Tensor],
    ) -> None:
        self.activations, self.logits, self._uniform = activations.clone(), logits, uniform
        self.context = tuple(
            x.to(x.dtype if x.itemsize >= 8 else torch.float32, copy=True) for x in context
        )
        self._rows = Batch(activations, slice(None))

    def __len__(self) -> int:
        return self.activations.shape[0]

    @property
    def uniform(self) -> Tensor:
        return self._uniform(self._rows.values)

    def _tensor(self, values: Tensor) -> Tensor:
        return values


def least_softmax_scores(
    score: SoftmaxScore, logits: Tensor, uniform: Tensor, rounding: Tensor, by_logits: bool
) -> Tensor:
    """Return the least that ``SoftmaxScore.scores`` gives, if margins are off by ``rounding``.

    Args:
        by_logits: whether labels whose probabilities underflow are still ranked, as by a kernel.
    """

    def least(mass: Tensor) -> Tensor:
        room = rounding * torch.minimum(mass, 1 - mass).abs()
        return mass - room - _double(_ROUNDING_OF_SUMS, mass)

    softmax = logits.double().softmax(1)
    if not score.is_ranked:
        return least(1 - softmax)
    order = _stable_descending(logits if by_logits else softmax)
    ordered = softmax.gather(1, order)
    n_ahead, uniform = torch.ones_like(ordered).cumsum(1) - 1, uniform[:, None]
    if score.rank_weight:
        top = least(ordered[:, :1])
        lower = top + (n_ahead - 1 + uniform) * _double(score.rank_weight, ordered)
        scores = torch.where(n_ahead == 0, uniform * top, lower)
    else:
        excess = (n_ahead + 1 - score.free_ranks).clamp_min(0) * _double(score.penalty, ordered)
        scores = least(ordered.cumsum(1) - (1 - uniform) * ordered) + excess
    return scores.scatter(1, order, scores)


def _double(value: float, like: Tensor) -> Tensor:
    """The ONNX exporter would round a Python float to float32."""
    return torch.tensor(value, dtype=torch.float64, device=like.device)


def _stable_descending(values: Tensor) -> Tensor:
    """Order each row, with ties in the order of their columns. torch exports no stable sort."""
    ordered, order = values.sort(1, descending=True)
    is_new = ordered != torch.cat([ordered[:, :1], ordered[:, :-1]], 1)
    offsets = is_new.long().cumsum(1) * values.shape[1]
    return (offsets + order).sort(1).values - offsets


def lags(activations: Tensor, members: Tensor, codes: Tensor) -> Tensor:
    """Return the scores of ``Exclusive``.

    Args:
        members: ``(groups, most members)``, padded with repeats.
        codes: each concept's group, or the number of groups if it is alone in its own.
    """
    leaders = activations[:, members].amax(2)
    return nn.functional.pad(leaders, (0, 1))[:, codes] - activations


def best_vector_scores(rule: WeightedL1, activations: Tensor, one_per_row: bool) -> Tensor:
    """Return, for each concept, the score of the best vector that has it."""
    values = activations.double()
    present, absent, tail = (-values).sigmoid(), values.sigmoid(), _double(rule.tail_weight, values)
    if rule.k is None:
        absent = tail * absent
    else:
        weights = torch.where(top_k_mask(activations, rule.k), torch.ones_like(values), tail)
        present, absent = weights * present, weights * absent
    others = absent if one_per_row else torch.minimum(present, absent)
    padded = nn.functional.pad(others, (1, 1))
    return present + padded[:, :-2].cumsum(1) + padded[:, 2:].flip(1).cumsum(1).flip(1)
