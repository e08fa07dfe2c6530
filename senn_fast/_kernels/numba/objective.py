"""A label's margin over its rivals as a row changes."""

from typing import NamedTuple

import numpy as np

from senn_fast._kernels.numba.box import Box, activation, load_box, new_box
from senn_fast._kernels.numba.functions import (
    INF,
    ONE,
    ZERO,
    Float,
    add_row,
    argmax,
    assign,
    f32,
    maximum,
    sigmoid_pair,
)
from senn_fast._kernels.numba.jit import helper, scalar
from senn_fast._kernels.numba.network import (
    Network,
    NumbaModel,
    finish_backward,
    finish_forward,
    load,
    new_network,
    read_only,
    vectors,
)
from senn_fast._kernels.problem import Pairs


class MarginObjective(NamedTuple):
    net: Network
    box: Box
    rounding: np.ndarray  # one number: how far the row's logits may be off
    start_slope: np.ndarray
    activations: np.ndarray  # after the last change
    slope: np.ndarray  # of the features by the change, there
    metric: np.ndarray  # cost**2, which makes steps and projections those of the unweighted delta
    change: np.ndarray  # the search's current change
    best: np.ndarray  # and its result
    scratch: np.ndarray


class SearchTask(NamedTuple):
    """The pairs to search, and the arrays for the results. ``witnesses`` may have no rows."""

    pairs: Pairs
    sizes: np.ndarray
    witnesses: np.ndarray


def new_objective(model: NumbaModel) -> MarginObjective:
    net = new_network(model)
    return MarginObjective(
        net, new_box(model.problem, net.start), *vectors(1, 1), *vectors(7, len(net.start))
    )


def new_task(pairs: Pairs, witnesses: np.ndarray | None) -> SearchTask:
    return SearchTask(
        Pairs(*map(read_only, pairs)),
        np.empty(len(pairs.rows), np.float32),
        np.empty((0, 0), np.float32) if witnesses is None else witnesses,
    )


@helper
def begin_pair(objective: MarginObjective, task: SearchTask, pair: int) -> int:
    """Load the pair's row, unless the pair before had the same, and return its label."""
    net, box, pairs = objective.net, objective.box, task.pairs
    if pair == 0 or pairs.rows[pair] != pairs.rows[pair - 1]:
        objective.rounding[0] = load(net, pairs.activations, pairs.rows[pair])
        load_box(box, pairs.cost, pairs.rows[pair])
        sigmoid, probability = net.layers.sigmoid, net.layers.probability
        for j in range(len(box.cost)):
            objective.start_slope[j] = _link(sigmoid, probability, net.start[j])[1] / box.cost[j]
            objective.metric[j] = box.cost[j] * box.cost[j]
    return pairs.labels[pair]


@helper
def end_pair(objective: MarginObjective, task: SearchTask, pair: int, size: Float) -> None:
    task.sizes[pair] = size
    if len(task.witnesses):
        move_to(objective, objective.best)
        assign(task.witnesses[pair], objective.activations)


@scalar
def _link(sigmoid: bool, probability: bool, value: Float) -> tuple[Float, Float]:
    """Return an activation's feature, and that feature's slope by delta."""
    if not sigmoid and not probability:
        return value, ONE
    p, q = sigmoid_pair(value)
    if not sigmoid:
        return value, ONE / maximum(p * q, f32(1e-6))
    return p, ONE if probability else p * q


@helper
def move_to(objective: MarginObjective, change: np.ndarray) -> Float:
    """Apply a change to the row, and return how far the logits may be off there."""
    net, layers, error = objective.net, objective.net.layers, ZERO
    assign(objective.activations, net.start)
    assign(objective.slope, objective.start_slope)
    assign(net.inputs, net.start_inputs)
    for j in range(len(change)):
        if change[j] != 0:
            objective.activations[j] = activation(objective.box, j, change[j])
            feature, slope = _link(layers.sigmoid, layers.probability, objective.activations[j])
            objective.slope[j] = slope / objective.box.cost[j]
            error += layers.rounding_scale[j] * abs(feature - net.features[j])
            add_row(net.inputs, feature - net.features[j], layers.first_by_input, j)
    finish_forward(net)
    return objective.rounding[0] + error


@helper
def margin_after(objective: MarginObjective, label: int) -> tuple[Float, int]:
    """Return the margin at the current change, less the room for rounding, and the best rival."""
    rounding = move_to(objective, objective.change)
    logits = objective.net.logits
    own, logits[label] = logits[label], -INF
    rival = argmax(logits)
    return own - logits[rival] - rounding, rival


@helper
def margin_gradient(net: Network, label: int, rival: int) -> None:
    """Set ``net.gradient`` to that of the last margin, by the features."""
    last = net.layers.last
    out = net.hidden if net.layers.has_hidden else net.gradient
    for j in range(len(out)):
        out[j] = last[label, j] - last[rival, j]
    if net.layers.has_hidden:
        finish_backward(net)
