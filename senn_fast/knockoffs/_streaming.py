"""Selection on more rows than memory holds: a fit on a sample, corrected by passes over the rest.

Each pass adds up the gradient of the loss. The sample's own loss, tilted to have that gradient,
then stands in for the loss on all rows (Jordan, Lee and Yang 2019). Every step treats a column and
its copies alike, which is all that the false discovery rate asks of a statistic.
"""

import hashlib
from collections.abc import Callable, Mapping, Sequence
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
from senn_fast.knockoffs import _additive
from senn_fast.knockoffs._columns import Columns
from senn_fast.knockoffs._copula import CopulaSampler
from senn_fast.knockoffs._cross_validation import Design, best_fits
from senn_fast.knockoffs._draw import Draw, contest, seats, unseated
from senn_fast.knockoffs._random import Stream
from senn_fast.knockoffs._response import Response, slopes_of
from senn_fast.knockoffs._samplers import Sampler
from senn_fast.knockoffs._selector import KnockoffSelector
from senn_fast.knockoffs._statistics import Statistic

_CORRECTIONS = 3
_STOP = newton.StoppingRule(tolerance=0.0, max_iter=12, relative=1e-4, inner_iter=30)

Sums: TypeAlias = dict[str, np.ndarray]


class _Features(NamedTuple):
    """The model's inputs as functions of a value's place among the sample's sorted values.

    Attributes:
        table: ``(functions, places)``.
        function, copy, column: for each feature, its row of the table and whose place it reads.
    """

    table: Tensor
    function: Tensor
    copy: Tensor
    column: Tensor

    @classmethod
    def of(cls, ordered: Tensor, model: str, seating: Tensor) -> tuple["_Features", Penalty]:
        """They come by column, and within it by seat."""
        table, sizes = ordered.float(), torch.ones(len(ordered), dtype=torch.int64)
        if model == "additive":
            table, sizes = _additive.expand(ordered[None])
        width, firsts = len(seating), sizes.cumsum(0) - sizes
        penalty = Penalty(sizes.repeat_interleave(width))
        group = penalty.group_of_column
        within = torch.arange(len(group)) - (penalty.sizes.cumsum(0) - penalty.sizes)[group]
        column = group // width
        return cls(table, firsts[column] + within, seating[group % width, column], column), penalty

    def at(self, places: Tensor) -> Tensor:
        """Return ``(features, n)`` for ``(1 + copies, q, n)`` places."""
        values = self.table.new_empty(len(self.function), places.shape[2])
        for out, *own in zip(
            values, self.function.tolist(), self.copy.tolist(), self.column.tolist(), strict=True
        ):
            torch.index_select(self.table[own[0]], 0, places[own[1], own[2]], out=out)
        return values


@dataclass(frozen=True)
class Pass:
    """What a worker needs to add up one pass over its rows. ``columns`` holds none of them."""

    columns: Columns
    sampler: CopulaSampler
    response: Response
    features: _Features
    parameters: Tensor

    def key(self) -> str:
        return hashlib.sha256(self.parameters.numpy().tobytes()).hexdigest()

    def add_up(self, x: np.ndarray, y: np.ndarray, seed: np.random.SeedSequence) -> Sums:
        """Rows of a class that the sample lacks are left out."""
        stream, columns = Stream(seed, torch.device("cpu")), self.columns
        known, targets, indicators = self.response.encoded(y)
        x = x[known]
        mean, scale = columns.mean[columns.kept, None], columns.scale[columns.kept, None]
        loss, gradient = np.zeros(2), torch.zeros_like(self.parameters[0])
        moments = gradient.new_zeros((1 + len(mean) + len(indicators),) * 2)
        for rows in row_blocks(len(x), len(mean) // 2 + 1, on_gpu=False):
            values = (torch.from_numpy(x[rows].T[columns.kept]).double() - mean) / scale
            inputs = self.features.at(self.sampler.places_with_copies(values, stream))
            own = replace(self.response.loss, targets=targets[:, rows])
            total, slopes = _loss_and_gradient(inputs, own, self.parameters)
            loss, gradient = loss + np.array([total, inputs.shape[1]]), gradient + slopes
            moments += _moments(values, indicators[:, rows])
        return {"loss": loss, "gradient": gradient.numpy(), "moments": moments.numpy()}


def _loss_and_gradient(inputs: Tensor, loss: Loss, parameters: Tensor) -> tuple[float, Tensor]:
    """Both are sums over the rows."""
    own = parameters[0].float()
    scores = torch.addmm(own[:, -1:], own[:, :-1], inputs)[None]
    errors = (loss.inverse_link(scores) - loss.targets)[0]
    gradient = torch.column_stack([errors @ inputs.T, errors.sum(1)]).double()
    return float(loss.values(scores).sum(dtype=torch.float64)), gradient


def _moments(values: Tensor, indicators: Tensor) -> Tensor:
    return gram(torch.cat([torch.ones_like(values[:1]), values, indicators]))


@dataclass(frozen=True)
class _Tilted(Regression):
    """The loss plus ``<tilt, coefs>``. The intercepts follow the sample, whose centre is near."""

    tilt: Tensor

    def evaluate(self, parameters: Tensor) -> Iterate:
        point = super().evaluate(parameters)
        losses = point.losses + (self.tilt * point.coefs).sum((1, 2))
        return point._replace(losses=losses, correlations=point.correlations - self.tilt)

    def gaps(self, point: Iterate, alpha: float) -> Tensor:
        """That of the quadratic model about the point: the tilted loss has no simple dual."""
        scale = self.penalty.dual_scale(point.correlations, alpha)
        slack = alpha * point.penalties - scale * (point.coefs * point.correlations).sum((1, 2))
        return ((1 - scale).square() * point.losses.abs() + slack).relu()


class StreamingSelector(KnockoffSelector):
    """A selector whose ``fit_sample`` is also given a way to pass over the other rows."""

    def fit_sample(self, X: Array, y: Array, add_up: Callable[[Pass], Sums] | None) -> Self:
        self._add_up, self._n_rows = add_up, len(y)
        self._all_moments: Tensor | None = None
        self.fit(X, y)
        self.n_rows_fitted_ = self._n_rows
        return self

    def _contest(
        self,
        stacks: Sequence[Tensor],
        columns: Columns,
        sampler: Sampler,
        response: Response,
        candidates: Mapping[str, Statistic],
        solver: LassoSolver,
        seeds: Sequence[np.random.SeedSequence],
    ) -> list[Draw]:
        if self._add_up is None:
            return contest(stacks, columns.groups, response, candidates, solver, seeds)
        assert isinstance(sampler, CopulaSampler)
        places = torch.stack([sampler.places_of(values) for values in stacks[0]])
        (draw,) = contest(stacks, columns.groups, response, candidates, solver, seeds)
        if draw.model == "network":
            return [draw]
        stream = Stream(seeds[0].spawn(1)[0], places.device)
        seating = seats(places.double(), columns.groups, stream)
        features, penalty = _Features.of(sampler.ordered, draw.model, seating)
        light = replace(columns, values=columns.values[:, :0].clone())
        one_pass = Pass(light, sampler.for_new_rows(), response, features, torch.empty(0))
        with torch.inference_mode():
            inputs, folds = features.at(places), response.folds(stream)
            coefs, moments = self._corrected(one_pass, Design(inputs, folds), penalty, solver)
        self._all_moments = moments + _moments(columns.values, response.encoded(response.given)[2])
        seated = penalty.norms(coefs).view(-1, len(places)).T
        return [Draw(*unseated(seated, seating, columns.groups), draw.model, draw.losses)]

    def _corrected(
        self, one_pass: Pass, design: Design, penalty: Penalty, solver: LassoSolver
    ) -> tuple[Tensor, Tensor]:
        """Return the coefficients that fit all rows, and the other rows' moments."""
        assert self._add_up is not None
        loss, (inputs, folds) = one_pass.response.loss, design
        centre = inputs.mean(1, keepdim=True)
        (fit,) = best_fits([Design(inputs - centre, folds)], penalty, loss, solver, "sample")
        weights = inputs.new_full((1, len(folds)), 1 / len(folds))
        model = Regression(inputs, loss, weights, penalty, True)
        start = model.null_model().parameters
        start[0, :, :-1] = fit.coefs
        (step,) = newton.path(model, model.evaluate(start), [fit.alpha], _STOP, solver)
        parameters, best, least = step.point.parameters, None, np.inf
        for _ in range(_CORRECTIONS):
            rest = self._add_up(replace(one_pass, parameters=parameters))
            own_loss, own_gradient = _loss_and_gradient(inputs, loss, parameters)
            self._n_rows = len(folds) + int(rest["loss"][1])
            # The noise in a gradient falls with the root of the rows, and so may the penalty.
            alpha = fit.alpha * (len(folds) / self._n_rows) ** 0.5
            objective = (own_loss + rest["loss"][0]) / self._n_rows
            objective += alpha * float(penalty.value(parameters[..., :-1]))
            if best is not None and not objective <= least:  # the stand-in has misled
                parameters = (parameters + best) / 2
                continue
            best, least = parameters, objective
            whole = (own_gradient + torch.from_numpy(rest["gradient"])) / self._n_rows
            parameters = _minimiser(model, whole - own_gradient / len(folds), best, alpha, solver)
        return parameters[0, :, :-1], torch.from_numpy(rest["moments"])

    def _selected_slopes(self, columns: Columns, response: Response, selected: np.ndarray) -> Any:
        if (moments := self._all_moments) is None:
            return super()._selected_slopes(columns, response, selected)
        centred = (moments - moments[0].outer(moments[0]) / moments[0, 0])[1:, 1:]
        chosen, targets = np.flatnonzero(selected), centred[len(selected) :]
        scale = targets[:, len(selected) :].diagonal().sqrt()
        return slopes_of(centred[chosen][:, chosen], (targets[:, chosen] / scale[:, None]).T)


def _minimiser(
    model: Regression, tilt: Tensor, start: Tensor, alpha: float, solver: LassoSolver
) -> Tensor:
    """Minimise the sample's loss plus ``<tilt, parameters>``.

    The intercepts' part of the tilt goes into the targets, where it is a constant shift.
    """
    shift = tilt[:, -1:]
    loss = _Shifted(model.loss.targets - shift.float(), model.loss, shift.float())
    of_coefs = tilt[:, :-1] - shift * model.columns.mean(1).double()
    tilted = _Tilted(model.columns, loss, model.weights, model.penalty, True, of_coefs[None])
    (step,) = newton.path(tilted, tilted.evaluate(start), [alpha], _STOP, solver)
    return step.point.parameters


@dataclass(frozen=True)
class _Shifted(Loss):
    """A loss plus ``shift`` times its scores, which is that loss for targets less ``shift``."""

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
