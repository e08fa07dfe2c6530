"""The sparse last layer of a concept bottleneck, and the choice of its penalty."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from senn_fast._core import categories, options, tensors
from senn_fast._core.arrays import Array, Kind, column_names
from senn_fast._core.batches import progress
from senn_fast._core.devices import device_of
from senn_fast._core.row_ids import check_same_rows
from senn_fast._heads.stack import ClassifierHead
from senn_fast._ops import paths
from senn_fast._paths.elastic_net import DESCENT, HeadFit
from senn_fast._paths.head_rows import CheckedRows, HeadRows
from senn_fast._paths.solver import load_lasso
from senn_fast.knockoffs import _classes

_LEAST_PENALTY = 1e-4
"""Where a search ends, relative to the least penalty that keeps all weights at 0."""
_RESOLUTION = 1.02
"""The penalty for ``concepts_per_label`` is found to within this factor."""
_HELD_OUT_EVERY, _HELD_OUT_DESCENT, _HELD_OUT_TOL, _PATIENCE = 5, 0.6, 1e-2, 2


class SparseHead(ClassifierHead):
    """A linear ``Head`` that keeps its labels, and how it was fitted.

    Attributes:
        classes: the sorted labels, one for each logit.
        penalty: the one that was given or chosen.
        dual_gap: a bound on how far the objective is above its minimum.
    """

    def __init__(
        self,
        fit: HeadFit,
        classes: Sequence[Any],
        columns: Sequence[str] | None,
        penalty: float,
    ) -> None:
        weights, intercepts = (part.numpy(force=True) for part in fit.for_given_columns())
        super().__init__([weights], [intercepts], classes, columns)
        self.penalty, self.dual_gap = penalty, fit.gap(penalty)


def sparse_head(
    activations: Array,
    labels: Array,
    *,
    concepts_per_label: float | None = None,
    penalty: float | None = None,
    l1_ratio: float = 0.99,
    tol: float = 1e-3,
    max_iter: int | None = None,
    backend: str = "auto",
) -> SparseHead:
    """Fit a linear head in which each label reads a few concepts, as in Label-free CBM.

    On the activations as they are given, and in float32, it minimises::

        mean log-loss + penalty * (l1_ratio * |W|_1 + (1 - l1_ratio) / 2 * |W|^2)

    Without ``concepts_per_label`` or ``penalty``, every fifth row of each label is held out to
    choose the penalty, and the head is then fitted to all rows.

    Args:
        activations: ``(N, C)``. They are read a block at a time, so they may be mapped from a file.
        labels: ``(N,)`` numbers or names. Of two, the head has one logit, that of the second.
        concepts_per_label: takes the least penalty, to about 2%, that keeps at most so many
            weights for each logit, on average.
        penalty: above 0.
        l1_ratio: above 0, and at most 1, which is the lasso.
        tol: a fit ends when its duality gap is at most ``tol`` times the loss without weights.
        max_iter: or after this many dense gradients, with a ``ConvergenceWarning``. By default it
            ends after 200, and a gap that is still far too large is an error.
        backend: what ``"auto"`` picks may improve from release to release.

    Returns:
        An ``sf.Head``, with the sorted labels as ``classes``, its ``penalty`` and its ``dual_gap``.
    """
    if concepts_per_label is not None and penalty is not None:
        raise ValueError("concepts_per_label chooses the penalty, so pass only one of them")
    if penalty is not None:
        penalty = options.positive(penalty, "penalty")
    if concepts_per_label is not None:
        concepts_per_label = options.positive(concepts_per_label, "concepts_per_label")
    l1_ratio, tol = paths.checked_l1_ratio(l1_ratio), options.positive(tol, "tol")
    max_rounds = 200 if max_iter is None else options.count(max_iter, "max_iter")
    check_same_rows(Kind.of(activations), labels, "labels")
    rows = CheckedRows(activations, "activations", np.float32)
    classes, codes = _classes_and_codes(labels, rows)
    solver = load_lasso(backend, device_of(codes))

    with (
        torch.inference_mode(),
        tensors.full_precision(rows.device),
        progress(None, "sparse head", "round") as advance,
    ):

        def start(is_fitted: Tensor, tol: float) -> HeadFit:
            weights = is_fitted.double() / is_fitted.sum()
            own = HeadRows(rows, codes, weights, True, solver.backend)
            return HeadFit(own, l1_ratio, tol, solver, advance)

        fit = start(torch.ones_like(codes), tol)
        if not fit.alpha_max:
            raise ValueError("no concept's mean differs between the labels, so there is no head")
        if concepts_per_label is not None:
            most_weights = math.floor(concepts_per_label * fit.rows.n_tasks + 1e-9)
            penalty = _least_penalty(fit, most_weights, max_rounds)
        else:
            if penalty is None:
                held_out = _held_out(codes)
                penalty = _best_penalty(start(~held_out, _HELD_OUT_TOL), held_out, max_rounds)
            fit.solve(penalty, max_rounds)
        head = SparseHead(fit, classes.tolist(), column_names(activations), penalty)
    if not head.dual_gap <= fit.tolerance:
        found = (
            f"sparse_head stopped early: at penalty={penalty:.3g} the duality gap is "
            f"{head.dual_gap:.3g}, and the tolerance {fit.tolerance:.3g}. Raise max_iter or tol, "
            "or standardise the activations"
        )
        paths.report_gap(found, head.dual_gap, tol, fit.null_loss, max_iter)
    return head


def _classes_and_codes(labels: Array, rows: CheckedRows) -> tuple[np.ndarray, Tensor]:
    given = categories.labels(labels, "labels", rows.shape[0], "row")
    _classes.check_none_missing(given, "labels", "classes")
    if categories.has_fractions(given):
        raise ValueError(
            "labels has fractions, so it is not classes; for a quantity use lasso_path"
        )
    if given.dtype.kind == "f":
        given = given.astype(np.int64)
    classes, codes = np.unique(_classes.in_one_spelling(given, "classes"), return_inverse=True)
    categories.check_class_count(classes, "labels")
    return classes, torch.as_tensor(codes, device=rows.device)


def _held_out(codes: Tensor) -> Tensor:
    """Mark every fifth row of each label, from its second on: each label keeps a row to fit."""
    places = categories.places_in_class(codes.numpy(force=True), np.arange(len(codes)))
    held_out = torch.as_tensor(places % _HELD_OUT_EVERY == 1, device=codes.device)
    if not held_out.any():
        raise ValueError(
            "no label has two rows, so none can be held out; pass concepts_per_label or penalty"
        )
    return held_out


def _best_penalty(fit: HeadFit, held_out: Tensor, max_rounds: int) -> float:
    """Lower the penalty until the held-out rows' loss has stopped falling, and return the best."""
    alpha = best = fit.alpha_max
    least, n_worse = float(fit.point.evaluation.row_losses[held_out].sum()), 0
    while n_worse < _PATIENCE and alpha > _LEAST_PENALTY * fit.alpha_max:
        alpha *= _HELD_OUT_DESCENT
        fit.solve(alpha, max_rounds)
        loss = float(fit.point.evaluation.row_losses[held_out].sum())
        if loss < least:
            best, least, n_worse = alpha, loss, 0
        else:
            n_worse += 1
    return best


def _least_penalty(fit: HeadFit, most_weights: int, max_rounds: int) -> float:
    """Leave the fit solved at the least penalty that keeps so many weights, and return that.

    Penalties are tried within one round's working sets, since dense gradients take the time.
    """
    alpha, floor = fit.alpha_max, _LEAST_PENALTY * fit.alpha_max
    is_descending = True
    for _ in range(max_rounds):
        if is_descending:
            alpha = max(DESCENT * alpha, floor)
        accuracy = fit.renew_working_sets(alpha)
        lowest = alpha if is_descending else max(DESCENT * alpha, floor)
        alpha = _search(fit, most_weights, alpha, lowest, accuracy)
        is_descending = alpha == lowest and alpha > floor
        if not is_descending and fit.gap(alpha) <= fit.tolerance:
            break
    return alpha


def _search(fit: HeadFit, most_weights: int, alpha: float, lowest: float, accuracy: float) -> float:
    """Bracket that penalty, from ``alpha`` and not below ``lowest``, and end at the upper side."""
    too_low, enough, least_step = 0.0, math.inf, _RESOLUTION
    while True:
        fit.minimise(alpha, accuracy)
        if fit.n_weights() <= most_weights:
            enough, point = alpha, fit.point
        else:
            too_low = alpha
        if enough == lowest or enough <= too_low * _RESOLUTION * (1 + 1e-9):
            fit.point = point
            return enough
        # The number of weights goes about as 1 / alpha. Where it does not, the steps grow.
        guess = alpha * fit.n_weights() / (most_weights + 0.5)
        middle = math.sqrt(too_low * enough) if too_low else 0.0
        if alpha == enough:
            alpha = max(min(guess, alpha / least_step), middle, lowest)
        else:
            alpha = min(max(guess, alpha * least_step), middle, alpha / DESCENT)
        least_step **= 1.5
