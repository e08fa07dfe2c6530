"""Block coordinate descent, with Anderson extrapolation (Bertrand and Massias 2021)."""

import numpy as np

from senn_fast._kernels.numba.jit import helper
from senn_fast._kernels.numba.least_squares import (
    Iterate,
    LeastSquares,
    objective_and_gap,
    subtract,
    subtract_rows,
)

HISTORY = 6
"""The number of iterates that one extrapolation combines."""

_HALVINGS = 10


@helper
def sweep_columns(problem: LeastSquares, at: Iterate, alpha: float, zeros_only: bool) -> None:
    """Minimise over each column in turn, for one task and groups of one."""
    coefs, correlations = at.coefs[0], at.correlations[0]
    for j in range(len(coefs)):
        if zeros_only and coefs[j] != 0:
            continue
        partial = correlations[j] + problem.gram[j, j] * coefs[j]
        excess = (partial if problem.positive else abs(partial)) - alpha
        new = np.copysign(excess, partial) / problem.gram[j, j] if excess > 0 else 0.0
        if new != coefs[j]:
            subtract(correlations, new - coefs[j], problem.gram[j])
            coefs[j] = new


@helper
def sweep_groups(problem: LeastSquares, at: Iterate, alpha: float, scratch: np.ndarray) -> None:
    """Minimise over each group in turn, exactly: along its axes the quadratic is diagonal.

    ``scratch`` is ``(2, tasks + 1, largest group)``.
    """
    n_tasks = len(at.coefs)
    partials, changes, squares = scratch[0], scratch[1], scratch[0, n_tasks]
    for group in range(len(problem.starts) - 1):
        first, end = problem.starts[group], problem.starts[group + 1]
        size, curvatures, axes = end - first, problem.curvatures[first:end], problem.axes[first:end]
        for axis in range(size):
            squares[axis] = 0.0
            for task in range(n_tasks):
                partial = 0.0
                for j in range(size):
                    own = curvatures[axis] * at.coefs[task, first + j]
                    partial += axes[axis, j] * (at.correlations[task, first + j] + own)
                partials[task, axis] = partial
                squares[axis] += partial * partial
        threshold = alpha * np.sqrt(size)
        length = _group_length(squares, curvatures, threshold)
        for axis in range(size):
            squares[axis] = length / (curvatures[axis] * length + threshold)
        for task in range(n_tasks):
            for j in range(size):
                new = 0.0
                for axis in range(size):
                    new += axes[axis, j] * partials[task, axis] * squares[axis]
                changes[task, j] = new - at.coefs[task, first + j]
                at.coefs[task, first + j] = new
            subtract_rows(at.correlations[task], changes[task], problem.gram[first:end])


@helper
def _group_length(squares: np.ndarray, curvatures: np.ndarray, threshold: float) -> float:
    """Return the ``h >= 0`` for which ``sum(squares / (curvatures * h + threshold)**2)`` is 1.

    The sum to the power -1/2 is concave in ``h``, so Newton's method rises to it from 0.
    """
    length = 0.0
    for _ in range(50):
        total = slope = 0.0
        for axis in range(len(curvatures)):
            inverse = 1 / (curvatures[axis] * length + threshold)
            total += squares[axis] * inverse**2
            slope += squares[axis] * inverse**3 * curvatures[axis]
        if total <= 1 + 1e-14 or slope == 0:
            break
        length += total * (np.sqrt(total) - 1) / slope
    return length


@helper
def store_iterate(at: Iterate, slot: np.ndarray) -> None:
    _copy(at.coefs, slot[0])
    _copy(at.correlations, slot[1])


@helper
def extrapolate(
    problem: LeastSquares, at: Iterate, alpha: float, history: np.ndarray, system: np.ndarray
) -> None:
    """Move towards the mix of the last iterates whose steps best cancel, as far as that helps.

    Among near-copies the mix lies well past the point where one of them reaches 0.

    ``history`` is ``(HISTORY + 1, 2, tasks, columns)``, and its last is ``extrapolate_path``'s.
    ``system`` is ``(HISTORY - 1, HISTORY)`` of scratch.
    """
    _solve_for_mix(history, system)
    for part in range(2):
        for task in range(len(at.coefs)):
            row = history[0, part, task]
            row[:] = 0.0
            for i in range(1, HISTORY):
                subtract(row, -system[i - 1, -1], history[i, part, task])
    mix = Iterate(history[0, 0], history[0, 1])
    for _ in range(_HALVINGS):
        if _move_if_better(problem, at, alpha, mix):
            return
        for task in range(len(at.coefs)):
            for j in range(len(problem.gram)):
                mix.coefs[task, j] = (mix.coefs[task, j] + at.coefs[task, j]) / 2
                mix.correlations[task, j] = (
                    mix.correlations[task, j] + at.correlations[task, j]
                ) / 2


@helper
def extrapolate_path(
    problem: LeastSquares, at: Iterate, alpha: float, ratio: float, history: np.ndarray
) -> None:
    """Go ``ratio`` of the path's last step further, if that is an improvement.

    ``history[-1]`` holds the solution before ``at``, and then holds ``at``.
    """
    ahead, behind = history[0], history[-1]
    store_iterate(at, ahead)
    for part in range(2):
        for task in range(len(at.coefs)):
            for j in range(len(problem.gram)):
                now = ahead[part, task, j]
                ahead[part, task, j] += ratio * (now - behind[part, task, j])
                behind[part, task, j] = now
    _move_if_better(problem, at, alpha, Iterate(ahead[0], ahead[1]))


@helper
def _move_if_better(problem: LeastSquares, at: Iterate, alpha: float, other: Iterate) -> bool:
    if problem.positive:
        for j in range(len(problem.gram)):
            if other.coefs[0, j] < 0:
                return False
    better = objective_and_gap(problem, other, alpha)[0] < objective_and_gap(problem, at, alpha)[0]
    if better:
        _copy(other.coefs, at.coefs)
        _copy(other.correlations, at.correlations)
    return better


@helper
def _solve_for_mix(history: np.ndarray, system: np.ndarray) -> None:
    """Leave in the last column the weights, of sum 1, that give the shortest mix of the steps."""
    n = HISTORY - 1
    for a in range(n):
        for b in range(a + 1):
            total = 0.0
            for task in range(history.shape[2]):
                for j in range(history.shape[3]):
                    step = history[a + 1, 0, task, j] - history[a, 0, task, j]
                    total += step * (history[b + 1, 0, task, j] - history[b, 0, task, j])
            system[a, b] = system[b, a] = total
        system[a, a] *= 1 + 1e-10
        system[a, n] = 1.0
    for a in range(n):  # Gauss-Jordan; if it breaks down, NaN fails the test for an improvement
        for b in range(n):
            if b != a:
                subtract(system[b], system[b, a] / system[a, a], system[a])
    total = 0.0
    for a in range(n):
        total += system[a, n] / system[a, a]
    for a in range(n):
        system[a, n] /= system[a, a] * total


@helper
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for task in range(source.shape[0]):
        for j in range(source.shape[1]):
            target[task, j] = source[task, j]
