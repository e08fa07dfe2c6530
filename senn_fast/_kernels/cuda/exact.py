"""Runs the CPU's simplex on a copy of the rows, since it has no GPU kernel."""

import numpy as np
from torch import Tensor

from senn_fast._core.devices import to_device_of, to_numpy
from senn_fast._kernels.cuda.model import CudaModel
from senn_fast._kernels.problem import Pairs


def exact(model: CudaModel, pairs: Pairs, min_margin: float, witnesses: Tensor | None) -> Tensor:
    from senn_fast._kernels.numba.exact import solve

    changed = None if witnesses is None else np.zeros(witnesses.shape, np.float32)
    sizes = solve(model.problem, Pairs(*map(to_numpy, pairs)), min_margin, changed)
    if witnesses is not None:
        witnesses.copy_(to_device_of(changed, witnesses))
    return to_device_of(sizes, pairs.activations)
