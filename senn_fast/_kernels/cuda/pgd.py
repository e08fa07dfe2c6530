"""Projected gradient at a fixed radius."""

import triton
import triton.language as tl
from torch import Tensor

from senn_fast._kernels.cuda.contest import Contest, lead_gradient, run, standing
from senn_fast._kernels.cuda.functions import INF, any_of, total
from senn_fast._kernels.cuda.geometry import project, slope_of
from senn_fast._kernels.cuda.model import Model
from senn_fast._kernels.problem import Pairs


def pgd(
    model: Model,
    pairs: Pairs,
    radius: float,
    steps: int,
    step_size: float,
    margin: float,
    witnesses: Tensor | None,
) -> Tensor:
    return run(_search, model, pairs, witnesses, steps, radius, step_size, margin)


@triton.jit
def _search(contest: Contest, steps: tl.tensor, settings: tl.tuple) -> tuple:
    radius, step_size, margin = settings
    box, metric = contest.box, contest.box.cost * contest.box.cost
    change, best = tl.zeros_like(box.start), tl.zeros_like(box.start)
    radii = tl.full(contest.labels.shape, radius, tl.float32)
    best_lead = tl.full(radii.shape, -INF, tl.float32)
    while (steps >= 0) & any_of(best_lead < margin):
        activations, lead, rival = standing(contest, change)
        better = (lead > best_lead) & (best_lead < margin)
        best_lead, best = tl.where(better, lead, best_lead), tl.where(better, change, best)
        if (steps > 0) & any_of(best_lead < margin):
            gradient = lead_gradient(contest, activations, rival)
            point = change + step_size * metric * gradient * slope_of(contest.net, box, activations)
            change = project(point, radii, box, metric, best_lead < margin)
        steps -= 1
    return tl.where(best_lead >= 0, tl.minimum(total(tl.abs(best)), radii), INF), best
