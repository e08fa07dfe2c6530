"""A sparse additive model: the group lasso on a few basis functions of each column."""

import torch
from torch import Tensor

from senn_fast._core.batches import batch_size
from senn_fast._kernels.quadratic import Penalty
from senn_fast.knockoffs._basis import KNOTS, Basis
from senn_fast.knockoffs.statistics._base import Draw, StatisticFit, per_draw
from senn_fast.knockoffs.statistics._cross_validation import Design, validate


@per_draw
def additive(draw: Draw) -> StatisticFit:
    features, sizes = draw.once(basis_expansion)
    designs, penalty = [Design(features, draw.folds, draw.rival_loss)], Penalty(sizes)
    (fit,) = validate(designs, penalty, draw.response.loss, draw.solver, "additive model")
    width = len(draw.augmented)
    return StatisticFit(fit.held_out_loss, lambda: fit.importances().view(-1, width).T.flatten())


def basis_expansion(augmented: Tensor) -> tuple[Tensor, Tensor]:
    """Return centred float32 features of the augmented data, and the size of each group.

    The functions are a column's normal score, and hinges at quantiles of it. They are fitted to the
    column pooled with its copies, and made orthonormal there. The groups of features come by
    column, and within it by copy.
    """
    width, q, n = augmented.shape
    features = augmented.new_empty((q * width * (1 + len(KNOTS)), n), dtype=torch.float32)
    sizes, filled = [], 0
    for some in augmented.split(batch_size(width * n, on_gpu=augmented.is_cuda), 1):
        basis = Basis.of(some.transpose(0, 1).flatten(1).double())
        kept = basis.kept[:, None].expand(-1, width, -1)
        own = basis.functions.unflatten(2, (width, n)).transpose(1, 2)[kept]
        torch.sub(own, own.mean(1, keepdim=True), out=features[filled : filled + len(own)])
        filled += len(own)
        sizes.append(kept.sum(2).flatten())
    return features[:filled], torch.cat(sizes)
