"""Whether a second table tells anything about the labels that a first one does not."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.special import stdtr, stdtrit
from torch import Tensor

from senn_fast._core import categories, options, tensors
from senn_fast._core.arrays import Array, Kind
from senn_fast._core.devices import device_of
from senn_fast._core.row_ids import check_same_rows
from senn_fast._paths.losses import Loss, Squared
from senn_fast._paths.solver import LassoSolver, load_lasso
from senn_fast.knockoffs import _limits, _matrices, _random
from senn_fast.knockoffs._basis import Basis
from senn_fast.knockoffs._columns import standardise
from senn_fast.knockoffs._response import Y_TYPES, Response
from senn_fast.knockoffs.randomization._models import best_model
from senn_fast.knockoffs.statistics import candidates
from senn_fast.knockoffs.statistics._cross_validation import is_one_fold_enough

_LEAST_ROWS, _LEAST_HELD_OUT = 100, 30
_KNOTS = 0.03, 0.1, 0.25, 0.4, 0.6, 0.75, 0.9, 0.97
"""More than a selector's, since any misfit of the first table would pass for a gain."""
_STAGES = 2
_CYCLE, _HELD_OUT_PLACES = 5, (1, 3)
"""Of every five rows of a class, these two are held out. Its first row never is."""


class AddedInformation(NamedTuple):
    """Losses are means over held-out rows: log-loss in nats, or for a quantity squared error.

    Attributes:
        gain: ``first_loss - joint_loss``.
        interval: a confidence interval for the gain of these fitted models on new rows.
        pvalue: one-sided, for a gain of at most 0.
        first_loss, joint_loss: those of the best model of the first table, and of both.
    """

    gain: float
    interval: tuple[float, float]
    pvalue: float
    first_loss: float
    joint_loss: float


def added_information(
    first: Array,
    second: Array,
    labels: Array,
    *,
    confidence: float = 0.95,
    y_type: str = "auto",
    random_state: Any = None,
    backend: str = "auto",
) -> AddedInformation:
    """Measure how far the held-out loss falls when a second table joins the first.

    With true concepts first and activations second, that is leakage. With activations first and
    embeddings second, it is what the concepts miss. Use rows that trained neither table.

    Three fifths of the rows fit models, each the best of a linear, an additive and a network one,
    and the rest compare them. The second table may only spell out a function of the first that is
    hard to learn from labels. So the first table is also fitted to the joint model's scores, and
    gets the best of its two models and their mean.

    Args:
        first, second: ``(n, p)`` and ``(n, q)``, for the same rows.
        labels: ``(n,)`` classes or numbers.
        confidence: that of the interval.
        y_type: ``"classes"`` or ``"numbers"``, as in ``KnockoffSelector``.
        random_state: a seed or a NumPy generator, for the split and the networks.
        backend: that of the lasso kernel.
    """
    confidence = options.share(confidence, "confidence", "intervals that hold: for 95% pass 0.95")
    options.choice(y_type, "y_type", Y_TYPES)
    check_same_rows(Kind.of(first), second, "second", "first")
    for name, table in ("first", first), ("second", second):
        check_same_rows(Kind.of(table), labels, "labels", name)
    values = _standardised(first, "first")
    others = _standardised(second, "second").to(values.device)
    n_rows, device = values.shape[1], values.device
    if others.shape[1] != n_rows:
        raise ValueError(f"first has {n_rows} rows, and second has {others.shape[1]}")
    response = Response.of(
        categories.labels(labels, "labels", n_rows, "row"), y_type, n_rows, device
    )
    stream = _random.Stream(_random.root(random_state), device)
    is_held_out = _held_out(response, stream)
    training = np.flatnonzero(~is_held_out)
    folds = response.of_rows(training).folds(stream.uniform(len(training)))
    models = _Models(training, folds, load_lasso(backend, device_of(values)), stream)

    with tensors.full_precision(device), torch.no_grad():
        joint_basis = Basis.of_many(torch.cat([values, others]), _KNOTS)
        basis = Basis(*(part[: len(values)] for part in joint_basis))
        joint = models.scores(joint_basis, response.loss)
        direct, distilled = models.scores(basis, response.loss), models.imitation(basis, joint)
        scores = torch.stack([joint, direct, distilled, (direct + distilled) / 2])
        losses = response.loss.values(scores).double().numpy(force=True)[:, is_held_out]
    if response.classes is None:  # from half the squared error of the standardised numbers
        losses *= 2 * response.given.astype(np.float64).var()
    return _compared(losses[0], losses[1:], confidence)


def _standardised(table: Array, name: str) -> Tensor:
    """Return the ``(columns, rows)`` that vary."""
    n_columns = _matrices.shape(table, name)[1]
    if n_columns > _limits.MAX_DENSE_COLUMNS:
        raise ValueError(
            f"{name} has {n_columns} columns, and at most {_limits.MAX_DENSE_COLUMNS} are supported"
        )
    given = _matrices.dense(table, name)
    values = given.T.to(torch.float64, memory_format=torch.contiguous_format, copy=True)
    _, scales = standardise(values)
    if not scales.any():
        raise ValueError(f"every column of {name} is constant")
    return values[scales != 0]


def _held_out(response: Response, stream: _random.Stream) -> np.ndarray:
    codes = response.codes.numpy(force=True)
    places = categories.places_in_class(codes, stream.uniform(len(codes)).numpy(force=True))
    is_held_out = np.isin(places % _CYCLE, _HELD_OUT_PLACES)
    if len(codes) < _LEAST_ROWS or is_held_out.sum() < _LEAST_HELD_OUT:
        raise ValueError(
            f"there are {len(codes)} rows, of which {is_held_out.sum()} can be held out; "
            f"added_information needs {_LEAST_ROWS} and {_LEAST_HELD_OUT}"
        )
    return is_held_out


class _Models(NamedTuple):
    training: np.ndarray
    folds: Tensor
    solver: LassoSolver
    stream: _random.Stream

    def scores(self, basis: Basis, loss: Loss) -> Tensor:
        """Fit the best model to the training rows, and return its ``(tasks, rows)`` on all."""
        functions = basis.functions - basis.functions[..., self.training].mean(2, keepdim=True)
        targets = loss.targets[:, self.training]
        offsets = targets.mean(1, keepdim=True) * isinstance(loss, Squared)
        own_loss = replace(loss, targets=targets - offsets)
        own_basis = basis._replace(functions=functions[..., self.training])
        names = tuple(candidates("auto", is_binary=not basis.kept[:, 1:].any()))
        settings = own_basis, own_loss, self.folds, self.solver, self.stream
        choice = best_model(names, *settings, on_one_fold=is_one_fold_enough(own_loss))
        return choice.model.mean_scores(functions) + offsets

    def imitation(self, basis: Basis, scores: Tensor) -> Tensor:
        """Fit another model's scores. Each stage takes the best model of what is left of them."""
        fitted = torch.zeros_like(scores)
        for _ in range(_STAGES):
            rest = scores - fitted
            unit = float(rest.var(1).mean().sqrt()) or 1.0
            fitted += unit * self.scores(basis, Squared(rest / unit))
        return fitted


def _compared(joint: np.ndarray, rivals: np.ndarray, confidence: float) -> AddedInformation:
    """Take paired t-tests. The joint model must beat each rival, so the p-value is the largest."""
    differences, freedom = rivals - joint, len(joint) - 1
    gains, errors = differences.mean(1), differences.std(1, ddof=1) / math.sqrt(len(joint))
    t_scores = np.divide(gains, errors, out=np.zeros_like(gains), where=errors > 0)
    margins, best = stdtrit(freedom, (1 + confidence) / 2) * errors, gains.argmin()
    return AddedInformation(
        float(gains[best]),
        (float((gains - margins).min()), float((gains + margins)[best])),
        float(stdtr(freedom, -t_scores.min())),
        float(rivals[best].mean()),
        float(joint.mean()),
    )
