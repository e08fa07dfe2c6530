"""Heads as modules that ``torch.export`` takes: they never read the number of rows."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from senn_fast._heads.layered_module import ProgramModule
from senn_fast._kernels.program import Program


class HeadModule(nn.Module):
    """Takes the activations and a tuple of side inputs, and gives the logits in ``dtype``."""

    def __init__(
        self, after_link: Callable[..., Tensor], link: str | None, dtype: np.dtype
    ) -> None:
        super().__init__()
        self.after_link, self._link, self._dtype = after_link, link, getattr(torch, dtype.name)

    @classmethod
    def of_program(cls, program: Program, link: str | None, dtype: np.dtype) -> "HeadModule":
        return cls(ProgramModule(program, getattr(torch, dtype.name)), link, dtype)

    def features(self, activations: Tensor) -> Tensor:
        activations = activations.to(self._dtype)
        return activations.sigmoid() if self._link else activations

    def forward(self, activations: Tensor, context: Sequence[Tensor]) -> Tensor:
        context = [x.to(self._dtype) if x.is_floating_point() else x for x in context]
        return self.after_link(self.features(activations), context)


class UsersFunction(nn.Module):
    """A function of the features, the module that holds its weights, and how to read its output."""

    def __init__(self, function: Any, owner: nn.Module | None, as_logits: Any) -> None:
        super().__init__()
        self.function, self.owner, self._as_logits = function, owner, as_logits

    def forward(self, features: Tensor, context: Sequence[Tensor]) -> Tensor:
        outputs = self.function(features.clone(), *(x.clone() for x in context))  # it may write
        return self._as_logits(outputs if outputs.ndim == 2 else outputs[:, None], features.dtype)
