"""A few functions of each column, whose span holds the usual shapes of an effect."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from senn_fast._core.batches import batch_size
from senn_fast.knockoffs._ranks import Ranks

KNOTS = 0.5, 0.9, 0.97, 0.99
_RANK_TOLERANCE = 1e-4
"""A function is dropped if no more of its variance is left by those before it."""


class Basis(NamedTuple):
    """For each column, its normal score and hinges at its quantiles, made orthonormal in turn.

    Attributes:
        functions: ``(q, d, n)`` float32, of mean 0.
        kept: ``(q, d)``, false for a function that those before it span; it is then all 0. A 0/1
            column keeps only its first.
        factor: ``(q, d, d)``; ``factor @ functions`` gives the standardised originals back.
    """

    functions: Tensor
    kept: Tensor
    factor: Tensor

    @classmethod
    def of(
        cls, values: Tensor, *, linear: bool = False, quantiles: Sequence[float] = KNOTS
    ) -> "Basis":
        """With ``linear``, the first function is the column itself."""
        ranks, n = Ranks.of(values), values.shape[1]
        scores = ranks.unsorted((ranks.first + ranks.end).div_(n).sub_(1).erfinv_())
        knots = ranks.sorted[:, [int(knot * (n - 1)) for knot in quantiles], None]
        smooth = torch.stack([values, scores] if linear else [scores], 1)
        functions = torch.cat([smooth, (values[:, None] - knots).relu_()], 1)
        functions -= functions.mean(2, keepdim=True)
        products = functions @ functions.mT / n
        variances = products.diagonal(0, 1, 2)
        unit = torch.where(variances > 0, variances.rsqrt(), 0)[:, None]
        factor, kept = _semidefinite_cholesky(products * unit * unit.mT)
        padded = factor + (~kept).to(factor).diag_embed()
        inverse = torch.linalg.solve_triangular(padded, unit[:, 0].diag_embed(), upper=False)
        return cls((inverse * kept[..., None] @ functions).float(), kept, factor.float())

    @classmethod
    def of_many(cls, values: Tensor, quantiles: Sequence[float] = KNOTS) -> "Basis":
        """Return ``of`` with ``linear``, worked out a few columns at a time."""
        size = batch_size(values.shape[1], on_gpu=values.is_cuda)
        parts = [cls.of(part, linear=True, quantiles=quantiles) for part in values.split(size)]
        return cls(*map(torch.cat, zip(*parts, strict=True)))


def _semidefinite_cholesky(correlations: Tensor) -> tuple[Tensor, Tensor]:
    """Return Cholesky factors whose columns are 0 at small pivots, and where they are not."""
    rest, factor = correlations.clone(), torch.zeros_like(correlations)
    for k in range(rest.shape[1]):
        pivot = rest[:, k, k, None]
        factor[:, k:, k] = torch.where(pivot > _RANK_TOLERANCE, rest[:, k:, k] * pivot.rsqrt(), 0)
        rest -= factor[:, :, k, None] * factor[:, None, :, k]
    return factor, factor.diagonal(0, 1, 2) > 0
