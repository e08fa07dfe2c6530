"""A lasso, group-lasso or logistic fit, with its penalty chosen by cross-validation.

Any fit that treats a column and its copies alike holds the false discovery rate, so these stop at
a loose duality gap.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from senn_fast._backends import LassoBackend
from senn_fast._backends.quadratic import Penalty, Quadratic
from senn_fast._batches import progress
from senn_fast._paths import gram, newton
from senn_fast._paths.losses import Loss, Squared
from senn_fast._paths.regression import Regression
from senn_fast.knockoffs._response import N_FOLDS

_RATIO, _N_ALPHAS = 0.7, 26
_PATIENCE = 2
"""The path ends this many penalties past the best one."""
_LARGEST_GRAM = 2048
_GRAM_CHUNK, _GRAM_TOLERANCE, _GRAM_ITERATIONS = 4, 1e-5, 200
_NEWTON_STOP = newton.Stop(tolerance=1e-5, max_iter=11, share=0.15, inner_iter=18)


class Fit(NamedTuple):
    """``coefs``, ``(tasks, columns)``, fit all rows; ``held_out`` is each fold's summed loss."""

    coefs: Tensor
    held_out: Tensor


def best_fit(
    columns: Tensor, penalty: Penalty, loss: Loss, folds: Tensor, kernels: LassoBackend, title: str
) -> Fit:
    """Return the fit whose penalty gives the least held-out loss. The columns are centred."""
    on_grams = isinstance(loss, Squared) and len(columns) <= _LARGEST_GRAM
    fits = (_gram_fits if on_grams else _newton_fits)(columns, penalty, loss, folds, kernels)
    least, since = math.inf, 0
    with torch.inference_mode(), progress(None, title, "penalty") as advance:
        for fit in fits:
            advance(1)
            since += 1
            if fit.held_out.sum() < least:
                best, least, since = fit, float(fit.held_out.sum()), 0
            if since == _PATIENCE:
                break
    return best


def _alphas(penalty: Penalty, correlations: Tensor) -> Tensor:
    largest = penalty.pulls(correlations).max().clamp(min=1e-12)
    return largest * _RATIO ** torch.arange(1, _N_ALPHAS + 1).to(largest)


def _newton_fits(
    columns: Tensor, penalty: Penalty, loss: Loss, folds: Tensor, kernels: LassoBackend
) -> Iterator[Fit]:
    """The folds and the whole are one batch, whose passes score the held-out rows too."""
    held = folds == torch.arange(N_FOLDS, device=folds.device)[:, None]
    weights = torch.cat([~held, torch.ones_like(held[:1])]).to(columns.dtype)
    model = Regression(columns, loss, weights / weights.sum(1, keepdim=True), penalty, True)
    origin = model.origin()
    alphas = _alphas(penalty, origin.correlations[-1]).tolist()
    for step in newton.path(model, origin, alphas, _NEWTON_STOP, kernels):
        yield Fit(step.point.coefs[-1], (step.point.row_losses[:-1] * held).sum(1))


def _gram_fits(
    columns: Tensor, penalty: Penalty, loss: Loss, folds: Tensor, kernels: LassoBackend
) -> Iterator[Fit]:
    """Each fold's problem is the whole one less its own block, which then gives its loss."""
    size, n = len(columns), len(folds)
    blocks = columns.new_zeros((N_FOLDS + 1, *[size + len(loss.targets)] * 2), dtype=torch.float64)
    for fold, block in enumerate(blocks):
        rows = (folds == fold).nonzero()[:, 0]
        for some in gram.row_blocks(len(rows), size):
            parts = [part.index_select(1, rows[some]) for part in (columns, loss.targets)]
            block += gram.gram(torch.cat(parts).double())
    held, counts = blocks[:N_FOLDS], n - folds.bincount(minlength=N_FOLDS + 1)
    rest = blocks.sum(0) - blocks
    rest[N_FOLDS] += blocks[N_FOLDS]
    counts[N_FOLDS] = n
    rest /= counts[:, None, None]
    constants = rest.diagonal(dim1=1, dim2=2)[:, size:].sum(1)
    problem = Quadratic(
        rest[:, :size, :size].contiguous(), rest[:, size:, :size], constants, penalty
    )
    start, tolerance = torch.zeros_like(problem.linear), _GRAM_TOLERANCE * constants
    minus_targets = -torch.eye(len(loss.targets)).to(rest)
    for alphas in _alphas(penalty, problem.linear[-1]).split(_GRAM_CHUNK):
        coefs = gram.solve(kernels, problem, alphas, start, tolerance, _GRAM_ITERATIONS).coefs
        start = coefs[:, -1]
        errors = torch.cat([coefs[:-1], minus_targets.expand(N_FOLDS, len(alphas), -1, -1)], 3)
        losses = ((errors.flatten(1, 2) @ held).view_as(errors) * errors).sum((2, 3)) / 2
        yield from map(Fit, coefs[-1], losses.T)
