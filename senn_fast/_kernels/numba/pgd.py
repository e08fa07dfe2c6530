"""Projected gradient at a fixed radius."""

import numpy as np

from senn_fast._kernels.numba.contest import (
    Contest,
    Job,
    begin_pair,
    end_pair,
    lead_after,
    lead_gradient,
    new_contest,
    new_job,
)
from senn_fast._kernels.numba.functions import INF, ZERO, Float, assign, f32, fill, lower, size_of
from senn_fast._kernels.numba.jit import kernel
from senn_fast._kernels.numba.network import Model
from senn_fast._kernels.numba.projection import project
from senn_fast._kernels.problem import Pairs


def pgd(
    model: Model,
    pairs: Pairs,
    radius: float,
    steps: int,
    step_size: float,
    margin: float,
    witnesses: np.ndarray | None,
) -> np.ndarray:
    job = new_job(pairs, witnesses)
    _pgd(new_contest(model), job, f32(radius), steps, f32(step_size), f32(margin))
    return job.sizes


@kernel
def _pgd(
    contest: Contest, job: Job, radius: Float, steps: int, step_size: Float, margin: Float
) -> None:
    change, gradient = contest.change, contest.net.gradient
    for pair in range(len(job.sizes)):
        label, best_lead = begin_pair(contest, job, pair), -INF
        fill(change, ZERO)
        for step in range(steps + 1):
            lead, rival = lead_after(contest, label)
            if lead >= 0 and lead > best_lead:
                best_lead = lead
                assign(contest.best, change)
            if best_lead >= margin or step == steps:
                break
            lead_gradient(contest.net, label, rival)
            for j in range(len(change)):
                change[j] += step_size * contest.metric[j] * gradient[j] * contest.slope[j]
            project(change, radius, contest.box, contest.metric, contest.spare)
        end_pair(
            contest, job, pair, lower(size_of(contest.best), radius) if best_lead >= 0 else INF
        )
