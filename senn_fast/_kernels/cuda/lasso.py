"""Launches ``csrc/cuda/lasso.cu``: all problems, and all segments of their paths, at once."""

import functools
from importlib import resources
from typing import Any

import cupy
import numpy as np
import torch
from torch import Tensor

from senn_fast._core.devices import device_of
from senn_fast._kernels import gpu
from senn_fast._kernels.quadratic import Quadratic, Solutions

OPTIONS = ("--std=c++17",)

_WARP, _MOST_THREADS, _ITERATES = 32, 512, 8  # as in the source
_SHORTEST_SEGMENT, _MOST_SEGMENTS = 4, 32


def source() -> str:
    return resources.files("senn_fast._cuda_sources").joinpath("lasso.cu").read_text("utf-8")


@functools.cache
def _kernel() -> Any:
    return cupy.RawKernel(source(), "lasso_paths", options=OPTIONS)


def lasso(
    problem: Quadratic, alphas: Tensor, start: Tensor, tolerance: Tensor, max_iter: int
) -> Solutions:
    device = device_of(start) or gpu.current()
    grams, linears, constants, sizes, alphas, first, tolerance = (
        tensor.to(device)
        for tensor in (*problem[:3], problem.penalty.sizes, alphas, start, tolerance)
    )
    n_problems, n_tasks, n_columns = linears.shape
    starts = torch.nn.functional.pad(sizes.cumsum(0), (1, 0))
    rotation = _axes(grams, starts) if len(sizes) < n_columns else None
    if rotation is not None:
        grams, linears, first = rotation.mT @ grams @ rotation, linears @ rotation, first @ rotation
        diagonal = grams.diagonal(dim1=1, dim2=2)
        diagonal.clamp_(min=0)  # a curvature that has been rounded below 0 would reverse a step
    inputs = [t.contiguous() for t in (grams, linears, constants, starts, alphas, first, tolerance)]

    segment = max(_SHORTEST_SEGMENT, -(-len(alphas) // _MOST_SEGMENTS))
    grid = -(-len(alphas) // segment), n_problems
    workspace = linears.new_empty(*grid, _ITERATES, 2, n_tasks, n_columns)
    coefs = linears.new_empty(n_problems, len(alphas), n_tasks, n_columns)
    gaps, iterations = linears.new_empty(coefs.shape[:2]), sizes.new_empty(coefs.shape[:2])
    pointers = [tensor.data_ptr() for tensor in (*inputs, workspace, coefs, gaps, iterations)]
    shape = n_columns**2 * (len(grams) > 1), n_tasks, n_columns, len(sizes)
    settings = problem.penalty.positive, len(alphas), segment, max_iter
    threads = min(-(-n_tasks * n_columns // _WARP) * _WARP, _MOST_THREADS)
    stream = torch.cuda.current_stream(device)
    with cupy.cuda.Device(device.index), cupy.cuda.Stream.from_external(stream):
        _kernel()(grid, (threads,), tuple(map(np.int64, (*pointers, *shape, *settings))))
    coefs = coefs if rotation is None else coefs @ rotation.mT[:, None]
    return Solutions(*(tensor.to(start.device) for tensor in (coefs, gaps, iterations)))


def _axes(grams: Tensor, starts: Tensor) -> Tensor:
    """Return the rotations that make each group's block diagonal, and so keep every norm."""
    rotation, sizes = torch.zeros_like(grams), starts.diff()
    for size in sizes.unique().tolist():
        members = starts[:-1][sizes == size, None] + torch.arange(size, device=starts.device)
        blocks = slice(None), members[:, :, None], members[:, None]
        rotation[blocks] = torch.linalg.eigh(grams[blocks]).eigenvectors
    return rotation
