"""How a change maps to activations, and the projection onto the changes that are allowed.

A *change* is held in units of cost, ``w_j * delta_j``, so that its size is its L1 norm.
"""

import torch
from torch import Tensor

from senn_fast._kernels.reference.model import Model

TINY = 1e-30


def bell(activations: Tensor) -> Tensor:
    """The sigmoid's derivative, accurate in both tails."""
    return activations.sigmoid() * (-activations).sigmoid()


def shifted(activations: Tensor, delta: Tensor) -> Tensor:
    """The activations whose sigmoid is larger by ``delta``."""
    odds = (activations.sigmoid() + delta).clamp_min(TINY)
    return (odds / ((-activations).sigmoid() - delta).clamp_min(TINY)).log()


class Box:
    """Where each row's concepts may go: ``[low, high]``, or as changes ``[down, up]``."""

    def __init__(self, model: Model, start: Tensor, cost: Tensor) -> None:
        self.problem = model.problem
        self.start = start
        frozen = cost.isinf()
        self.cost = torch.where(frozen, 1, cost)
        self.low = torch.where(frozen, start, torch.minimum(model.low, start))
        self.high = torch.where(frozen, start, torch.maximum(model.high, start))
        self.down, self.up = self.change_to(self.low), self.change_to(self.high)

    def change_to(self, activations: Tensor) -> Tensor:
        if not self.problem.probability:
            return self.cost * (activations - self.start)
        side = torch.where(self.start > 0, -1, 1)  # subtract where the sigmoid is small
        return self.cost * side * ((side * activations).sigmoid() - (side * self.start).sigmoid())

    def activations(self, change: Tensor) -> Tensor:
        """Apply a change. Concepts that it leaves alone keep their exact values."""
        delta = change / self.cost
        moved = shifted(self.start, delta) if self.problem.probability else self.start + delta
        return torch.where(change == 0, self.start, moved.clamp(self.low, self.high))

    def slope(self, activations: Tensor) -> Tensor:
        """The derivative of the features by the change."""
        if self.problem.sigmoid == self.problem.probability:
            return 1 / self.cost
        if self.problem.sigmoid:
            return bell(activations) / self.cost
        return 1 / (bell(activations).clamp_min(1e-6) * self.cost)


def project(point: Tensor, radius: Tensor, down: Tensor, up: Tensor, metric: Tensor) -> Tensor:
    """Return the point of the L1 ball and the box that minimises ``sum (x - point)**2 / metric``.

    It is ``clip(|point| - t * metric, 0, limit)``, signed, for the least ``t >= 0`` that fits the
    ball. The size is piecewise linear in ``t``, so Newton's method ends on the exact root; a
    bracket catches the steps that the limits throw off.
    """
    length, limit = point.abs(), torch.where(point > 0, up, -down)
    shrink, zeros = torch.zeros_like(radius), torch.zeros_like(point)
    below, above = shrink, (length / metric).amax(1)
    done = torch.zeros_like(radius, dtype=torch.bool)
    for _ in range(64):
        rest = length - shrink[:, None] * metric
        kept = rest.clamp(zeros, limit)
        excess = kept.sum(1) - radius
        done |= (excess.abs() <= 1e-5 * radius) | ((shrink == 0) & ~(excess > 0))
        below = torch.where(done | (excess > 0), shrink, below)
        if done.all():
            break
        above = torch.where(excess > 0, above, shrink)
        unclipped = kept.sign() * (limit - kept).sign()  # 0 or 1; comparisons are slower
        newton = shrink + excess / (metric * unclipped).sum(1)
        guess = torch.where((below < newton) & (newton < above), newton, (below + above) / 2)
        shrink = torch.where(done, shrink, guess)
    kept = (length - below[:, None] * metric).clamp(zeros, limit)
    fit = (radius / kept.sum(1).clamp_min(TINY)).clamp_max(1)  # takes off the rounding
    return point.sign() * kept * fit[:, None]
