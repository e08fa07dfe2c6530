"""Proximal Newton: paths for any of the losses, as a sequence of lassos on a Gram matrix."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from senn_fast._kernels.glm import NEWTON, Fit, PathPoint
from senn_fast._kernels.quadratic import Penalty, Quadratic
from senn_fast._paths.anderson import Anderson
from senn_fast._paths.regression import Iterate, Regression
from senn_fast._paths.solver import LassoSolver

_MIN_GROUPS, _MAX_DENSE_COLUMNS = 128, 256


class StoppingRule(NamedTuple):
    """A solve ends when its gap is at most ``tolerance + relative * alpha * penalty``.

    It takes at most ``max_iter`` steps, each of at most ``inner_iter`` iterations of the kernel.
    The C++ path may estimate a Hessian from about ``hessian_share`` of the rows.
    """

    tolerance: float
    max_iter: int
    relative: float = 0.0
    inner_iter: int = 100
    hessian_share: float = 1.0

    def allowed(self, point: Iterate, alpha: float) -> Tensor:
        return self.tolerance + self.relative * alpha * point.penalties


class _Hessian:
    """An approximate Hessian: one weighted Gram matrix, for all problems and all tasks.

    It covers a working set of groups, and the others stay at 0. It only sets the direction of a
    step, and the duality gap comes from the loss itself, so it is reused over many steps.
    """

    def __init__(self, model: Regression, point: Iterate, alpha: float) -> None:
        self._full_penalty = model.penalty
        dual_norms = model.penalty.dual_norms(point.correlations).amax(0)
        active = model.penalty.norms(point.coefs).amax(0) > 0
        n_active = int(active.sum())
        n_wanted = int((active | (dual_norms > alpha)).sum())
        size = max(_MIN_GROUPS, min(3 * n_wanted // 2, 3 * n_active))
        self.covers_all = size >= len(dual_norms) or len(model.columns) <= _MAX_DENSE_COLUMNS
        size = len(dual_norms) if self.covers_all else size
        top_k = dual_norms.masked_fill(active, torch.inf).topk(size).indices
        self.covers = torch.zeros_like(active).index_fill(0, top_k, True)
        working_set = self.covers[model.penalty.group_of_column].nonzero()[:, 0]
        self.columns = slice(len(working_set)) if self.covers_all else working_set
        self.penalty = Penalty(model.penalty.sizes[self.covers], model.penalty.positive)
        self.centre, self.gram, self.weight_sum = model.hessian(point, working_set)
        # About how many passes over the rows a new Hessian costs.
        n_fits = point.coefs.shape[0] * point.coefs.shape[1]
        self.steps_left = len(working_set) ** 2 / (len(model.columns) * max(64, 4 * n_fits))

    def violates_kkt(self, point: Iterate, alpha: float) -> bool:
        """Return whether the working set lacks the group that most violates the KKT conditions."""
        if self.covers_all:
            return False
        dual_norm, group = self._full_penalty.dual_norms(point.correlations).max(1)
        return bool(((dual_norm > alpha) & ~self.covers[group]).any())

    def times(self, change: Tensor) -> Tensor:
        """Return the Hessian times a change of parameters."""
        coefs = change[..., self.columns]
        offset = self.weight_sum * (change[..., -1] + coefs @ self.centre)
        product = torch.zeros_like(change)
        product[..., self.columns] = coefs @ self.gram + offset[..., None] * self.centre
        product[..., -1] = offset
        return product

    def minimiser(
        self, solver: LassoSolver, point: Iterate, alpha: float, accuracy: Tensor, max_iter: int
    ) -> Tensor:
        """Return the parameters that minimise the quadratic model about a point."""
        coefs, correlations = point.coefs[..., self.columns], point.correlations[..., self.columns]
        linear = correlations + coefs @ self.gram
        constant = 2 * point.losses + (coefs * (linear + correlations)).sum((1, 2))
        problem = Quadratic(self.gram[None], linear, constant, self.penalty)
        alphas, start = linear.new_tensor([alpha]), coefs.relu() if self.penalty.positive else coefs
        best = solver.lasso(problem, alphas, start, accuracy, max_iter).coefs[:, 0]
        parameters = torch.zeros_like(point.parameters)
        parameters[..., self.columns] = best
        parameters[..., -1] = point.intercepts + point.shifts - (best - coefs) @ self.centre
        return parameters


def path(
    model: Regression, start: Iterate, alphas: list[float], stop: StoppingRule, solver: LassoSolver
) -> Iterator[PathPoint]:
    """Yield the solutions at each of the decreasing ``alphas``.

    A backend's kernel takes the whole path if it can. Otherwise the steps are taken in torch, and
    only their lassos go to the backend.
    """
    if solver.backend.has("newton_path") and (glm := model.for_kernel()):
        kernel = solver.backend.kernel("newton_path")
        assert kernel is not None
        return kernel(glm, start.parameters, alphas, stop)
    return _torch_path(model, start, alphas, stop, solver)


def _torch_path(
    model: Regression, start: Iterate, alphas: list[float], stop: StoppingRule, solver: LassoSolver
) -> Iterator[PathPoint]:
    point = previous = start
    hessian = None
    for level, alpha in enumerate(alphas):
        if hessian is None or hessian.steps_left < 0 or hessian.violates_kkt(point, alpha):
            hessian = _Hessian(model, point, alpha)
        if level:
            warm_start = _extrapolated(point, previous, alphas[max(level - 2, 0) : level + 1])
            accuracy = NEWTON.inner_accuracy * stop.allowed(point, alpha)
            target = hessian.minimiser(solver, warm_start, alpha, accuracy, stop.inner_iter)
            previous, point = point, model.evaluate(target)
            if not point.objectives(alpha).sum() <= previous.objectives(alpha).sum():
                point = previous
        anderson = Anderson()
        for iteration in range(stop.max_iter + 1):
            gaps = model.gaps(point, alpha)
            if iteration == stop.max_iter or (gaps <= stop.allowed(point, alpha)).all():
                break
            is_stale = (iteration + 1) % NEWTON.steps_per_hessian == 0
            if is_stale or hessian.violates_kkt(point, alpha):
                hessian, anderson = _Hessian(model, point, alpha), Anderson()
            hessian.steps_left -= 1
            accuracy = NEWTON.inner_accuracy * gaps
            target = hessian.minimiser(solver, point, alpha, accuracy, stop.inner_iter)
            point = _line_search(model, point, target, alpha, hessian, anderson)
        yield PathPoint(Fit(point.parameters, point.row_losses), gaps, iteration)


def _extrapolated(point: Iterate, previous: Iterate, alphas: list[float]) -> Iterate:
    """Extrapolate linearly from two solutions: a warm start that costs no pass over the rows."""
    before, last, alpha = alphas[0], alphas[-2], alphas[-1]
    ratio = min((last - alpha) / (before - last), 2.0) if before > last else 0.0
    return point._replace(
        parameters=point.parameters.lerp(previous.parameters, -ratio),
        shifts=point.shifts.lerp(previous.shifts, -ratio),
        correlations=point.correlations.lerp(previous.correlations, -ratio),
    )


def _line_search(
    model: Regression,
    point: Iterate,
    target: Tensor,
    alpha: float,
    hessian: _Hessian,
    anderson: Anderson,
) -> Iterate:
    """Take the Anderson step if it is no worse, and else backtrack from ``target``."""
    step = target - point.parameters
    accelerated = anderson.extrapolate(target, step, hessian.times(step))
    parameters = _zeroed(accelerated, model.penalty.norms(target[..., :-1]) == 0, model.penalty)
    ceiling = point.objectives(alpha) * (1 + 8 * torch.finfo(model.columns.dtype).eps)
    for halvings in range(accelerated is target, NEWTON.max_halvings):
        trial = model.evaluate(parameters)
        worse = ~(trial.objectives(alpha) <= ceiling)
        if not worse.any():
            return trial
        anderson.forget(worse)
        shorter = point.parameters + 0.5**halvings * step
        parameters = torch.where(worse[:, None, None], shorter, parameters)
    return model.evaluate(torch.where(worse[:, None, None], point.parameters, parameters))


def _zeroed(parameters: Tensor, groups: Tensor, penalty: Penalty) -> Tensor:
    """Return the parameters with these ``(problems, groups)`` at 0, and the sign constraint met."""
    coefs = parameters[..., :-1].masked_fill(groups[:, None, penalty.group_of_column], 0)
    return torch.cat([coefs.relu() if penalty.positive else coefs, parameters[..., -1:]], 2)
