"""A head's arrays, as the kernels read them from a GPU's memory."""

from typing import Any, NamedTuple

import numpy as np
import torch
import triton
from torch import Tensor

from senn_fast._core.devices import Values, to_device
from senn_fast._kernels.constants import ROUNDING
from senn_fast._kernels.cuda.launch import launch
from senn_fast._kernels.problem import Problem, mask_gap

_WARP, _VALUES_PER_THREAD, _MOST_WARPS = 32, 4, 16
_MOST_SCRATCH = 2**24


class Tables(NamedTuple):
    """All that a kernel reads of a problem, padded with zeros.

    A layer is its weights, those of its transpose, and its bias. Weights are held as
    ``(inputs / 4, outputs, 4)``: a thread reads four of its own output at once, so a product needs
    no sum across threads. Arrays lie end to end, so that few registers hold their addresses.

    Attributes:
        sizes: the numbers of concepts, units and labels, and the length of each row's own ``last``
            if it has one. As arguments they would each be specialised on.
        hidden: a layer, if there is one.
        last: a layer, then ``low``, ``high``, and the scale and the offset of the rounding.
    """

    sizes: Tensor
    hidden: Tensor | None
    last: Tensor


class CudaModel:
    """A problem, and its tables on each GPU that has asked for them.

    Attributes:
        constants: what a kernel is compiled for. Each length is padded to a power of 2.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self._tables = problem, dict[torch.device, Tables]()
        self._sizes = len(problem.low), problem.weights[-1].shape[-1], problem.n_labels
        lengths = dict(zip(("CONCEPTS", "UNITS", "LABELS"), map(_padded, self._sizes), strict=True))
        self.constants = {**lengths, "SIGMOID": problem.sigmoid, "PROBABILITY": problem.probability}
        self._longest = max(lengths.values())
        self._warps = min(max(1, self._longest // (_WARP * _VALUES_PER_THREAD)), _MOST_WARPS)

    def launch(self, kernel: Any, out: Tensor, *arguments: Any, **constants: Any) -> None:
        """Run ``kernel(out, first, tables, scratch, *arguments)``, a program for each result."""
        if (tables := self._tables.get(device := out.device)) is None:
            tables = self._tables[device] = _tables_of(self.problem, self._sizes, device)
        at_once = min(len(out), _MOST_SCRATCH // self._longest)
        arguments = tables, out.new_empty(at_once, self._longest, dtype=torch.float32), *arguments
        constants |= self.constants
        for first in range(0, len(out), at_once or 1):
            n_programs = min(at_once, len(out) - first)
            launch(kernel, n_programs, self._warps, out, first, *arguments, **constants)


def prepare(problem: Problem) -> CudaModel:
    return CudaModel(problem)


prepare_per_row = prepare


def _padded(length: int) -> int:
    return max(_WARP, triton.next_power_of_2(length))


def _tables_of(problem: Problem, sizes: tuple[int, int, int], device: torch.device) -> Tables:
    def tensor(values: Values) -> Tensor:
        return to_device(values, device).float()

    weights, biases = list(map(tensor, problem.weights)), list(map(tensor, problem.biases))
    *hidden, last = (
        [_packed(weight), _packed(weight.mT), _pad(bias, 1)]
        for weight, bias in zip(weights, biases, strict=True)
    )
    if is_per_row := weights[0].ndim == 3:  # as in Layers.rounding, but without the host
        counts = biases[0] >= biases[0].amax(1, True) - mask_gap(problem.skips_masked)
        scale = ROUNDING * weights[0].abs().amax(1)
        offset = ROUNDING * (biases[0] * counts).abs().amax(1, True)
    else:
        scale, offset = (tensor(np.atleast_1d(part)) for part in problem.rounding())
    limits = (tensor(limit).expand_as(scale) for limit in (problem.low, problem.high))
    rest = torch.cat([*last, *(_pad(x, 1) for x in (*limits, scale, offset))], -1)
    counts = to_device(np.array([*sizes, is_per_row * rest.shape[-1]], np.int32), device)
    tables = Tables(counts, torch.cat(hidden[0]) if hidden else None, rest)
    if not is_per_row:  # they are kept, and a later call may read them on another stream
        torch.cuda.current_stream(device.index).synchronize()
    return tables


def _pad(values: Tensor, n_axes: int) -> Tensor:
    """Pad the last axes with zeros."""
    ends = [(0, _padded(length) - length) for length in reversed(values.shape[-n_axes:])]
    return torch.nn.functional.pad(values, sum(ends, ()))


def _packed(weight: Tensor) -> Tensor:
    return _pad(weight, 2).unflatten(-1, (-1, 4)).transpose(-3, -2).flatten(-3)
