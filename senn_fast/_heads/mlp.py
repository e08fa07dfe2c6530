"""A plain stack of layers. With at most one hidden layer it is fused, and else it is layered."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from senn_fast._core.devices import Device, Values, converted, namespace, to_device_of
from senn_fast._core.lazy import torch
from senn_fast._heads.base import CONSTANT, BaseHead
from senn_fast._heads.stack import ClassifierHead, Head
from senn_fast._kernels.problem import Layers
from senn_fast._kernels.program import Program, Step


class MlpHead(BaseHead):
    """A ``Head``, on tensors of any dtype and device. A single logit z becomes ``[0, z]``."""

    kind = "mlp"

    def __init__(self, stack: Head, device: Device = None) -> None:
        (*weights, weight), (*biases, bias) = stack.weights, stack.biases
        self.n_outputs = len(bias)
        if self.n_outputs == 1:
            weight, bias = np.pad(weight, ((1, 0), (0, 0))), np.pad(bias, (1, 0))
        self.stack, self.layers = stack, Layers((*weights, weight), (*biases, bias))
        self.n_concepts, self.n_labels, self.link = stack.n_concepts, len(bias), stack.link
        self.weight_columns, self.weight_rows = stack._columns, stack._rows
        if isinstance(stack, ClassifierHead):
            self.classes, self.columns = stack.classes, stack.columns
        if len(stack.weights) <= 2:
            self.description, self.prepare_kernel = "fused", "prepare"
        else:
            self.description, self.prepare_kernel = "layered", "prepare_layered"
            self.device = device
        if not all(weight.any() for weight in stack.weights) and np.ptp(self._logits_at_0()):
            self.unsearchable = CONSTANT
        self._tensors: dict[tuple[Any, Any], list[list[torch.Tensor]]] = {}

    def after_link(self, features: torch.Tensor, context: Sequence[torch.Tensor]) -> torch.Tensor:
        weights, biases, _ = self._tensors_like(features)
        for index, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
            features = (features.relu() if index else features) @ weight.T + bias
        return features

    def rounding(
        self, magnitudes: torch.Tensor, logits: torch.Tensor, gradient: torch.Tensor
    ) -> torch.Tensor:
        scale, offset = self._tensors_like(magnitudes)[2]
        return (scale * magnitudes).sum(1) + offset

    def as_mlp(self, context: Sequence[np.ndarray]) -> Layers | None:
        return self.layers if self.is_fused else None

    def as_program(self) -> Program:
        steps: list[Step] = []
        for weight, bias in zip(*self.layers, strict=True):
            if steps:
                steps.append(Step("relu", weight.shape[1], len(steps)))
            steps.append(Step("linear", len(bias), len(steps), weight=weight, bias=bias))
        return Program(self.n_concepts, (), tuple(steps))

    def gradient_without_torch(self, activations: Values, by_logit: Values) -> Values:
        """Return what ``PreparedHead.gradient`` does, for a fused head."""
        weights, biases = (
            [to_device_of(converted(x, np.float32), activations) for x in part]
            for part in self.layers
        )
        values, gradient = converted(activations, np.float32), by_logit @ weights[-1]
        if len(weights) == 1:
            return gradient
        features = 0.5 + 0.5 * namespace(values).tanh(0.5 * values) if self.link else values
        return (gradient * (features @ weights[0].T > -biases[0])) @ weights[0]

    @property
    def operations(self) -> int:
        return sum(weight.size for weight in self.layers.weights)

    @property
    def is_affine(self) -> bool:
        return len(self.layers.weights) == 1

    @property
    def is_identity(self) -> bool:
        weight, bias = self.layers.weights[0], self.layers.biases[0]
        if self.link or not self.is_affine or self.n_concepts != self.n_labels or bias.any():
            return False
        return np.count_nonzero(weight) == len(weight) == (weight.diagonal() == 1).sum()

    def astype(self, dtype: np.dtype) -> Self:
        return self._with(*([x.astype(dtype, copy=False) for x in part] for part in self.layers))

    def without_duplicates(self) -> tuple[Self, np.ndarray | None]:
        (*weights, weight), (*biases, bias) = self.layers
        seen: dict[bytes, int] = {}
        rows = np.column_stack([weight, bias]) + 0.0  # turns -0.0 into 0.0
        outputs = np.array([seen.setdefault(row.tobytes(), len(seen)) for row in rows])
        if len(seen) == len(bias):
            return self, None
        firsts = np.unique(outputs, return_index=True)[1]
        return self._with([*weights, weight[firsts]], [*biases, bias[firsts]]), outputs

    def public(self) -> Head:
        return self.stack

    def _with(self, weights: list[np.ndarray], biases: list[np.ndarray]) -> Self:
        other = copy.copy(self)
        other.layers, other.n_labels = Layers(tuple(weights), tuple(biases)), len(biases[-1])
        return other

    def _logits_at_0(self) -> np.ndarray:
        logits = self.stack(np.zeros(self.n_concepts))
        return np.append(0, logits) if len(logits) == 1 else logits

    def _tensors_like(self, other: torch.Tensor) -> list[list[torch.Tensor]]:
        """Return the weights, the biases, and the scale and offset of the rounding."""
        if (key := (other.dtype, other.device)) not in self._tensors:
            with torch.inference_mode(False):
                self._tensors[key] = [
                    [torch.tensor(x, dtype=other.dtype, device=other.device) for x in arrays]
                    for arrays in (*self.layers, self.layers.rounding(self.skips_masked))
                ]
        return self._tensors[key]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_tensors": {}}
