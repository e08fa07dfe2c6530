"""How important each column and each of its copies is for predicting y."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from senn_fast._core import tensors
from senn_fast._kernels.quadratic import Penalty, Quadratic
from senn_fast._paths.gram import gram
from senn_fast._paths.losses import Loss
from senn_fast._paths.solver import LassoSolver
from senn_fast.knockoffs import _additive, _network
from senn_fast.knockoffs._columns import Columns, standardise
from senn_fast.knockoffs._cross_validation import Design, best_fits
from senn_fast.knockoffs._random import Stream
from senn_fast.knockoffs._response import Response

_ENTRY_EPS, _ENTRY_ALPHAS, _ENTRY_TOLERANCE, _ENTRY_ITERATIONS = 1e-3, 200, 1e-7, 200


@dataclass(frozen=True)
class Task:
    """What a statistic is given.

    Attributes:
        stack: ``(1 + copies, q, n)``, in an order that does not tell which are the originals.
        folds: each row's fold. Models are compared on fold 0.
    """

    stack: Tensor
    response: Response
    folds: Tensor
    solver: LassoSolver
    seed: np.random.SeedSequence

    @cached_property
    def standardised(self) -> Tensor:
        """The stack as float32 ``((1 + copies) * q, n)``."""
        values = self.stack.flatten(0, 1).float()
        standardise(values)
        return values


class Model(NamedTuple):
    """A fit's summed loss on fold 0, and a way to its ``((1 + copies) * q,)`` importances."""

    held_out_loss: float | None
    importances: Callable[[], Tensor]


Statistic: TypeAlias = Callable[[Sequence[Task]], list[Model]]
"""Fits a model for each of some draws, which share their response and their solver."""


def _one_by_one(fit: Callable[[Task], Model]) -> Statistic:
    return lambda tasks: list(map(fit, tasks))


def _sparse_linear(tasks: Sequence[Task], loss: Loss) -> list[Model]:
    designs = [Design(task.standardised, task.folds) for task in tasks]
    penalty = Penalty.singletons(len(designs[0].columns), tasks[0].stack.device)
    fits = best_fits(designs, penalty, loss, tasks[0].solver, "linear model")
    return [Model(float(fit.held_out[0]), partial(penalty.norms, fit.coefs)) for fit in fits]


def linear(tasks: Sequence[Task]) -> list[Model]:
    return _sparse_linear(tasks, tasks[0].response.loss)


def lasso(tasks: Sequence[Task]) -> list[Model]:
    return _sparse_linear(tasks, tasks[0].response.squared())


def additive(task: Task) -> Model:
    features, sizes = _additive.expand(task.stack)
    penalty, loss = Penalty(sizes), task.response.loss
    (fit,) = best_fits([Design(features, task.folds)], penalty, loss, task.solver, "additive model")
    by_copy = penalty.norms(fit.coefs).view(-1, len(task.stack)).T
    return Model(float(fit.held_out[0]), by_copy.flatten)


def network(task: Task) -> Model:
    """The penalty is chosen on fold 0. Only if it is asked for is the network refitted on all."""
    rows, loss = task.standardised.T.contiguous(), task.response.loss
    stream, held = Stream(task.seed, rows.device), task.folds == 0

    def trained(penalties: list[float], among: Tensor) -> _network.Networks:
        networks = _network.Networks(rows.shape[1], len(loss.targets), penalties, stream)
        networks.train(rows, loss, among.nonzero()[:, 0], stream)
        return networks

    penalties = _network.penalties_for(len(rows))
    least, best = trained(penalties, ~held).losses(rows, loss, held.nonzero()[:, 0]).min(0)
    everywhere = torch.ones_like(held)
    return Model(float(least), lambda: trained([penalties[best]], everywhere).importances()[0])


def path_entry(task: Task) -> Model:
    """The largest penalty of the squared-loss path at which each column is in the model."""
    columns, targets = task.standardised.double(), task.response.squared().targets.double()
    penalty, n = Penalty.singletons(len(columns), columns.device), len(task.folds)
    constant = targets.square().sum()[None] / n
    problem = Quadratic(gram(columns)[None] / n, (targets @ columns.T)[None] / n, constant, penalty)
    largest = penalty.pulls(problem.linear).max().clamp(min=1e-12)
    alphas = largest * _ENTRY_EPS ** torch.linspace(0, 1, _ENTRY_ALPHAS).to(largest)
    start, tolerance = torch.zeros_like(problem.linear), _ENTRY_TOLERANCE * constant
    norms = penalty.norms(
        task.solver.lasso(problem, alphas[1:], start, tolerance, _ENTRY_ITERATIONS).coefs[0]
    )
    # A coefficient grows about linearly from its entry, which places that between two penalties.
    first = (norms[:-1] > 0).byte().argmax(0)
    size, later = norms.gather(0, first[None])[0], norms.gather(0, first[None] + 1)[0]
    above, at, below = alphas[first], alphas[first + 1], alphas[first + 2]
    entry = torch.minimum(at + (at - below) * size / (later - size).relu(), above)
    return Model(None, lambda: torch.where(size > 0, entry, 0))


def users_own(function: Callable, columns: Columns) -> Statistic:
    """Adapt ``function(X, y)``, which gets the stack side by side, in the user's units."""

    def statistic(task: Task) -> Model:
        stack = task.stack * columns.scale[columns.kept, None] + columns.mean[columns.kept, None]
        x = stack.flatten(0, 1).T.numpy(force=True)
        name = "the result of statistic(X, y)"
        importances = tensors.finite(function(x, task.response.given.copy()), name, 1)
        tensors.check_shape(importances, name, x.shape[1:])
        return Model(None, lambda: importances)

    return _one_by_one(statistic)


STATISTICS: dict[str, Statistic] = {
    "linear": linear,
    "additive": _one_by_one(additive),
    "network": _one_by_one(network),
    "lasso": lasso,
    "path_entry": _one_by_one(path_entry),
}
CANDIDATES = "linear", "additive", "network"
"""What ``"auto"`` compares. A tie goes to the first."""


def named(statistic: str) -> dict[str, Statistic]:
    return {name: STATISTICS[name] for name in (CANDIDATES if statistic == "auto" else [statistic])}
