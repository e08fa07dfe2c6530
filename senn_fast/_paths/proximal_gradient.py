"""The lasso and the group lasso, by accelerated proximal gradient (Beck and Teboulle 2009)."""

from collections.abc import Iterator

import torch
from torch import Tensor

from senn_fast._kernels.quadratic import Penalty, Quadratic, Solutions

_STEPS_PER_ITERATION = 10


def lasso(
    problem: Quadratic, alphas: Tensor, start: Tensor, tolerance: Tensor, max_iter: int
) -> Solutions:
    """Solve each problem at each of ``alphas`` in turn, from the solution before.

    Each solve takes at least one iteration. It ends when the duality gap is at most the problem's
    ``tolerance``, or after ``max_iter`` iterations.
    """
    step = _step_sizes(problem)
    coefs, path = start, []
    for alpha in alphas.tolist():
        for iteration, coefs in enumerate(_iterates(problem, alpha, coefs, step), 1):  # noqa: B020
            gaps = problem.gaps(coefs, alpha)
            if iteration == max_iter or (gaps <= tolerance).all():
                break
        path.append((coefs, gaps, torch.full_like(gaps, iteration, dtype=torch.int64)))
    return Solutions(*(torch.stack(field, 1) for field in zip(*path, strict=True)))


def _step_sizes(problem: Quadratic) -> Tensor:
    """Return ``(problems, groups)`` steps that never overshoot, whatever each group's scale."""
    penalty = problem.penalty
    scales = penalty.norms(problem.gram.diagonal(dim1=1, dim2=2).sqrt()[:, None])
    scales = torch.where(scales > 0, scales, 1)
    by_column = scales[:, penalty.group_of_column]
    scaled = problem.gram / by_column[:, None] / by_column[:, :, None]
    return 1 / (torch.linalg.eigvalsh(scaled)[:, -1:].clamp(min=1) * scales.square())


def _iterates(problem: Quadratic, alpha: float, coefs: Tensor, step: Tensor) -> Iterator[Tensor]:
    by_column = step[:, None, problem.penalty.group_of_column]
    lookahead, age = coefs, torch.zeros_like(coefs[:, :1, :1])
    while True:
        for _ in range(_STEPS_PER_ITERATION):
            descended = lookahead + by_column * (problem.linear - lookahead @ problem.gram)
            previous, coefs = coefs, _soft_threshold(descended, alpha * step, problem.penalty)
            # The momentum restarts whenever it points uphill.
            uphill = ((lookahead - coefs) * (coefs - previous) / by_column).sum((1, 2), True) > 0
            age = torch.where(uphill, 0, age + 1)
            lookahead = coefs + age / (age + 3) * (coefs - previous)
        yield coefs


def _soft_threshold(coefs: Tensor, amount: Tensor, penalty: Penalty) -> Tensor:
    """Apply the penalty's proximal operator: group soft-thresholding."""
    coefs = coefs.relu() if penalty.positive else coefs
    kept = (1 - amount * penalty.weights / penalty.norms(coefs)).relu()
    return coefs * kept[:, None, penalty.group_of_column]
