"""Screening for columns that are each nearly a function of the rest.

Their knockoffs would be near-copies, which no statistic can tell from them. A few that are chosen
on rows of their own leave each other room, and are then tested given each other.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from senn_fast._core import categories
from senn_fast._paths.gram import product
from senn_fast.knockoffs._columns import Columns
from senn_fast.knockoffs._random import Stream
from senn_fast.knockoffs._response import Response
from senn_fast.knockoffs._screening import noise_level
from senn_fast.knockoffs.samplers import _covariance

_LEAST_GROUPS, _LEAST_UNEXPLAINED = 64, 0.02
"""Among so many groups, screening starts if the median column keeps less of its variance."""
_LEAST_PASSED, _MOST_PASSED, _ROOM = 16, 128, 0.05
"""In groups. A column can pass only if those before it leave this much of its variance."""
_SCREENING_EVERY = 3


class Passed(NamedTuple):
    """The columns that passed, and y, on the rows that screening did not read.

    Attributes:
        indices: where each of ``columns``' distinct ones is among all ``q``.
        mask: ``(q,)``, true for those that passed.
    """

    columns: Columns
    response: Response
    indices: np.ndarray
    mask: np.ndarray


def are_collinear(columns: Columns) -> bool:
    """Return whether the other groups explain nearly all of most columns. It reads no label."""
    sizes = np.bincount(columns.groups)
    if len(sizes) < _LEAST_GROUPS:
        return False
    correlation = _covariance.estimate(columns.values, columns.correlation).matrix
    precision = torch.cholesky_inverse(torch.linalg.cholesky(correlation)).numpy(force=True)
    unexplained = 1 / precision.diagonal()
    for group in np.flatnonzero(sizes > 1):
        own = np.flatnonzero(columns.groups == group)
        unexplained[own] = np.linalg.inv(precision[np.ix_(own, own)]).diagonal()
    return bool(np.median(unexplained) < _LEAST_UNEXPLAINED)


def screened(columns: Columns, response: Response, stream: Stream) -> Passed:
    """Screen on every third row of each class, which leaves each class a row for the test."""
    uniform = stream.uniform(len(response.codes))
    places = categories.places_in_class(response.codes.numpy(force=True), uniform.numpy(force=True))
    is_screening = places % _SCREENING_EVERY == 1
    own, rest = np.flatnonzero(is_screening), np.flatnonzero(~is_screening)
    values, targets = columns.values[:, own].float(), response.loss.targets[:, own]
    mask = _forward_selection(values, targets, columns.groups)
    passed = np.flatnonzero(mask)
    given = columns.kept[passed]
    in_user_units = columns.values[passed][:, rest].T * columns.scale[given] + columns.mean[given]
    tested = Columns.of(in_user_units, columns.groups[passed])
    return Passed(tested, response.of_rows(rest), passed[tested.kept], mask)


def _forward_selection(values: Tensor, targets: Tensor, groups: np.ndarray) -> np.ndarray:
    """Mark the groups that least squares adds in turn, until the next is no better than noise.

    A column's score is its squared z-score, with the larger of the pooled and sandwich variances.
    """
    values = values - values.mean(1, keepdim=True)
    residuals = targets - targets.mean(1, keepdim=True)
    correlations, n_rows = product(values, residuals.T), values.shape[1]
    is_passed, least_score = np.zeros(len(groups), bool), noise_level(len(targets), len(groups))
    for n_passed in range(_MOST_PASSED):
        squares, weights = values.square(), residuals.square().sum(0)
        lengths = squares.sum(1)
        variances = (squares @ weights).maximum(lengths * weights.mean())
        scores = (correlations.square().sum(1) / variances).nan_to_num(0, 0).numpy(force=True)
        is_open = ~is_passed & (lengths > _ROOM * n_rows).numpy(force=True)
        best = int(np.where(is_open, scores, -1).argmax())
        if not is_open[best] or (n_passed >= _LEAST_PASSED and scores[best] < least_score):
            break
        is_passed |= groups == groups[best]
        direction = values[best] / lengths[best].sqrt()
        overlaps, fitted = values @ direction, residuals @ direction
        values.addr_(overlaps, direction, alpha=-1)
        residuals.addr_(fitted, direction, alpha=-1)
        correlations.addr_(overlaps, fitted, alpha=-1)
    if not is_passed.any():
        raise ValueError("X has too few rows to screen its concepts; pass sampler='copula'")
    return is_passed
