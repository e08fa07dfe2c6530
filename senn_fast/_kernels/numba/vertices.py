"""The vertices and shares that enclose a row's reachable features; see ``_search/bound.py``."""

from typing import NamedTuple

import numpy as np

from senn_fast._kernels.constants import CHORD_FAR, CHORD_NEAR, CHORD_SLOPE
from senn_fast._kernels.numba.box import Box, activation
from senn_fast._kernels.numba.functions import (
    INF,
    ONE,
    TINY,
    ZERO,
    Float,
    f32,
    maximum,
    minimum,
    sigmoid_pair,
)
from senn_fast._kernels.numba.jit import helper, scalar


class Vertices(NamedTuple):
    """The moves of every concept in one direction."""

    sign: Float
    length: np.ndarray
    share: np.ndarray
    reach: np.ndarray
    slope: np.ndarray


@helper
def load_vertices(vertices: Vertices, box: Box, sigmoid: bool, radius: Float) -> bool:
    """Return whether any length differs from that of the row before."""
    sign, length, share, reach, slope = vertices
    limit = box.up if sign > 0 else box.down
    for j in range(len(length)):
        reach[j], slope[j] = minimum(abs(limit[j]), radius) / box.cost[j], ONE
    if sigmoid and not box.probability:
        for j in range(len(length)):
            reach[j], slope[j] = _sigmoid_chord(sign * box.start[j], reach[j])
    elif box.probability and not sigmoid:
        for j in range(len(length)):
            moved = abs(activation(box, j, sign * minimum(abs(limit[j]), radius)) - box.start[j])
            first = ONE / (box.p[j] * box.q[j]) if abs(box.start[j]) <= 50 else INF
            slope[j] = maximum(first, moved / maximum(reach[j], TINY))
            reach[j] = moved
    differs = False
    for j in range(len(length)):
        vertex = minimum(slope[j] * radius / box.cost[j], f32(1e25))
        vertex = vertex if (limit[j] != 0) & (radius > 0) else ZERO
        differs |= vertex != length[j]
        length[j] = vertex
    for j in range(len(length)):
        share[j] = minimum(reach[j] / maximum(length[j], TINY), ONE)
    return differs


@scalar
def _sigmoid_chord(start: Float, delta: Float) -> tuple[Float, Float]:
    """Bound the sigmoid's rise over ``delta``, and its steepest chord from ``start`` within it."""
    delta = minimum(delta, f32(1e18))
    end = start + delta
    (p, q), (end_p, end_q) = sigmoid_pair(start), sigmoid_pair(end)
    reach, tangent = end_p * f32(1 + 5e-7) - p, end_p * end_q
    last = reach / maximum(delta, TINY)
    lines = maximum(f32(CHORD_FAR) - start, f32(CHORD_NEAR) - f32(CHORD_SLOPE) * start)
    peak = ONE / maximum(lines, f32(4))
    chord = last if (end <= 0) | (tangent >= last) else peak
    return reach, minimum(chord, p * q if start >= 0 else tangent if end <= 0 else f32(0.25))
