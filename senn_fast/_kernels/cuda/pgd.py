"""Projected gradient at a fixed radius."""

import triton
import triton.language as tl
from torch import Tensor

from senn_fast._kernels.cuda.functions import INF, any_of, total
from senn_fast._kernels.cuda.geometry import project, slope_of
from senn_fast._kernels.cuda.model import CudaModel
from senn_fast._kernels.cuda.objective import MarginObjective, margin_after, margin_gradient, run
from senn_fast._kernels.problem import Pairs


def pgd(
    model: CudaModel,
    pairs: Pairs,
    radius: float,
    steps: int,
    step_size: float,
    target_margin: float,
    witnesses: Tensor | None,
) -> Tensor:
    return run(_search, model, pairs, witnesses, steps, radius, step_size, target_margin)


@triton.jit
def _search(objective: MarginObjective, steps: tl.tensor, settings: tl.tuple) -> tuple:
    radius, step_size, target_margin = settings
    box, metric = objective.box, objective.box.cost * objective.box.cost
    change, best = tl.zeros_like(box.start), tl.zeros_like(box.start)
    radii = tl.full(objective.labels.shape, radius, tl.float32)
    best_margin = tl.full(radii.shape, -INF, tl.float32)
    while (steps >= 0) & any_of(best_margin < target_margin):
        activations, margin, rival = margin_after(objective, change)
        better = (margin > best_margin) & (best_margin < target_margin)
        best_margin, best = tl.where(better, margin, best_margin), tl.where(better, change, best)
        if (steps > 0) & any_of(best_margin < target_margin):
            gradient = margin_gradient(objective, activations, rival)
            slope = slope_of(objective.net, box, activations)
            point = change + step_size * metric * gradient * slope
            change = project(point, radii, box, metric, best_margin < target_margin)
        steps -= 1
    return tl.where(best_margin >= 0, tl.minimum(total(tl.abs(best)), radii), INF), best
