"""The adaptive search for the smallest change that makes a label win."""

from typing import NamedTuple

import numpy as np

from senn_fast._kernels.constants import LARGEST_DIRECTION, SCHEDULE, Schedule
from senn_fast._kernels.numba.box import changes_to
from senn_fast._kernels.numba.functions import (
    INF,
    ONE,
    TINY,
    ZERO,
    Float,
    argmax,
    assign,
    clamp,
    f32,
    fill,
    l1_norm,
    largest,
    maximum,
    minimum,
    shifted,
    sigmoid,
    sigmoid_pair,
)
from senn_fast._kernels.numba.jit import helper, kernel
from senn_fast._kernels.numba.network import NumbaModel, vectors
from senn_fast._kernels.numba.objective import (
    MarginObjective,
    SearchTask,
    begin_pair,
    end_pair,
    margin_after,
    margin_gradient,
    new_objective,
    new_task,
)
from senn_fast._kernels.numba.projection import project
from senn_fast._kernels.problem import Pairs

_SCHEDULE = Schedule._make(f32(value) if isinstance(value, float) else value for value in SCHEDULE)


class _Search(NamedTuple):
    schedule: Schedule
    stop_radius: Float
    ones: np.ndarray
    heading: np.ndarray
    goals: np.ndarray
    targets: np.ndarray
    merits: np.ndarray
    opened: np.ndarray


def adaptive(
    model: NumbaModel, pairs: Pairs, stop_radius: float, witnesses: np.ndarray | None
) -> np.ndarray:
    objective, task = new_objective(model), new_task(pairs, witnesses)
    ones = np.ones_like(objective.change)
    _adaptive(objective, task, _Search(_SCHEDULE, f32(stop_radius), ones, *vectors(5, len(ones))))
    return task.sizes


@kernel
def _adaptive(objective: MarginObjective, task: SearchTask, search: _Search) -> None:
    for pair in range(len(task.sizes)):
        label, radius = begin_pair(objective, task, pair), INF
        fill(objective.best, ZERO)
        fill(search.opened, ZERO)
        for start in range(search.schedule.starts + 1):
            fill(objective.change, ZERO)
            if start < search.schedule.starts:
                _build_start(objective, search, label)
            radius = _descend(objective, search, label, radius)
            if radius <= search.stop_radius:
                break
        if search.stop_radius < radius < INF:
            radius *= _pull_back(objective, search, label)
        end_pair(objective, task, pair, radius)


@helper
def _build_start(objective: MarginObjective, search: _Search, label: int) -> None:
    """Move one concept at a time until the label wins. No two starts open with the same."""
    merits = search.merits
    for move in range(search.schedule.moves):
        margin, rival = margin_after(objective, label)
        if not margin < 0:
            return
        margin_gradient(objective.net, label, rival)
        _plan_moves(objective, search, -margin, objective.net.gradient)
        if move == 0:
            for j in range(len(merits)):
                merits[j] = ZERO if search.opened[j] else merits[j]
        chosen = argmax(merits)
        if not merits[chosen] > 0:
            return
        objective.change[chosen] = search.targets[chosen]
        if move == 0:
            search.opened[chosen] = ONE


@helper
def _plan_moves(
    objective: MarginObjective, search: _Search, gap: Float, gradient: np.ndarray
) -> None:
    """Set where each concept would go to close the gap alone, and that move's merit."""
    box, now, schedule = objective.box, objective.activations, search.schedule
    goals, gains = search.goals, objective.scratch
    for j in range(len(now)):
        wanted = minimum(schedule.overshoot * gap / maximum(abs(gradient[j]), TINY), ONE / TINY)
        gains[j] = wanted if gradient[j] > 0 else -wanted
    if objective.net.layers.sigmoid:
        for j in range(len(now)):
            p, q = sigmoid_pair(now[j])
            delta = clamp(gains[j], -schedule.headroom * p, schedule.headroom * q)
            goals[j] = clamp(shifted(p, q, delta), box.low[j], box.high[j])
            gains[j] = gradient[j] * (sigmoid(goals[j]) - p)
    else:
        for j in range(len(now)):
            goals[j] = clamp(now[j] + gains[j], box.low[j], box.high[j])
            gains[j] = gradient[j] * (goals[j] - now[j])
    changes_to(search.targets, box, goals)
    for j in range(len(now)):
        gain, price = gains[j], abs(search.targets[j] - objective.change[j])
        merit = gain / price * (gain / (gain + schedule.least_share * gap))
        onward = objective.change[j] * gradient[j] >= 0
        search.merits[j] = merit if (gain > 0) & (price > 0) & onward else ZERO


@helper
def _descend(objective: MarginObjective, search: _Search, label: int, best_size: Float) -> Float:
    """Step along the gradient, and project onto the radius at which the margin should be 0."""
    box, change, gradient = objective.box, objective.change, objective.net.gradient
    heading, schedule, rate = search.heading, search.schedule, search.schedule.first_step
    decay: Float = f32((schedule.last_step / rate) ** (1 / (schedule.steps - 1)))
    fill(heading, ZERO)
    for step in range(schedule.steps):
        margin, rival = margin_after(objective, label)
        size, distance = l1_norm(change), ZERO
        for j in range(len(change)):
            distance += abs(change[j] - objective.best[j])
        if margin >= 0 and size < best_size:
            best_size = size
            assign(objective.best, change)
        if best_size <= search.stop_radius or (step and distance < schedule.settled * rate * size):
            break

        margin_gradient(objective.net, label, rival)
        for j in range(len(change)):
            gradient[j] *= objective.slope[j]
        for j in range(len(change)):
            rise = f32(change[j] < schedule.near_limit * box.up[j])
            fall = f32(change[j] > schedule.near_limit * box.down[j])
            objective.scratch[j] = maximum(rise * gradient[j], -fall * gradient[j])
        scale = ONE / maximum(largest(objective.scratch), TINY)

        radius = size + clamp(-margin * scale, -size / f32(2), f32(2) * size)
        if margin < 0:
            radius += (schedule.push if best_size < INF else ONE) * rate * size
        if not size > 0:
            radius = minimum(-margin * scale, best_size / f32(4))
        radius = clamp(radius, ZERO, ONE / TINY)

        momentum = schedule.momentum if step else ZERO
        for j in range(len(change)):
            direction = clamp(gradient[j] * scale, f32(-LARGEST_DIRECTION), f32(LARGEST_DIRECTION))
            heading[j] = direction + momentum * (heading[j] - direction)
            change[j] += rate * radius * heading[j]
        project(change, radius, box, search.ones, objective.scratch)
        rate *= decay
    return best_size


@helper
def _pull_back(objective: MarginObjective, search: _Search, label: int) -> Float:
    """Scale the best change down to where it stops winning, and return the factor."""
    best, loses, wins = objective.best, f32(0.5), ONE
    for _ in range(search.schedule.bisections):
        middle = (loses + wins) / f32(2)
        for j in range(len(best)):
            objective.change[j] = middle * best[j]
        loses, wins = (loses, middle) if margin_after(objective, label)[0] >= 0 else (middle, wins)
    for j in range(len(best)):
        best[j] *= wins
    return wins
