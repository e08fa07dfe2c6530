"""A linear head whose weights and biases come with each row, as its context."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from senn_fast._core.devices import Values, converted, namespace, to_device_of
from senn_fast._core.lazy import torch
from senn_fast._heads.base import CONSTANT, BaseHead
from senn_fast._heads.snapshot import is_exactly
from senn_fast._inputs.activations import Batch
from senn_fast._kernels.problem import Layers


class PerRowLinearHead(BaseHead):
    """What ``PerRowHead`` computes. A single logit z becomes ``[0, z]``."""

    kind, description, prepare_kernel = "per_row", "per-row", "prepare_per_row"

    def __init__(self, link: str | None, sample: Batch) -> None:
        self.link, self.n_concepts = link, sample.values.shape[1]
        shapes = [values.shape[1:] for values in sample.context]
        n_outputs = shapes[0][-1] if shapes and shapes[0] else 0
        expected = [(self.n_concepts, n_outputs), (n_outputs,)]
        if not n_outputs or shapes not in (expected, expected[:1]):
            given = ", ".join(str(("N", *shape)).replace("'", "") for shape in shapes) or "none"
            raise ValueError(
                f"PerRowHead needs context=(theta,) or (theta, bias), of shapes (N, "
                f"{self.n_concepts}, labels) and (N, labels); got {given}"
            )
        self.n_outputs, self.n_labels = n_outputs, max(2, n_outputs)
        self._weight_dtype = sample.values.dtype
        if len(sample.values) and not sample.context[0].any():
            self.unsearchable = CONSTANT

    def after_link(self, features: torch.Tensor, context: Sequence[torch.Tensor]) -> torch.Tensor:
        theta, *bias = (values.to(features.dtype) for values in context)
        logits = sum(bias, (features[:, None] @ theta)[:, 0])
        return torch.nn.functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits

    def as_mlp(self, context: Sequence[Values]) -> Layers:
        theta, *given = (converted(values, self._weight_dtype) for values in context)
        xp = namespace(theta)
        bias = to_device_of(given[0], theta) if given else xp.zeros_like(theta[:, 0])
        if theta.shape[2] == 1:
            theta, bias = (xp.concat([xp.zeros_like(x), x], axis=-1) for x in (theta, bias))
        return Layers((theta.swapaxes(1, 2),), (bias,))

    @property
    def is_affine(self) -> bool:
        return True

    def astype(self, dtype: np.dtype) -> Self:
        other = copy.copy(self)
        other._weight_dtype = dtype
        return other

    def public(self) -> Any:
        from senn_fast._heads.per_row_module import PerRowHead

        return PerRowHead(self.link)


def is_per_row(head: Any) -> bool:
    """Whether it is a ``PerRowHead``, with no subclass or hook that could change its logits."""
    return is_exactly(head, "senn_fast._heads.per_row_module", "PerRowHead")


def capture(head: Any, sample: Batch) -> PerRowLinearHead | None:
    return PerRowLinearHead(head.link, sample) if is_per_row(head) else None
