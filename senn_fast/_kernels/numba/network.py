"""The head at one row: a dense forward pass, then sparse updates and backward passes from there."""

from typing import NamedTuple

import numpy as np

from senn_fast._kernels.numba.functions import (
    ZERO,
    Float,
    add_row,
    affine,
    assign,
    f32,
    fill,
    maximum,
    sigmoid,
)
from senn_fast._kernels.numba.jit import helper, kernel
from senn_fast._kernels.problem import Problem


class NumbaLayers(NamedTuple):
    """A problem as Numba takes it. Without a hidden layer, ``last`` is ``first``."""

    first: np.ndarray
    first_by_input: np.ndarray
    first_bias: np.ndarray
    last: np.ndarray
    last_bias: np.ndarray
    has_hidden: bool
    sigmoid: bool
    probability: bool
    rounding_scale: np.ndarray
    rounding_offset: Float


class NumbaModel(NamedTuple):
    problem: Problem
    layers: NumbaLayers


class Network(NamedTuple):
    """The layers, and the working arrays of one thread."""

    layers: NumbaLayers
    start: np.ndarray  # the row's activations
    features: np.ndarray  # and its features
    start_inputs: np.ndarray  # the first layer's outputs for those
    inputs: np.ndarray  # the same, after a change
    hidden: np.ndarray
    logits: np.ndarray
    gradient: np.ndarray


def prepare(problem: Problem) -> NumbaModel:
    weights, biases = [w.copy() for w in problem.weights], [b.copy() for b in problem.biases]
    first = weights[0], weights[0].T.copy(), biases[0]
    flags = len(weights) == 2, problem.sigmoid, problem.probability
    scale, offset = problem.rounding()
    layers = NumbaLayers(*first, weights[-1], biases[-1], *flags, scale, f32(offset))
    return NumbaModel(problem, layers)


def vectors(count: int, size: int) -> list[np.ndarray]:
    """Return working arrays. They are made in Python, where that takes no time to compile."""
    return [np.zeros(size, np.float32) for _ in range(count)]


def read_only(array: np.ndarray) -> np.ndarray:
    """Return a view of one type for all inputs, so that no kernel is compiled twice."""
    view = array.view()
    view.flags.writeable = False
    return view


def new_network(model: NumbaModel) -> Network:
    n_units, n_concepts = model.layers.first.shape
    start, features, gradient = vectors(3, n_concepts)
    start_inputs, inputs, hidden = vectors(3, n_units)
    (scores,) = vectors(1, len(model.layers.last))
    return Network(model.layers, start, features, start_inputs, inputs, hidden, scores, gradient)


@helper
def load(net: Network, activations: np.ndarray, row: int) -> Float:
    """Run the head on a row, and return how far its logits may be off."""
    layers, error = net.layers, ZERO
    for j in range(len(net.start)):
        net.start[j] = net.features[j] = activations[row, j]
    if layers.sigmoid:
        for j in range(len(net.start)):
            net.features[j] = sigmoid(net.start[j])
    for j in range(len(net.start)):
        error += layers.rounding_scale[j] * abs(net.features[j])
    affine(net.start_inputs, layers.first, net.features, layers.first_bias)
    assign(net.inputs, net.start_inputs)
    finish_forward(net)
    return error + layers.rounding_offset


@helper
def finish_forward(net: Network) -> None:
    """Set the logits from ``net.inputs``."""
    if net.layers.has_hidden:
        for h in range(len(net.hidden)):
            net.hidden[h] = maximum(net.inputs[h], ZERO)
        affine(net.logits, net.layers.last, net.hidden, net.layers.last_bias)
    else:
        assign(net.logits, net.inputs)


@helper
def finish_backward(net: Network) -> None:
    """Set the gradient by the features from ``net.hidden``, that by the last layer's inputs."""
    fill(net.gradient, ZERO)
    for h in range(len(net.hidden)):
        if net.inputs[h] > 0:
            add_row(net.gradient, net.hidden[h], net.layers.first, h)


def logits(model: NumbaModel, activations: np.ndarray) -> np.ndarray:
    out = np.empty((len(activations), len(model.layers.last)), np.float32)
    _logits(new_network(model), read_only(activations), out)
    return out


@kernel
def _logits(net: Network, activations: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(activations)):
        load(net, activations, row)
        assign(out[row], net.logits)
