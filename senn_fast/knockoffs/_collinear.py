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
from senn_fast.knockoffs.samplers._base import SamplerOptions
from senn_fast.knockoffs.samplers._copula import CopulaSampler

_LEAST_GROUPS, _LEAST_UNEXPLAINED = 64, 0.02
"""Among so many groups, screening starts if the median column keeps less of its variance."""
_LEAST_PASSED, _MOST_PASSED, _ROOM = 10, 128, 0.05
"""In groups. A column can pass only if those before it leave this much of its variance."""
_SCREENING_EVERY = 3


class Screened(NamedTuple):
    """A ``(q,)`` mask of the columns that passed, and the indices of the rows that chose them."""

    passed: np.ndarray
    rows: np.ndarray

    def of(self, columns: Columns) -> Columns:
        own = np.flatnonzero(self.passed)
        given = columns.kept[own]
        in_user_units = columns.values[own].T * columns.scale[given] + columns.mean[given]
        return Columns.of(in_user_units, columns.groups[own])


class RecyclingSampler(CopulaSampler):
    """On the rows that screened, each knockoff is its original (Barber and Candes 2019).

    Those rows can then favour neither, and still help to fit the statistic's model.
    """

    def __init__(
        self, columns: Columns, options: SamplerOptions, stream: Stream, rows: np.ndarray
    ) -> None:
        super().__init__(columns, options, stream)
        self._rows, self._recycled = rows, columns.values[:, rows]

    def sample(self, stream: Stream) -> Tensor:
        copies = super().sample(stream)
        copies[..., self._rows] = self._recycled
        return copies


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


def screened(columns: Columns, response: Response, stream: Stream) -> Screened:
    """Screen on every third row of each class."""
    uniform = stream.uniform(len(response.codes))
    places = categories.places_in_class(response.codes.numpy(force=True), uniform.numpy(force=True))
    rows = np.flatnonzero(places % _SCREENING_EVERY == 1)
    values, targets = columns.values[:, rows].float(), response.loss.targets[:, rows]
    return Screened(_forward_selection(values, targets, columns.groups), rows)


def _forward_selection(values: Tensor, targets: Tensor, groups: np.ndarray) -> np.ndarray:
    """Mark the groups that least squares adds in turn, until the next is no better than noise.

    A column's score is its squared z-score. That which ends the search has the larger of the pooled
    and sandwich variances, or a rare class would never end it. If no step beats noise, none passes.
    """
    values = values - values.mean(1, keepdim=True)
    residuals = targets - targets.mean(1, keepdim=True)
    correlations, n_rows = product(values, residuals.T), values.shape[1]
    is_passed, top_score = np.zeros(len(groups), bool), 0.0
    for n_passed in range(_MOST_PASSED):
        lengths, weights = values.square().sum(1), residuals.square().sum(0)
        squares = correlations.square().sum(1)
        scores = (squares / (lengths * weights.mean())).nan_to_num(0, 0).numpy(force=True)
        is_open = ~is_passed & (lengths > _ROOM * n_rows).numpy(force=True)
        best = int(np.where(is_open, scores, -1).argmax())
        score = min(scores[best], float(squares[best] / (values[best].square() @ weights)))
        is_noise = score < noise_level(len(targets), len(groups))
        if not is_open[best] or (is_noise and n_passed >= _LEAST_PASSED):
            break
        top_score = max(top_score, scores[best])
        is_passed |= groups == groups[best]
        direction = values[best] / lengths[best].sqrt()
        overlaps, fitted = values @ direction, residuals @ direction
        values.addr_(overlaps, direction, alpha=-1)
        residuals.addr_(fitted, direction, alpha=-1)
        correlations.addr_(overlaps, fitted, alpha=-1)
    return is_passed & (top_score >= noise_level(len(targets), _LEAST_PASSED * len(groups)))
