"""The simplex has no GPU kernel. A call that names it gets the CPU's, on a copy of its rows."""

import numpy as np
from torch import Tensor

from senn_fast._core.devices import to_device_of, to_numpy
from senn_fast._kernels.cuda.model import Model
from senn_fast._kernels.problem import Pairs


def exact(model: Model, pairs: Pairs, lead: float, witnesses: Tensor | None) -> Tensor:
    from senn_fast._kernels.numba.exact import solve

    changed = None if witnesses is None else np.zeros(witnesses.shape, np.float32)
    sizes = solve(model.problem, Pairs(*map(to_numpy, pairs)), lead, changed)
    if witnesses is not None:
        witnesses.copy_(to_device_of(changed, witnesses))
    return to_device_of(sizes, pairs.activations)
