"""A penalised regression and its passes over the rows: gradient, Hessian and duality gap."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from senn_fast._kernels.glm import Family, Glm
from senn_fast._kernels.quadratic import Penalty
from senn_fast._paths.gram import gram, product, row_blocks
from senn_fast._paths.losses import Logistic, Loss, Multinomial, Squared

FAMILIES = {Squared: Family.SQUARED, Logistic: Family.LOGISTIC, Multinomial: Family.MULTINOMIAL}


class Iterate(NamedTuple):
    """The parameters of each problem, with their losses and gradients.

    Attributes:
        parameters: ``(problems, tasks, columns + 1)``; the last is the intercept.
        shifts: the Newton step of the intercepts alone.
        means, residuals, correlations: as they would be after that step, to first order.
    """

    parameters: Tensor
    row_losses: Tensor
    losses: Tensor
    penalties: Tensor
    shifts: Tensor
    means: Tensor
    residuals: Tensor
    correlations: Tensor

    @property
    def coefs(self) -> Tensor:
        return self.parameters[..., :-1]

    @property
    def intercepts(self) -> Tensor:
        return self.parameters[..., -1]

    def objectives(self, alpha: float | Tensor) -> Tensor:
        return self.losses + alpha * self.penalties


@dataclass(frozen=True)
class Regression:
    """A batch of problems: minimise ``weights @ loss(B columns + intercept) + alpha * penalty``.

    Attributes:
        columns: ``(columns, rows)``. Passes run in its dtype, and the rest in float64.
        weights: ``(problems, rows)``, each summing to 1. Folds differ in these alone, and so share
            each pass.
    """

    columns: Tensor
    loss: Loss
    weights: Tensor
    penalty: Penalty
    fit_intercept: bool

    def for_kernel(self) -> Glm | None:
        """Return the problems as a CPU kernel takes them, if they are dense and on the host.

        A subclass, of this or of a loss, has formulas of its own, which no kernel knows.
        """
        family = FAMILIES.get(type(self.loss))
        if type(self) is not Regression or family is None or not self.columns.is_cpu:
            return None
        arrays = self.columns, self.loss.targets, self.weights
        return Glm(*arrays, family, self.penalty, self.fit_intercept)

    def null_model(self) -> Iterate:
        """Return the solution for an infinite ``alpha``."""
        means = (self.weights @ self.loss.targets.T).double()
        parameters = means.new_zeros(*means.shape, len(self.columns) + 1)
        if self.fit_intercept:
            parameters[..., -1] = self.loss.link(means)
        return self.evaluate(parameters)

    def evaluate(self, parameters: Tensor) -> Iterate:
        """Compute the losses and gradients, in one pass over the rows."""
        flat = parameters.flatten(0, 1).to(self.columns.dtype)
        scores = self._scores(flat[:, :-1]).add_(flat[:, -1:])
        scores = scores.unflatten(0, parameters.shape[:2])
        row_losses, means = self.loss.values(scores), self.loss.inverse_link(scores)
        shifts = torch.zeros_like(parameters[..., -1])
        if self.fit_intercept:
            shifts, means = self.loss.intercept_step(means, self.weights)
        residuals = self.loss.targets - means
        weighted = (residuals * self.weights[:, None]).flatten(0, 1)
        correlations = self._correlations(weighted).unflatten(0, parameters.shape[:2])
        losses, penalties = self._mean(row_losses), self.penalty.value(parameters[..., :-1])
        shifts, correlations = shifts.double(), correlations.double()
        return Iterate(
            parameters, row_losses, losses, penalties, shifts, means, residuals, correlations
        )

    def gaps(self, point: Iterate, alpha: float | Tensor) -> Tensor:
        """Return the duality gaps, which bound how far each objective is above its minimum."""
        scale = self.penalty.dual_scale(point.correlations, alpha).to(self.columns.dtype)
        means = self.loss.targets.addcmul(point.residuals, -scale[:, None, None])
        # Zero residuals are a dual point too, of value 0.
        dual = self._mean(self.loss.dual_values(means)).nan_to_num(0).relu()
        return (point.objectives(alpha) - dual).relu()

    def hessian(self, point: Iterate, working_set: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return some columns' means and centred Gram matrix, and the weights' sum.

        Each row is weighted by its curvature, averaged over the problems.
        """
        weights = (self.weights * self.loss.curvatures(point.means).abs()).mean(0)
        weight_sum = weights.sum()
        centre = (self._column_sums(weights) / weight_sum)[working_set] * self.fit_intercept
        total = point.parameters.new_zeros(len(working_set), len(working_set))
        for rows in row_blocks(len(weights), len(working_set), on_gpu=weights.is_cuda):
            block = self._block(rows, working_set)
            total += gram((block - centre[:, None]).mul_(weights[rows].sqrt()))
        return centre.double(), total, weight_sum.double()

    def _scores(self, coefs: Tensor) -> Tensor:
        return product(coefs, self.columns)

    def _correlations(self, by_row: Tensor) -> Tensor:
        return product(by_row, self.columns.T)

    def _column_sums(self, weights: Tensor) -> Tensor:
        return self.columns @ weights

    def _block(self, rows: slice, working_set: Tensor) -> Tensor:
        block = self.columns[:, rows]
        return block if len(working_set) == len(block) else block[working_set]

    def _mean(self, values: Tensor) -> Tensor:
        return (values * self.weights).sum(1, dtype=torch.float64)
