"""A lasso, group-lasso or logistic fit, with its penalty chosen by cross-validation.

Any fit that treats a column and its copies symmetrically controls the FDR, so these stop at a
loose duality gap.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from senn_fast._core.batches import progress
from senn_fast._kernels.quadratic import Penalty, Quadratic
from senn_fast._paths import gram, newton
from senn_fast._paths.losses import Loss, Squared
from senn_fast._paths.regression import Regression
from senn_fast._paths.solver import LassoSolver
from senn_fast.knockoffs._response import N_FOLDS
from senn_fast.knockoffs.statistics._base import StatisticFit

_RELATIVE_ALPHAS = 0.7 ** np.arange(1, 27)
"""The penalties, relative to the least that keeps all coefficients at 0."""
_LEAST_ALPHAS = 4
"""After these, the path ends at the first penalty that is worse than the best."""
_TARGETS_FOR_ONE_FOLD = 50_000
"""Rows times classes, where two classes count as one."""
_MAX_GRAM_COLUMNS = 2048
_GRAM_CHUNK, _GRAM_TOLERANCE, _GRAM_ITERATIONS = 4, 1e-5, 200
_NEWTON_STOP = newton.StoppingRule(tolerance=1e-5, max_iter=11, relative=0.15, inner_iter=18)
_ONE_FOLD_STOP = _NEWTON_STOP._replace(inner_iter=6, hessian_share=0.25)
_CROWDED, _HOPE = 0.2, 4
"""A path gives up if this share of the groups is in, and so many more such gains would not win."""


class PenalisedFit(NamedTuple):
    """The fit at one penalty.

    Attributes:
        coefs: ``(tasks, columns)``, fitted to all rows.
        held_out: each fold's summed held-out loss.
        of_folds: ``(folds, tasks, columns + 1)``, fitted outside each fold; the intercept is last.
    """

    coefs: Tensor
    held_out: Tensor
    alpha: float
    of_folds: Tensor


class Design(NamedTuple):
    """One draw's centred ``(columns, rows)``, each row's fold, and a loss to beat on fold 0."""

    columns: Tensor
    folds: Tensor
    rival_loss: float = math.inf


def cross_validate(
    designs: Sequence[Design], penalty: Penalty, loss: Loss, solver: LassoSolver, title: str
) -> list[PenalisedFit]:
    """Return, for each design, the fit whose penalty gives the least held-out loss."""
    with torch.inference_mode(), progress(None, title, "penalty") as advance:
        if isinstance(loss, Squared) and len(designs[0].columns) <= _MAX_GRAM_COLUMNS:
            # All draws are solved together, for as long as any of them needs more penalties.
            together = itertools.tee(_gram_fits(designs, penalty, loss, solver), len(designs))
            paths: Iterable = [map(itemgetter(draw), fits) for draw, fits in enumerate(together)]
        else:
            paths = (_newton_fits(x, _each_fold(x), penalty, loss, solver) for x in designs)
        return [_best(fits, advance) for fits in paths]


def validate(
    designs: Sequence[Design], penalty: Penalty, loss: Loss, solver: LassoSolver, title: str
) -> list[StatisticFit]:
    """Return each design's loss on fold 0, and the norms of its groups when fitted to all rows.

    With many rows or classes one fold is enough to choose the penalty. The fit to all rows then
    waits until the norms are needed, as those of a model that loses never are.
    """
    if isinstance(loss, Squared) or not is_one_fold_enough(loss):
        fits = cross_validate(designs, penalty, loss, solver, title)
        return [StatisticFit(float(x.held_out[0]), partial(penalty.norms, x.coefs)) for x in fits]

    @torch.inference_mode()
    def refitted_norms(design: Design, fit: PenalisedFit) -> Tensor:
        model = _regression(design, _each_fold(design)[-1:], penalty, loss)
        start = model.evaluate(fit.of_folds)
        (step,) = newton.path(model, start, [fit.alpha], _ONE_FOLD_STOP, solver)
        return penalty.norms(step.point.coefs[0])

    fits = [validate_on_one_fold(design, penalty, loss, solver, title) for design in designs]
    return [
        StatisticFit(float(fit.held_out[0]), partial(refitted_norms, design, fit))
        for design, fit in zip(designs, fits, strict=True)
    ]


def is_one_fold_enough(loss: Loss) -> bool:
    return loss.targets.numel() >= _TARGETS_FOR_ONE_FOLD


def validate_on_one_fold(
    design: Design, penalty: Penalty, loss: Loss, solver: LassoSolver, title: str
) -> PenalisedFit:
    """Return the best fit to the rows outside fold 0. Its ``coefs`` too are fitted to those."""
    with torch.inference_mode(), progress(None, title, "penalty") as advance:
        fits = _newton_fits(design, _each_fold(design)[:1], penalty, loss, solver, _ONE_FOLD_STOP)
        return _best(_while_promising(fits, penalty, design.rival_loss), advance)


def _while_promising(
    fits: Iterable[PenalisedFit], penalty: Penalty, rival_loss: float
) -> Iterator[PenalisedFit]:
    """End a losing path. Its last penalties, with the most columns, take most of its time."""
    losses: list[float] = []
    for fit in fits:
        yield fit
        losses.append(float(fit.held_out[0]))
        if len(losses) < _LEAST_ALPHAS:
            continue
        gain = (losses[-3] - losses[-1]) / 2  # loose solves gain by fits and starts
        is_crowded = float((penalty.norms(fit.coefs) > 0).double().mean()) >= _CROWDED
        if is_crowded and losses[-1] - _HOPE * gain > rival_loss:
            return


def _best(fits: Iterable[PenalisedFit], advance: Callable[[int], object]) -> PenalisedFit:
    least = math.inf
    for n_alphas, fit in enumerate(fits, 1):
        advance(1)
        if (total := float(fit.held_out.sum())) < least:
            best, least = fit, total
        elif n_alphas >= _LEAST_ALPHAS:
            break
    return best


def _alpha_max(penalty: Penalty, correlations: Tensor) -> Tensor:
    return penalty.dual_norms(correlations).amax(-1).clamp(min=1e-12)


def _each_fold(design: Design) -> Tensor:
    """Mark the rows that each problem holds out: a fold each, and last of all none."""
    held_out = design.folds == torch.arange(N_FOLDS, device=design.folds.device)[:, None]
    return torch.cat([held_out, torch.zeros_like(held_out[:1])])


def _regression(design: Design, held_out: Tensor, penalty: Penalty, loss: Loss) -> Regression:
    weights = (~held_out).to(design.columns.dtype)
    return Regression(design.columns, loss, weights / weights.sum(1, keepdim=True), penalty, True)


def _newton_fits(
    design: Design,
    held_out: Tensor,
    penalty: Penalty,
    loss: Loss,
    solver: LassoSolver,
    stop: newton.StoppingRule = _NEWTON_STOP,
) -> Iterator[PenalisedFit]:
    """Yield the fit at each penalty, with ``coefs`` from the last problem. All are one batch."""
    model = _regression(design, held_out, penalty, loss)
    null = model.null_model()
    alphas = (float(_alpha_max(penalty, null.correlations[-1])) * _RELATIVE_ALPHAS).tolist()
    path = newton.path(model, null, alphas, stop, solver)
    for alpha, (point, _, _) in zip(alphas, path, strict=True):
        losses = (point.row_losses * held_out)[:N_FOLDS].sum(1)
        yield PenalisedFit(point.coefs[-1], losses, alpha, point.parameters[:N_FOLDS])


def _gram_fits(
    designs: Sequence[Design], penalty: Penalty, loss: Loss, solver: LassoSolver
) -> Iterator[list[PenalisedFit]]:
    """Yield each design's fit at each penalty. All their folds are one batch of the kernel."""
    size, n_tasks = len(designs[0].columns), len(loss.targets)
    held_out, training = _gram_blocks(designs, loss.targets)
    # In units of its own largest penalty, every design has the same ones.
    units = _alpha_max(penalty, training[:, -1, size:, :size].double())[:, None, None, None]
    linear, squares = training[..., size:, :size] / units, training[..., size:, size:] / units**2
    grams = training[..., :size, :size].double().contiguous()
    parts = grams, linear, squares.diagonal(0, 2, 3).sum(2)
    problem = Quadratic._make([*(part.flatten(0, 1) for part in parts), penalty])
    start, tolerance = torch.zeros_like(problem.linear), _GRAM_TOLERANCE * problem.constant
    minus_targets = -torch.eye(n_tasks, dtype=units.dtype, device=units.device)
    for alphas in units.new_tensor(_RELATIVE_ALPHAS).split(_GRAM_CHUNK):
        solved = solver.lasso(problem, alphas, start, tolerance, _GRAM_ITERATIONS).coefs
        start, coefs = solved[:, -1], solved.unflatten(0, training.shape[:2]) * units[..., None]
        of_folds = coefs[:, :-1]
        errors = torch.cat([of_folds, minus_targets.expand(*of_folds.shape[:-1], -1)], 4)
        products = gram.product(errors.flatten(2, 3).to(held_out), held_out).view_as(errors)
        losses = (products * errors).sum((3, 4)) / 2
        for level in range(len(alphas)):
            own = (alphas[level] * units.ravel()).tolist()
            padded = torch.nn.functional.pad(of_folds[:, :, level], (0, 1))
            yield list(map(PenalisedFit, coefs[:, -1, level], losses[..., level], own, padded))


def _gram_blocks(designs: Sequence[Design], targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the products of columns and targets: summed in each fold, and averaged outside it.

    Both are by design and fold, in the columns' dtype. The last of the averages is over all rows.
    """
    size = len(designs[0].columns) + len(targets)
    blocks = designs[0].columns.new_zeros((len(designs), N_FOLDS + 1, size, size))
    for (columns, folds, _), by_fold in zip(designs, blocks, strict=True):
        for fold, block in enumerate(by_fold):
            rows = (folds == fold).nonzero()[:, 0]
            for some in gram.row_blocks(len(rows), size, on_gpu=columns.is_cuda):
                parts = [part.index_select(1, rows[some]) for part in (columns, targets)]
                block += gram.gram(torch.cat(parts))
    sizes = torch.stack([design.folds.bincount(minlength=N_FOLDS + 1) for design in designs])
    training = blocks.sum(1, keepdim=True) - blocks
    training[:, N_FOLDS] += blocks[:, N_FOLDS]
    sizes[:, N_FOLDS] = 0
    return blocks[:, :N_FOLDS], training.div_(targets.shape[1] - sizes[..., None, None])
