"""Where a batch's rows may move, and how a change maps to activations.

A *change* is held in units of cost, ``w_j * delta_j``, so that its size is its L1 norm.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from senn_fast._core.devices import Values, to_numpy
from senn_fast._core.lazy import torch
from senn_fast._core.tiles import as_tensor

TINY = 1e-30


class Region(NamedTuple):
    """A batch and its ball, in the dtype and the place that a backend wants.

    Attributes:
        activations: ``(N, C)``.
        context: side inputs, on the host or with the activations.
        cost: ``(N, C)``, or ``(1, C)`` for all rows alike; ``inf`` freezes a concept.
        low, high: ``(C,)`` limits of changed activations, which each row widens to hold itself.
        probability: whether changes are added to the sigmoid of the activations.
    """

    activations: Values
    context: tuple[Values, ...]
    cost: Values
    low: np.ndarray
    high: np.ndarray
    probability: bool

    def of_rows(self, rows: Values) -> Region:
        """Return a copy of some rows, which may repeat."""
        return self._replace(
            activations=self.activations[rows],
            context=tuple(x[to_numpy(rows)] for x in self.context),
            cost=self.cost if len(self.cost) == 1 else self.cost[rows],
        )

    def box(self, rows: Values | slice, device: torch.device) -> Box:
        cost = self.cost if len(self.cost) == 1 else self.cost[rows]
        arrays = self.activations[rows], cost, self.low, self.high
        return Box(self.probability, *(as_tensor(x, self.low.dtype, device) for x in arrays))


class Box:
    """Where each row's concepts may go: ``[low, high]``, or as changes ``[down, up]``."""

    def __init__(
        self,
        probability: bool,
        start: torch.Tensor,
        cost: torch.Tensor,
        low: torch.Tensor,
        high: torch.Tensor,
    ) -> None:
        self.probability, self.start = probability, start
        frozen = cost.isinf()
        self.cost = torch.where(frozen, 1, cost)
        self.low = torch.minimum(torch.where(frozen, torch.inf, low), start)
        self.high = torch.maximum(torch.where(frozen, -torch.inf, high), start)

    def _mapped(self, function: Callable[[torch.Tensor], torch.Tensor]) -> Self:
        box = object.__new__(type(self))  # copy.copy takes as long as the three operations
        box.probability, box.cost = self.probability, self.cost
        box.start, box.low, box.high = map(function, (self.start, self.low, self.high))
        return box

    def copy(self) -> Self:
        return self._mapped(torch.clone)

    def starting_at(self, activations: torch.Tensor) -> Self:
        box = copy.copy(self)
        box.start = activations
        return box

    def at(self, rows: torch.Tensor) -> Self:
        """Return the box of some of its rows."""
        box = self._mapped(lambda x: x.index_select(0, rows))
        box.cost = self.cost if len(self.cost) == 1 else self.cost.index_select(0, rows)
        return box

    def of_concepts(self, concepts: torch.Tensor) -> Self:
        """Return the box of ``(rows, K)`` concepts, which differ by row."""
        box = self._mapped(lambda x: x.gather(1, concepts))
        box.cost = self.cost.expand_as(self.start).gather(1, concepts)
        return box

    def move(self, concepts: torch.Tensor, goals: torch.Tensor, where: torch.Tensor) -> None:
        """Start some rows from where one concept has moved to, and keep it from turning back."""
        concepts, goals, where = concepts[:, None], goals[:, None], where[:, None]
        own = self.of_concepts(concepts)
        self.start.scatter_(1, concepts, torch.where(where, goals, own.start))
        self.low.scatter_(1, concepts, torch.where(where & (goals > own.start), goals, own.low))
        self.high.scatter_(1, concepts, torch.where(where & (goals < own.start), goals, own.high))

    def freeze(self, rows: torch.Tensor, concepts: torch.Tensor) -> None:
        self.low[rows, concepts] = self.high[rows, concepts] = self.start[rows, concepts]

    def change_limits(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Return ``down`` and ``up``."""
        return self.change_to(self.low), self.change_to(self.high)

    def change_to(self, activations: torch.Tensor) -> torch.Tensor:
        if not self.probability:
            return self.cost * (activations - self.start)
        side = torch.where(self.start > 0, -1, 1)  # subtract where the sigmoid is small
        return self.cost * side * ((side * activations).sigmoid() - (side * self.start).sigmoid())

    def activations(self, change: torch.Tensor) -> torch.Tensor:
        """Apply a change. Concepts that it leaves alone keep their exact values."""
        delta = change / self.cost
        moved = shifted(self.start, delta) if self.probability else self.start + delta
        return torch.where(change == 0, self.start, moved.clamp(self.low, self.high))

    def slope(self, activations: torch.Tensor, link: str | None) -> torch.Tensor:
        """Return the derivative of a head's features by the change."""
        if bool(link) == self.probability:
            return 1 / self.cost
        if link:
            return sigmoid_grad(activations) / self.cost
        return 1 / (sigmoid_grad(activations).clamp_min(1e-6) * self.cost)


def sigmoid_grad(activations: torch.Tensor) -> torch.Tensor:
    """Return the sigmoid's derivative, accurate in both tails."""
    return activations.sigmoid() * (-activations).sigmoid()


def shifted(activations: torch.Tensor, delta: torch.Tensor) -> torch.Tensor:
    """Return the activations whose sigmoid is larger by ``delta``."""
    odds = (activations.sigmoid() + delta).clamp_min(TINY)
    return (odds / ((-activations).sigmoid() - delta).clamp_min(TINY)).log()
