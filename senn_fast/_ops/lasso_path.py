"""The lasso path, with scikit-learn's interface."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from senn_fast._core import options, tensors
from senn_fast._core.arrays import Array, Kind, header
from senn_fast._core.columns import check_columns, entry_names
from senn_fast._core.devices import device_of
from senn_fast._kernels.quadratic import Quadratic
from senn_fast._ops import paths
from senn_fast._paths import newton
from senn_fast._paths.gram import gram, row_blocks
from senn_fast._paths.least_squares import least_squares
from senn_fast._paths.losses import Squared
from senn_fast._paths.regression import Regression
from senn_fast._paths.solver import LassoSolver, load_lasso
from senn_fast._paths.sparse import SparseMatrix, SparseRegression

_MAX_GRAM_COLUMNS = 1024
"""With more columns than this and than rows, the whole Gram matrix is not worth forming.

For a sparse X it is also not formed if it would hold more values than X does.
"""


class LassoPath(NamedTuple):
    alphas: Array
    coefs: Array
    dual_gaps: Array


def lasso_path(
    X: Array,
    y: Array,
    *,
    eps: float = 1e-3,
    n_alphas: int = 100,
    alphas: int | Array | None = None,
    precompute: bool | str | Array = "auto",
    Xy: Array | None = None,
    copy_X: bool = True,
    coef_init: Array | None = None,
    verbose: bool | int = False,
    return_n_iter: bool = False,
    positive: bool = False,
    tol: float = 1e-4,
    max_iter: int | None = None,
    selection: str = "cyclic",
    random_state: Any = None,
    check_input: bool = True,
    groups: Array | None = None,
    backend: str = "auto",
) -> Any:
    """Minimise ``|y - X b|^2 / (2 n) + alpha * |b|_1`` along a path of penalties.

    A drop-in for ``sklearn.linear_model.lasso_path``. As there, no intercept is
    fitted, and a 2-D ``y`` gives the multi-task lasso. The work is always in float64.

    Args:
        X: ``(n, p)``, dense or sparse.
        y: ``(n,)`` or ``(n, tasks)``.
        eps: the last penalty over the first, which is the least that keeps ``b`` at 0.
        n_alphas: the number of penalties, unless ``alphas`` is given.
        alphas: their number, or the penalties themselves. At 0 the result is least squares.
        precompute: ``X.T @ X``, or whether to form it. Without it the solver forms only the part
            that the solutions need.
        Xy: ``X.T @ y``.
        copy_X, verbose, selection, random_state, check_input: accepted for scikit-learn's sake.
            ``X`` is never written to, and the order of the updates does not change the minimum.
        coef_init: where to start, ``(p,)`` or ``(tasks, p)``.
        return_n_iter: whether to return a fourth value, the list of each solve's iterations.
        positive: whether coefficients must be >= 0; not with ``groups`` or several tasks.
        tol: a solve ends when its duality gap is at most ``tol * |y|^2 / n``.
        max_iter: or after this many iterations, with a ``ConvergenceWarning``. By default it ends
            after 1,000, and a gap that is still far too large is an error.
        groups: a label for each column. The penalty is then the sum over groups of
            ``sqrt(columns in the group) * |b_group|_2``.
        backend: what ``"auto"`` picks may improve from release to release.

    Returns:
        A named tuple of the decreasing ``alphas``; ``coefs``, ``(p, n_alphas)`` or
        ``(tasks, p, n_alphas)``; and ``dual_gaps``, each of which bounds how far the objective of
        the returned coefficients is above its minimum.
    """
    x = paths.design(X)
    paths.check_names(X, y, groups)
    _check_column_names(X, precompute, Xy, coef_init)
    options.choice(selection, "selection", ["cyclic", "random"])
    given = tensors.finite(y, "y", 1, 2).to(x.device, torch.float64)
    (n, p), tasks = x.shape, tuple(given.shape[1:])
    targets = tensors.check_shape(given, "y", (n, *tasks)).reshape(n, -1).T
    if options.flag(positive, "positive") and (tasks or groups is not None):
        raise ValueError("positive=True needs a 1-D y and no groups")
    grouping = paths.Grouping.of(groups, x, bool(positive))
    tol, scale = options.non_negative(tol, "tol"), float(targets.square().sum() / n)
    iterations = 1000 if max_iter is None else options.count(max_iter, "max_iter")
    solver = load_lasso(backend, device_of(x))
    start = targets.new_zeros(1, len(targets), p)
    if coef_init is not None:
        start[0] = grouping.to_group_order(_checked(coef_init, "coef_init", (*tasks, p), x))
    linear = grouping.to_group_order(_xy(x, targets, Xy, tasks))[None] / n
    alpha_max = grouping.penalty.dual_norms(linear).max()
    alphas = n_alphas if alphas is None else alphas
    grid = paths.alpha_grid(alphas, eps, alpha_max, x.dtype, allow_zero=True)

    problem = _Problem(x, targets, linear, _gram(x, precompute), grouping)
    stop = newton.StoppingRule(tol * scale, iterations)
    coefs, gaps, n_iter = problem.solve(grid[grid > 0], start, stop, solver)
    coefs = grouping.to_user_order(coefs)
    if n_zeros := len(grid) - len(coefs):
        last = coefs[-1] if len(coefs) else grouping.to_user_order(start[0])
        fitted, gap = least_squares(x, targets, last, bool(positive), iterations)
        coefs = torch.cat([coefs, fitted.expand(n_zeros, -1, -1)])
        gaps, n_iter = torch.cat([gaps, gaps.new_full((n_zeros,), gap)]), n_iter + [1] * n_zeros
    paths.check_converged(gaps, grid, tol, scale, max_iter)

    coefs = coefs.permute(1, 2, 0).reshape(*tasks, p, -1)
    result = LassoPath(*(tensors.like(a, Kind.of(X)) for a in (grid.to(x.dtype), coefs, gaps)))
    return (*result, n_iter) if return_n_iter else result


class _Problem(NamedTuple):
    """``linear`` is ``y.T @ X / n`` in group order, and ``products`` is ``X.T @ X`` if formed."""

    x: paths.Design
    targets: Tensor
    linear: Tensor
    products: Tensor | None
    grouping: paths.Grouping

    def solve(
        self, grid: Tensor, start: Tensor, stop: newton.StoppingRule, solver: LassoSolver
    ) -> tuple[Tensor, Tensor, list[int]]:
        """Return ``(alphas, tasks, p)`` coefficients in X's dtype, their gaps, and iterations."""
        dtype = self.x.dtype
        if not len(grid):
            return start[:0].to(dtype), grid, []
        if self.products is None:
            model = self._regression()
            point = model.evaluate(torch.nn.functional.pad(start, (0, 1)))
            parameters, gaps, n_iter = paths.newton_path(
                model, point, grid, stop, solver, "lasso_path"
            )
            if dtype != torch.float64:
                gaps = paths.duality_gaps(model, parameters.to(dtype).double(), grid)
            return parameters[..., :-1].to(dtype), gaps, n_iter
        n, in_order = len(self.x), self.grouping.to_group_order
        products = in_order(in_order(self.products), 0)[None].div_(n)
        constant = self.targets.square().sum()[None] / n
        problem = Quadratic(products, self.linear, constant, self.grouping.penalty)
        solved = solver.lasso(
            problem, grid, start, grid.new_tensor([stop.tolerance]), stop.max_iter
        )
        coefs, gaps = solved.coefs[0].to(dtype), solved.gaps[0]
        if dtype != torch.float64:
            gaps = problem._replace(gram=products[0]).gaps(coefs.double(), grid)
        return coefs, gaps, solved.iterations[0].tolist()

    def _regression(self) -> Regression:
        x, grouping = self.x, self.grouping
        weights = self.targets.new_full((1, len(x)), 1 / len(x))
        settings = Squared(self.targets), weights, grouping.penalty, False
        if isinstance(x, SparseMatrix):
            return SparseRegression.of(x.in_order(grouping.order), *settings)
        return Regression(grouping.to_group_order(x.T, 0).double(), *settings)


def _check_column_names(X: Array, precompute: Any, Xy: Array, coef_init: Array) -> None:
    check_columns(header(precompute), header(X), "precompute", "X")
    check_columns(entry_names(Xy), header(X), "Xy", "X")
    check_columns(entry_names(coef_init) or header(coef_init), header(X), "coef_init", "X")


def _checked(array: Array, name: str, shape: tuple[int, ...], x: paths.Design) -> Tensor:
    values = tensors.check_shape(tensors.finite(array, name, 1, 2), name, shape)
    return values.to(x.device, torch.float64)


def _xy(x: paths.Design, targets: Tensor, Xy: Array | None, tasks: tuple[int, ...]) -> Tensor:
    """Return ``y.T @ X``, and check the user's ``Xy`` against it."""
    linear = _left_product(targets, x)
    if Xy is not None:
        given = _checked(Xy, "Xy", (x.shape[1], *tasks), x).reshape(x.shape[1], -1).T
        lengths = x.column_norms() if isinstance(x, SparseMatrix) else x.norm(dim=0)
        _check_agree(given, linear, targets.norm() * lengths, "Xy is not X.T @ y")
    return linear


def _gram(x: paths.Design, precompute: Any) -> Tensor | None:
    n, p = x.shape
    if isinstance(precompute, str):
        options.choice(precompute, "precompute, if a string,", ["auto"])
        most = math.isqrt(x.values.nnz) if isinstance(x, SparseMatrix) else n
        precompute = p <= max(most, _MAX_GRAM_COLUMNS)
    if not getattr(precompute, "ndim", isinstance(precompute, list)):
        wanted = options.flag(precompute, "precompute, unless it is 'auto' or a matrix,")
        if isinstance(x, SparseMatrix):
            return x.gram() if wanted else None
        return _sum_over_blocks(x, lambda block, _: gram(block.T)) if wanted else None
    products = _checked(precompute, "precompute", (p, p), x)
    lengths = products.diagonal().abs().sqrt()
    probe = torch.arange(p, device=x.device).to(lengths).add(1).sin() / torch.where(
        lengths > 0, lengths, 1
    )
    image = x.right_product(probe) if isinstance(x, SparseMatrix) else x @ probe.to(x.dtype)
    expected = _left_product(image.double()[None], x)[0]
    _check_agree(products @ probe, expected, lengths * p**0.5, "precompute is not X.T @ X")
    return (products + products.T) / 2


def _left_product(rows_by_task: Tensor, x: paths.Design) -> Tensor:
    if isinstance(x, SparseMatrix):
        return x.left_product(rows_by_task)
    return _sum_over_blocks(x, lambda block, rows: rows_by_task[:, rows] @ block)


def _sum_over_blocks(x: Tensor, term: Callable[[Tensor, slice], Tensor]) -> Tensor:
    """Sum a term over blocks of rows in float64, so that X is never converted whole."""
    if x.dtype == torch.float64:
        return term(x, slice(None))
    blocks = row_blocks(len(x), x.shape[1], on_gpu=x.is_cuda)
    return functools.reduce(Tensor.add_, (term(x[rows].double(), rows) for rows in blocks))


def _check_agree(given: Tensor, expected: Tensor, scale: Tensor, message: str) -> None:
    """Raise unless two products agree, up to the rounding of float32 sums."""
    if not ((given - expected).abs() <= 1e-4 * scale).all():
        raise ValueError(f"{message}. Compute it after any centring or scaling, or leave it out")
