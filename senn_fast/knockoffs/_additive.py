"""A few functions of each column, for labels that depend on it in a curved way."""

import torch
from torch import Tensor

from senn_fast.knockoffs._ranks import Ranks, normal_scores

_KNOTS = 0.5, 0.9, 0.97, 0.99
_RANK_TOLERANCE = 1e-6


def expand(stack: Tensor) -> tuple[Tensor, Tensor]:
    """Return centred float32 features of a ``(1 + copies, q, n)`` stack, and each column's count.

    The functions are a column's normal score, and hinges at quantiles of it. They are fitted to the
    column pooled with its copies, and made orthonormal there. The groups of features come by
    column, and within it by copy.
    """
    width, q, n = stack.shape
    features = stack.new_empty((q * width * (1 + len(_KNOTS)), n), dtype=torch.float32)
    places = [int(knot * (width * n - 1)) for knot in _KNOTS]
    sizes, filled = [], 0
    for j in range(q):
        pooled = stack[:, j].flatten().double()
        ranks = Ranks.of(pooled)
        scores = normal_scores((ranks.first + ranks.counts / 2) / len(pooled))[ranks.codes]
        hinges = (pooled - ranks.sorted[places, None]).relu_()
        basis = _orthonormal(torch.cat([scores[None], hinges]))
        own = features[filled : filled + width * len(basis)].view(width, len(basis), n)
        own.copy_(basis.view(-1, width, n).transpose(0, 1))
        own -= own.mean(2, keepdim=True)
        filled += width * len(basis)
        sizes += [len(basis)] * width
    return features[:filled], torch.tensor(sizes, device=stack.device)


def _orthonormal(functions: Tensor) -> Tensor:
    """Drop what is redundant: a 0/1 column, for one, has a single function."""
    functions -= functions.mean(1, keepdim=True)
    products = functions @ functions.T / functions.shape[1]
    scale = torch.where(products.diagonal() > 0, products.diagonal().rsqrt(), 0)
    values, vectors = torch.linalg.eigh(products * scale * scale[:, None])
    kept = values > _RANK_TOLERANCE
    return (vectors[:, kept] * values[kept].rsqrt() * scale[:, None]).T @ functions
