"""Logistic regression with an elastic net on each weight: proximal Newton on working sets.

A round takes one dense gradient, which gives the duality gap and each task's working set of
columns. Its steps then read those columns alone. A step solves one small lasso for each task, on
that task's own block of the Hessian, and Anderson acceleration makes up for the blocks between
tasks.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from senn_fast._kernels.glm import NEWTON
from senn_fast._kernels.head_pass import Slots
from senn_fast._kernels.quadratic import Penalty, Quadratic
from senn_fast._paths.anderson import Anderson
from senn_fast._paths.head_rows import DualPoint, Evaluation, HeadRows
from senn_fast._paths.solver import LassoSolver

DESCENT = 0.5
"""A round lowers the penalty by at most this factor. From further, Newton's steps overshoot."""

_LEAST_ADDED, _NEAR = 12, 0.8
"""A task gains so many columns, or half as many as it has, if they are this near to entering."""
_LEAST_STEPS, _MOST_STEPS, _ROUND_ACCURACY = 3, 12, 0.05
"""A round's steps aim at this share of the gap that it started from."""
_LASSO_ITERATIONS = 30


class ElasticNet(NamedTuple):
    """``l1 * |W|_1 + l2 / 2 * |W|^2``."""

    l1: float
    l2: float

    def value(self, weights: Tensor) -> float:
        return float(self.l1 * weights.abs().sum() + self.l2 / 2 * weights.square().sum())

    def gap(self, loss: float, weights: Tensor, dual: DualPoint, fitted: float) -> float:
        """Bound the duality gap. ``fitted`` is the weights' product with the correlations.

        The dual point is tried as it is, and shrunk until no correlation exceeds ``l1``. The loss
        adds a divergence from the predictions, which is convex in the shrinking.
        """
        sizes, penalty = dual.correlations.abs(), self.value(weights)
        scale = self.l1 / max(self.l1, float(sizes.max()))
        gaps = [loss + penalty, (1 - scale) * loss + penalty + scale * (dual.divergence - fitted)]
        if self.l2:
            conjugate = float(sizes.sub_(self.l1).relu_().square_().sum()) / (2 * self.l2)
            gaps.append(dual.divergence + penalty + conjugate - fitted)
        return max(0.0, min(gaps))


class _Blocks:
    """Each task's Hessian in its slots, with the intercept's part taken out of the weights'."""

    def __init__(self, hessians: Tensor, in_use: Tensor, rows: HeadRows) -> None:
        upper = (hessians * in_use[:, None]).triu_()
        hessians = upper + upper.triu(1).mT
        self.intercept_curvatures = hessians[:, 0, 0]
        self.centres = hessians[:, 0, 1:] / hessians[:, :1, 0] * rows.fit_intercept
        self.grams = hessians[:, 1:, 1:] - hessians[:, 1:, :1] * self.centres[:, None]
        # Rounding must not leave a block of dependent columns indefinite.
        rounding = 8 * torch.finfo(rows.centre.dtype).eps * hessians.diagonal(0, 1, 2)[:, 1:]
        self.diagonals = self.grams.diagonal(0, 1, 2) + rounding + ~in_use[:, 1:]


class Point(NamedTuple):
    slots: Slots
    evaluation: Evaluation

    @property
    def weights(self) -> Tensor:
        return self.slots.coefs[:, 1:]

    def objective(self, penalty: ElasticNet) -> float:
        return self.evaluation.loss + penalty.value(self.weights)


class HeadFit:
    """Minimises ``mean log-loss + alpha * (l1_ratio * |W|_1 + (1 - l1_ratio) / 2 * |W|^2)``.

    It starts from the best head without weights, and each solve starts from the one before.

    Attributes:
        point: the current head, on centred columns. A caller may set it to an earlier one from
            the same working sets.
        alpha_max: the least penalty at which all weights are 0.
        tolerance: the duality gap at which a solve ends: ``tol`` times the first loss.
    """

    def __init__(
        self,
        rows: HeadRows,
        l1_ratio: float,
        tol: float,
        solver: LassoSolver,
        advance: Callable[[int], object] = lambda _: None,
    ) -> None:
        self.rows, self._l1_ratio, self._solver, self._advance = rows, l1_ratio, solver, advance
        intercepts = rows.shares.logit() if rows.n_tasks == 1 else rows.shares.log()
        coefs = intercepts[:, None] * rows.fit_intercept
        sizes = torch.ones_like(intercepts, dtype=torch.int64)
        self.point = self._evaluate(Slots(sizes[:, None] * rows.n_columns, sizes, coefs))
        self._dual: tuple[Point | None, DualPoint] = self.point, rows.dual_point(self.point.slots)
        self.alpha_max = float(self._dual[1].correlations.abs().max()) / l1_ratio
        self.null_loss = self.point.evaluation.loss
        self.tolerance = tol * self.null_loss
        self._alpha = self.alpha_max  # that of the last steps

    def solve(self, alpha: float, max_rounds: int) -> float:
        """Take rounds until the duality gap is small enough, and return that gap."""
        for _ in range(max_rounds):
            if (gap := self.gap(alpha)) <= self.tolerance:
                return gap
            on_the_way = max(alpha, DESCENT * self._alpha)
            accuracy = self.renew_working_sets(on_the_way)
            self.minimise(on_the_way, accuracy)
        return self.gap(alpha)

    def gap(self, alpha: float) -> float:
        """Return the duality gap, which bounds how far the objective is above its minimum."""
        dual, point = self._dual_point(), self.point
        fitted = float((self.dense()[:, :-1] * dual.correlations).sum())
        return self._penalty(alpha).gap(point.evaluation.loss, point.weights, dual, fitted)

    def n_weights(self) -> int:
        return int(self.point.weights.count_nonzero())

    def dense(self) -> Tensor:
        """Return ``(tasks, columns + 1)`` parameters. The last is the intercept."""
        columns, _, coefs = self.point.slots
        dense = coefs.new_zeros(len(coefs), self.rows.n_columns + 1)
        return dense.scatter_add_(1, columns, coefs)

    def for_given_columns(self) -> tuple[Tensor, Tensor]:
        """Return the weights and intercepts, in the rows' dtype, for columns as they were given."""
        dense, centre = self.dense(), self.rows.centre
        weights = dense[:, :-1].to(centre.dtype)
        intercepts = dense[:, -1] - weights.double() @ centre.double()
        if len(intercepts) > 1:
            intercepts -= intercepts.mean()
        return weights, intercepts.to(centre.dtype)

    def renew_working_sets(self, alpha: float) -> float:
        """Give each task its non-zero columns and its worst violators. Return the gap to aim at."""
        accuracy = max(self.tolerance / 2, _ROUND_ACCURACY * self.gap(alpha))
        dense, priority = self.dense(), self._dual_point().correlations.abs()
        is_active = dense[:, :-1] != 0
        priority.masked_fill_(is_active, torch.inf)
        n_active = is_active.sum(1)
        n_near = (priority > _NEAR * self._penalty(alpha).l1).sum(1)
        sizes = n_near.minimum(n_active + (n_active // 2).clamp(min=_LEAST_ADDED)).clamp(min=1)
        top = priority.topk(int(sizes.max())).indices
        columns = torch.nn.functional.pad(top, (1, 0), value=self.rows.n_columns)
        slots = Slots(columns, 1 + sizes, dense.gather(1, columns))
        self._in_use = torch.arange(columns.shape[1], device=columns.device) <= sizes[:, None]
        self._renew_hessian(slots)
        self._advance(1)
        return accuracy

    def minimise(self, alpha: float, accuracy: float) -> None:
        """Take steps within the working sets, until the gap there is about ``accuracy``."""
        self._alpha, penalty, anderson = alpha, self._penalty(alpha), Anderson()
        for n_steps in range(1, _MOST_STEPS + 1):
            if not self._step(penalty, anderson):
                self._renew_hessian(self.point.slots)
                anderson = Anderson()
            gap = self._working_gap(penalty)
            if gap <= (accuracy if n_steps >= _LEAST_STEPS else self.tolerance / 2):
                return

    def _penalty(self, alpha: float) -> ElasticNet:
        return ElasticNet(alpha * self._l1_ratio, alpha * (1 - self._l1_ratio))

    def _evaluate(self, slots: Slots, *, with_hessians: bool = False) -> Point:
        return Point(slots, self.rows.evaluate(slots, with_hessians=with_hessians))

    def _dual_point(self) -> DualPoint:
        if self._dual[0] is not self.point:
            self._dual = self.point, self.rows.dual_point(self.point.slots)
        return self._dual[1]

    def _renew_hessian(self, slots: Slots) -> None:
        self.point = self._evaluate(slots, with_hessians=True)
        assert self.point.evaluation.hessians is not None
        self._blocks = _Blocks(self.point.evaluation.hessians, self._in_use, self.rows)

    def _correlations(self) -> tuple[Tensor, Tensor]:
        """Return the intercepts' correlations, and the weights' after each intercept's own step."""
        correlations = self.point.evaluation.correlations * self._in_use
        excess = correlations[:, :1] * self.rows.fit_intercept
        return excess, correlations[:, 1:] - excess * self._blocks.centres

    def _working_gap(self, penalty: ElasticNet) -> float:
        (excess, correlations), point = self._correlations(), self.point
        divergence = float((excess[:, 0].square() / self._blocks.intercept_curvatures).sum())
        fitted = float((point.weights * correlations).sum())
        dual = DualPoint(correlations, divergence)
        return penalty.gap(point.evaluation.loss, point.weights, dual, fitted)

    def _newton_step(self, penalty: ElasticNet) -> tuple[Tensor, Tensor]:
        """Return the step that minimises the quadratic model, and the Hessian times it."""
        blocks, weights = self._blocks, self.point.weights
        excess, correlations = self._correlations()
        correlations -= penalty.l2 * weights
        blocks.grams.diagonal(0, 1, 2).copy_(blocks.diagonals + penalty.l2)
        linear = correlations[:, None] + weights[:, None] @ blocks.grams
        n_tasks, n_slots = weights.shape
        constant = (weights * (linear[:, 0] + correlations)).sum(1)
        constant += 2 * self.point.evaluation.loss / n_tasks
        problem = Quadratic(
            blocks.grams, linear, constant, Penalty.singletons(n_slots, weights.device)
        )
        accuracy = torch.full_like(constant, NEWTON.inner_accuracy * self.tolerance / n_tasks)
        alphas = weights.new_tensor([penalty.l1])
        solved = self._solver.lasso(problem, alphas, weights[:, None], accuracy, _LASSO_ITERATIONS)
        change = solved.coefs[:, 0, 0] - weights
        shifts = excess / blocks.intercept_curvatures[:, None]
        shifts -= (change * blocks.centres).sum(1, keepdim=True)
        weighted = (change[:, None] @ blocks.grams)[:, 0] + excess * blocks.centres
        return torch.cat([shifts, change], 1), torch.cat([excess, weighted], 1)

    def _step(self, penalty: ElasticNet, anderson: Anderson) -> bool:
        """Take Anderson's step if it is no worse, and else backtrack along the plain one.

        Return whether the Hessian still serves, as it does if half of the step was short enough.
        """
        slots, (step, weighted) = self.point.slots, self._newton_step(penalty)
        target = (slots.coefs + step)[None]
        accelerated = anderson.extrapolate(target, step[None], weighted[None])
        shares = [0.5**halvings for halvings in range(NEWTON.max_halvings)]
        coefs = accelerated[0].clone()
        coefs[:, 1:].masked_fill_(~(coefs[:, 1:] * target[0, :, 1:] > 0), 0)
        rounding = 8 * torch.finfo(self.rows.centre.dtype).eps
        ceiling, taken = self.point.objective(penalty) * (1 + rounding), 1.0
        for share in shares[1:] if accelerated is target else shares:
            trial = self._evaluate(slots._replace(coefs=coefs))
            if trial.objective(penalty) <= ceiling:
                self.point = trial
                return taken >= 0.5
            anderson.forget(torch.ones(1, dtype=torch.bool, device=step.device))
            coefs, taken = slots.coefs + share * step, share
        return False
