"""One lasso problem on a Gram matrix: its correlations, its objective and its duality gap."""

from typing import NamedTuple

import numpy as np

from senn_fast._kernels.numba.jit import helper


class LeastSquares(NamedTuple):
    """One problem of a ``Quadratic``. Group ``g`` has the columns ``starts[g]:starts[g + 1]``.

    Attributes:
        curvatures, axes: the eigenvalues and eigenvectors of each group's block of ``gram``, one
            for each of its columns.
    """

    gram: np.ndarray
    linear: np.ndarray
    constant: float
    starts: np.ndarray
    positive: bool
    curvatures: np.ndarray
    axes: np.ndarray


class Iterate(NamedTuple):
    """Coefficients, and the columns' correlations with their residuals: ``(tasks, columns)``."""

    coefs: np.ndarray
    correlations: np.ndarray


@helper
def dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@helper
def count_nonzero(values: np.ndarray) -> int:
    count = 0
    for i in range(len(values)):
        count += values[i] != 0
    return count


@helper
def subtract(values: np.ndarray, factor: float, row: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] -= factor * row[i]


@helper
def subtract_rows(values: np.ndarray, factors: np.ndarray, rows: np.ndarray) -> None:
    """Subtract ``factors @ rows``, four rows to a pass, skipping those whose factor is 0."""
    a = b = c = held = 0
    for d in range(len(rows)):
        if factors[d] == 0:
            continue
        if held < 3:
            a, b, c, held = d, a, b, held + 1
            continue
        fa, fb, fc, fd = factors[a], factors[b], factors[c], factors[d]
        ra, rb, rc, rd = rows[a], rows[b], rows[c], rows[d]
        for i in range(len(values)):
            values[i] -= fa * ra[i] + fb * rb[i] + fc * rc[i] + fd * rd[i]
        held = 0
    for _ in range(held):
        subtract(values, factors[a], rows[a])
        a, b = b, c


@helper
def correlate(problem: LeastSquares, at: Iterate) -> None:
    """Compute the correlations afresh, free of the rounding that updates gather."""
    n_tasks, n_columns = at.coefs.shape
    for task in range(n_tasks):
        for j in range(n_columns):
            at.correlations[task, j] = problem.linear[task, j]
    if n_tasks == 1 and 2 * count_nonzero(at.coefs[0]) > n_columns:
        _subtract_symmetric(at.correlations[0], at.coefs[0], problem.gram)
        return
    block = n_columns if n_tasks == 1 else 8  # rows of the Gram matrix that tasks share in cache
    for first in range(0, n_columns, block):
        rows = problem.gram[first : first + block]
        for task in range(n_tasks):
            subtract_rows(at.correlations[task], at.coefs[task, first : first + block], rows)


@helper
def _subtract_symmetric(values: np.ndarray, factors: np.ndarray, matrix: np.ndarray) -> None:
    """Subtract ``factors @ matrix``, reading little but its lower half, two rows to a pass."""
    n = len(values)
    for j in range(0, n - 1, 2):
        ra, rb, fa, fb, sum_a, sum_b = (
            matrix[j],
            matrix[j + 1],
            factors[j],
            factors[j + 1],
            0.0,
            0.0,
        )
        for i in range(j):
            values[i] -= fa * ra[i] + fb * rb[i]
            sum_a += ra[i] * factors[i]
            sum_b += rb[i] * factors[i]
        values[j] -= sum_a + fa * ra[j] + fb * rb[j]
        values[j + 1] -= sum_b + fa * rb[j] + fb * rb[j + 1]
    if n % 2:
        values[n - 1] -= dot(matrix[n - 1], factors)
        subtract(values[: n - 1], factors[n - 1], matrix[n - 1])


@helper
def objective_and_gap(problem: LeastSquares, at: Iterate, alpha: float) -> tuple[float, float]:
    """Return the objective less its constant, and what ``Quadratic.gaps`` returns."""
    explained = aligned = penalty = max_square = 0.0
    for task in range(len(at.coefs)):
        explained += dot(at.coefs[task], problem.linear[task])
        aligned += dot(at.coefs[task], at.correlations[task])
    for group in range(len(problem.starts) - 1):
        first, end = problem.starts[group], problem.starts[group + 1]
        length = square = 0.0
        for j in range(first, end):
            for task in range(len(at.coefs)):
                length += at.coefs[task, j] ** 2
                if not problem.positive or at.correlations[task, j] > 0:
                    square += at.correlations[task, j] ** 2
        penalty += np.sqrt((end - first) * length)
        if square > max_square * (end - first):
            max_square = square / (end - first)
    scale = min(1.0, alpha / np.sqrt(max_square))
    residual = max(problem.constant - explained - aligned, 0.0)
    gap = (1 - scale) ** 2 * residual / 2 + alpha * penalty - scale * aligned
    return alpha * penalty - (explained + aligned) / 2, max(gap, 0.0)
