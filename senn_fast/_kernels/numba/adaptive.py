"""The adaptive search for the smallest change that makes a label win."""

from typing import NamedTuple

import numpy as np

from senn_fast._kernels.constants import LARGEST_DIRECTION, SCHEDULE, Schedule
from senn_fast._kernels.numba.box import changes_to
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
    higher,
    largest,
    lower,
    odds_of,
    shifted,
    sigmoid,
    size_of,
)
from senn_fast._kernels.numba.jit import helper, kernel
from senn_fast._kernels.numba.network import Model, vectors
from senn_fast._kernels.numba.projection import project
from senn_fast._kernels.problem import Pairs

_SCHEDULE = Schedule._make(f32(value) if isinstance(value, float) else value for value in SCHEDULE)


class _Search(NamedTuple):
    schedule: Schedule
    enough: Float
    ones: np.ndarray
    heading: np.ndarray
    goals: np.ndarray
    targets: np.ndarray
    merits: np.ndarray
    opened: np.ndarray


def adaptive(model: Model, pairs: Pairs, enough: float, witnesses: np.ndarray | None) -> np.ndarray:
    contest, job = new_contest(model), new_job(pairs, witnesses)
    ones = np.ones_like(contest.change)
    _adaptive(contest, job, _Search(_SCHEDULE, f32(enough), ones, *vectors(5, len(ones))))
    return job.sizes


@kernel
def _adaptive(contest: Contest, job: Job, search: _Search) -> None:
    for pair in range(len(job.sizes)):
        label, radius = begin_pair(contest, job, pair), INF
        fill(contest.best, ZERO)
        fill(search.opened, ZERO)
        for start in range(search.schedule.starts + 1):
            fill(contest.change, ZERO)
            if start < search.schedule.starts:
                _build_start(contest, search, label)
            radius = _descend(contest, search, label, radius)
            if radius <= search.enough:
                break
        if search.enough < radius < INF:
            radius *= _pull_back(contest, search, label)
        end_pair(contest, job, pair, radius)


@helper
def _build_start(contest: Contest, search: _Search, label: int) -> None:
    """Move one concept at a time until the label wins. No two starts open with the same."""
    merits = search.merits
    for move in range(search.schedule.moves):
        lead, rival = lead_after(contest, label)
        if not lead < 0:
            return
        lead_gradient(contest.net, label, rival)
        _plan_moves(contest, search, -lead, contest.net.gradient)
        if move == 0:
            for j in range(len(merits)):
                merits[j] = ZERO if search.opened[j] else merits[j]
        chosen = argmax(merits)
        if not merits[chosen] > 0:
            return
        contest.change[chosen] = search.targets[chosen]
        if move == 0:
            search.opened[chosen] = ONE


@helper
def _plan_moves(contest: Contest, search: _Search, gap: Float, gradient: np.ndarray) -> None:
    """Set where each concept would go to close the gap alone, and that move's merit."""
    box, now, schedule = contest.box, contest.activations, search.schedule
    goals, gains = search.goals, contest.spare
    for j in range(len(now)):
        wanted = lower(schedule.overshoot * gap / higher(abs(gradient[j]), TINY), ONE / TINY)
        gains[j] = wanted if gradient[j] > 0 else -wanted
    if contest.net.layers.sigmoid:
        for j in range(len(now)):
            p, q = odds_of(now[j])
            delta = clamp(gains[j], -schedule.headroom * p, schedule.headroom * q)
            goals[j] = clamp(shifted(p, q, delta), box.low[j], box.high[j])
            gains[j] = gradient[j] * (sigmoid(goals[j]) - p)
    else:
        for j in range(len(now)):
            goals[j] = clamp(now[j] + gains[j], box.low[j], box.high[j])
            gains[j] = gradient[j] * (goals[j] - now[j])
    changes_to(search.targets, box, goals)
    for j in range(len(now)):
        gain, price = gains[j], abs(search.targets[j] - contest.change[j])
        merit = gain / price * (gain / (gain + schedule.least_share * gap))
        onward = contest.change[j] * gradient[j] >= 0
        search.merits[j] = merit if (gain > 0) & (price > 0) & onward else ZERO


@helper
def _descend(contest: Contest, search: _Search, label: int, best_size: Float) -> Float:
    """Step along the gradient, and project onto the radius at which the lead should be 0."""
    box, change, heading, schedule = contest.box, contest.change, search.heading, search.schedule
    gradient, rate = contest.net.gradient, schedule.first_step
    decay: Float = f32((schedule.last_step / rate) ** (1 / (schedule.steps - 1)))
    fill(heading, ZERO)
    for step in range(schedule.steps):
        lead, rival = lead_after(contest, label)
        size, distance = size_of(change), ZERO
        for j in range(len(change)):
            distance += abs(change[j] - contest.best[j])
        if lead >= 0 and size < best_size:
            best_size = size
            assign(contest.best, change)
        if best_size <= search.enough or (step and distance < schedule.settled * rate * size):
            break

        lead_gradient(contest.net, label, rival)
        for j in range(len(change)):
            gradient[j] *= contest.slope[j]
        for j in range(len(change)):
            rise = f32(change[j] < schedule.near_limit * box.up[j])
            fall = f32(change[j] > schedule.near_limit * box.down[j])
            contest.spare[j] = higher(rise * gradient[j], -fall * gradient[j])
        scale = ONE / higher(largest(contest.spare), TINY)

        radius = size + clamp(-lead * scale, -size / f32(2), f32(2) * size)
        if lead < 0:
            radius += (schedule.push if best_size < INF else ONE) * rate * size
        if not size > 0:
            radius = lower(-lead * scale, best_size / f32(4))
        radius = clamp(radius, ZERO, ONE / TINY)

        momentum = schedule.momentum if step else ZERO
        for j in range(len(change)):
            direction = clamp(gradient[j] * scale, f32(-LARGEST_DIRECTION), f32(LARGEST_DIRECTION))
            heading[j] = direction + momentum * (heading[j] - direction)
            change[j] += rate * radius * heading[j]
        project(change, radius, box, search.ones, contest.spare)
        rate *= decay
    return best_size


@helper
def _pull_back(contest: Contest, search: _Search, label: int) -> Float:
    """Scale the best change down to where it stops winning, and return the factor."""
    best, loses, wins = contest.best, f32(0.5), ONE
    for _ in range(search.schedule.bisections):
        middle = (loses + wins) / f32(2)
        for j in range(len(best)):
            contest.change[j] = middle * best[j]
        loses, wins = (loses, middle) if lead_after(contest, label)[0] >= 0 else (middle, wins)
    for j in range(len(best)):
        best[j] *= wins
    return wins
