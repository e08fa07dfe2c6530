"""Selection on more rows than memory holds: a fit on a sample, corrected by passes over the rest.

Each pass adds up the gradient of the loss. The sample's loss, plus a linear term that gives it that
gradient, is then a surrogate for the loss on all rows (Jordan, Lee and Yang 2019). Every step
treats a column and its copies symmetrically, which is all that FDR control needs of a statistic.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import torch
from torch import Tensor

from senn_fast._core.arrays import Array
from senn_fast._kernels.quadratic import Penalty
from senn_fast._paths import newton
from senn_fast._paths.gram import gram, row_blocks
from senn_fast._paths.losses import Loss
from senn_fast._paths.regression import Iterate, Regression
from senn_fast._paths.solver import LassoSolver
from senn_fast.knockoffs._columns import Columns
from senn_fast.knockoffs._random import Stream
from senn_fast.knockoffs._response import Response, least_squares_slopes
from senn_fast.knockoffs._scoring import ScoredDraw, Scorer, blind_permutation, unpermute
from senn_fast.knockoffs._selector import KnockoffSelector
from senn_fast.knockoffs.samplers._base import Sampler
from senn_fast.knockoffs.samplers._copula import CopulaSampler
from senn_fast.knockoffs.statistics._additive import basis_expansion
from senn_fast.knockoffs.statistics._cross_validation import Design, cross_validate

_CORRECTIONS = 3
_STOP = newton.StoppingRule(tolerance=0.0, max_iter=12, relative=1e-4, inner_iter=30)

Sums: TypeAlias = dict[str, np.ndarray]


class _Features(NamedTuple):
    """The model's inputs as functions of a value's rank among the sample's sorted values.

    Attributes:
        table: ``(functions, ranks)``.
        function, copy, column: for each feature, its row of the table and whose rank it reads.
    """

    table: Tensor
    function: Tensor
    copy: Tensor
    column: Tensor

    @classmethod
    def of(cls, ordered: Tensor, statistic: str, permutation: Tensor) -> tuple[Self, Penalty]:
        """Return the features, by column and then by permuted copy, and their penalty."""
        table, sizes = ordered.float(), torch.ones(len(ordered), dtype=torch.int64)
        if statistic == "additive":
            table, sizes = basis_expansion(ordered[None])
        width, firsts = len(permutation), sizes.cumsum(0) - sizes
        penalty = Penalty(sizes.repeat_interleave(width))
        group = penalty.group_of_column
        within = torch.arange(len(group)) - (penalty.sizes.cumsum(0) - penalty.sizes)[group]
        column = group // width
        copy = permutation[group % width, column]
        return cls(table, firsts[column] + within, copy, column), penalty

    def at(self, ranks: Tensor) -> Tensor:
        """Return ``(features, n)`` for ``(1 + copies, q, n)`` ranks."""
        values = self.table.new_empty(len(self.function), ranks.shape[2])
        indices = torch.column_stack([self.function, self.copy, self.column]).tolist()
        for out, (function, copy, column) in zip(values, indices, strict=True):
            torch.index_select(self.table[function], 0, ranks[copy, column], out=out)
        return values


@dataclass(frozen=True)
class GradientPass:
    """What a worker needs for one pass over its rows. ``columns`` holds no data."""

    columns: Columns
    sampler: CopulaSampler
    response: Response
    features: _Features
    parameters: Tensor

    def key(self) -> str:
        return hashlib.sha256(self.parameters.numpy().tobytes()).hexdigest()

    def accumulate(self, x: np.ndarray, y: np.ndarray, seed: np.random.SeedSequence) -> Sums:
        """Return the summed loss, gradient and moments of the rows whose class the sample has."""
        stream, columns = Stream(seed, torch.device("cpu")), self.columns
        known, targets, indicators = self.response.encode(y)
        x = x[known]
        mean, scale = columns.mean[columns.kept, None], columns.scale[columns.kept, None]
        loss, gradient = np.zeros(2), torch.zeros_like(self.parameters[0])
        moments = gradient.new_zeros((1 + len(mean) + len(indicators),) * 2)
        for rows in row_blocks(len(x), len(mean) // 2 + 1, on_gpu=False):
            values = (torch.from_numpy(x[rows].T[columns.kept]).double() - mean) / scale
            inputs = self.features.at(self.sampler.augmented_ranks(values, stream))
            own = replace(self.response.loss, targets=targets[:, rows])
            total, slopes = _loss_and_gradient(inputs, own, self.parameters)
            loss, gradient = loss + np.array([total, inputs.shape[1]]), gradient + slopes
            moments += _moments(values, indicators[:, rows])
        return {"loss": loss, "gradient": gradient.numpy(), "moments": moments.numpy()}


def _loss_and_gradient(inputs: Tensor, loss: Loss, parameters: Tensor) -> tuple[float, Tensor]:
    """Return the loss and its gradient, summed over the rows."""
    own = parameters[0].float()
    scores = torch.addmm(own[:, -1:], own[:, :-1], inputs)[None]
    errors = (loss.inverse_link(scores) - loss.targets)[0]
    gradient = torch.column_stack([errors @ inputs.T, errors.sum(1)]).double()
    return float(loss.values(scores).sum(dtype=torch.float64)), gradient


def _moments(values: Tensor, indicators: Tensor) -> Tensor:
    return gram(torch.cat([torch.ones_like(values[:1]), values, indicators]))


@dataclass(frozen=True)
class _Surrogate(Regression):
    """The surrogate loss: the sample's, plus ``<correction, coefs>``."""

    correction: Tensor

    def evaluate(self, parameters: Tensor) -> Iterate:
        point = super().evaluate(parameters)
        losses = point.losses + (self.correction * point.coefs).sum((1, 2))
        return point._replace(losses=losses, correlations=point.correlations - self.correction)

    def gaps(self, point: Iterate, alpha: float) -> Tensor:
        """Return the gap of the local quadratic model: the surrogate has no simple dual."""
        scale = self.penalty.dual_scale(point.correlations, alpha)
        slack = alpha * point.penalties - scale * (point.coefs * point.correlations).sum((1, 2))
        return ((1 - scale).square() * point.losses.abs() + slack).relu()


class StreamingSelector(KnockoffSelector):
    """A selector for a sample, whose ``accumulate`` sums a ``GradientPass`` over the other rows."""

    def fit_sample(self, X: Array, y: Array, accumulate: Callable[..., Sums] | None) -> Self:
        self._accumulate, self._n_rows = accumulate, len(y)
        self._all_moments: Tensor | None = None
        self.fit(X, y)
        self.n_rows_fitted_ = self._n_rows
        return self

    def _score(
        self,
        scorer: Scorer,
        batch: Sequence[Tensor],
        seeds: Sequence[np.random.SeedSequence],
        columns: Columns,
        sampler: Sampler,
    ) -> list[ScoredDraw]:
        if self._accumulate is None:
            return scorer.score(batch, seeds)
        assert isinstance(sampler, CopulaSampler)
        ranks = torch.stack([sampler.ranks_of(values) for values in batch[0]])
        (draw,) = scorer.score(batch, seeds)
        if draw.statistic == "network":
            return [draw]
        stream, response = Stream(seeds[0].spawn(1)[0], ranks.device), scorer.response
        permutation = blind_permutation(ranks.double(), columns.groups, stream)
        features, penalty = _Features.of(sampler.ordered, draw.statistic, permutation)
        trimmed = replace(columns, values=columns.values[:, :0].clone())
        one_pass = GradientPass(trimmed, sampler.without_rows(), response, features, torch.empty(0))
        with torch.inference_mode():
            design = Design(features.at(ranks), response.folds(stream))
            coefs, moments = self._corrected(one_pass, design, penalty, scorer.solver)
        self._all_moments = moments + _moments(columns.values, response.encode(response.given)[2])
        importances = penalty.norms(coefs).view(-1, len(ranks)).T
        return [draw._replace(importances=unpermute(importances, permutation))]

    def _corrected(
        self, one_pass: GradientPass, design: Design, penalty: Penalty, solver: LassoSolver
    ) -> tuple[Tensor, Tensor]:
        """Return the coefficients that fit all rows, and the other rows' moments."""
        assert self._accumulate is not None
        loss, (inputs, folds) = one_pass.response.loss, design
        centre = inputs.mean(1, keepdim=True)
        (fit,) = cross_validate([Design(inputs - centre, folds)], penalty, loss, solver, "sample")
        weights = inputs.new_full((1, len(folds)), 1 / len(folds))
        model = Regression(inputs, loss, weights, penalty, True)
        start = model.null_model().parameters
        start[0, :, :-1] = fit.coefs
        (step,) = newton.path(model, model.evaluate(start), [fit.alpha], _STOP, solver)
        parameters, best, least = step.point.parameters, None, np.inf
        for _ in range(_CORRECTIONS):
            rest = self._accumulate(replace(one_pass, parameters=parameters))
            sample_loss, sample_gradient = _loss_and_gradient(inputs, loss, parameters)
            self._n_rows = len(folds) + int(rest["loss"][1])
            # The noise in a gradient falls as 1 / sqrt(rows), and so may the penalty.
            alpha = fit.alpha * (len(folds) / self._n_rows) ** 0.5
            objective = (sample_loss + rest["loss"][0]) / self._n_rows
            objective += alpha * float(penalty.value(parameters[..., :-1]))
            if best is not None and not objective <= least:  # the step overshot: halve it
                parameters = (parameters + best) / 2
                continue
            best, least = parameters, objective
            gradient = (sample_gradient + torch.from_numpy(rest["gradient"])) / self._n_rows
            correction = gradient - sample_gradient / len(folds)
            parameters = _minimise_surrogate(model, correction, best, alpha, solver)
        return parameters[0, :, :-1], torch.from_numpy(rest["moments"])

    def _slopes(self, columns: Columns, response: Response, selected: np.ndarray) -> Any:
        if (moments := self._all_moments) is None:
            return super()._slopes(columns, response, selected)
        centred = (moments - moments[0].outer(moments[0]) / moments[0, 0])[1:, 1:]
        chosen, targets = np.flatnonzero(selected), centred[len(selected) :]
        scale = targets[:, len(selected) :].diagonal().sqrt()
        return least_squares_slopes(centred[chosen][:, chosen], targets[:, chosen].T / scale)


def _minimise_surrogate(
    model: Regression, correction: Tensor, start: Tensor, alpha: float, solver: LassoSolver
) -> Tensor:
    """Minimise the sample's loss plus ``<correction, parameters>``.

    The intercepts' part of the correction goes into the targets, where it is a constant shift.
    """
    shift = correction[:, -1:]
    loss = _ShiftedLoss(model.loss.targets - shift.float(), model.loss, shift.float())
    centred = correction[:, :-1] - shift * model.columns.mean(1).double()
    surrogate = _Surrogate(model.columns, loss, model.weights, model.penalty, True, centred[None])
    (step,) = newton.path(surrogate, surrogate.evaluate(start), [alpha], _STOP, solver)
    return step.point.parameters


@dataclass(frozen=True)
class _ShiftedLoss(Loss):
    """A loss plus ``shift`` times its scores, which equals that loss for shifted targets."""

    plain: Loss
    shift: Tensor

    def values(self, scores: Tensor) -> Tensor:
        return self.plain.values(scores) + (self.shift * scores).sum(1)

    def intercept_step(self, means: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        return replace(self.plain, targets=self.targets).intercept_step(means, weights)

    def inverse_link(self, scores: Tensor) -> Tensor:
        return self.plain.inverse_link(scores)

    def link(self, means: Tensor) -> Tensor:
        return self.plain.link(means)

    def dual_values(self, means: Tensor) -> Tensor:
        return self.plain.dual_values(means)

    def curvatures(self, means: Tensor) -> Tensor:
        return self.plain.curvatures(means)
