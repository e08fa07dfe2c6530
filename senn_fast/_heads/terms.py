"""Linear maps of one value, in float64. ``folding.py`` sums them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from senn_fast._heads.graph import picks_as_matrix
from senn_fast._kernels.program import ABSENT


class Dense(NamedTuple):
    """``weight @ x``."""

    weight: np.ndarray

    def matrix(self, n_inputs: int) -> np.ndarray:
        return self.weight

    def scaled(self, factors: np.ndarray) -> Dense:
        return Dense(self.weight * factors[:, None])

    def combined(self, outputs: np.ndarray) -> Dense:
        return Dense(sum_at(self.weight, outputs))

    def after(self, weight: np.ndarray, n_inputs: int) -> Dense:
        """Return ``weight`` times itself."""
        return Dense(weight @ self.weight)


class Picks(NamedTuple):
    """``(factors * x[columns]).sum(0)``, for a map whose outputs each read few inputs."""

    columns: np.ndarray
    factors: np.ndarray

    @classmethod
    def identity(cls, width: int) -> Picks:
        return cls(np.arange(width)[None], np.ones((1, width)))

    def matrix(self, n_inputs: int) -> np.ndarray:
        return picks_as_matrix(self.columns, self.factors, n_inputs)

    def scaled(self, factors: np.ndarray) -> Picks:
        return Picks(self.columns, self.factors * factors)

    def combined(self, outputs: np.ndarray) -> Picks:
        shape = -1, outputs.shape[1]
        factors = np.where(outputs == ABSENT, 0, self.factors[:, outputs])
        return Picks(self.columns[:, outputs].reshape(shape), factors.reshape(shape))

    def after(self, weight: np.ndarray, n_inputs: int) -> Dense:
        if self.keeps_order(n_inputs):
            return Dense(weight * self.factors[0])
        product = np.zeros((len(weight), n_inputs))
        for columns, factors in zip(self.columns, self.factors, strict=True):
            np.add.at(product.T, columns, (weight * factors).T)
        return Dense(product)

    def keeps_order(self, n_inputs: int) -> bool:
        return np.array_equal(self.columns, [np.arange(n_inputs)])


Term = Dense | Picks


def plus(first: Term, second: Term, n_inputs: int) -> Term:
    if not (isinstance(first, Picks) and isinstance(second, Picks)):
        return Dense(first.matrix(n_inputs) + second.matrix(n_inputs))
    columns = np.vstack([first.columns, second.columns])
    factors = np.vstack([first.factors, second.factors])
    n_needed = max(1, np.count_nonzero(factors, axis=0).max())
    nonzero_first = (factors == 0).argsort(axis=0, stable=True)[:n_needed]
    return Picks(*(np.take_along_axis(x, nonzero_first, 0) for x in (columns, factors)))


def sum_at(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Return ``values[places].sum(0)``, where ``ABSENT`` stands for 0."""
    picked = values[places]
    picked[places == ABSENT] = 0
    return picked[0] if len(picked) == 1 else picked.sum(axis=0)
