"""A layered head whose module first does something to its context that the tracer cannot follow.

The module then runs once on each batch, as far as the last place where such a result meets the
activations. Those results are further side inputs of the program.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from senn_fast._core.devices import Values
from senn_fast._core.lazy import torch
from senn_fast._core.tiles import as_tensor, default_modes
from senn_fast._heads.layered import LayeredHead
from senn_fast._heads.module import ModuleHead
from senn_fast._heads.stack import LayerList

if TYPE_CHECKING:
    from senn_fast._heads.exported import HeadModule
    from senn_fast._heads.operand_reader import OperandReader


class ComputedContextHead(LayeredHead):
    """It needs the user's module, so a calibration cannot store it.

    Args:
        module: the same head as torch runs it, which has passed the checks of such heads.
    """

    kind, is_opaque = "computed_context", True

    def __init__(self, layers: LayerList, reader: OperandReader, module: ModuleHead) -> None:
        super().__init__(layers, module.device)
        self._reader, self._module = reader, module
        self.unsearchable = module.unsearchable

    def after_link(self, features: torch.Tensor, context: Sequence[torch.Tensor]) -> torch.Tensor:
        computed = self._reader.read(features, context)
        return super().after_link(features, [*context, *computed])

    def side_inputs(self, activations: Values, context: Sequence[Values]) -> Sequence[Values]:
        assert self.device is not None
        with default_modes(self.device):
            values, *sides = (
                as_tensor(x, self._module.dtype, self.device, copy=False)
                for x in (activations, *context)
            )
            return *context, *self._reader.read(values, sides)

    def as_module(self, dtype: np.dtype) -> HeadModule:
        return self._module.as_module(dtype)

    def public(self) -> None:
        return None
