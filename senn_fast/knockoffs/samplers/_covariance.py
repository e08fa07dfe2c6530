"""The correlation matrix that the knockoffs assume."""

from typing import NamedTuple

import torch
from torch import Tensor

from senn_fast._core import tensors
from senn_fast._core.arrays import Array, column_names
from senn_fast._core.columns import check_columns
from senn_fast.knockoffs._columns import Columns

_MIN_SHRINKAGE = 0.005
_ROWS_PER_COLUMN = 5
_NEARLY_SINGULAR = 1e-6
_ROUNDING = 1e-4


class Correlation(NamedTuple):
    """``matrix`` is ``(1 - shrinkage) * R + shrinkage * I``."""

    matrix: Tensor
    shrinkage: float

    @classmethod
    def shrunk(cls, correlation: Tensor, shrinkage: float) -> "Correlation":
        return cls((correlation * (1 - shrinkage)).fill_diagonal_(1), shrinkage)


def estimate(values: Tensor, correlation: Tensor) -> Correlation:
    """Shrink the correlation of standardised columns: by 0.005, or with n < 5q by Ledoit-Wolf.

    That is capped at (q / n)^3. Uncapped, it over-shrinks sparse 0/1 columns and inflates the FDR.
    """
    q, n = values.shape
    shrinkage = 0.0
    if n < _ROWS_PER_COLUMN * q:
        shrinkage = min(ledoit_wolf(values, correlation), (q / n) ** 3)
    return Correlation.shrunk(correlation, max(shrinkage, _MIN_SHRINKAGE))


def ledoit_wolf(values: Tensor, correlation: Tensor) -> float:
    """Return the Ledoit-Wolf shrinkage towards I, computed on the tensors' device."""
    (q, n), squares = values.shape, float(correlation.square().sum())
    variance = (float(values.square().sum(0).square().mean()) - squares) / n
    return variance / (squares - q) if variance < squares - q else 1.0


def check(covariance: Array, columns: Columns) -> tuple[Correlation, Tensor]:
    """Return the user's covariance as a correlation, and its scales relative to the columns'.

    It is shrunk only if it is nearly singular.
    """
    p = len(columns.source)
    matrix = tensors.check_shape(tensors.finite(covariance, "covariance", 2), "covariance", (p, p))
    names = tuple(map(str, columns.names))
    check_columns(column_names(covariance), names, "covariance", "X")
    matrix = matrix.to(columns.values)[columns.kept][:, columns.kept]
    scale = matrix.diagonal().sqrt()
    if not (scale > 0).all():
        name = columns.names_of(~(scale > 0).numpy(force=True))[0]
        raise ValueError(f"covariance gives column {name!r} no variance, but it varies in X")
    matrix = matrix / scale / scale[:, None]
    min_eigenvalue = torch.linalg.eigvalsh(matrix)[0]
    if (matrix - matrix.T).abs().max() > _ROUNDING or min_eigenvalue < -_ROUNDING:
        raise ValueError("covariance must be symmetric and positive semi-definite")
    shrinkage = _MIN_SHRINKAGE if min_eigenvalue < _NEARLY_SINGULAR else 0.0
    relative = scale / columns.scale[columns.kept]
    return Correlation.shrunk((matrix + matrix.T) / 2, shrinkage), relative
