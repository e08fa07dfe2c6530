"""The adaptive search for the smallest change that makes a label win.

Projected gradient follows the decision boundary with a radius that adapts, after Pintor et al.
(2021). Gradients vanish behind a saturated sigmoid, so it runs from several starts, built by
moving one concept at a time. Nothing here reads ``enough`` except to stop.
"""

import numpy as np
import torch
from torch import Tensor

from senn_fast._kernels.problem import SCHEDULE, Pairs
from senn_fast._kernels.reference.contest import Contest, run_in_tiles
from senn_fast._kernels.reference.geometry import TINY, bell, project, shifted
from senn_fast._kernels.reference.model import Model

_UNSATURATED = 6.0
"""Within this activation a float32 sigmoid still has an accurate gradient."""


def adaptive(model: Model, pairs: Pairs, enough: float, witnesses: np.ndarray | None) -> np.ndarray:
    """Return the smallest size found for each pair, or any size found that is ``<= enough``."""
    return run_in_tiles(lambda contest: _Search(contest, enough).run(), model, pairs, witnesses)


class _Search:
    def __init__(self, contest: Contest, enough: float) -> None:
        self.contest, self.box, self.enough = contest, contest.box, enough
        self.best = torch.zeros_like(self.box.start)
        self.radius = torch.full_like(self.best[:, 0], torch.inf)

    def run(self) -> tuple[Tensor, Tensor]:
        problem = self.contest.model.problem
        # A head that cannot be looked into may hide a sigmoid: plan moves for both cases.
        for sigmoid in (problem.sigmoid,) if problem.function is None else (False, True):
            opened = torch.zeros_like(self.best, dtype=torch.bool)
            for _ in range(SCHEDULE.starts):
                if not self.finished():
                    self.descend(self.build_start(opened, sigmoid))
        self.descend(torch.zeros_like(self.best))
        if not self.finished():
            self.pull_back()
        return self.radius, self.best

    def finished(self) -> bool:
        return bool((self.radius <= self.enough).all())

    def build_start(self, opened: Tensor, sigmoid: bool) -> Tensor:
        """Move one concept at a time until the label wins. No two starts open with the same."""
        change = torch.zeros_like(self.best)
        for move in range(SCHEDULE.moves):
            activations = self.box.activations(change)
            lead, gradient = self.contest.standing(activations)
            if sigmoid and not self.box.problem.sigmoid:
                gradient = self.behind_sigmoid(activations)
            target, merit = self.single_moves(change, activations, -lead, gradient, sigmoid)
            merit, concept = (merit if move else merit * ~opened).max(1, keepdim=True)
            moves = (lead < 0)[:, None] & (merit > 0)
            if not moves.any():
                break
            chosen = torch.zeros_like(opened).scatter(1, concept, moves)
            change = torch.where(chosen, target, change)
            if move == 0:
                opened |= chosen
        return change

    def behind_sigmoid(self, activations: Tensor) -> Tensor:
        """Return the gradient by the outputs of a sigmoid that the head may hide."""
        nearby = activations.clamp(-_UNSATURATED, _UNSATURATED)
        return self.contest.standing(nearby).gradient / bell(nearby)

    def single_moves(
        self, change: Tensor, activations: Tensor, gap: Tensor, gradient: Tensor, sigmoid: bool
    ) -> tuple[Tensor, Tensor]:
        """Return where each concept would go to close the gap alone, and that move's merit.

        The merit is gain per cost, marked down for a move that closes little of the gap. No
        concept turns back, or two rivals could push it to and fro for ever.
        """
        gap, direction = gap[:, None], torch.where(gradient > 0, 1, -1)
        wanted = (SCHEDULE.overshoot * gap / gradient.abs().clamp_min(TINY)).clamp_max(1 / TINY)
        if sigmoid:
            wanted = torch.minimum(wanted, SCHEDULE.headroom * (-direction * activations).sigmoid())
            goal = shifted(activations, direction * wanted).clamp(self.box.low, self.box.high)
            gain = gradient * (goal.sigmoid() - activations.sigmoid())
        else:
            goal = (activations + direction * wanted).clamp(self.box.low, self.box.high)
            gain = gradient * (goal - activations)
        target = self.box.change_to(goal)
        price = (target - change).abs()
        merit = gain / price * gain / (gain + SCHEDULE.least_share * gap)
        return target, torch.where((gain > 0) & (price > 0) & (change * gradient >= 0), merit, 0)

    def descend(self, change: Tensor) -> None:
        """Step along the gradient, and project onto the radius at which the lead should be 0."""
        box, ones = self.box, torch.ones_like(change)
        heading, going = torch.zeros_like(change), self.radius > self.enough
        down, up = SCHEDULE.near_limit * box.down, SCHEDULE.near_limit * box.up
        rates = np.geomspace(SCHEDULE.first_step, SCHEDULE.last_step, SCHEDULE.steps).tolist()
        for step, rate in enumerate(rates):
            activations = box.activations(change)
            lead, gradient = self.contest.standing(activations)
            size, distance = change.abs().sum(1), (change - self.best).abs().sum(1)
            self.keep(change, size, going & (lead >= 0))
            going &= self.radius > self.enough
            if step:  # a descent that has come back to the best change has no more to find
                going &= ~(distance < SCHEDULE.settled * rate * size)
            if not going.any():
                return

            is_lost = (gradient == 0) & (activations > _UNSATURATED)  # where a sigmoid rounds to 1
            if box.problem.function is not None and is_lost.any():
                restored = self.behind_sigmoid(activations) * bell(activations)
                gradient = torch.where(is_lost, restored, gradient)
            gradient = gradient * box.slope(activations)
            # Concepts that press on a limit cannot move, so they must not set the step.
            free = torch.where(gradient > 0, change < up, change > down)
            steepest = (gradient.abs() * free).amax(1).clamp_min(TINY)
            direction = (gradient / steepest[:, None]).clamp(-4, 4)
            heading = direction.lerp(heading, SCHEDULE.momentum if step else 0.0)

            shortfall = -lead / steepest
            radius = size + shortfall.clamp(-size / 2, 2 * size)
            radius += (lead < 0) * torch.where(self.radius.isinf(), 1, SCHEDULE.push) * rate * size
            first_radius = torch.minimum(shortfall, self.radius / 4)
            radius = torch.where(size > 0, radius, first_radius).clamp(0, 1 / TINY)
            point = change + rate * radius[:, None] * heading
            change = project(point, radius, box.down, box.up, ones)

    def pull_back(self) -> None:
        """Bisect for the point at which the best change, scaled down, stops winning."""
        change, size = self.best, self.radius
        loses, wins = torch.full_like(size, 0.5), torch.ones_like(size)
        for _ in range(SCHEDULE.bisections):
            middle = (loses + wins) / 2
            scaled = middle[:, None] * change
            won = self.contest.standing(self.box.activations(scaled)).lead >= 0
            self.keep(scaled, middle * size, won)
            loses, wins = torch.where(won, loses, middle), torch.where(won, middle, wins)

    def keep(self, change: Tensor, size: Tensor, won: Tensor) -> None:
        better = won & (size < self.radius)
        self.best = torch.where(better[:, None], change, self.best)
        self.radius = torch.where(better, size, self.radius)
