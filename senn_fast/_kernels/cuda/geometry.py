"""How a change maps to activations, and the projection onto the changes that are allowed."""

from typing import NamedTuple

import triton
import triton.language as tl

from senn_fast._kernels.cuda.functions import (
    INF,
    TINY,
    any_of,
    clamp,
    largest,
    shifted,
    sigmoid,
    sigmoid_grad,
    total,
)
from senn_fast._kernels.cuda.model import Net, load_rows

_MOST_STEPS = tl.constexpr(64)


class Box(NamedTuple):
    """The changes that each row's concepts may take. The padding beyond them is frozen."""

    start: tl.tensor
    cost: tl.tensor
    down: tl.tensor
    up: tl.tensor


@triton.jit
def box_of(
    net: Net,
    rows: tl.tensor,
    activations_ptr: tl.tensor,
    cost_ptr: tl.tensor,
    cost_stride: tl.tensor,
) -> Box:
    start, inside = load_rows(net, activations_ptr, rows), net.columns < net.n_concepts
    cost = tl.load(cost_ptr + rows * cost_stride + net.columns, inside, other=INF)
    down = tl.where(cost == INF, 0.0, change_to(net, start, cost, clamp_to_box(net, start, -INF)))
    up = tl.where(cost == INF, 0.0, change_to(net, start, cost, clamp_to_box(net, start, INF)))
    return Box(start, tl.where(cost == INF, 1.0, cost), down, up)


@triton.jit
def clamp_to_box(net: Net, start: tl.tensor, activations: tl.tensor) -> tl.tensor:
    """Clamp to the limits, which are read again each time, since registers are scarce."""
    low, high = tl.load(net.layers.low + net.columns), tl.load(net.layers.high + net.columns)
    return clamp(activations, tl.minimum(low, start), tl.maximum(high, start))


@triton.jit
def change_to(net: Net, start: tl.tensor, cost: tl.tensor, activations: tl.tensor) -> tl.tensor:
    delta = activations - start
    if net.probability:
        side = tl.where(start > 0, -1.0, 1.0)  # subtract where the sigmoid is small
        moved = side * (sigmoid(side * activations) - sigmoid(side * start))
        delta = tl.where(delta == 0, 0.0, moved)  # a fused multiply-add need not cancel
    return cost * delta


@triton.jit
def activations_of(net: Net, box: Box, change: tl.tensor) -> tl.tensor:
    """Apply a change. Concepts that it leaves alone keep their exact values."""
    moved = box.start + change / box.cost
    if net.probability:
        moved = shifted(box.start, change / box.cost)
    return tl.where(change == 0, box.start, clamp_to_box(net, box.start, moved))


@triton.jit
def slope_of(net: Net, box: Box, activations: tl.tensor) -> tl.tensor:
    """Return the derivative of the features by the change."""
    slope = 1 / box.cost
    if net.sigmoid != net.probability:
        curve = sigmoid_grad(activations)
        slope *= tl.where(net.sigmoid, curve, 1 / tl.maximum(curve, 1e-6))
    return slope


@triton.jit
def project(
    point: tl.tensor, radius: tl.tensor, box: Box, metric: tl.tensor, going: tl.tensor
) -> tl.tensor:
    """Project onto the L1 ball and the box by bracketed Newton steps, which need no sort."""
    length, limit = tl.abs(point), tl.where(point > 0, box.up, -box.down)
    shrink, below, above = tl.zeros_like(radius), tl.zeros_like(radius), largest(length / metric)
    step = 0
    while (step < _MOST_STEPS) & any_of(going):
        kept = clamp(length - shrink * metric, 0.0, limit)
        excess = total(kept) - radius
        going &= (tl.abs(excess) > 1e-5 * radius) & ((shrink != 0) | (excess > 0))
        below = tl.where(~going | (excess > 0), shrink, below)
        above = tl.where(excess > 0, above, shrink)
        newton = shrink + excess / total(tl.where((kept > 0) & (kept < limit), metric, 0.0))
        guess = tl.where((below < newton) & (newton < above), newton, (below + above) / 2)
        shrink = tl.where(going, guess, shrink)
        step += 1
    kept = clamp(length - below * metric, 0.0, limit)
    kept *= tl.minimum(radius / tl.maximum(total(kept), TINY), 1.0)  # takes off the rounding
    return tl.where(point > 0, kept, -kept)
