"""The activations that stand for an absent and a present concept, and the sums behind them.

The sums are of values rounded to six bits, under two digits. So a concept that is present in one
row, or in two, does not put their values in a file; and a level rests on five rows or more.
"""

import threading
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from senn_fast._inputs.activations import Batch
from senn_fast._inputs.targets import Concepts
from senn_fast._kernels.reading import COARSE_BITS, coarse_moments

_FEWEST_ROWS = 5
"""A concept that is present, or absent, in fewer takes the level of all concepts together."""

_DEVIATIONS_WITH_TRUTH = 1.28
"""Past the mean of the rows that have a concept. A tenth of a normal distribution lies beyond."""

_DEVIATIONS_WITHOUT = 2.5

_CLEAR_LOGIT = 2.2
"""That of a probability of 0.9."""


class Levels(NamedTuple):
    """``(C,)`` activations. A concept whose two are equal has no states to change between."""

    absent: np.ndarray
    present: np.ndarray


class LevelSums(NamedTuple):
    """Float64 tables with a column for each concept. They merge exactly, in any order.

    Attributes:
        of_all: the number of rows, their sum, and the sum of their squares.
        of_absent, of_present: the same, of the rows in which the concept is known to be so.
        extremes: the lowest and the highest value, each rounded towards the other.
    """

    of_all: np.ndarray
    of_absent: np.ndarray
    of_present: np.ndarray
    extremes: np.ndarray

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        of_all, of_absent, of_present, extremes = map(np.stack, zip(*parts, strict=True))
        widest = np.stack([extremes[:, 0].min(axis=0), extremes[:, 1].max(axis=0)])
        return cls(of_all.sum(axis=0), of_absent.sum(axis=0), of_present.sum(axis=0), widest)

    def levels(self, of_sigmoid: bool) -> Levels:
        """``of_sigmoid`` says whether the head reads the activations as logits."""
        if min(self.of_absent[0].sum(), self.of_present[0].sum()) >= _FEWEST_ROWS:
            return self._from_truth()
        return self._from_spread(of_sigmoid)

    def _from_truth(self) -> Levels:
        """A concept's mean where it is absent, and a clear value of those where it is present."""
        absent, _ = _mean_and_deviation(_pooled_if_rare(self.of_absent))
        mean, deviation = _mean_and_deviation(_pooled_if_rare(self.of_present))
        present = mean + _DEVIATIONS_WITH_TRUTH * deviation * np.sign(mean - absent)
        is_rare = np.minimum(self.of_absent[0], self.of_present[0]) < _FEWEST_ROWS
        lowest, highest = self.extremes
        lowest = np.where(is_rare, lowest.min(), lowest)
        highest = np.where(is_rare, highest.max(), highest)
        return Levels(*(_coarse(x, np.rint).clip(lowest, highest) for x in (absent, present)))

    def _from_spread(self, of_sigmoid: bool) -> Levels:
        """A concept's mean, and a value well above it."""
        mean, deviation = _mean_and_deviation(self.of_all)
        lowest, highest = self.extremes
        absent, present = mean, mean + _DEVIATIONS_WITHOUT * deviation
        if of_sigmoid:
            absent, present = np.minimum(absent, -_CLEAR_LOGIT), np.maximum(present, _CLEAR_LOGIT)
        # The variance reaches this product if all values lie at the ends, as 0 and 1 do.
        is_two_valued = 2 * deviation**2 >= (highest - mean) * (mean - lowest)
        absent = np.where(is_two_valued, lowest, absent)
        present = np.where(is_two_valued, highest, present)
        return Levels(*(_coarse(x, np.rint).clip(lowest, highest) for x in (absent, present)))


class RunningLevelSums:
    """Adds up batches, on any thread. ``concepts`` are the rows' true ones, of 0 and 1."""

    def __init__(self, n_concepts: int, concepts: Concepts | None) -> None:
        self._concepts, self._lock = concepts, threading.Lock()
        self._of_all, self._of_absent, self._of_present = np.zeros((3, 3, n_concepts))
        self._lowest, self._highest = np.full(n_concepts, np.inf), np.full(n_concepts, -np.inf)

    def add(self, batch: Batch) -> None:
        moments = coarse_moments(batch.values)
        with self._lock:
            self._of_all += moments[:3]
            np.minimum(self._lowest, moments[3], out=self._lowest)
            np.maximum(self._highest, moments[4], out=self._highest)
        if self._concepts is None:
            return
        known = self._concepts.known(batch.rows)
        of_known = moments if known is None else coarse_moments(batch.values, known)
        of_present = coarse_moments(batch.values, self._concepts.matrix(batch))
        with self._lock:
            self._of_absent += of_known[:3] - of_present[:3]
            self._of_present += of_present[:3]

    def result(self) -> LevelSums:
        extremes = np.stack([_coarse(self._lowest, np.ceil), _coarse(self._highest, np.floor)])
        return LevelSums(self._of_all, self._of_absent, self._of_present, extremes)


def _pooled_if_rare(sums: np.ndarray) -> np.ndarray:
    return np.where(sums[0] < _FEWEST_ROWS, sums.sum(axis=1, keepdims=True), sums)


def _mean_and_deviation(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean, mean_square = sums[1:] / sums[0]
    return mean, np.sqrt(np.maximum(mean_square - mean**2, 0))


def _coarse(values: np.ndarray, rounding: np.ufunc) -> np.ndarray:
    """Keep so few bits that every floating-point type holds the result. -0.0 becomes 0.0."""
    fractions, exponents = np.frexp(values)
    return np.ldexp(rounding(fractions * 2**COARSE_BITS), exponents - COARSE_BITS) + 0.0
