"""The penalty at which each column enters the lasso path."""

import torch

from senn_fast._kernels.quadratic import Penalty, Quadratic
from senn_fast._paths.gram import gram
from senn_fast.knockoffs.statistics._base import Draw, StatisticFit, per_draw

_EPS, _ALPHAS, _TOLERANCE, _ITERATIONS = 1e-3, 200, 1e-7, 200


@per_draw
def path_entry(draw: Draw) -> StatisticFit:
    columns, targets = draw.design.double(), draw.response.squared().targets.double()
    penalty, n = Penalty.singletons(len(columns), columns.device), len(draw.folds)
    constant = targets.square().sum()[None] / n
    problem = Quadratic(gram(columns)[None] / n, (targets @ columns.T)[None] / n, constant, penalty)
    alpha_max = penalty.dual_norms(problem.linear).max().clamp(min=1e-12)
    alphas = alpha_max * _EPS ** torch.linspace(0, 1, _ALPHAS, device="cpu").to(alpha_max)
    start, tolerance = torch.zeros_like(problem.linear), _TOLERANCE * constant
    path = draw.solver.lasso(problem, alphas[1:], start, tolerance, _ITERATIONS)
    norms = penalty.norms(path.coefs[0])
    # A coefficient grows about linearly from its entry, which places that between two penalties.
    first = (norms[:-1] > 0).byte().argmax(0)
    size, later = norms.gather(0, first[None])[0], norms.gather(0, first[None] + 1)[0]
    above, at, below = alphas[first], alphas[first + 1], alphas[first + 2]
    entry = torch.minimum(at + (at - below) * size / (later - size).relu(), above)
    return StatisticFit(None, lambda: torch.where(size > 0, entry, 0))
