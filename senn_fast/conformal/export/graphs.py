"""A head in plain tensor operations, which never read the number of rows."""

import numpy as np
import torch
from torch import Tensor, nn

from senn_fast._heads.base import BaseHead
from senn_fast._heads.mlp import MlpHead
from senn_fast._kernels.constants import MASKED, ROUNDING


class Logits(nn.Module):
    """A head that is not a black box, with its own copy of the weights."""

    rounding_scale: Tensor

    def __init__(self, head: BaseHead, dtype: np.dtype) -> None:
        super().__init__()
        self.head, self._is_stack = head.as_module(dtype), isinstance(head, MlpHead)
        if isinstance(head, MlpHead):
            scale, offset = head.layers.rounding(skips_masked=True)
            self.register_buffer("rounding_scale", torch.tensor(scale.astype(dtype)))
            self._rounding_offset = float(offset)

    def forward(self, activations: Tensor, context: tuple[Tensor, ...]) -> Tensor:
        return self.head(activations, context)

    def rounding(self, activations: Tensor, logits: Tensor) -> Tensor:
        """Return ``(rows, 1)``: how far a margin may be from the one that ``predict`` computes."""
        if self._is_stack:
            magnitudes = self.head.features(activations).abs()
            terms = (self.rounding_scale * magnitudes).sum(1, keepdim=True)
            return 2 * (terms + self._rounding_offset).double()
        is_masked = logits < logits.amax(1, keepdim=True) - MASKED
        return 16 * ROUNDING * logits.abs().masked_fill(is_masked, 0).amax(1, keepdim=True).double()
