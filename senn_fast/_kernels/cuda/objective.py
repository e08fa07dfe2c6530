"""The kernel that runs a search over a list of pairs, and each label's margin."""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from senn_fast._kernels.cuda import tiles
from senn_fast._kernels.cuda.functions import INF, items_of, total
from senn_fast._kernels.cuda.geometry import Box, activations_of, box_of
from senn_fast._kernels.cuda.model import (
    CudaModel,
    Net,
    PaddedLayers,
    backward,
    features_of,
    forward,
    net_of,
    rounding,
)
from senn_fast._kernels.problem import Pairs


def run(
    search: Any,
    model: CudaModel,
    pairs: Pairs,
    witnesses: Tensor | None,
    steps: int,
    *settings: float,
) -> Tensor:
    """Run ``search(objective, steps, settings)``, which returns each pair's size and change."""
    sizes = pairs.activations.new_empty(len(pairs.rows))
    wanted = (sizes, 0) if witnesses is None else (witnesses, 1)
    arguments = *wanted, *pairs, cost_stride(pairs.cost), steps, tuple(map(float, settings))
    tiles.launch(
        _search_kernel, model.tile, sizes, *arguments, model.layers_on(sizes.device), SEARCH=search
    )
    return sizes


def cost_stride(cost: Tensor) -> int:
    return 0 if len(cost) == 1 else cost.shape[1]


class MarginObjective(NamedTuple):
    net: Net
    box: Box
    labels: tl.tensor


@triton.jit(do_not_specialize=range(10))
def _search_kernel(
    sizes_ptr: tl.tensor,
    n_pairs: tl.tensor,
    witnesses_ptr: tl.tensor,
    keeps_witnesses: tl.tensor,
    activations_ptr: tl.tensor,
    cost_ptr: tl.tensor,
    rows_ptr: tl.tensor,
    labels_ptr: tl.tensor,
    cost_stride: tl.tensor,
    steps: tl.tensor,
    settings: tl.tuple,
    layers: PaddedLayers,
    ITEMS: tl.constexpr,
    WIDTH: tl.constexpr,
    UNITS: tl.constexpr,
    SEARCH: tl.constexpr,
) -> None:
    net = net_of(layers, WIDTH, UNITS)
    pairs, exist = items_of(n_pairs, ITEMS)
    box = box_of(net, tl.load(rows_ptr + pairs), activations_ptr, cost_ptr, cost_stride)
    labels = tl.load(labels_ptr + pairs).to(tl.int32)
    size, change = SEARCH(MarginObjective(net, box, labels), steps, settings)
    tl.store(sizes_ptr + pairs, size, exist)
    if keeps_witnesses != 0:
        places, inside = pairs * net.n_concepts + net.columns, net.columns < net.n_concepts
        tl.store(witnesses_ptr + places, activations_of(net, box, change), exist & inside)


@triton.jit
def margin_after(objective: MarginObjective, change: tl.tensor) -> tuple:
    """Return the activations, the margin less the room for rounding, and the best rival."""
    net = objective.net
    activations = activations_of(net, objective.box, change)
    features, start = features_of(net, activations), features_of(net, objective.box.start)
    logits, is_own = forward(net, features), net.columns == objective.labels
    others = tl.where(is_own | (net.columns >= net.n_labels), -INF, logits)
    best, rival = tl.max(others, 1, return_indices=True, keep_dims=True)
    room = rounding(net, tl.abs(start) + tl.abs(features - start))
    return activations, total(tl.where(is_own, logits, 0.0)) - best - room, rival


@triton.jit
def margin_gradient(
    objective: MarginObjective, activations: tl.tensor, rival: tl.tensor
) -> tl.tensor:
    """Return the margin's gradient by the features."""
    net, labels = objective.net, objective.labels
    slopes = (net.columns == labels).to(tl.float32) - (net.columns == rival).to(tl.float32)
    return backward(net, features_of(net, activations), slopes)
