"""What the search kernels are given, and what they return."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from senn_fast._core.devices import Values, converted, positions
from senn_fast._kernels.constants import MASKED, ROUNDING
from senn_fast._kernels.program import Program

_DENSE_SHARE = 0.2


def mask_gap(skips_masked: bool) -> float:
    """Return how far below the largest a bias must be, to be left out of the rounding."""
    return MASKED if skips_masked else np.inf


class Layers(NamedTuple):
    """Linear layers with ReLU between them: ``(out, in)`` weights and ``(out,)`` biases.

    A single layer may differ by row, and is then ``(N, out, in)`` and ``(N, out)``.
    """

    weights: tuple[np.ndarray, ...]
    biases: tuple[np.ndarray, ...]

    def rounding(self, skips_masked: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return ``scale`` and ``offset``: logits are good to ``scale @ |features| + offset``.

        The searches ask a label to lead by that much, so that their witness also wins in the
        user's own head, which sums in another order.
        """
        last = self.biases[-1]
        counts = last >= last.max(axis=-1, keepdims=True) - mask_gap(skips_masked)
        scale, offset = np.abs(self.weights[-1]).max(axis=-2), np.abs(last * counts).max(axis=-1)
        for weight, bias in zip(self.weights[-2::-1], self.biases[-2::-1], strict=True):
            offset = offset + (scale * np.abs(bias)).sum()
            scale = (scale[:, None] * np.abs(weight)).sum(axis=0)
        return ROUNDING * scale, np.asarray(ROUNDING * offset)


@dataclass(eq=False)
class Problem:
    """A head, and where its activations may go. All arrays are float32.

    Attributes:
        weights, biases: as in ``Layers``, with at most one hidden layer.
        sigmoid: whether the layers read the sigmoid of the activations.
        probability: whether changes are added to the sigmoid of the activations.
        low, high: ``(C,)`` limits of changed activations, to be widened to hold each start.
        skips_masked: as in ``BaseHead``.
    """

    weights: tuple[np.ndarray, ...]
    biases: tuple[np.ndarray, ...]
    sigmoid: bool
    probability: bool
    low: np.ndarray
    high: np.ndarray
    skips_masked: bool = True

    @property
    def n_labels(self) -> int:
        return self.biases[-1].shape[-1]

    @functools.cached_property
    def double_layer(self) -> tuple[np.ndarray, np.ndarray]:
        """A linear head's weight and bias in float64, for the linear programs."""
        return self.weights[0].astype(np.float64), self.biases[0].astype(np.float64)

    @functools.cached_property
    def columns(self) -> "Columns":
        """A linear head's weights by concept, for the simplex."""
        return Columns.of(self.weights[0].T)

    @functools.cached_property
    def row_layers(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's own layer, as contiguous ``(N, C, M)`` and ``(N, M)``; else no rows."""
        weight, bias = self.weights[0], self.biases[0]
        if weight.ndim == 2:
            weight, bias = weight[None][:0], bias[None][:0]
        return converted(weight.swapaxes(1, 2), np.float32), converted(bias, np.float32)

    def rounding(self) -> tuple[np.ndarray, float]:
        scale, offset = Layers(self.weights, self.biases).rounding(self.skips_masked)
        return scale, float(offset)


class LayeredProblem(NamedTuple):
    """A layered head, and where its activations may go. The other fields are as in ``Problem``.

    Attributes:
        may_hide_sigmoid: as in ``BaseHead``.
    """

    program: Program
    may_hide_sigmoid: bool
    sigmoid: bool
    probability: bool
    low: np.ndarray
    high: np.ndarray
    skips_masked: bool


class Columns(NamedTuple):
    """A matrix in compressed sparse columns. A column that is far from empty keeps its zeros."""

    starts: np.ndarray
    labels: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, by_concept: np.ndarray) -> "Columns":
        kept = by_concept != 0
        kept[kept.mean(axis=1) > _DENSE_SHARE] = True
        starts = np.append(0, kept.sum(axis=1).cumsum())
        return cls(starts, kept.nonzero()[1].astype(np.int32), by_concept[kept])


class PrunedLabels(NamedTuple):
    """What is known of each ``(row, label)`` before any search.

    ``found`` marks the labels that rank first, ties included. Before an exact search a backend may
    also mark others that it has proved to be within the radius.

    ``open_pairs`` are the rows and labels that are in neither table, in any order. A kernel that
    lists them vouches that all logits are finite.
    """

    logits: Values
    found: Values
    ruled_out: Values
    open_pairs: tuple[Values, Values] | None = None

    @classmethod
    def of(cls, logits: Values, ruled_out: Values) -> "PrunedLabels":
        return cls(logits, ranked_first(logits), ruled_out)


def ranked_first(logits: Values) -> Values:
    return logits == logits[positions(logits), logits.argmax(axis=1), None]


class Pairs(NamedTuple):
    """A compact list of (row, label) pairs to search. The CPU's kernels take them in row order.

    Attributes:
        activations: ``(N, C)``.
        cost: ``(N, C)``, or ``(1, C)`` for all rows alike; ``inf`` freezes a concept.
        rows, labels: ``(P,)`` int64.
    """

    activations: Values
    cost: Values
    rows: Values
    labels: Values
