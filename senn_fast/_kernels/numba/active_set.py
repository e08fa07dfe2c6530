"""The lasso's exact minimum over its non-zero columns, from a Cholesky factor kept up to date.

The factor is of the Gram block plus a tiny ridge. Where columns are dependent, the step is then a
long one along their null space, which ends when a coefficient reaches 0 and its column leaves.
"""

from typing import NamedTuple

import numpy as np

from senn_fast._kernels.numba.jit import helper
from senn_fast._kernels.numba.least_squares import Iterate, dot

FIRST_RIDGE = 1e-13
"""Relative to the diagonal. It grows if rounding has left the Gram matrix indefinite."""

N_RHS = 16
"""The number of right-hand sides that share one pass over the factor."""


class Factor(NamedTuple):
    """``upper' upper`` is the Gram block of the first ``size`` of ``members``, in that order.

    ``sides`` is ``(N_RHS, columns)`` of scratch.
    """

    upper: np.ndarray
    members: np.ndarray
    is_member: np.ndarray
    sides: np.ndarray


@helper
def solve_active_set(
    gram: np.ndarray, at: Iterate, alpha: float, factor: Factor, size: int, ridge: float
) -> tuple[int, float]:
    """Minimise over the non-zero coefficients, none changing sign. Return the size and ridge.

    The correlations are left out of date.
    """
    coefs, members = at.coefs[0], factor.members
    for place in range(size - 1, -1, -1):
        if coefs[members[place]] == 0:
            size = _remove(factor, size, place)
    wanted = size
    for j in range(len(coefs)):
        if coefs[j] != 0 and not factor.is_member[j]:
            members[wanted], factor.is_member[j] = j, True
            wanted += 1
    # The first side is the negative gradient on the members, solved with the new columns.
    while True:
        end = min(size + N_RHS - 1, wanted)
        for place in range(end):
            j = members[place]
            factor.sides[0, place] = at.correlations[0, j] - np.copysign(alpha, coefs[j])
        if not _extend(gram, factor, size, end, ridge):
            for j in range(len(coefs)):
                factor.is_member[j] = False
            return 0, 100 * ridge
        size = end
        if size == wanted:
            return _step(coefs, factor, size), ridge


@helper
def _step(coefs: np.ndarray, factor: Factor, size: int) -> int:
    """Go towards the minimum, and on from wherever a coefficient reaches 0 and leaves."""
    half_solved, step, members = factor.sides[0], factor.sides[1], factor.members
    while True:
        for row in range(size - 1, -1, -1):
            known = dot(factor.upper[row, row + 1 : size], step[row + 1 : size])
            step[row] = (half_solved[row] - known) / factor.upper[row, row]
        share, blocking = 1.0, -1
        for place in range(size):
            coef = coefs[members[place]]
            if coef * (coef + share * step[place]) <= 0:
                share, blocking = -coef / step[place] if coef else 0.0, place
        for place in range(size):
            coefs[members[place]] += share * step[place]
            half_solved[place] *= 1 - share
        if blocking < 0:
            return size
        coefs[members[blocking]] = 0.0
        size = _remove(factor, size, blocking)


@helper
def _extend(gram: np.ndarray, factor: Factor, size: int, end: int, ridge: float) -> bool:
    """Factor the members from ``size`` to ``end``, and solve ``upper' x = sides[0]`` in place."""
    upper, members, sides = factor.upper, factor.members, factor.sides[: 1 + end - size]
    for new in range(size, end):
        for place in range(size):
            sides[1 + new - size, place] = gram[members[new], members[place]]
    _solve_lower(upper, sides, size)
    for new in range(size, end):
        column, j = sides[1 + new - size], members[new]
        for place in range(size, new):
            known = dot(sides[1 + place - size, :place], column)
            column[place] = (gram[j, members[place]] - known) / upper[place, place]
        pivot = (1 + ridge) * gram[j, j] - dot(column[:new], column)
        if not pivot > ridge * gram[j, j] / 2:
            return False
        upper[new, new] = np.sqrt(pivot)
        sides[0, new] = (sides[0, new] - dot(column[:new], sides[0])) / upper[new, new]
    for place in range(end):
        for new in range(max(size, place + 1), end):
            upper[place, new] = sides[1 + new - size, place]
    return True


@helper
def _solve_lower(upper: np.ndarray, sides: np.ndarray, n: int) -> None:
    """Solve ``upper' x = side`` in place for each side, four rows of the factor to a pass."""
    for first in range(0, n, 4):
        end = min(first + 4, n)
        for index in range(len(sides)):
            side = sides[index]
            for row in range(first, end):
                side[row] /= upper[row, row]
                for i in range(row + 1, end):
                    side[i] -= side[row] * upper[row, i]
            if end < n:
                fa, fb, fc, fd = side[first], side[first + 1], side[first + 2], side[first + 3]
                ra, rb = upper[first, end:n], upper[first + 1, end:n]
                rc, rd = upper[first + 2, end:n], upper[first + 3, end:n]
                rest = side[end:n]
                for i in range(len(rest)):
                    rest[i] -= fa * ra[i] + fb * rb[i] + fc * rc[i] + fd * rd[i]


@helper
def _remove(factor: Factor, size: int, place: int) -> int:
    """Close the gap in each row, and restore the triangle by Givens rotations.

    The first side turns with the rows, and so stays solved.
    """
    upper, side, size = factor.upper, factor.sides[0], size - 1
    factor.is_member[factor.members[place]] = False
    for row in range(size + 1):
        tail = upper[row, max(place, row - 1) : size + 1]
        for i in range(len(tail) - 1):
            tail[i] = tail[i + 1]
        if row > place:
            factor.members[row - 1] = factor.members[row]
            above, below = upper[row - 1, row - 1 : size], upper[row, row - 1 : size]
            length = np.hypot(above[0], below[0])
            cos, sin = above[0] / length, below[0] / length
            _rotate(above, below, cos, sin)
            _rotate(side[row - 1 : row], side[row : row + 1], cos, sin)
    return size


@helper
def _rotate(a: np.ndarray, b: np.ndarray, cos: float, sin: float) -> None:
    for i in range(len(a)):
        a[i], b[i] = cos * a[i] + sin * b[i], cos * b[i] - sin * a[i]
