"""The L1-penalised logistic and multinomial paths."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from senn_fast._core import categories, options, tensors
from senn_fast._core.arrays import Array, Kind
from senn_fast._core.batches import progress
from senn_fast._core.devices import device_of
from senn_fast._ops import paths
from senn_fast._paths import losses, newton
from senn_fast._paths.elastic_net import HeadFit
from senn_fast._paths.head_rows import CheckedRows, HeadRows
from senn_fast._paths.regression import Regression
from senn_fast._paths.solver import LassoSolver, load_lasso
from senn_fast._paths.sparse import SparseMatrix, SparseRegression


class LogisticPath(NamedTuple):
    alphas: Array
    coefs: Array
    intercepts: Array
    dual_gaps: Array


def logistic_path(
    X: Array,
    y: Array,
    *,
    eps: float = 1e-3,
    alphas: int | Array | None = 100,
    fit_intercept: bool = True,
    tol: float = 1e-4,
    max_iter: int | None = None,
    groups: Array | None = None,
    l1_ratio: float | None = None,
    backend: str = "auto",
) -> LogisticPath:
    """Minimise ``mean log-loss + alpha * |b|_1`` along a path of penalties.

    With more than two classes the model is multinomial, and each column's coefficients for all
    classes are one group, penalised by their norm. The work is in float64, unless ``l1_ratio`` is
    given.

    Args:
        X: ``(n, p)``, dense or sparse.
        y: ``(n,)`` class labels, in sorted order in the result. Of two, the scores are the log-odds
            of the second.
        eps: the last penalty over the first, which is the least that keeps ``b`` at 0.
        alphas: the number of penalties, or the penalties themselves, above 0.
        fit_intercept: whether to fit intercepts, which are not penalised.
        tol: a solve ends when its duality gap is at most ``tol`` times the loss at ``b = 0``.
        max_iter: or after this many Newton steps, with a ``ConvergenceWarning``. By default it ends
            after 500, and a gap that is still far too large is an error.
        groups: a label for each column. The penalty is then the sum over groups of
            ``sqrt(columns in the group) * |b_group|_2``.
        l1_ratio: above 0 and at most 1. It penalises each coefficient by itself, as
            ``models.sparse_head`` does: by ``l1_ratio * |b| + (1 - l1_ratio) / 2 * b^2``. A narrow
            float X is then worked on in float32, and ``max_iter`` counts dense gradients.
        backend: what ``"auto"`` picks may improve from release to release.

    Returns:
        A named tuple of the decreasing ``alphas``; ``coefs``, ``(p, n_alphas)`` or
        ``(classes, p, n_alphas)``; ``intercepts``, ``(n_alphas,)`` or ``(classes, n_alphas)``; and
        ``dual_gaps``, each of which bounds how far the objective of the returned parameters is
        above its minimum.
    """
    if l1_ratio is not None and groups is not None:
        raise ValueError("l1_ratio penalises each coefficient by itself, so it takes no groups")
    x = paths.design(X) if l1_ratio is None else CheckedRows(X, "X")
    paths.check_names(X, y, groups)
    labels = categories.labels(y, "y", x.shape[0], "row")
    classes, indices = np.unique(labels, return_inverse=True)
    if len(classes) > 2 and categories.has_fractions(labels):
        raise ValueError(
            "y has fractions, so it is not class labels; for a quantity use lasso_path"
        )
    categories.check_class_count(classes)
    fit_intercept = options.flag(fit_intercept, "fit_intercept")
    tol = options.non_negative(tol, "tol")
    iterations = 500 if max_iter is None else options.count(max_iter, "max_iter")
    codes = torch.as_tensor(indices, device=x.device)
    solver = load_lasso(backend, device_of(codes))
    settings = _Settings(
        100 if alphas is None else alphas, eps, fit_intercept, tol, iterations, solver
    )
    if isinstance(x, CheckedRows):
        solved = _elastic_net_path(x, codes, paths.checked_l1_ratio(l1_ratio), settings)
    else:
        solved = _group_lasso_path(x, codes, paths.Grouping.of(groups, x), settings)
    paths.check_converged(solved.gaps, solved.alphas, tol, solved.null_loss, max_iter)
    coefs, intercepts = solved.coefs.permute(1, 2, 0).squeeze(0), solved.intercepts.T.squeeze(0)
    result = solved.alphas.to(coefs.dtype), coefs, intercepts, solved.gaps
    return LogisticPath(*(tensors.like(field, Kind.of(X)) for field in result))


class _Settings(NamedTuple):
    alphas: int | Array
    eps: float
    fit_intercept: bool
    tol: float
    max_iter: int
    solver: LassoSolver


class _Solved(NamedTuple):
    """Each tensor has an entry for each penalty, and the parameters then one for each task."""

    alphas: Tensor
    coefs: Tensor
    intercepts: Tensor
    gaps: Tensor
    null_loss: float


def _elastic_net_path(x: CheckedRows, codes: Tensor, l1_ratio: float, given: _Settings) -> _Solved:
    weights = torch.full_like(codes, 1 / len(codes), dtype=torch.float64)
    rows = HeadRows(x, codes, weights, given.fit_intercept, given.solver.backend)
    parameters, gaps = [], []
    with torch.inference_mode(), tensors.full_precision(x.device):
        fit = HeadFit(rows, l1_ratio, given.tol, given.solver)
        alpha_max = weights.new_tensor(fit.alpha_max)
        grid = paths.alpha_grid(given.alphas, given.eps, alpha_max, x.mean.dtype)
        with progress(len(grid), "logistic_path", "penalty") as advance:
            for alpha in grid.tolist():
                gaps.append(fit.solve(alpha, given.max_iter))
                parameters.append(fit.for_given_columns())
                advance(1)
    coefs, intercepts = map(torch.stack, zip(*parameters, strict=True))
    return _Solved(grid.clone(), coefs, intercepts, weights.new_tensor(gaps), fit.null_loss)


def _group_lasso_path(
    x: paths.Design, codes: Tensor, grouping: paths.Grouping, given: _Settings
) -> _Solved:
    loss = losses.of_classes(codes, torch.float64)
    weights = loss.targets.new_full((1, len(x)), 1 / len(x))
    settings = loss, weights, grouping.penalty, given.fit_intercept
    if isinstance(x, SparseMatrix):
        model: Regression = SparseRegression.of(x.in_order(grouping.order), *settings)
        centre = weights.new_zeros(x.shape[1])
    else:
        columns = grouping.to_group_order(x.T, 0)
        columns = columns.to(torch.float64, copy=True, memory_format=torch.contiguous_format)
        centre = columns.mean(1) * given.fit_intercept  # keeps the digits of a column far from 0
        model = Regression(columns.sub_(centre[:, None]), *settings)
    null = model.null_model()
    alpha_max = model.penalty.dual_norms(null.correlations).max()
    grid = paths.alpha_grid(given.alphas, given.eps, alpha_max, x.dtype)
    stop = newton.StoppingRule(given.tol * float(null.losses), given.max_iter)
    parameters, gaps, _ = paths.newton_path(model, null, grid, stop, given.solver, "logistic_path")

    coefs = parameters[..., :-1].to(x.dtype)
    offsets = coefs.double() @ centre
    intercepts = (parameters[..., -1] - offsets).to(x.dtype)
    if x.dtype != torch.float64:
        rounded = torch.cat([coefs.double(), (intercepts + offsets)[..., None]], 2)
        gaps = paths.duality_gaps(model, rounded, grid)
    return _Solved(grid, grouping.to_user_order(coefs), intercepts, gaps, float(null.losses))
