"""The paths' C++ kernels. They take tensors, and so are kept apart from ``native.py``."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from senn_fast._core.batches import thread_count
from senn_fast._kernels import _native, native  # type: ignore[attr-defined]
from senn_fast._kernels.glm import NEWTON, Fit, Glm, PathPoint
from senn_fast._kernels.head_pass import PassOutputs, RowBlock, Slots
from senn_fast._kernels.quadratic import Quadratic, Solutions, block_axes

_SETTINGS = _native.NewtonSettings(*NEWTON)


def lasso(
    problem: Quadratic, alphas: Tensor, start: Tensor, tolerance: Tensor, max_iter: int
) -> Solutions:
    solved = _native.lasso(
        native.in_use(),
        *map(_array, problem[:3]),
        _array(problem.penalty.sizes),
        problem.penalty.positive,
        *map(_array, (alphas, start, tolerance.expand(len(start)))),
        max_iter,
        block_axes,
    )
    return Solutions(*(torch.from_numpy(field).to(start.device) for field in solved))


def newton_path(
    glm: Glm, start: Tensor, alphas: list[float], stop: tuple[float, int, float, int, float]
) -> Iterator[PathPoint]:
    """Yield the solutions at each of ``alphas``. ``stop`` has the fields of a ``StoppingRule``."""
    path = _native.NewtonPath(
        native.in_use(),
        *(_array(values.to(glm.columns.dtype)) for values in glm[:3]),
        glm.pattern,
        glm.family,
        _array(glm.penalty.sizes),
        glm.penalty.positive,
        glm.fit_intercept,
        thread_count(),
        _array(start),
        _SETTINGS,
        _native.StoppingRule(*stop),
        block_axes,
    )
    for alpha in alphas:
        *arrays, iterations = path.solve(alpha)
        parameters, row_losses, gaps = map(torch.from_numpy, arrays)
        yield PathPoint(Fit(parameters, row_losses), gaps, iterations)


def head_pass(block: RowBlock, slots: Slots, out: PassOutputs) -> None:
    outputs = (None if values is None else values.numpy() for values in out)
    _native.head_pass(native.in_use(), *map(_array, (*block, *slots)), thread_count(), *outputs)


def _array(values: Tensor) -> np.ndarray:
    return values.contiguous().numpy(force=True)
