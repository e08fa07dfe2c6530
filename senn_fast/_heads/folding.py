"""A plain stack of layers, built up one operation at a time."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np


class NotAStackError(ValueError):
    """A module is not certain to compute a plain stack of layers."""

    def __str__(self) -> str:
        return f"the module is not a plain stack of layers: {self.args[0]}"


@dataclass(frozen=True)
class Folded:
    """A function of the activations: finished layers, then ``weight @ x + bias``, in float64.

    Attributes:
        weight: a diagonal matrix is held as a vector.
        layers: those that a ReLU has ended.
        squash: the ``"sigmoid"``, ``"softmax"`` or ``"log_softmax"`` that came last. The stack
            leaves it out, to give logits.
    """

    weight: np.ndarray
    bias: np.ndarray
    layers: tuple[tuple[np.ndarray, np.ndarray], ...] = ()
    link: str | None = None
    squash: str | None = None

    @classmethod
    def identity(cls, width: int) -> "Folded":
        return cls(np.ones(width), np.zeros(width))

    @property
    def width(self) -> int:
        return len(self.bias)

    def scaled(self, factor: Any, offset: Any = 0.0) -> "Folded":
        """Each is one number, or one for each output."""
        self._check_open()
        return replace(self, weight=(self.weight.T * factor).T, bias=self.bias * factor + offset)

    def linear(self, weight: np.ndarray, bias: Any = 0.0) -> "Folded":
        self._check_open()
        product = weight * self.weight if self.weight.ndim == 1 else weight @ self.weight
        return replace(self, weight=product, bias=weight @ self.bias + bias)

    def relu(self) -> "Folded":
        self._check_open()
        return replace(self.identity(self.width), layers=self._all_layers(), link=self.link)

    def leaky_relu(self, slope: float) -> "Folded":
        """That is ``relu(x) - slope * relu(-x)``, on twice as many units."""
        eye = np.eye(self.width)
        return self.linear(np.vstack([eye, -eye])).relu().linear(np.hstack([eye, -slope * eye]))

    def squashed(self, name: str) -> "Folded":
        self._check_open()
        untouched = self.weight.ndim == 1 and (self.weight == 1).all() and not self.bias.any()
        if name == "sigmoid" and untouched and not self.layers and not self.link:
            return replace(self, link=name)
        return replace(self, squash=name)

    def weights_and_biases(self, dtype: type) -> tuple[list[np.ndarray], list[np.ndarray]]:
        layers = self._all_layers()
        return [w.astype(dtype) for w, _ in layers], [b.astype(dtype) for _, b in layers]

    def _all_layers(self) -> tuple[tuple[np.ndarray, np.ndarray], ...]:
        weight = np.diag(self.weight) if self.weight.ndim == 1 else self.weight
        return *self.layers, (weight, self.bias)

    def _check_open(self) -> None:
        if self.squash:
            raise NotAStackError(f"it goes on after a {self.squash}")
