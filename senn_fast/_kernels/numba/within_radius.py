"""Proves a linear head's label within a radius; ``csrc/cpu/within_radius.h`` says how."""

import numpy as np

from senn_fast._kernels.constants import BOUND_SLACK
from senn_fast._kernels.numba.box import Box
from senn_fast._kernels.numba.functions import (
    INF,
    ZERO,
    Float,
    add_row,
    argmax,
    assign,
    clamp,
    f32,
    fill,
    maximum,
)
from senn_fast._kernels.numba.jit import helper
from senn_fast._kernels.numba.network import Network

_MOVES, _OVERSHOOT, _INSIDE = 10, f32(0.15), f32(1 - BOUND_SLACK)


@helper
def proves_within_radius(
    net: Network, box: Box, change: np.ndarray, label: int, radius: Float, rounding: Float
) -> bool:
    """Return whether a few single-concept moves make the label win within the radius.

    This overwrites ``net.logits`` and ``net.gradient``.
    """
    logits, merits, weights = net.logits, net.gradient, net.layers.first
    assign(logits, net.start_inputs)
    fill(change, ZERO)
    own, left = logits[label], _INSIDE * radius
    logits[label] = -INF
    for _ in range(_MOVES):
        rival = argmax(logits)
        gap = logits[rival] - own + f32(8) * rounding
        if gap <= 0:
            return True
        for j in range(len(change)):
            gain = (weights[label, j] - weights[rival, j]) / box.cost[j]
            may_rise, may_fall = change[j] < _INSIDE * box.up[j], change[j] > _INSIDE * box.down[j]
            merits[j] = maximum(gain * f32(may_rise), -gain * f32(may_fall))
        j = argmax(merits)
        if not gap < left * merits[j]:
            return False
        needed, before = gap / merits[j], change[j]
        length = needed + _OVERSHOOT * (left - needed)
        step = np.copysign(length, weights[label, j] - weights[rival, j])
        change[j] = clamp(before + step, _INSIDE * box.down[j], _INSIDE * box.up[j])
        left -= abs(change[j]) - abs(before)
        delta = (change[j] - before) / box.cost[j]
        add_row(logits, delta, net.layers.first_by_input, j)
        own += delta * weights[label, j]
        rounding += net.layers.rounding_scale[j] * abs(delta)
    return False
