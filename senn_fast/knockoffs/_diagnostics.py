"""Checks of the knockoffs' quality. None reads y."""

import math
import time
from typing import Any

import numpy as np
import torch
from sklearn.utils import Bunch
from torch import Tensor

from senn_fast._core import options, tensors
from senn_fast._core.arrays import Array
from senn_fast._paths.gram import product
from senn_fast.knockoffs import _random
from senn_fast.knockoffs._columns import BaseColumns, Columns, join_names
from senn_fast.knockoffs._sparse_columns import SparseCopies
from senn_fast.knockoffs.samplers import SAMPLERS
from senn_fast.knockoffs.samplers._base import Sampler, SamplerOptions
from senn_fast.knockoffs.samplers._custom import CustomSampler
from senn_fast.knockoffs.samplers._factor import FactorSampler
from senn_fast.knockoffs.samplers._s_matrix import S_METHODS

_MAX_SQUARE, _DISCRETE_FRACTION, _FALSE_ALARM_RATE = 9.0, 0.1, 1e-4
_MOST_ERROR = 0.02
"""In a standardised moment. With enough rows, any estimated sampler has some that is clear."""
_COMPARED_COLUMNS, _COMPARED_VALUES = 256, 2**22
"""How much of a sparse draw is made dense, for its mismatch."""


def of_draw(columns: BaseColumns, sampler: Sampler, augmented: Any) -> dict[str, Any]:
    """Return the figures that describe a sampler, and the first copy that it drew."""
    if isinstance(columns, Columns):
        values, copy, groups = columns.values, augmented[1], columns.groups
        if isinstance(sampler, CustomSampler):
            _check_second_order(columns, copy)
        figures: dict[str, Any] = {}
        alike, is_discrete = likeness(values, copy), _discrete(values)
    else:
        assert isinstance(sampler, FactorSampler)
        q, n = len(columns.groups), augmented.n_rows
        some = np.arange(0, q, math.ceil(q / np.clip(_COMPARED_VALUES // n, 8, _COMPARED_COLUMNS)))
        values, copy, groups = columns.dense(some), augmented.dense(q + some), columns.groups[some]
        figures = {"n_factors": sampler.n_factors}
        alike = _sparse_likeness(augmented)
        is_discrete = np.diff(augmented.starts) < (1 - _DISCRETE_FRACTION) * n
    figures.update(shrinkage=sampler.shrinkage, mismatch=mismatch(values, copy, groups))
    return figures | {
        "likeness": columns.map.expand(alike),
        "discrete": columns.names_of(is_discrete),
    }


def of_screened(
    columns: Columns, masks: list[np.ndarray], figures: list[dict[str, Any]]
) -> dict[str, Any]:
    """Merge each output's figures for the columns in its mask, keeping the worst of each.

    An output for which none passed has no figures.
    """
    alike = np.zeros(len(columns.groups))
    for mask, own in zip(masks, figures, strict=True):
        alike[mask] = np.maximum(alike[mask], own.get("likeness", 0))
    return {
        "shrinkage": max(own.get("shrinkage", 0.0) for own in figures),
        "mismatch": max(own.get("mismatch", 0.0) for own in figures),
        "likeness": columns.map.expand(alike),
        "discrete": columns.names_of(_discrete(columns.values) & np.any(masks, 0)),
    }


def mismatch(values: Tensor, copy: Tensor, groups: np.ndarray, *, linear: bool = False) -> float:
    """Return the RMS z-score of moments that are 0 for exact knockoffs, for which it is about 1."""
    squares = _squared_z_scores(values, copy, groups, linear)
    return float(squares.nanmean().sqrt())


def _squared_z_scores(values: Tensor, copy: Tensor, groups: np.ndarray, linear: bool) -> Tensor:
    """Test that ``u(x_k) * (x_j - copy_j)`` has mean 0, as swapping ``j`` with its copy implies.

    The result is NaN where ``k`` and ``j`` share a group. Any sampler here comes close for a linear
    ``u``, so the other ``u`` is the square.
    """
    u = values.float()
    differences = copy.float().sub_(u)
    u = u if linear else u.square_().clamp_(max=_MAX_SQUARE)
    u -= u.mean(1, keepdim=True)
    sums = product(u, differences.T)
    variances = product(u.square_(), differences.square_().T)
    apart = torch.as_tensor(groups[:, None] != groups, device=u.device)
    return torch.where(apart & (variances > 1e-6), sums.square() / variances, torch.nan)


def _check_second_order(columns: Columns, copy: Tensor) -> None:
    """Raise if swapping a column with its knockoff changes a mean, variance or covariance."""
    margins = torch.stack([columns.values - copy, columns.values.square() - copy.square()])
    of_margins = margins.sum(2).square() / (margins.square().sum(2) + 1e-6)
    of_pairs = _squared_z_scores(columns.values, copy, columns.groups, linear=True)
    squares = torch.cat([of_margins, of_pairs])
    # Self-normalised sums of symmetric terms are sub-Gaussian; this is the union bound.
    is_clear = squares > 2 * math.log(2 * squares.numel() / _FALSE_ALARM_RATE)
    if not is_clear.any():
        return
    errors = torch.cat([margins.mean(2), product(columns.values, margins[0].T) / copy.shape[1]])
    failed = (is_clear & (errors.abs() > _MOST_ERROR)).any(0)
    if failed.any():
        names = join_names(columns.names_of(failed.numpy(force=True)))
        raise ValueError(
            "the sampler's knockoffs do not have X's means, variances and covariances, so the FDR "
            f"would not be controlled. See columns {names}"
        )


def likeness(values: Tensor, copy: Tensor) -> np.ndarray:
    """Return each standardised column's correlation with its copy."""
    centred = copy - copy.mean(1, keepdim=True)
    lengths = centred.norm(dim=1).clamp(min=1e-8) * copy.shape[1] ** 0.5
    return (centred.mul_(values).sum(1) / lengths).numpy(force=True)


def _sparse_likeness(copies: SparseCopies) -> np.ndarray:
    products = copies.matrix(0).multiply(copies.matrix(1)).sum(1)
    return products / copies.n_rows - copies.centres**2


def _discrete(values: Tensor) -> np.ndarray:
    """Mark the columns in which a tenth of the rows share one value."""
    values = values[:, :: max(1, values.shape[1] // 1000)]
    # NumPy's sort is vectorised, and several times as fast as torch's on the CPU.
    ordered = torch.from_numpy(np.sort(values.numpy())) if values.is_cpu else values.sort().values
    apart = max(2, int(_DISCRETE_FRACTION * values.shape[1]))
    return (ordered[:, apart:] == ordered[:, :-apart]).any(1).numpy(force=True)


def compare_samplers(
    X: Array, *, s_method: str = "mvr", groups: Array | None = None, random_state: Any = None
) -> dict[str, Bunch]:
    """Draw knockoffs of ``X`` with each dense sampler, and return their diagnostics by its name.

    No label is read, so choosing a sampler by them keeps the FDR guarantee. The arguments are those
    of ``gaussian_knockoffs``. Each result holds:

    - ``mismatch``: the RMS z-score of third moments that exact knockoffs leave at 0, so 1 for them.
    - ``linear_mismatch``: the same for covariances. A sampler fitted to these rows may be below 1.
    - ``likeness``: the mean correlation of a column with its copy. Lower gives more power.
    - ``seconds``: the time to fit and to draw.
    """
    s_method, seed = options.choice(s_method, "s_method", S_METHODS), _random.root(random_state)
    columns, results = Columns.of(X, groups), {}
    columns.check_degenerate()
    for name, sampler in SAMPLERS.items():
        start, stream = time.perf_counter(), _random.Stream(seed, columns.values.device)
        with tensors.full_precision(columns.values.device):
            (copy,) = sampler(columns, SamplerOptions(s_method), stream).sample(stream)
            results[name] = Bunch(
                mismatch=mismatch(columns.values, copy, columns.groups),
                linear_mismatch=mismatch(columns.values, copy, columns.groups, linear=True),
                likeness=float(likeness(columns.values, copy).mean()),
                seconds=time.perf_counter() - start,
            )
    return results
