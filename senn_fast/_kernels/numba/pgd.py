"""Projected gradient at a fixed radius."""

import numpy as np

from senn_fast._kernels.numba.functions import INF, ZERO, Float, assign, f32, fill, l1_norm, minimum
from senn_fast._kernels.numba.jit import kernel
from senn_fast._kernels.numba.network import NumbaModel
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


def pgd(
    model: NumbaModel,
    pairs: Pairs,
    radius: float,
    steps: int,
    step_size: float,
    target_margin: float,
    witnesses: np.ndarray | None,
) -> np.ndarray:
    task = new_task(pairs, witnesses)
    _pgd(new_objective(model), task, f32(radius), steps, f32(step_size), f32(target_margin))
    return task.sizes


@kernel
def _pgd(
    objective: MarginObjective,
    task: SearchTask,
    radius: Float,
    steps: int,
    step_size: Float,
    target_margin: Float,
) -> None:
    change, gradient = objective.change, objective.net.gradient
    for pair in range(len(task.sizes)):
        label, best_margin = begin_pair(objective, task, pair), -INF
        fill(change, ZERO)
        for step in range(steps + 1):
            margin, rival = margin_after(objective, label)
            if margin >= 0 and margin > best_margin:
                best_margin = margin
                assign(objective.best, change)
            if best_margin >= target_margin or step == steps:
                break
            margin_gradient(objective.net, label, rival)
            for j in range(len(change)):
                change[j] += step_size * objective.metric[j] * gradient[j] * objective.slope[j]
            project(change, radius, objective.box, objective.metric, objective.scratch)
        size = minimum(l1_norm(objective.best), radius) if best_margin >= 0 else INF
        end_pair(objective, task, pair, size)
