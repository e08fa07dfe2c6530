"""Where a row's concepts may go. Changes are in units of cost, so their size is their L1 norm."""

from typing import NamedTuple

import numpy as np

from senn_fast._kernels.numba.functions import (
    INF,
    ONE,
    ZERO,
    Float,
    clamp,
    maximum,
    minimum,
    shifted,
    sigmoid_pair,
)
from senn_fast._kernels.numba.jit import helper, scalar
from senn_fast._kernels.numba.network import vectors
from senn_fast._kernels.problem import Problem


class Box(NamedTuple):
    probability: bool
    floor: np.ndarray  # the problem's limits
    ceiling: np.ndarray
    start: np.ndarray
    cost: np.ndarray
    low: np.ndarray  # the row's limits of the activations
    high: np.ndarray
    down: np.ndarray  # the same limits, of the change
    up: np.ndarray
    p: np.ndarray  # in probability space, sigmoid(start) and sigmoid(-start)
    q: np.ndarray


def new_box(problem: Problem, start: np.ndarray) -> Box:
    return Box(problem.probability, problem.low, problem.high, start, *vectors(7, len(start)))


@helper
def load_box(box: Box, costs: np.ndarray, row: int) -> None:
    """Set a row's limits. Call this after ``box.start`` has been filled with the same row."""
    cost = costs[min(row, len(costs) - 1)]
    for j in range(len(cost)):
        box.cost[j] = ONE if cost[j] == INF else cost[j]
    for j in range(len(cost)):
        start, floor = box.start[j], box.floor[j]
        box.low[j] = start if cost[j] == INF else minimum(floor, start)
    for j in range(len(cost)):
        start, ceiling = box.start[j], box.ceiling[j]
        box.high[j] = start if cost[j] == INF else maximum(ceiling, start)
    if box.probability:
        for j in range(len(cost)):
            box.p[j], box.q[j] = sigmoid_pair(box.start[j])
    changes_to(box.down, box, box.low)
    changes_to(box.up, box, box.high)


@helper
def changes_to(out: np.ndarray, box: Box, activations: np.ndarray) -> None:
    if box.probability:
        for j in range(len(out)):
            rise = _sigmoid_rise(box.start[j], box.p[j], box.q[j], activations[j])
            out[j] = box.cost[j] * rise
    else:
        for j in range(len(out)):
            out[j] = box.cost[j] * (activations[j] - box.start[j])


@scalar
def _sigmoid_rise(start: Float, p: Float, q: Float, end: Float) -> Float:
    end_p, end_q = sigmoid_pair(end)
    rise = abs(q - end_q if start > 0 else end_p - p)  # subtract where the sigmoid is small
    return rise if end > start else -rise if end < start else ZERO


@scalar
def activation(box: Box, j: int, change: Float) -> Float:
    """Apply a change to one concept. With none, it keeps its exact value."""
    delta = change / box.cost[j]
    moved = shifted(box.p[j], box.q[j], delta) if box.probability else box.start[j] + delta
    return box.start[j] if change == 0 else clamp(moved, box.low[j], box.high[j])
