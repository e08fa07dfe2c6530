"""What the other groups leave unexplained in each function of each column. It never reads y."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from senn_fast._core.batches import batch_size
from senn_fast._paths.gram import gram, product
from senn_fast.knockoffs._basis import Basis

_ADMM_STEPS, _ADMM_PENALTY, _OVERRELAXATION = 60, 0.3, 1.7


class Block(NamedTuple):
    """Some groups of one size.

    Attributes:
        groups: ``(g,)`` codes.
        members: ``(g, size)``, their columns.
    """

    groups: Tensor
    members: Tensor


class Conditional(NamedTuple):
    """The residuals of lasso regressions of each basis function on all other groups' functions.

    Attributes:
        residuals: ``(q, d, n)``, as ``basis.functions``.
    """

    basis: Basis
    residuals: Tensor
    groups: np.ndarray

    @classmethod
    def of(
        cls, values: Tensor, groups: np.ndarray, controls: Tensor | None = None
    ) -> "Conditional":
        """``controls`` are further standardised regressors, which are not tested."""
        n, codes = values.shape[1], torch.as_tensor(groups, device=values.device)
        basis = Basis.of_many(values)
        column, function = basis.kept.nonzero().T
        features = basis.functions[column, function]
        features = features if controls is None else torch.cat([features, controls.float()])
        others = features.new_ones((len(column), len(features)), dtype=torch.bool)
        others[:, : len(column)] = codes[column, None] != codes[column]
        limit = math.sqrt(2 * math.log(len(features)) / n)
        slopes = nodewise_lasso(gram(features) / n, others, limit)
        residuals = torch.zeros_like(basis.functions)
        residuals[column, function] = features[: len(column)] - product(slopes, features)
        return cls(basis, residuals, groups)

    def blocks(self, values_per_row: int) -> Iterator[Block]:
        """Yield all groups, in blocks that leave room for so many values in each group and row."""
        order, sizes = self.groups.argsort(kind="stable"), np.bincount(self.groups)
        starts, device = sizes.cumsum() - sizes, self.residuals.device
        for size in np.unique(sizes).tolist():
            groups = np.flatnonzero(sizes == size)
            members = order[starts[groups, None] + np.arange(size)]
            step = _step(self.residuals, max(values_per_row, size * self.residuals.shape[1]) // 8)
            parts = (torch.as_tensor(x, device=device).split(step) for x in (groups, members))
            yield from map(Block, *parts)


def nodewise_lasso(correlation: Tensor, allowed: Tensor, limit: float) -> Tensor:
    """Regress each of the first features on those that its row of ``allowed`` marks, by ADMM.

    Each is a square-root lasso: its residual has a correlation of at most ``limit`` with any
    regressor. Least squares would spend a concept's variance on many small slopes, and lose power.
    """
    own, identity = correlation[: len(allowed)], torch.ones_like(correlation[0]).diag()
    shifted = (correlation + _ADMM_PENALTY * identity).double()
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(shifted)).to(correlation)
    sparse, dual = torch.zeros_like(own), torch.zeros_like(own)
    for _ in range(_ADMM_STEPS):
        pull = (sparse - dual).mul_(_ADMM_PENALTY)
        dense = product(pull + own, inverse)
        # The residuals' covariances with the features follow from that solve, with no product.
        covariances = dense * _ADMM_PENALTY - pull
        variances = covariances.diagonal() - (covariances * dense).sum(1)
        bound = variances.relu_().sqrt_().mul_(limit / _ADMM_PENALTY)[:, None]
        dual += sparse.lerp_(dense, _OVERRELAXATION)
        sparse = (dual - dual.clamp(-bound, bound)).mul_(allowed)
        dual -= sparse
    return sparse


def _step(values: Tensor, values_per_row: int) -> int:
    return batch_size(max(1, values_per_row) * values.shape[-1], on_gpu=values.is_cuda)
