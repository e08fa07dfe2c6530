"""A head in plain tensor operations, which never read the number of rows."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from senn_fast._heads.base import BaseHead
from senn_fast._heads.mlp import MlpHead
from senn_fast._heads.module import ModuleHead
from senn_fast._kernels.constants import MASKED, ROUNDING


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
