"""The exact projection onto the L1 ball and the box, by Newton's method: no sort."""

import numpy as np

from senn_fast._kernels.numba.box import Box
from senn_fast._kernels.numba.functions import INF, ONE, ZERO, Float, clamp, f32, maximum
from senn_fast._kernels.numba.jit import helper


@helper
def project(
    point: np.ndarray, radius: Float, box: Box, metric: np.ndarray, limit: np.ndarray
) -> None:
    """Move ``point`` to the allowed change that minimises ``sum (x - point)**2 / metric``.

    ``limit`` is working space.
    """
    for j in range(len(point)):
        up, down = box.up[j], box.down[j]
        limit[j] = up if point[j] > 0 else -down
    shrink, size = _find_shrink(point, radius, metric, limit)
    fit = radius / size if size > radius else ONE  # takes off the rounding
    for j in range(len(point)):
        kept = fit * clamp(abs(point[j]) - shrink * metric[j], ZERO, limit[j])
        point[j] = -kept if point[j] < 0 else kept


@helper
def _find_shrink(
    point: np.ndarray, radius: Float, metric: np.ndarray, limit: np.ndarray
) -> tuple[Float, Float]:
    shrink, below, size_below, above = ZERO, ZERO, ZERO, INF
    for attempt in range(64):
        size, slope = ZERO, ZERO
        for j in range(len(point)):
            rest = abs(point[j]) - shrink * metric[j]
            size += clamp(rest, ZERO, limit[j])
            slope += metric[j] * f32((rest > 0) & (rest <= limit[j]))
        excess = size - radius
        if abs(excess) <= f32(1e-5) * radius or (attempt == 0 and not excess > 0):
            return shrink, size
        if excess > 0:
            below, size_below = shrink, size
        else:
            above = shrink
        shrink += excess / slope
        if below < shrink < above:
            continue
        if above == INF:
            above = ZERO
            for j in range(len(point)):
                above = maximum(above, abs(point[j]) / metric[j])
        shrink = (below + above) / f32(2)
        if not below < shrink < above:
            break
    return below, size_below
