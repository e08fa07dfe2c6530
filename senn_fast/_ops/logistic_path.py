"""The L1-penalised logistic and multinomial paths."""

from typing import NamedTuple

import numpy as np
import torch

from senn_fast._core import categories, options, tensors
from senn_fast._core.arrays import Array, Kind
from senn_fast._core.devices import device_of
from senn_fast._ops import paths
from senn_fast._paths import losses, newton
from senn_fast._paths.regression import Regression
from senn_fast._paths.solver import load_lasso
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
    backend: str = "auto",
) -> LogisticPath:
    """Minimise ``mean log-loss + alpha * |b|_1`` along a path of penalties.

    With more than two classes the model is multinomial, and each column's coefficients for all
    classes are one group, penalised by their norm. The work is always in float64.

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
        backend: what ``"auto"`` picks may improve from release to release.

    Returns:
        A named tuple of the decreasing ``alphas``; ``coefs``, ``(p, n_alphas)`` or
        ``(classes, p, n_alphas)``; ``intercepts``, ``(n_alphas,)`` or ``(classes, n_alphas)``; and
        ``dual_gaps``, each of which bounds how far the objective of the returned parameters is
        above its minimum.
    """
    x = paths.design(X)
    paths.check_names(X, y, groups)
    labels = categories.labels(y, "y", len(x), "row")
    classes, codes = np.unique(labels, return_inverse=True)
    if len(classes) > 2 and categories.has_fractions(labels):
        raise ValueError(
            "y has fractions, so it is not class labels; for a quantity use lasso_path"
        )
    categories.check_class_count(classes)
    fit_intercept = options.flag(fit_intercept, "fit_intercept")
    tol = options.non_negative(tol, "tol")
    iterations = 500 if max_iter is None else options.count(max_iter, "max_iter")
    grouping, solver = paths.Grouping.of(groups, x), load_lasso(backend, device_of(x))

    loss = losses.of_classes(torch.as_tensor(codes, device=x.device), torch.float64)
    weights = loss.targets.new_full((1, len(x)), 1 / len(x))
    settings = loss, weights, grouping.penalty, fit_intercept
    if isinstance(x, SparseMatrix):
        model: Regression = SparseRegression.of(x.in_order(grouping.order), *settings)
        centre = weights.new_zeros(x.shape[1])
    else:
        columns = grouping.to_group_order(x.T, 0)
        columns = columns.to(torch.float64, copy=True, memory_format=torch.contiguous_format)
        centre = columns.mean(1) * fit_intercept  # keeps the digits of a column far from 0
        model = Regression(columns.sub_(centre[:, None]), *settings)
    null = model.null_model()
    alpha_max = model.penalty.dual_norms(null.correlations).max()
    grid = paths.alpha_grid(100 if alphas is None else alphas, eps, alpha_max, x.dtype)
    stop = newton.StoppingRule(tol * float(null.losses), iterations)
    parameters, gaps, _ = paths.newton_path(model, null, grid, stop, solver, "logistic_path")

    coefs = parameters[..., :-1].to(x.dtype)
    offsets = coefs.double() @ centre
    intercepts = (parameters[..., -1] - offsets).to(x.dtype)
    if x.dtype != torch.float64:
        rounded = torch.cat([coefs.double(), (intercepts + offsets)[..., None]], 2)
        gaps = paths.duality_gaps(model, rounded, grid)
    paths.check_converged(gaps, grid, tol, float(null.losses), max_iter)
    coefs, intercepts = grouping.to_user_order(coefs).permute(1, 2, 0), intercepts.T
    result = grid.to(x.dtype), coefs.squeeze(0), intercepts.squeeze(0), gaps
    return LogisticPath(*(tensors.like(field, Kind.of(X)) for field in result))
