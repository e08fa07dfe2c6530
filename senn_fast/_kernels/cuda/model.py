"""The head inside a kernel: activations -> features (the link) -> logits (the layers).

Products are plain float32 sums, since TF32 is too coarse for a witness. Weights are read a few
units at a time, so a hidden layer of any size fits.
"""

from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from senn_fast._kernels.cuda import tiles
from senn_fast._kernels.cuda.functions import items_of, sigmoid, total
from senn_fast._kernels.problem import Problem


class PaddedLayers(NamedTuple):
    """A problem's arrays, padded with zeros. A linear head gets the identity as a second layer.

    Attributes:
        shape: the first six numbers of ``Net``, which as arguments would each be specialised on.
        first, last: ``(units, width)``.
        by_label: the head's own last layer, ``(labels, units or width)``.
    """

    shape: Tensor
    first: Tensor
    first_bias: Tensor
    last: Tensor
    last_bias: Tensor
    by_label: Tensor
    low: Tensor
    high: Tensor
    rounding_scale: Tensor
    rounding_offset: Tensor


class CudaModel:
    """A problem, its tile, and its arrays on each GPU that has asked for them."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self._layers = problem, dict[torch.device, PaddedLayers]()
        self.tile = tiles.fitting(tiles.SEARCH, max(len(problem.low), problem.n_labels))

    def layers_on(self, device: torch.device) -> PaddedLayers:
        if device not in self._layers:
            arrays = _packed(self.problem, self.tile)
            self._layers[device] = PaddedLayers(*(torch.tensor(a, device=device) for a in arrays))
        return self._layers[device]


def _packed(problem: Problem, tile: tiles.Tile) -> list[np.ndarray]:
    def padded(array: np.ndarray, *shape: int) -> np.ndarray:
        ends = [(0, wanted - size) for wanted, size in zip(shape, array.shape, strict=True)]
        return np.ascontiguousarray(np.pad(array, ends), np.float32)

    (first, *rest), n_labels, width = problem.weights, problem.n_labels, tile.width
    n_units, hidden = -(-len(first) // tile.units) * tile.units, bool(rest)
    last, last_bias = (rest[0], problem.biases[1]) if hidden else (np.eye(n_labels), np.zeros(1))
    shape = first.shape[1], n_units, n_labels, hidden, problem.sigmoid, problem.probability
    scale, offset = problem.rounding()
    return [
        np.array(shape, np.int32),
        padded(first, n_units, width),
        padded(problem.biases[0], n_units),
        padded(last.T, n_units, width),
        padded(last_bias, width),
        padded(problem.weights[-1], n_labels, n_units if hidden else width),
        *(padded(vector, width) for vector in (problem.low, problem.high, scale)),
        np.array([offset], np.float32),
    ]


def prepare(problem: Problem) -> CudaModel:
    return CudaModel(problem)


def logits(model: CudaModel, activations: Tensor) -> Tensor:
    out = activations.new_empty(len(activations), model.problem.n_labels)
    tiles.launch(_logits_kernel, model.tile, out, activations, model.layers_on(out.device))
    return out


class Net(NamedTuple):
    """``columns`` counts to ``WIDTH`` and ``units`` to ``UNITS``, each along axis 1."""

    n_concepts: tl.tensor
    n_units: tl.tensor
    n_labels: tl.tensor
    hidden: tl.tensor
    sigmoid: tl.tensor
    probability: tl.tensor
    layers: PaddedLayers
    columns: tl.tensor
    units: tl.tensor


@triton.jit
def net_of(layers: PaddedLayers, WIDTH: tl.constexpr, UNITS: tl.constexpr) -> Net:
    return Net(
        tl.load(layers.shape),
        tl.load(layers.shape + 1),
        tl.load(layers.shape + 2),
        tl.load(layers.shape + 3) != 0,
        tl.load(layers.shape + 4) != 0,
        tl.load(layers.shape + 5) != 0,
        layers,
        tl.arange(0, WIDTH)[None, :],
        tl.arange(0, UNITS)[None, :],
    )


@triton.jit(do_not_specialize=range(3))
def _logits_kernel(
    logits_ptr: tl.tensor,
    n_rows: tl.tensor,
    activations_ptr: tl.tensor,
    layers: PaddedLayers,
    ITEMS: tl.constexpr,
    WIDTH: tl.constexpr,
    UNITS: tl.constexpr,
) -> None:
    net = net_of(layers, WIDTH, UNITS)
    rows, exist = items_of(n_rows, ITEMS)
    scores = forward(net, features_of(net, load_rows(net, activations_ptr, rows)))
    wanted = exist & (net.columns < net.n_labels)
    tl.store(logits_ptr + rows * net.n_labels + net.columns, scores, wanted)


@triton.jit
def load_rows(net: Net, activations_ptr: tl.tensor, rows: tl.tensor) -> tl.tensor:
    inside = net.columns < net.n_concepts
    return tl.load(activations_ptr + rows * net.n_concepts + net.columns, inside, other=0.0)


@triton.jit
def features_of(net: Net, activations: tl.tensor) -> tl.tensor:
    return tl.where(net.sigmoid, sigmoid(activations), activations)


@triton.jit
def rounding(net: Net, magnitudes: tl.tensor) -> tl.tensor:
    """Return how far the logits may be off, given the magnitudes of the features."""
    scale = tl.load(net.layers.rounding_scale + net.columns)
    return total(scale * magnitudes) + tl.load(net.layers.rounding_offset)


@triton.jit
def _weights(net: Net, layer_ptr: tl.tensor, units: tl.tensor) -> tl.tensor:
    return tl.load(layer_ptr + units[:, :, None] * net.columns.shape[1] + net.columns[:, None, :])


@triton.jit
def first_layer(net: Net, features: tl.tensor, units: tl.tensor) -> tuple:
    """Return some units' ``(1, UNITS, WIDTH)`` weights, and their ``(ITEMS, UNITS)`` inputs."""
    weights = _weights(net, net.layers.first, units)
    inputs = tl.sum(weights * features[:, None, :], 2) + tl.load(net.layers.first_bias + units)
    return weights, inputs


@triton.jit
def forward(net: Net, features: tl.tensor) -> tl.tensor:
    scores = tl.zeros_like(features) + tl.load(net.layers.last_bias + net.columns)
    unit = 0
    while unit < net.n_units:
        _, inputs = first_layer(net, features, unit + net.units)
        outputs = tl.where(net.hidden & (inputs < 0), 0.0, inputs)  # unlike maximum, keeps a NaN
        scores += tl.sum(outputs[:, :, None] * _weights(net, net.layers.last, unit + net.units), 1)
        unit += net.units.shape[1]
    return scores


@triton.jit
def backward(net: Net, features: tl.tensor, slopes: tl.tensor) -> tl.tensor:
    """Turn a gradient by the logits into one by the features."""
    gradient = tl.zeros_like(features)
    unit = 0
    while unit < net.n_units:
        weights, inputs = first_layer(net, features, unit + net.units)
        own = tl.sum(_weights(net, net.layers.last, unit + net.units) * slopes[:, None, :], 2)
        gradient += tl.sum(tl.where(net.hidden & (inputs <= 0), 0.0, own)[:, :, None] * weights, 1)
        unit += net.units.shape[1]
    return tl.where(gradient == gradient, gradient, 0.0)
