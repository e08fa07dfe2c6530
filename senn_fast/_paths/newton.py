"""Proximal Newton: paths for any of the losses, as a sequence of lassos on a Gram matrix."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from senn_fast._kernels.quadratic import Penalty, Quadratic
from senn_fast._paths import gram
from senn_fast._paths.anderson import Anderson
from senn_fast._paths.regression import Point, Regression
from senn_fast._paths.solver import LassoSolver

_FEWEST_GROUPS, _FEW_COLUMNS = 128, 256
_INNER_ACCURACY = 0.05
_HALVINGS = 30
_STEPS_PER_METRIC = 40


class Stop(NamedTuple):
    """A solve ends when its gap is at most ``tolerance + share * alpha * penalty``.

    It takes at most ``max_iter`` steps, each of at most ``inner_iter`` iterations of the kernel.
    """

    tolerance: float
    max_iter: int
    share: float = 0.0
    inner_iter: int = 100

    def allowed(self, point: Point, alpha: float) -> Tensor:
        return self.tolerance + self.share * alpha * point.penalties


class Step(NamedTuple):
    """The solutions at one ``alpha``."""

    point: Point
    gaps: Tensor
    iterations: int


class _Metric:
    """What stands for the Hessian: one weighted Gram matrix, for all problems and all tasks.

    It covers a working set of groups, and the others stay at 0. It only steers the steps, and the
    gap comes from the loss itself, so it is kept for as long as it steers well.
    """

    def __init__(self, model: Regression, point: Point, alpha: float) -> None:
        pulls = model.penalty.pulls(point.correlations).amax(0)
        active = model.penalty.norms(point.coefs).amax(0) > 0
        n_active = int(active.sum())
        n_wanted = int((active | (pulls > alpha)).sum())
        size = max(_FEWEST_GROUPS, min(3 * n_wanted // 2, 3 * n_active))
        self.is_whole = size >= len(pulls) or len(model.columns) <= _FEW_COLUMNS
        size = len(pulls) if self.is_whole else size
        leading = pulls.masked_fill(active, torch.inf).topk(size).indices
        self.covers = torch.zeros_like(active).index_fill(0, leading, True)
        chosen = self.covers[model.penalty.group_of_column].nonzero()[:, 0]
        self.columns = slice(len(chosen)) if self.is_whole else chosen
        self.penalty = Penalty(model.penalty.sizes[self.covers], model.penalty.positive)
        self.centre, self.gram, self.mass = model.hessian(point, chosen)
        # About how many passes over the rows a new metric costs.
        n_fits = point.coefs.shape[0] * point.coefs.shape[1]
        self.patience = len(chosen) ** 2 / (len(model.columns) * max(64, 4 * n_fits))

    def misses(self, model: Regression, point: Point, alpha: float) -> bool:
        """Whether the group that is pulled hardest from its optimum is not covered."""
        if self.is_whole:
            return False
        pull, group = model.penalty.pulls(point.correlations).max(1)
        return bool(((pull > alpha) & ~self.covers[group]).any())

    def times(self, change: Tensor) -> Tensor:
        """Return the metric times a change of parameters."""
        coefs = change[..., self.columns]
        offset = self.mass * (change[..., -1] + coefs @ self.centre)
        product = torch.zeros_like(change)
        product[..., self.columns] = coefs @ self.gram + offset[..., None] * self.centre
        product[..., -1] = offset
        return product

    def minimiser(
        self, kernels: LassoSolver, point: Point, alpha: float, accuracy: Tensor, max_iter: int
    ) -> Tensor:
        """Return the parameters that minimise the quadratic model about a point."""
        coefs, correlations = point.coefs[..., self.columns], point.correlations[..., self.columns]
        linear = correlations + coefs @ self.gram
        constant = 2 * point.losses + (coefs * (linear + correlations)).sum((1, 2))
        problem = Quadratic(self.gram[None], linear, constant, self.penalty)
        alphas, start = linear.new_tensor([alpha]), coefs.relu() if self.penalty.positive else coefs
        best = gram.solve(kernels, problem, alphas, start, accuracy, max_iter).coefs[:, 0]
        parameters = torch.zeros_like(point.parameters)
        parameters[..., self.columns] = best
        parameters[..., -1] = point.intercepts + point.shifts - (best - coefs) @ self.centre
        return parameters


def path(
    model: Regression, start: Point, alphas: Sequence[float], stop: Stop, kernels: LassoSolver
) -> Iterator[Step]:
    """Yield the solutions at each of the falling ``alphas``."""
    point = behind = start
    metric = None
    for level, alpha in enumerate(alphas):
        if metric is None or metric.patience < 0 or metric.misses(model, point, alpha):
            metric = _Metric(model, point, alpha)
        if level:
            ahead = _extrapolated(point, behind, alphas[max(level - 2, 0) : level + 1])
            accuracy = _INNER_ACCURACY * stop.allowed(point, alpha)
            target = metric.minimiser(kernels, ahead, alpha, accuracy, stop.inner_iter)
            behind, point = point, model.at(target)
            if not point.objectives(alpha).sum() <= behind.objectives(alpha).sum():
                point = behind
        history = Anderson()
        for iteration in range(stop.max_iter + 1):
            gaps = model.gaps(point, alpha)
            if iteration == stop.max_iter or (gaps <= stop.allowed(point, alpha)).all():
                break
            if (iteration + 1) % _STEPS_PER_METRIC == 0 or metric.misses(model, point, alpha):
                metric, history = _Metric(model, point, alpha), Anderson()
            metric.patience -= 1
            target = metric.minimiser(
                kernels, point, alpha, _INNER_ACCURACY * gaps, stop.inner_iter
            )
            point = _descend(model, point, target, alpha, metric, history)
        yield Step(point, gaps, iteration)


def _extrapolated(point: Point, behind: Point, alphas: Sequence[float]) -> Point:
    """Carry on in a straight line from two solutions: a guess that costs no pass over the rows."""
    before, last, alpha = alphas[0], alphas[-2], alphas[-1]
    ratio = min((last - alpha) / (before - last), 2.0) if before > last else 0.0
    return point._replace(
        parameters=point.parameters.lerp(behind.parameters, -ratio),
        shifts=point.shifts.lerp(behind.shifts, -ratio),
        correlations=point.correlations.lerp(behind.correlations, -ratio),
    )


def _descend(
    model: Regression,
    point: Point,
    target: Tensor,
    alpha: float,
    metric: _Metric,
    history: Anderson,
) -> Point:
    """Return a point that is no worse: the extrapolated one, else one on the way to ``target``."""
    step = target - point.parameters
    mixed = history.extrapolate(target, step, metric.times(step))
    parameters = _without(mixed, model.penalty.norms(target[..., :-1]) == 0, model.penalty)
    ceiling = point.objectives(alpha) * (1 + 8 * torch.finfo(model.columns.dtype).eps)
    for halvings in range(mixed is target, _HALVINGS):
        trial = model.at(parameters)
        worse = ~(trial.objectives(alpha) <= ceiling)
        if not worse.any():
            return trial
        history.forget(worse)
        shorter = point.parameters + 0.5**halvings * step
        parameters = torch.where(worse[:, None, None], shorter, parameters)
    return model.at(torch.where(worse[:, None, None], point.parameters, parameters))


def _without(parameters: Tensor, groups: Tensor, penalty: Penalty) -> Tensor:
    """Return the parameters with these ``(problems, groups)`` at 0, and within the sign's limit."""
    coefs = parameters[..., :-1].masked_fill(groups[:, None, penalty.group_of_column], 0)
    return torch.cat([coefs.relu() if penalty.positive else coefs, parameters[..., -1:]], 2)
