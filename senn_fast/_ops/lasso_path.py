"""The lasso path, with scikit-learn's interface."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from senn_fast._core import options, tensors
from senn_fast._core.arrays import Array, Kind
from senn_fast._core.devices import device_of
from senn_fast._kernels.quadratic import Quadratic
from senn_fast._ops import paths
from senn_fast._paths import newton
from senn_fast._paths.gram import gram, row_blocks
from senn_fast._paths.losses import Squared
from senn_fast._paths.regression import Regression
from senn_fast._paths.solver import load_lasso

_SMALL_GRAM = 1024
"""With more columns than this and than rows, the whole Gram matrix is not worth forming."""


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
    max_iter: int = 1000,
    groups: Array | None = None,
    backend: str = "auto",
) -> Any:
    """Minimise ``|y - X b|^2 / (2 n) + alpha * |b|_1`` along a path of penalties.

    A drop-in for ``sklearn.linear_model.lasso_path`` on dense input. As there, no intercept is
    fitted, and a 2-D ``y`` gives the multi-task lasso. The work is always in float64.

    Args:
        X: ``(n, p)``.
        y: ``(n,)`` or ``(n, tasks)``.
        eps: the last penalty over the first, which is the least that keeps ``b`` at 0.
        n_alphas: the number of penalties, unless ``alphas`` is given.
        alphas: their number, or the penalties themselves, above 0.
        precompute: ``X.T @ X``, or whether to form it. Without it the solver forms only the part
            that the solutions need.
        Xy: ``X.T @ y``.
        copy_X, verbose: accepted for scikit-learn's sake. ``X`` is never written to.
        coef_init: where to start, ``(p,)`` or ``(tasks, p)``.
        return_n_iter: whether to return a fourth value, the list of each solve's iterations.
        positive: whether coefficients must be >= 0; not with ``groups`` or several tasks.
        tol: a solve ends when its duality gap is at most ``tol * |y|^2 / n``.
        max_iter: or after this many iterations, with a ``ConvergenceWarning``.
        groups: a label for each column. The penalty is then the sum over groups of
            ``sqrt(columns in the group) * |b_group|_2``.
        backend: what ``"auto"`` picks may improve from release to release.

    Returns:
        A named tuple of the falling ``alphas``; ``coefs``, ``(p, n_alphas)`` or
        ``(tasks, p, n_alphas)``; and ``dual_gaps``, each of which bounds how far the objective of
        the returned coefficients is above its minimum.
    """
    x = tensors.finite(X, "X", 2)
    given = tensors.finite(y, "y", 1, 2).to(x.device, torch.float64)
    (n, p), tasks = x.shape, tuple(given.shape[1:])
    targets = tensors.check_shape(given, "y", (n, *tasks)).reshape(n, -1).T
    if options.flag(positive, "positive") and (tasks or groups is not None):
        raise ValueError("positive=True needs a 1-D y and no groups")
    grouping = paths.Grouping.of(groups, x, bool(positive))
    constant = targets.square().sum() / n
    tolerance = options.non_negative(tol, "tol") * float(constant)
    max_iter, kernels = (
        options.count(max_iter, "max_iter"),
        load_lasso(backend, device_of(x)),
    )
    start = targets.new_zeros(1, len(targets), p)
    if coef_init is not None:
        start[0] = grouping.gathered(_given(coef_init, "coef_init", (*tasks, p), x))
    linear = grouping.gathered(_linear(x, targets, Xy, tasks))[None] / n
    largest = grouping.penalty.pulls(linear).max()
    levels = paths.grid(n_alphas if alphas is None else alphas, eps, largest, x.dtype)

    products = _gram(x, precompute)
    if products is None:
        weights = targets.new_full((1, n), 1 / n)
        columns = grouping.gathered(x.T, 0).double()
        model = Regression(columns, Squared(targets), weights, grouping.penalty, False)
        point = model.at(torch.nn.functional.pad(start, (0, 1)))
        stop = newton.Stop(tolerance, max_iter)
        found, gaps, n_iter = paths.newton_path(model, point, levels, stop, kernels, "lasso_path")
        coefs = found[..., :-1].to(x.dtype)
        if x.dtype != torch.float64:
            gaps = paths.gaps_of(model, found.to(x.dtype).double(), levels)
    else:
        products = grouping.gathered(grouping.gathered(products), 0)[None].div_(n)
        problem = Quadratic(products, linear, constant[None], grouping.penalty)
        solved = kernels.lasso(problem, levels, start, levels.new_tensor([tolerance]), max_iter)
        coefs, gaps, n_iter = (
            solved.coefs[0].to(x.dtype),
            solved.gaps[0],
            solved.iterations[0].tolist(),
        )
        if x.dtype != torch.float64:
            gaps = problem._replace(gram=products[0]).gaps(coefs.double(), levels)
    paths.warn_unless_converged(gaps, levels, tolerance)

    coefs = grouping.restored(coefs).permute(1, 2, 0).reshape(*tasks, p, -1)
    result = LassoPath(*(tensors.like(a, Kind.of(X)) for a in (levels.to(x.dtype), coefs, gaps)))
    return (*result, n_iter) if return_n_iter else result


def _given(array: Array, name: str, shape: tuple[int, ...], x: Tensor) -> Tensor:
    values = tensors.check_shape(tensors.finite(array, name, 1, 2), name, shape)
    return values.to(x.device, torch.float64)


def _linear(x: Tensor, targets: Tensor, given: Array | None, tasks: tuple[int, ...]) -> Tensor:
    """Return ``y.T @ X``. Checking the user's takes a pass over X, so ours comes for free."""
    linear = _times(targets, x)
    if given is not None:
        theirs = _given(given, "Xy", (x.shape[1], *tasks), x).reshape(x.shape[1], -1).T
        _check_agree(theirs, linear, targets.norm() * x.norm(dim=0), "Xy is not X.T @ y")
    return linear


def _gram(x: Tensor, precompute: Any) -> Tensor | None:
    n, p = x.shape
    if isinstance(precompute, str):
        options.choice(precompute, "precompute, if a string,", ["auto"])
        precompute = p <= max(n, _SMALL_GRAM)
    if not getattr(precompute, "ndim", isinstance(precompute, list)):
        wanted = options.flag(precompute, "precompute, unless it is 'auto' or a matrix,")
        return _total(x, lambda block, _: gram(block.T)) if wanted else None
    products = _given(precompute, "precompute", (p, p), x)
    lengths = products.diagonal().abs().sqrt()
    probe = torch.arange(p).to(lengths).add(1).sin() / torch.where(lengths > 0, lengths, 1)
    ours = _times((x @ probe.to(x.dtype)).double()[None], x)[0]
    _check_agree(products @ probe, ours, lengths * p**0.5, "precompute is not X.T @ X")
    return (products + products.T) / 2


def _times(rows_by_task: Tensor, x: Tensor) -> Tensor:
    return _total(x, lambda block, rows: rows_by_task[:, rows] @ block)


def _total(x: Tensor, term: Callable[[Tensor, slice], Tensor]) -> Tensor:
    """Sum a term over blocks of rows in float64, so that X is never converted whole."""
    blocks = (
        [slice(None)]
        if x.dtype == torch.float64
        else row_blocks(len(x), x.shape[1], on_gpu=x.is_cuda)
    )
    return functools.reduce(Tensor.add_, (term(x[rows].double(), rows) for rows in blocks))


def _check_agree(theirs: Tensor, ours: Tensor, scale: Tensor, complaint: str) -> None:
    """The room is for products that were summed in float32."""
    if not ((theirs - ours).abs() <= 1e-4 * scale).all():
        raise ValueError(f"{complaint}. Compute it after any centring or scaling, or leave it out")
