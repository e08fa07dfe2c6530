"""The adaptive search: every start, step and projection of a pair in one program."""

import triton
import triton.language as tl
from torch import Tensor

from senn_fast._kernels.constants import LARGEST_DIRECTION, SCHEDULE
from senn_fast._kernels.cuda.functions import (
    INF,
    TINY,
    any_of,
    clamp,
    largest,
    shifted,
    sigmoid,
    total,
)
from senn_fast._kernels.cuda.geometry import change_to, clamp_to_box, project, slope_of
from senn_fast._kernels.cuda.model import CudaModel
from senn_fast._kernels.cuda.objective import MarginObjective, margin_after, margin_gradient, run
from senn_fast._kernels.problem import Pairs

_STARTS, _MOVES = tl.constexpr(SCHEDULE.starts), tl.constexpr(SCHEDULE.moves)
_OVERSHOOT, _HEADROOM = tl.constexpr(SCHEDULE.overshoot), tl.constexpr(SCHEDULE.headroom)
_LEAST_SHARE, _FIRST_STEP = tl.constexpr(SCHEDULE.least_share), tl.constexpr(SCHEDULE.first_step)
_NEAR_LIMIT, _MOMENTUM = tl.constexpr(SCHEDULE.near_limit), tl.constexpr(SCHEDULE.momentum)
_PUSH, _SETTLED = tl.constexpr(SCHEDULE.push), tl.constexpr(SCHEDULE.settled)
_BISECTIONS, _LARGEST = tl.constexpr(SCHEDULE.bisections), tl.constexpr(LARGEST_DIRECTION)
_DECAY = tl.constexpr((SCHEDULE.last_step / SCHEDULE.first_step) ** (1 / (SCHEDULE.steps - 1)))


def adaptive(
    model: CudaModel, pairs: Pairs, stop_radius: float, witnesses: Tensor | None
) -> Tensor:
    return run(_search, model, pairs, witnesses, SCHEDULE.steps, stop_radius)


@triton.jit
def _search(objective: MarginObjective, steps: tl.tensor, settings: tl.tuple) -> tuple:
    stop_radius = settings[0]
    best, opened = tl.zeros_like(objective.box.start), tl.zeros(objective.box.start.shape, tl.int1)
    best_size = tl.full(objective.labels.shape, INF, tl.float32)
    start = 0
    while (start <= _STARTS) & any_of(best_size > stop_radius):
        going = (best_size > stop_radius) & (start < _STARTS)
        change, opened = _build_start(objective, opened, going)
        best_size, best = _descend(objective, change, best_size, best, steps, stop_radius)
        start += 1
    factor = _pull_back(objective, best, (best_size > stop_radius) & (best_size < INF))
    return factor * best_size, factor * best


@triton.jit
def _build_start(objective: MarginObjective, opened: tl.tensor, going: tl.tensor) -> tuple:
    """Move one concept at a time until the label wins. No two starts open with the same."""
    change = tl.zeros_like(objective.box.start)
    move = 0
    while (move < _MOVES) & any_of(going):
        activations, margin, rival = margin_after(objective, change)
        going &= margin < 0
        if any_of(going):
            gradient = margin_gradient(objective, activations, rival)
            target, merits = _single_moves(objective, change, activations, -margin, gradient)
            merits = tl.where(opened & (move == 0), 0.0, merits)
            merit, concept = tl.max(merits, 1, return_indices=True, keep_dims=True)
            going &= merit > 0
            chosen = going & (objective.net.columns == concept)
            change = tl.where(chosen, target, change)
            opened |= chosen & (move == 0)
        move += 1
    return change, opened


@triton.jit
def _single_moves(
    objective: MarginObjective,
    change: tl.tensor,
    now: tl.tensor,
    gap: tl.tensor,
    gradient: tl.tensor,
) -> tuple:
    """Return where each concept would go to close the gap alone, and that move's merit."""
    net, box, direction = objective.net, objective.box, tl.where(gradient > 0, 1.0, -1.0)
    wanted = tl.minimum(_OVERSHOOT * gap / tl.maximum(tl.abs(gradient), TINY), 1 / TINY)
    if net.sigmoid:
        wanted = tl.minimum(wanted, _HEADROOM * sigmoid(-direction * now))
        goal = clamp_to_box(net, box.start, shifted(now, direction * wanted))
        gain = gradient * (sigmoid(goal) - sigmoid(now))
    else:
        goal = clamp_to_box(net, box.start, now + direction * wanted)
        gain = gradient * (goal - now)
    target = change_to(net, box.start, box.cost, goal)
    price = tl.abs(target - change)
    merit = gain / price * (gain / (gain + _LEAST_SHARE * gap))
    allowed = (box.down < box.up) & (change * gradient >= 0)
    return target, tl.where(allowed & (gain > 0) & (price > 0), merit, 0.0)


@triton.jit
def _descend(
    objective: MarginObjective,
    change: tl.tensor,
    best_size: tl.tensor,
    best: tl.tensor,
    steps: tl.tensor,
    stop_radius: tl.tensor,
) -> tuple:
    """Step along the gradient, and project onto the radius at which the margin should be 0."""
    box, heading, going = objective.box, tl.zeros_like(change), best_size > stop_radius
    rate = tl.full((1, 1), _FIRST_STEP, tl.float32)
    step = 0
    while (step < steps) & any_of(going):
        activations, margin, rival = margin_after(objective, change)
        size, distance = total(tl.abs(change)), total(tl.abs(change - best))
        better = going & (margin >= 0) & (size < best_size)
        best_size, best = tl.where(better, size, best_size), tl.where(better, change, best)
        going &= (best_size > stop_radius) & ~((step > 0) & (distance < _SETTLED * rate * size))
        if any_of(going):
            gradient = margin_gradient(objective, activations, rival)
            gradient *= slope_of(objective.net, box, activations)
            rises, falls = change < _NEAR_LIMIT * box.up, change > _NEAR_LIMIT * box.down
            free = tl.where(tl.where(gradient > 0, rises, falls), tl.abs(gradient), 0.0)
            steepest = tl.maximum(largest(free), TINY)
            direction = clamp(gradient / steepest, -_LARGEST, _LARGEST)
            heading = direction + tl.where(step > 0, _MOMENTUM, 0.0) * (heading - direction)
            radius = _next_radius(size, -margin / steepest, best_size, rate)
            change = project(change + rate * radius * heading, radius, box, 1.0, going)
        rate *= _DECAY
        step += 1
    return best_size, best


@triton.jit
def _next_radius(
    size: tl.tensor, shortfall: tl.tensor, best_size: tl.tensor, rate: tl.tensor
) -> tl.tensor:
    push = tl.where(shortfall > 0, tl.where(best_size == INF, 1.0, _PUSH) * rate * size, 0.0)
    radius = size + clamp(shortfall, -size / 2, 2 * size) + push
    return clamp(tl.where(size > 0, radius, tl.minimum(shortfall, best_size / 4)), 0.0, 1 / TINY)


@triton.jit
def _pull_back(objective: MarginObjective, best: tl.tensor, going: tl.tensor) -> tl.tensor:
    """Bisect for the least factor of the best change that still wins."""
    loses, wins = tl.full(going.shape, 0.5, tl.float32), tl.full(going.shape, 1.0, tl.float32)
    bisections = tl.where(any_of(going), _BISECTIONS, 0)
    while bisections > 0:
        middle = (loses + wins) / 2
        won = going & (margin_after(objective, middle * best)[1] >= 0)
        loses, wins = tl.where(won, loses, middle), tl.where(won, middle, wins)
        bisections -= 1
    return wins
