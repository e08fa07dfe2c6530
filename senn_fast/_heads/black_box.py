"""A function on NumPy arrays, which has no gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from senn_fast._core.arrays import sliceable
from senn_fast._core.devices import to_numpy
from senn_fast._core.lazy import torch
from senn_fast._heads.opaque import OpaqueHead
from senn_fast._inputs.activations import Batch


class BlackBoxHead(OpaqueHead):
    """It is called as it is, on copies of the rows.

    Args:
        gives_probabilities: by default, trial calls tell.
    """

    kind, description = "black_box", "black box"
    is_tiled = has_gradient = False
    _tolerance = 1e-6  # a forest on several threads sums its trees in any order

    def __init__(
        self, function: Callable[..., Any], sample: Batch, gives_probabilities: bool | None = None
    ) -> None:
        self._function = function
        super().__init__(sample, [torch.device("cpu")], gives_probabilities)

    def _call(self, features: torch.Tensor, context: Sequence[torch.Tensor]) -> torch.Tensor:
        arrays = (x.numpy(force=True).copy() for x in (features, *context))
        with np.errstate(all="ignore"):  # a search may leave its domain, and then never wins
            returned = self._function(*arrays)
        if isinstance(returned, tuple | list | dict):
            raise TypeError(f"the head must return one array, got {type(returned).__name__}")
        outputs = to_numpy(sliceable(returned, "the head's output"))
        if outputs.dtype.kind != "f" and (outputs.ndim < 2 or outputs.dtype.kind not in "biu"):
            raise TypeError(
                f"the head must return logits or probabilities, got what look like labels "
                f"({outputs.dtype}). Pass a classifier itself, not its predict"
            )
        return torch.from_numpy(outputs.astype(np.float64, order="C"))
