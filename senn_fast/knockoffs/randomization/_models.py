"""Models of y, fitted once on each training fold, and evaluated on the rows held out from it."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from senn_fast._kernels.quadratic import Penalty
from senn_fast._paths.losses import Loss
from senn_fast._paths.solver import LassoSolver
from senn_fast.knockoffs._basis import Basis
from senn_fast.knockoffs._random import Stream
from senn_fast.knockoffs._response import N_FOLDS
from senn_fast.knockoffs.statistics._cross_validation import (
    Design,
    cross_validate,
    validate_on_one_fold,
)
from senn_fast.knockoffs.statistics._network import Networks, best_penalty

MODELS = "linear", "additive", "network"


class CrossFit(NamedTuple):
    """One model for each fold: a linear layer on the basis functions, and perhaps a ReLU layer.

    Attributes:
        weights: ``(folds, units, q, d)``, for each column's first ``d`` functions.
        biases: ``(folds, units, 1)``.
        last: the weights and biases that follow the ReLU. Without them, the units are the scores.
    """

    weights: Tensor
    biases: Tensor
    last: tuple[Tensor, Tensor] | None = None

    def units(self, fold: int, functions: Tensor) -> Tensor:
        """Return the ``(units, rows)`` of the first layer."""
        inputs = functions[:, : self.weights.shape[3]].flatten(0, 1)
        return torch.addmm(self.biases[fold], self.weights[fold].flatten(1), inputs)

    def mean_scores(self, functions: Tensor) -> Tensor:
        """Return the ``(tasks, rows)`` scores, averaged over the folds' models."""
        scores = torch.stack([self.units(fold, functions) for fold in range(len(self.weights))])
        if self.last is not None:
            weight, bias = self.last
            scores = weight @ scores.relu_() + bias
        return scores.mean(0)

    def without(
        self, fold: int, units: Tensor, members: Tensor, residuals: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the scores with each group at its conditional mean, and the effect of the rest.

        Both are ``(groups, tasks, rows)``. The effect is taken to first order, so that it is linear
        in the ``(groups, size, d, rows)`` residuals, and has their conditional mean of 0.
        """
        weights = self.weights[fold][:, members].flatten(2).transpose(0, 1)
        change = weights @ residuals[:, :, : self.weights.shape[3]].flatten(1, 2)
        if self.last is None:
            return units - change, change
        weight, bias = (part[fold] for part in self.last)
        hidden = (units - change).relu_()
        return weight @ hidden + bias, weight @ change.mul_(hidden.sign_())


class Choice(NamedTuple):
    """The model with the least mean loss on fold 0, and each candidate's loss there."""

    name: str
    model: CrossFit
    losses: dict[str, float]


def best_model(
    names: tuple[str, ...],
    basis: Basis,
    loss: Loss,
    folds: Tensor,
    solver: LassoSolver,
    stream: Stream,
    *,
    on_one_fold: bool = False,
) -> Choice:
    """With ``on_one_fold``, a linear or additive model is fitted only without fold 0."""
    losses: dict[str, float] = {}
    models, held = {}, folds == 0
    for name, depth in ("linear", 1), ("additive", basis.kept.shape[1]):
        if name in names:
            kept, rival_loss = basis.kept[:, :depth], min(losses.values(), default=math.inf)
            design = Design(basis.functions[:, :depth][kept], folds, rival_loss)
            settings = Penalty(kept.sum(1)), loss, solver, f"{name} model"
            if on_one_fold:
                fit = validate_on_one_fold(design, *settings)
            else:
                (fit,) = cross_validate([design], *settings)
            losses[name], models[name] = float(fit.held_out[0]), _layer(fit.of_folds.float(), kept)
    if "network" in names:
        rows = basis.functions[:, 0].T.contiguous()
        losses["network"], penalty = best_penalty(rows, loss, held, stream)
    best, n_held_out = min(losses, key=losses.__getitem__), int(held.sum())
    if best == "network":
        models[best] = _networks(rows, penalty, loss, folds, stream)
    return Choice(best, models[best], {name: total / n_held_out for name, total in losses.items()})


def _layer(parameters: Tensor, kept: Tensor) -> CrossFit:
    """Spread a group lasso's parameters over the ``(q, d)`` functions, of which it had some."""
    weights = parameters.new_zeros((*parameters.shape[:2], *kept.shape))
    weights[:, :, kept] = parameters[..., :-1]
    return CrossFit(weights, parameters[..., -1:])


def _networks(rows: Tensor, penalty: float, loss: Loss, folds: Tensor, stream: Stream) -> CrossFit:
    networks = Networks(rows.shape[1], len(loss.targets), [penalty] * N_FOLDS, stream)
    seen = folds[:, None] != torch.arange(N_FOLDS, device=folds.device)
    weights = seen / seen.float().mean(0)
    networks.train(rows, loss, torch.arange(len(rows), device=rows.device), stream, weights)
    weight, bias, last_weight, last_bias = networks.layers
    return CrossFit(weight[..., None], bias, (last_weight, last_bias))
