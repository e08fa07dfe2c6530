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
from senn_fast._core.devices import positions
from senn_fast._kernels.quadratic import Penalty
from senn_fast._paths import newton
from senn_fast._paths.gram import gram, row_blocks
from senn_fast._paths.losses import Loss
from senn_fast._paths.regression import Iterate, Regression
from senn_fast._paths.solver import LassoSolver
from senn_fast.knockoffs import _classes
from senn_fast.knockoffs._columns import BaseColumns, Columns
from senn_fast.knockoffs._evidence import Moments
from senn_fast.knockoffs._random import Stream
from senn_fast.knockoffs._response import Response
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
        table, sizes = ordered.float(), ordered.new_ones(len(ordered), dtype=torch.int64)
        if statistic == "additive":
            table, sizes = basis_expansion(ordered[None])
        width, firsts = len(permutation), sizes.cumsum(0) - sizes
        penalty = Penalty(sizes.repeat_interleave(width))
        group = penalty.group_of_column
        within = positions(group) - (penalty.sizes.cumsum(0) - penalty.sizes)[group]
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


class _Model(NamedTuple):
    """One output's model. ``label`` is its class, if it tests one against the rest."""

    response: Response
    label: Any
    features: _Features
    parameters: Tensor

    def encode(self, y: np.ndarray) -> tuple[Tensor, Tensor]:
        return self.response.encode(y if self.label is None else y == self.label)


@dataclass(frozen=True)
class GradientPass:
    """What a worker needs for one pass over its rows. ``columns`` holds no data.

    Attributes:
        classes: those of the sample, or ``None`` for numbers.
        models: by output. They share each row's knockoffs.
    """

    columns: Columns
    sampler: CopulaSampler
    classes: np.ndarray | None
    models: dict[int, _Model]

    def key(self) -> str:
        parts = (b"%d" % k + model.parameters.numpy().tobytes() for k, model in self.models.items())
        return hashlib.sha256(b"".join(parts)).hexdigest()

    def accumulate(self, x: np.ndarray, y: np.ndarray, seed: np.random.SeedSequence) -> Sums:
        """Return the summed losses, gradients and moments of the rows that the models can use."""
        stream, columns = Stream(seed, torch.device("cpu")), self.columns
        if self.classes is not None:
            if (y.dtype.kind in "US") != (self.classes.dtype.kind in "US"):
                raise ValueError("labels must be all numbers or all names, in every file")
            y = _classes.spelt_as(y, self.classes)
            # A class that the sample lacks has no logit, but is a part of any class's rest.
            if any(model.label is None for model in self.models.values()):
                known = np.isin(y, self.classes)
                x, y = x[known], y[known]
        mean, scale = columns.mean[columns.kept, None], columns.scale[columns.kept, None]
        sums: Sums = {}
        for rows in row_blocks(len(x), len(mean) // 2 + 1, on_gpu=False):
            values = (torch.from_numpy(x[rows].T[columns.kept]).double() - mean) / scale
            ranks, values = self.sampler.augmented_ranks(values, stream), _with_ones(values)
            parts = {"products": gram(values)}
            for output, model in self.models.items():
                targets, indicators = model.encode(y[rows])
                loss = replace(model.response.loss, targets=targets)
                own = _loss_and_gradient(model.features.at(ranks), loss, model.parameters)
                parts[f"loss {output}"], parts[f"gradient {output}"] = own[0][None], own[1]
                parts[f"moments {output}"] = _target_moments(values, indicators)
            add(sums, {name: part.numpy() for name, part in parts.items()})
        return sums


def add(totals: Sums, part: Sums) -> None:
    totals.update({name: totals.get(name, 0) + values for name, values in part.items()})


def _loss_and_gradient(inputs: Tensor, loss: Loss, parameters: Tensor) -> tuple[Tensor, Tensor]:
    """Return the loss and its gradient, summed over the rows."""
    own = parameters[0].float()
    scores = torch.addmm(own[:, -1:], own[:, :-1], inputs)[None]
    errors = (loss.inverse_link(scores) - loss.targets)[0]
    gradient = torch.column_stack([errors @ inputs.T, errors.sum(1)]).double()
    return loss.values(scores).sum(dtype=torch.float64), gradient


def _with_ones(values: Tensor) -> Tensor:
    return torch.cat([torch.ones_like(values[:1]), values])


def _target_moments(values: Tensor, indicators: Tensor) -> Tensor:
    """Return the indicators' products with each row of ``values``, and last with themselves."""
    return torch.cat([values @ indicators.T, indicators.square().sum(1)[None]])


@dataclass(frozen=True)
class _Surrogate(Regression):
    """The surrogate loss: the sample's, plus ``<correction, coefs>``."""

    correction: Tensor

    def evaluate(self, parameters: Tensor) -> Iterate:
        point = super().evaluate(parameters)
        losses = point.losses + (self.correction * point.coefs).sum((1, 2))
        return point._replace(losses=losses, correlations=point.correlations - self.correction)

    def gaps(self, point: Iterate, alpha: float | Tensor) -> Tensor:
        """Return the gap of the local quadratic model: the surrogate has no simple dual."""
        scale = self.penalty.dual_scale(point.correlations, alpha)
        slack = alpha * point.penalties - scale * (point.coefs * point.correlations).sum((1, 2))
        return ((1 - scale).square() * point.losses.abs() + slack).relu()


class _Correction:
    """One output's fit on the sample, which each pass brings nearer to the fit on all rows."""

    def __init__(
        self,
        inputs: Tensor,
        response: Response,
        penalty: Penalty,
        solver: LassoSolver,
        folds: Tensor,
    ) -> None:
        self._loss, self._penalty, self._solver = response.loss, penalty, solver
        design = Design(inputs - inputs.mean(1, keepdim=True), folds)
        (fit,) = cross_validate([design], penalty, self._loss, solver, "sample")
        model = self._regression(inputs)
        start = model.null_model().parameters
        start[0, :, :-1] = fit.coefs
        (step,) = newton.path(model, model.evaluate(start), [fit.alpha], _STOP, solver)
        self.parameters = self._best = step.point.parameters
        self._alpha, self._least = fit.alpha, np.inf

    def update(self, inputs: Tensor, n_rows: int, loss: np.ndarray, gradient: np.ndarray) -> None:
        """Take a step, given the other rows' summed loss and gradient at ``parameters``."""
        sample_loss, sample_gradient = _loss_and_gradient(inputs, self._loss, self.parameters)
        # The noise in a gradient falls as 1 / sqrt(rows), and so may the penalty.
        alpha = self._alpha * (inputs.shape[1] / n_rows) ** 0.5
        objective = (float(sample_loss) + loss.item()) / n_rows
        objective += alpha * float(self._penalty.value(self.parameters[..., :-1]))
        if not objective <= self._least:  # the step overshot: halve it
            self.parameters = (self.parameters + self._best) / 2
            return
        self._best, self._least = self.parameters, objective
        correction = (sample_gradient + torch.from_numpy(gradient)) / n_rows
        correction -= sample_gradient / inputs.shape[1]
        model = self._regression(inputs)
        self.parameters = _minimise_surrogate(model, correction, self._best, alpha, self._solver)

    def importances(self) -> Tensor:
        return self._penalty.norms(self.parameters[0, :, :-1])

    def _regression(self, inputs: Tensor) -> Regression:
        weights = inputs.new_full((1, inputs.shape[1]), 1 / inputs.shape[1])
        return Regression(inputs, self._loss, weights, self._penalty, True)


class StreamingSelector(KnockoffSelector):
    """A selector for a sample, whose ``accumulate`` sums a ``GradientPass`` over the other rows.

    Only linear and additive statistics on copula knockoffs are corrected.
    """

    def fit_sample(self, X: Array, y: Array, accumulate: Callable[..., Sums] | None) -> Self:
        self._accumulate, self._n_rows, self._sums = accumulate, len(y), dict[str, np.ndarray]()
        self.fit(X, y)
        self.n_rows_fitted_ = self._n_rows
        return self

    def _score(
        self,
        scorer: Scorer,
        batch: Sequence[Any],
        seeds: Sequence[np.random.SeedSequence],
        columns: Any,
        sampler: Sampler,
    ) -> list[list[ScoredDraw]]:
        if self._accumulate is None or not isinstance(sampler, CopulaSampler):
            return scorer.score(batch, seeds)
        ranks = torch.stack([sampler.ranks_of(values) for values in batch[0]])
        (draws,) = scorer.score(batch, seeds)
        stream = Stream(seeds[0].spawn(1)[0], ranks.device)
        permutation = blind_permutation(ranks.double(), columns.groups, stream)
        uniform = stream.uniform(ranks.shape[2])
        names = {draw.statistic for draw in draws} - {"network"}
        features = {name: _Features.of(sampler.ordered, name, permutation) for name in names}
        labels = self.classes_ if len(draws) > 1 else [None]
        models, corrections = {}, {}
        with torch.inference_mode():
            for k, (draw, response) in enumerate(zip(draws, scorer.outputs, strict=True)):
                if draw.statistic in features:
                    (own, penalty), folds = features[draw.statistic], response.folds(uniform)
                    corrections[k] = _Correction(
                        own.at(ranks), response, penalty, scorer.solver, folds
                    )
                    models[k] = _Model(response, labels[k], own, columns.values.new_empty(0))
            trimmed = replace(columns, values=columns.values[:, :0].clone())
            one_pass = GradientPass(trimmed, sampler.without_rows(), self.classes_, models)
            for _ in range(_CORRECTIONS if models else 0):
                self._correct(one_pass, corrections, ranks)
        for k, correction in corrections.items():
            importances = correction.importances().view(-1, len(ranks)).T
            draws[k] = draws[k]._replace(importances=unpermute(importances, permutation))
        return [draws]

    def _correct(
        self, one_pass: GradientPass, corrections: dict[int, _Correction], ranks: Tensor
    ) -> None:
        """Pass over the other rows once, for all outputs."""
        assert self._accumulate is not None
        models = {
            k: model._replace(parameters=corrections[k].parameters)
            for k, model in one_pass.models.items()
        }
        self._sums = sums = self._accumulate(replace(one_pass, models=models))
        if not sums:  # no other row has a class that the sample has
            return
        self._n_rows = ranks.shape[2] + round(sums["products"][0, 0])
        for k, model in models.items():
            rest = sums[f"loss {k}"], sums[f"gradient {k}"]
            corrections[k].update(model.features.at(ranks), self._n_rows, *rest)

    def _moments(
        self, columns: BaseColumns, candidates: np.ndarray, output: int, response: Response
    ) -> Moments:
        if f"moments {output}" not in self._sums:
            return super()._moments(columns, candidates, output, response)
        values, own = _with_ones(columns.dense(candidates)), np.append(0, 1 + candidates)
        products = gram(values).numpy() + self._sums["products"][own][:, own]
        moments = _target_moments(values, response.encode(response.given)[1]).numpy()
        moments += self._sums[f"moments {output}"][np.append(own, -1)]
        n, sums, totals = products[0, 0], products[0, 1:], moments[0]
        with_targets = (moments[1:-1] - np.outer(sums, totals) / n) / np.sqrt(
            moments[-1] - totals**2 / n
        )
        return Moments(candidates, products[1:, 1:] - np.outer(sums, sums) / n, with_targets)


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
