"""How far the knockoffs can be trusted, judged without y."""

import numpy as np
import torch
from torch import Tensor

from senn_fast._paths.gram import product
from senn_fast.knockoffs._columns import Columns

_MAX_SQUARE = 9.0
_DISCRETE_SHARE = 0.1


def mismatch(columns: Columns, copy: Tensor, *, linear: bool = False) -> float:
    """Return the RMS z-score of moments that are 0 for exact knockoffs, for which it is about 1.

    For a function ``u`` of column ``k``, and a column ``j`` of another group, swapping ``j`` with
    its copy shows that ``u(x_k) * (x_j - copy_j)`` has mean 0. Any sampler here comes close to that
    for a linear ``u``, so by default ``u`` is the square.
    """
    u = columns.values.float()
    u = u if linear else u.square_().clamp_(max=_MAX_SQUARE)
    u -= u.mean(1, keepdim=True)
    differences = (columns.values - copy).float()
    sums = product(u, differences.T)
    variances = product(u.square_(), differences.square_().T)
    apart = torch.as_tensor(columns.groups[:, None] != columns.groups, device=u.device)
    usable = apart & (variances > 1e-6)
    return float((sums.square() / variances)[usable].mean().sqrt())


def likeness(columns: Columns, copy: Tensor) -> np.ndarray:
    """Return each column's correlation with its copy."""
    centred = copy - copy.mean(1, keepdim=True)
    lengths = centred.norm(dim=1).clamp(min=1e-8) * copy.shape[1] ** 0.5
    return (centred.mul_(columns.values).sum(1) / lengths).numpy(force=True)


def discrete(columns: Columns) -> np.ndarray:
    """Mark the columns in which a tenth of the rows share the lowest, median or highest value."""
    values = columns.values[:, :: max(1, columns.values.shape[1] // 1000)].contiguous()
    marks = values.amin(1), values.median(1).values, values.amax(1)
    counts = torch.stack([(values == mark[:, None]).sum(1) for mark in marks]).amax(0)
    return (counts > max(2, _DISCRETE_SHARE * values.shape[1])).numpy(force=True)
