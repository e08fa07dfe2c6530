"""Proves labels unreachable within a radius. Each (row, label) pair stops at its first proof."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from senn_fast._kernels.constants import BOUND_SLACK, CHORD_FAR, CHORD_NEAR, CHORD_SLOPE, RIVALS
from senn_fast._kernels.cuda import tiles
from senn_fast._kernels.cuda.functions import (
    INF,
    TINY,
    any_of,
    clamp,
    items_of,
    sigmoid,
    sigmoid_grad,
    total,
)
from senn_fast._kernels.cuda.geometry import Box, activations_of, box_of
from senn_fast._kernels.cuda.model import (
    CudaModel,
    Net,
    PaddedLayers,
    features_of,
    first_layer,
    logits,
    net_of,
    rounding,
)
from senn_fast._kernels.cuda.objective import cost_stride
from senn_fast._kernels.problem import PrunedLabels

_RIVALS, _SLACK, _PRICES = tl.constexpr(RIVALS), tl.constexpr(BOUND_SLACK), tl.constexpr(7)
_FAR, _NEAR, _SLOPE = map(tl.constexpr, (CHORD_FAR, CHORD_NEAR, CHORD_SLOPE))


def prune_labels(
    model: CudaModel, activations: Tensor, cost: Tensor, radius: float, is_exact: bool
) -> PrunedLabels:
    scores = logits(model, activations)
    top_labels = scores.topk(min(RIVALS, scores.shape[1])).indices
    ruled_out = torch.empty_like(scores, dtype=torch.uint8)
    arguments = activations, cost, cost_stride(cost), scores, top_labels, radius * (1 + BOUND_SLACK)
    layers = model.layers_on(scores.device)
    tiles.launch(_bound_kernel, model.tile, ruled_out.view(-1), *arguments, layers)
    return PrunedLabels.of(scores, ruled_out.view(torch.bool))


class _Rival(NamedTuple):
    """The mean of some of the row's ``(ITEMS, RIVALS)`` top labels: the others have weight 0."""

    top_labels: tl.tensor
    weights: tl.tensor


@triton.jit(do_not_specialize=range(7))
def _bound_kernel(
    ruled_out_ptr: tl.tensor,
    n_pairs: tl.tensor,
    activations_ptr: tl.tensor,
    cost_ptr: tl.tensor,
    cost_stride: tl.tensor,
    logits_ptr: tl.tensor,
    top_labels_ptr: tl.tensor,
    radius: tl.tensor,
    layers: PaddedLayers,
    ITEMS: tl.constexpr,
    WIDTH: tl.constexpr,
    UNITS: tl.constexpr,
) -> None:
    net = net_of(layers, WIDTH, UNITS)
    pairs, exist = items_of(n_pairs, ITEMS)
    rows = pairs.to(tl.int32) // net.n_labels
    labels = pairs.to(tl.int32) - rows * net.n_labels
    box = box_of(net, rows, activations_ptr, cost_ptr, cost_stride)
    rise, rise_share = _vertices(net, box, tl.minimum(box.up, radius), radius, 1.0)
    fall, fall_share = _vertices(net, box, tl.minimum(-box.down, radius), radius, -1.0)
    features = features_of(net, box.start)
    own = tl.load(logits_ptr + pairs) + 4 * rounding(net, tl.abs(features))

    n_rivals, places = tl.minimum(net.n_labels, _RIVALS), tl.arange(0, _RIVALS)[None, :]
    top_labels = tl.load(top_labels_ptr + rows * n_rivals + places, places < n_rivals, other=0)
    top_logits = tl.load(logits_ptr + rows * net.n_labels + top_labels)
    going, proved = exist, tl.zeros(exist.shape, tl.int1)
    count = 1
    while (count <= n_rivals) & any_of(going):
        rival = _Rival(top_labels.to(tl.int32), tl.where(places < count, 1.0, 0.0) / count)
        gap = (total(rival.weights * top_logits) - own) * (1 - _SLACK)
        going &= gap > 0  # later rivals are weaker still
        if any_of(going):
            rise_gain, fall_gain = _gains(net, features, labels, rival, rise, -fall)
            proved |= _falls_short(rise_gain, rise_share, fall_gain, fall_share, gap, going)
            going &= ~proved
        count += 1
    tl.store(ruled_out_ptr + pairs, proved.to(tl.uint8), exist)


@triton.jit
def _vertices(
    net: Net, box: Box, length: tl.tensor, radius: tl.tensor, sign: tl.constexpr
) -> tuple:
    """Return the length of each vertex in one direction, and its share."""
    delta = length / box.cost
    if net.sigmoid == net.probability:
        reach, chord = delta, tl.zeros_like(delta) + 1
    elif net.sigmoid:
        reach, chord = _sigmoid_chord(sign * box.start, tl.minimum(delta, 1e18))
    else:
        reach = tl.abs(activations_of(net, box, sign * length) - box.start)
        chord = tl.maximum(1 / sigmoid_grad(box.start), reach / tl.maximum(delta, TINY))
        chord = tl.where(tl.abs(box.start) > 50, INF, chord)
    vertex = tl.minimum(tl.where(length > 0, chord * radius / box.cost, 0.0), 1e25)
    return vertex, tl.minimum(reach / tl.maximum(vertex, TINY), 1.0)


@triton.jit
def _sigmoid_chord(start: tl.tensor, length: tl.tensor) -> tuple:
    end = start + length
    # A GPU's exp is off by up to 5e-6 in the far tail, so this leaves more room than the CPU's.
    reach = sigmoid(end) * (1 + 1e-5) - sigmoid(start)
    last = reach / tl.maximum(length, TINY)
    peak = 1 / tl.maximum(tl.maximum(_FAR - start, _NEAR - _SLOPE * start), 4.0)
    chord = tl.where((end <= 0) | (sigmoid_grad(end) >= last), last, peak)
    return reach, tl.minimum(chord, sigmoid_grad(clamp(0.0, start, end)))


@triton.jit
def _gains(
    net: Net,
    features: tl.tensor,
    labels: tl.tensor,
    rival: _Rival,
    rise: tl.tensor,
    fall: tl.tensor,
) -> tuple:
    """Bound what each vertex gains the label on the rival."""
    rise_gain, fall_gain = tl.zeros_like(rise), tl.zeros_like(fall)
    if net.hidden:
        linearised = tl.zeros_like(rise)
        unit = 0
        while unit < net.n_units:
            weights, inputs = first_layer(net, features, unit + net.units)
            advantage = _advantage(net, labels, rival, unit + net.units, net.n_units)
            helps = tl.maximum(advantage, 0.0)[:, :, None]
            harms = tl.where(inputs > 0, tl.minimum(advantage, 0.0), 0.0)[:, :, None]
            below, floor = tl.minimum(inputs, 0.0)[:, :, None], tl.minimum(-inputs, 0.0)[:, :, None]
            rise_gain += tl.sum(helps * tl.maximum(weights * rise[:, None, :] + below, floor), 1)
            fall_gain += tl.sum(helps * tl.maximum(weights * fall[:, None, :] + below, floor), 1)
            linearised += tl.sum(harms * weights, 1)
            unit += net.units.shape[1]
    else:
        linearised = _advantage(net, labels, rival, net.columns, net.columns.shape[1])
    return rise_gain + linearised * rise, fall_gain + linearised * fall


@triton.jit
def _advantage(
    net: Net, labels: tl.tensor, rival: _Rival, inputs: tl.tensor, n_inputs: tl.tensor
) -> tl.tensor:
    """Return some of the label's last-layer weights, less the rival's."""
    theirs = tl.load(
        net.layers.by_label + rival.top_labels[:, :, None] * n_inputs + inputs[:, None, :]
    )
    own = tl.load(net.layers.by_label + labels * n_inputs + inputs)
    return own - tl.sum(rival.weights[:, :, None] * theirs, 1)


@triton.jit
def _falls_short(
    rise_gain: tl.tensor,
    rise_share: tl.tensor,
    fall_gain: tl.tensor,
    fall_share: tl.tensor,
    gap: tl.tensor,
    going: tl.tensor,
) -> tl.tensor:
    """Bisect for a price whose dual bound on the knapsack lies below the gap.

    ``csrc/cpu/bound.h`` says why. The first price rules out pairs in which no vertex suffices.
    """
    price, step, proved = 0.9999 * gap, gap / 2, tl.zeros(going.shape, tl.int1)
    tries = 0
    while (tries < _PRICES) & any_of(going & ~proved):
        rises = tl.where(rise_gain > price, rise_share, 0.0)
        falls = tl.where(fall_gain > price, fall_share, 0.0)
        # A gain that has overflowed makes this NaN, which proves nothing.
        value = price + total(rises * (rise_gain - price) + falls * (fall_gain - price))
        proved |= going & (value < gap)
        price += tl.where((tries > 0) & (total(rises + falls) > 1), step, -step)
        step /= 2
        tries += 1
    return proved
