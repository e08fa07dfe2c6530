"""What every backend is given, and the constants that all of them share."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from senn_fast._core.devices import Device, Values, positions

ROUNDING = 2.0**-21
"""How far float32 logits may be off, relative to the sum of their terms' magnitudes."""

RIVALS = 4
"""The bound tries each label against the mean of the row's leading 1, 2, ... this many labels."""

BOUND_SLACK = 1e-3
"""The relative room for rounding that the bound leaves in the radius and in the gap."""

_DENSE_SHARE = 0.2


class Schedule(NamedTuple):
    """The settings of the adaptive search; ``reference/adaptive.py`` shows what each does.

    Saved calibrations rely on these values: other ones make another search.
    """

    starts: int = 2
    moves: int = 32
    overshoot: float = 1.1
    headroom: float = 0.8
    least_share: float = 0.05
    steps: int = 32
    first_step: float = 0.4
    last_step: float = 0.05
    near_limit: float = 0.999
    momentum: float = 0.4
    push: float = 0.05
    settled: float = 0.03
    bisections: int = 10


SCHEDULE = Schedule()


class Function(Protocol):
    """Maps tensors of activations and side inputs, on its ``device``, to one of logits."""

    device: Any
    n_labels: int

    def __call__(self, activations: Any, *context: Any) -> Any: ...


@dataclass(frozen=True)
class Problem:
    """A head, and where its activations may go. All arrays have the dtype to compute in.

    Attributes:
        weights, biases: the layers of a plain stack; empty if the head is a ``function``.
        function: a head that is known only by calling it.
        sigmoid: whether the layers read the sigmoid of the activations.
        probability: whether changes are added to the sigmoid of the activations.
        low, high: ``(C,)`` limits of changed activations, to be widened to hold each start.
        device: where the reference runs a stack.
    """

    weights: tuple[np.ndarray, ...]
    biases: tuple[np.ndarray, ...]
    function: Function | None
    sigmoid: bool
    probability: bool
    low: np.ndarray
    high: np.ndarray
    device: Device = None

    @property
    def n_labels(self) -> int:
        return len(self.biases[-1]) if self.function is None else self.function.n_labels

    @property
    def is_linear(self) -> bool:
        """Whether the logits are linear in the change, so that a radius is a linear program."""
        return len(self.weights) == 1 and self.sigmoid == self.probability

    @functools.cached_property
    def double_layer(self) -> tuple[np.ndarray, np.ndarray]:
        """A linear head's weight and bias in float64, for the linear programs."""
        return self.weights[0].astype(np.float64), self.biases[0].astype(np.float64)

    @functools.cached_property
    def columns(self) -> "Columns":
        """A linear head's weights by concept, for the simplex."""
        weight = self.weights[0].T
        kept = weight != 0
        kept[kept.mean(axis=1) > _DENSE_SHARE] = True
        starts = np.append(0, kept.sum(axis=1).cumsum())
        return Columns(starts, kept.nonzero()[1].astype(np.int32), weight[kept])

    def rounding(self) -> tuple[np.ndarray, float]:
        """Return ``scale`` and ``offset``: logits are good to ``scale @ |features| + offset``.

        The searches ask a label to lead by that much, so that their witness also wins in the
        user's own head, which sums in another order.
        """
        scale, offset = np.abs(self.weights[-1]).max(axis=0), np.abs(self.biases[-1]).max()
        for weight, bias in zip(self.weights[-2::-1], self.biases[-2::-1], strict=True):
            offset = offset + (scale * np.abs(bias)).sum()
            scale = (scale[:, None] * np.abs(weight)).sum(axis=0)
        return ROUNDING * scale, float(ROUNDING * offset)


class Columns(NamedTuple):
    """A matrix in compressed sparse columns. A column that is far from empty keeps its zeros."""

    starts: np.ndarray
    labels: np.ndarray
    values: np.ndarray


class Screening(NamedTuple):
    """What is known of each ``(row, label)`` before any search.

    ``found`` marks the labels that rank first, ties included. Before an exact search a backend may
    also mark others that it has proved to be within the radius.
    """

    logits: Values
    found: Values
    ruled_out: Values

    @classmethod
    def of(cls, logits: Values, ruled_out: Values) -> "Screening":
        return cls(logits, ranked_first(logits), ruled_out)


def ranked_first(logits: Values) -> Values:
    return logits == logits[positions(logits), logits.argmax(axis=1), None]


class Pairs(NamedTuple):
    """A compact list of (row, label) pairs to search, in row order.

    Attributes:
        activations: ``(N, C)``.
        cost: ``(N, C)``, or ``(1, C)`` for all rows alike; ``inf`` freezes a concept.
        rows, labels: ``(P,)`` int64.
    """

    activations: Values
    cost: Values
    rows: Values
    labels: Values
