"""The base class of the networks, and the losses that they share."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn

from senn_fast._collect import in_eval_mode
from senn_fast._core.arrays import Array, sliceable
from senn_fast._core.batches import progress

_ROWS_PER_BATCH = 256


class Network(nn.Module, ABC):
    """``h`` maps inputs to concept activations, and the head ``g`` maps those to logits."""

    h: nn.Module
    g: nn.Module

    def forward(self, inputs: Tensor) -> Tensor:
        return self.g(self.h(inputs))

    @abstractmethod
    def loss(self, inputs: Tensor, concepts: Tensor | None, labels: Tensor | None) -> Tensor:
        """Return a batch's mean loss. ``concepts`` is ``(N, C)`` of 0 and 1."""

    def activations(self, inputs: Array) -> Tensor:
        """Return ``h(inputs)`` in eval mode, computed in batches on the model's device."""
        return self._in_batches(self.h, inputs)

    def _in_batches(self, function: Callable[[Tensor], Tensor], inputs: Array) -> Tensor:
        inputs, parts = checked_inputs(inputs), []
        with in_eval_mode(self), progress(len(inputs), "activations", "row") as advance:
            for first in range(0, len(inputs), _ROWS_PER_BATCH):
                batch = self._as_model_input(inputs[first : first + _ROWS_PER_BATCH])
                parts.append(function(batch))
                advance(len(parts[-1]))
        return torch.cat(parts)

    def _sizes(self, inputs: Array) -> tuple[int, int]:
        """Return the number of concepts and of labels."""
        with in_eval_mode(self):
            logits = self(self._as_model_input(inputs[:1]))
            return self.h(self._as_model_input(inputs[:1])).shape[1], max(2, logits.shape[1])

    def _as_model_input(self, values: Array) -> Tensor:
        """Return values on the model's device, and in its dtype."""
        tensor = values if isinstance(values, Tensor) else torch.tensor(values.copy())
        return tensor.to(next(self.parameters()))


def checked_inputs(inputs: Array) -> Array:
    values = sliceable(inputs, "inputs")
    if values.ndim < 2 or not len(values):
        raise ValueError(f"inputs must have shape (rows, ...), got {tuple(values.shape)}")
    return values


def checked_module(module: object, name: str) -> nn.Module:
    if not isinstance(module, nn.Module):
        raise TypeError(f"{name} must be a torch module, got {type(module).__name__}")
    return module


def concept_loss(activations: Tensor, concepts: Tensor | None) -> Tensor:
    """Return the binary cross-entropy, summed over concepts."""
    total = nn.functional.binary_cross_entropy_with_logits(
        activations, required(concepts, "concepts").to(activations), reduction="sum"
    )
    return total / len(activations)


def label_loss(logits: Tensor, labels: Tensor | None) -> Tensor:
    """Return the cross-entropy. A single logit z stands for two, ``[0, z]``."""
    logits = nn.functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits
    return nn.functional.cross_entropy(logits, required(labels, "labels"))


def residuals(rebuilt: Tensor, inputs: Tensor) -> Tensor:
    """Return each row's reconstruction errors, flattened."""
    if rebuilt.shape != inputs.shape:
        raise ValueError(
            f"the decoder gives shape {tuple(rebuilt.shape)} for inputs of {tuple(inputs.shape)}"
        )
    return (rebuilt - inputs).flatten(1)


def required(target: Tensor | None, name: str) -> Tensor:
    if target is None:
        raise ValueError(f"this model's loss needs the true {name}; pass {name}=")
    return target
