"""What ``lasso_path`` and ``logistic_path`` share: the grid, groups and convergence check."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from senn_fast._core import categories, options, tensors
from senn_fast._core.arrays import Array, Kind, header
from senn_fast._core.batches import batch_size, progress
from senn_fast._core.columns import check_columns, entry_names
from senn_fast._core.row_ids import check_same_rows
from senn_fast._core.sparse import is_sparse
from senn_fast._core.warn import warn
from senn_fast._kernels.quadratic import Penalty
from senn_fast._paths import newton
from senn_fast._paths.regression import Iterate, Regression
from senn_fast._paths.solver import LassoSolver
from senn_fast._paths.sparse import SparseMatrix

Design: TypeAlias = Tensor | SparseMatrix

_LARGEST_HARMLESS_GAP = 1e-3
"""As a share of the scale of ``tol``: ten times its default."""


def design(X: Array) -> Design:
    """Return the checked ``(n, p)`` X."""
    return SparseMatrix.of(X, "X") if is_sparse(X) else tensors.finite(X, "X", 2)


@dataclass(frozen=True)
class Grouping:
    """The penalty, and the permutation of the columns that makes each group contiguous."""

    penalty: Penalty
    order: Tensor | None

    @classmethod
    def of(cls, groups: Array | None, x: Design, positive: bool = False) -> "Grouping":
        codes = torch.as_tensor(categories.group_codes(groups, x.shape[1]), device=x.device)
        in_order = (codes.diff() >= 0).all()
        order = None if in_order else codes.argsort(stable=True)
        return cls(Penalty(codes.bincount(), positive), order)

    def to_group_order(self, values: Tensor, axis: int = -1) -> Tensor:
        return values if self.order is None else values.index_select(axis, self.order)

    def to_user_order(self, values: Tensor) -> Tensor:
        return values if self.order is None else values[..., self.order.argsort()]


def check_names(X: Array, y: Array, groups: Array | None) -> None:
    """Raise if a pandas index shows that y is not for X's rows, or groups not for its columns."""
    check_same_rows(Kind.of(X), y, "y", "X")
    check_columns(entry_names(groups), header(X), "groups", "X")


def checked_l1_ratio(l1_ratio: Any) -> float:
    ratio = options.number(l1_ratio, "l1_ratio")
    if not 0 < ratio <= 1:
        raise ValueError(f"l1_ratio must be above 0 and at most 1, got {l1_ratio!r}")
    return ratio


def alpha_grid(
    alphas: Any, eps: Any, alpha_max: Tensor, dtype: torch.dtype, *, allow_zero: bool = False
) -> Tensor:
    """Return decreasing float64 penalties that ``dtype`` holds exactly.

    ``alpha_max`` is the least penalty at which all coefficients are 0.
    """
    eps = options.positive(eps, "eps")
    if eps > 1:
        raise ValueError(f"eps is the last penalty over the first, so at most 1; got {eps!r}")
    if np.ndim(alphas) == 0:
        count = options.count(alphas, "alphas, unless it is an array of penalties,")
        top = float(alpha_max) or np.finfo(np.float64).resolution
        values = alpha_max.new_tensor(np.geomspace(top, top * eps, count))
    else:
        values = tensors.finite(alphas, "alphas", 1).to(alpha_max.device)
    values = values.to(dtype).double().sort(descending=True).values
    if allow_zero and values[-1] < 0:
        raise ValueError(f"alphas must be at least 0, got {values[-1].item()}")
    if not allow_zero and not values[-1] > 0:
        raise ValueError(
            f"alphas must be above 0, got {values[-1].item()}: without a penalty there is no "
            "duality gap to stop on"
        )
    return values


def newton_path(
    model: Regression,
    start: Iterate,
    alphas: Tensor,
    stop: newton.StoppingRule,
    solver: LassoSolver,
    title: str,
) -> tuple[Tensor, Tensor, list[int]]:
    """Return one problem's ``(alphas, tasks, columns + 1)`` parameters, gaps and iterations."""
    parameters, gaps, iterations = [], [], []
    with torch.inference_mode(), progress(len(alphas), title, "penalty") as advance:
        for step in newton.path(model, start, alphas.tolist(), stop, solver):
            parameters.append(step.point.parameters)
            gaps.append(step.gaps)
            iterations.append(step.iterations)
            advance(1)
    return torch.cat(parameters), torch.cat(gaps), iterations


def duality_gaps(model: Regression, parameters: Tensor, alphas: Tensor) -> Tensor:
    """Return the gap of each of one problem's solutions. Several share each pass over the rows."""
    size = batch_size(model.loss.targets.numel(), on_gpu=alphas.is_cuda)
    batches = zip(parameters.split(size), alphas.split(size), strict=True)
    return torch.cat([model.gaps(model.evaluate(some), own) for some, own in batches])


def check_converged(
    gaps: Tensor, alphas: Tensor, tol: float, scale: float, max_iter: int | None
) -> None:
    """Report the worst of any gaps above ``tol * scale``."""
    failed = ~(gaps <= tol * scale)
    if not failed.any():
        return
    worst = gaps.argmax()
    found = (
        f"{int(failed.sum())} of {len(alphas)} penalties did not converge: the duality gap is "
        f"{gaps[worst]:.3g} at alpha={alphas[worst]:.3g}, and the tolerance {tol * scale:.3g}. "
        "Raise max_iter or tol, or pass standardised float64 columns"
    )
    report_gap(found, float(gaps[worst]), tol, scale, max_iter)


def report_gap(found: str, gap: float, tol: float, scale: float, max_iter: int | None) -> None:
    """Warn of a gap above ``tol * scale``. If far above, raise, unless the user set ``max_iter``.

    Rounding the coefficients to float32 can leave a gap just above the tolerance.
    """
    if max_iter is None and not gap <= max(10 * tol, _LARGEST_HARMLESS_GAP) * scale:
        raise ValueError(f"{found}. With any max_iter of your own, it is returned as it is")
    from sklearn.exceptions import ConvergenceWarning

    warn(found, ConvergenceWarning)
