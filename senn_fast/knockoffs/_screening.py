"""Iterated sure screening: the few of very many columns that may predict y."""

import numpy as np
import torch
from scipy.special import chdtri
from torch import Tensor

from senn_fast._paths.gram import gram, product
from senn_fast.knockoffs import _limits
from senn_fast.knockoffs._random import Stream
from senn_fast.knockoffs._response import Response
from senn_fast.knockoffs._sparse_columns import SparseCopies

_PER_ROUND, _MIN_ROUNDS = 64, 3
_RIDGE = 1e-3


def screen(
    copies: SparseCopies,
    response: Response,
    most: int,
    stream: Stream,
    rows: np.ndarray | slice = slice(None),
) -> tuple[np.ndarray, Tensor]:
    """Return the indices of at most ``most`` columns among all versions, and their dense values.

    Each round takes the columns with the largest score statistics against what least squares on
    those before them leaves of y. The last round is the first in which most are no larger than
    noise would give. Nothing depends on a column's version: equal scores are ordered at random.
    Only y's ``rows`` are read.
    """
    n, size = copies.n_rows, len(copies.rows) * len(copies.centres)
    most = min(most, size, max(_MIN_ROUNDS * _PER_ROUND, min(n // 4, _limits.DENSE_VALUES // n)))
    targets = response.loss.targets.double().cpu()[:, rows]
    residuals = targets = targets - targets.mean(1, keepdim=True)
    padded = np.zeros((n, len(targets)))
    squares, noise = copies.values**2, noise_level(len(targets), size)
    shuffled = np.random.default_rng(stream.seeds()).permutation(size)
    passed, values = np.zeros(0, np.int64), targets.new_zeros(0, n)
    while True:
        padded[rows] = residuals.numpy().T
        scores = _scores(copies, squares, padded)
        scores[passed] = -1
        order = (-scores[shuffled]).argsort(kind="stable")
        new = shuffled[order[: min(_PER_ROUND, most - len(passed))]]
        passed, values = np.append(passed, new), torch.cat([values, copies.dense(new)])
        is_noise = len(passed) >= _MIN_ROUNDS * _PER_ROUND and np.median(scores[new]) < noise
        if is_noise or len(passed) == most:
            return passed, values
        own = values[:, rows]
        own = own - own.mean(1, keepdim=True)
        products = gram(own) + _RIDGE * own.shape[1] * torch.eye(len(own), device=own.device)
        residuals = targets - product(torch.linalg.solve(products, own @ targets.T).T, own)


def noise_level(n_tasks: int, n_columns: int) -> float:
    """Return the score that one of so many null columns is expected to exceed."""
    freedom = max(1, n_tasks - 1)
    return chdtri(freedom, 1 / n_columns) / freedom


def _scores(copies: SparseCopies, squares: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Return each column's squared z-score against ``(n, tasks)`` residuals, rounded to float32.

    Its variance is the larger of the pooled and the sandwich estimates. The pooled one alone would
    favour a rare column that meets a rare class by chance.
    """
    weights, centres, scores = (residuals**2).sum(1), copies.centres, []
    for version in range(len(copies.rows)):
        sums = copies.times(version, np.column_stack([weights, residuals]))
        sandwich = copies.matrix(version, squares) @ weights
        sandwich -= centres * (2 * sums[:, 0] + centres * weights.sum())
        variances = np.maximum(sandwich, weights.sum()) + np.finfo(float).tiny
        scores.append((sums[:, 1:] ** 2).sum(1) / variances)
    return np.concatenate(scores).astype(np.float32)
