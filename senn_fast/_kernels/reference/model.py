"""The head as torch functions: activations -> features (the link) -> logits (the layers)."""

import copy

import numpy as np
import torch
from torch import Tensor

from senn_fast._kernels.fingerprint import fingerprints
from senn_fast._kernels.problem import Problem
from senn_fast._kernels.reference.tiles import repeatable, side_input, tiles


class Model:
    """A problem's arrays as tensors, and the side inputs of the rows at hand."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._context: tuple[np.ndarray, ...] = ()
        self.device = (problem.function or problem).device or torch.device("cpu")
        self.weights = [self.tensor(weight) for weight in problem.weights]
        self.biases = [self.tensor(bias) for bias in problem.biases]
        self.low, self.high = self.tensor(problem.low), self.tensor(problem.high)
        if problem.function is None:
            scale, self._offset = problem.rounding()
            self._scale = self.tensor(scale)

    def holding(self, context: tuple[np.ndarray, ...]) -> "Model":
        """Return the model for rows with these side inputs."""
        model = copy.copy(self)
        model._context = context
        return model

    def at(self, rows: np.ndarray) -> "Model":
        """Return the model for some of its rows."""
        return self.holding(tuple(values[rows] for values in self._context))

    def tensor(self, values: np.ndarray) -> Tensor:
        with torch.inference_mode(False):
            return torch.tensor(values, device=self.device)

    def features(self, activations: Tensor) -> Tensor:
        return activations.sigmoid() if self.problem.sigmoid else activations

    def logits(self, features: Tensor) -> Tensor:
        if self.problem.function is not None:
            dtype = self.problem.low.dtype
            context = (side_input(values, dtype, self.device) for values in self._context)
            return self.problem.function(features, *context)
        for index, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            features = (features.relu() if index else features) @ weight.T + bias
        return features

    def rounding(self, magnitudes: Tensor) -> Tensor:
        """Return how far a stack's logits may be off, given the magnitudes of the features."""
        return (self._scale * magnitudes).sum(1) + self._offset


def prepare(problem: Problem) -> Model:
    """Return the problem in the form that this backend's other functions take."""
    return Model(problem)


def logits(model: Model, activations: np.ndarray) -> np.ndarray:
    """Return the ``(N, M)`` logits."""
    out = np.empty((len(activations), model.problem.n_labels), activations.dtype)
    with repeatable(model.device), torch.no_grad():
        for tile in tiles(fingerprints(activations)):
            features = model.features(model.tensor(activations[tile.items]))
            tile.store(out, model.at(tile.items).logits(features))
    return out
