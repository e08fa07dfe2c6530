"""A dual simplex for the smallest change that puts one label of a linear head first.

The variables are each concept's rise and fall, between 0 and a cap, and a slack for each rival.
No change at all is optimal while no rival counts, so rivals are added one at a time, worst first,
and dual pivots restore each: few rivals ever enter, and each takes one or two pivots.

The tableau is condensed, with a column for each non-basic variable and a row for each basic one:
``basic[i] = values[i] + sum_k table[i, k] * nonbasic[k]``. Non-basic variables are always 0; one
that reaches its cap is *flipped* into its distance from the cap.
"""

from typing import NamedTuple

import numpy as np

from senn_fast._kernels.numba.jit import helper, scalar
from senn_fast._kernels.problem import Columns

SOLVED, INFEASIBLE, STALLED = range(3)

_CANCELLED = 1e-10
"""A sum that is this small beside its terms is 0. No tolerance is absolute."""


class Tableau(NamedTuple):
    """Working arrays. Variable ``j < C`` raises concept j, ``C + j`` lowers it; slacks follow."""

    table: np.ndarray
    values: np.ndarray
    prices: np.ndarray  # reduced costs, by column
    basic: np.ndarray  # the variable of each row
    nonbasic: np.ndarray  # and of each column
    direction: np.ndarray  # by variable: the sign with which it adds to its concept's delta
    cap: np.ndarray  # by variable
    anchor: np.ndarray  # each concept's delta while all variables are 0
    delta: np.ndarray  # the solution
    gains: np.ndarray  # what it adds to the logits
    entered: np.ndarray  # the labels that need no more checking
    ratios: np.ndarray


def new_tableau(n_labels: int, n_concepts: int) -> Tableau:
    n_columns, n_variables = 2 * n_concepts, 2 * n_concepts + n_labels
    return Tableau(
        table=np.empty((n_labels, n_columns)),
        values=np.empty(n_labels),
        prices=np.empty(n_columns),
        basic=np.empty(n_labels, np.int64),
        nonbasic=np.empty(n_columns, np.int64),
        direction=np.empty(n_variables),
        cap=np.empty(n_variables),
        anchor=np.empty(n_concepts),
        delta=np.empty(n_concepts),
        gains=np.empty(n_labels),
        entered=np.empty(n_labels, bool),
        ratios=np.empty(n_columns),
    )


@helper
def reset(t: Tableau, cost: np.ndarray, down: np.ndarray, up: np.ndarray) -> None:
    """Start from no change. ``down`` and ``up`` are in units of cost."""
    n = len(cost)
    for k in range(2 * n):
        t.nonbasic[k] = k
    for j in range(n):
        t.direction[j], t.direction[n + j] = 1.0, -1.0
    for j in range(n):
        t.cap[j], t.cap[n + j] = up[j] / np.float64(cost[j]), -down[j] / np.float64(cost[j])
    for j in range(n):
        t.prices[j] = t.prices[n + j] = cost[j]
    for j in range(n):
        t.anchor[j] = 0.0


@helper
def minimise(
    t: Tableau,
    weight: np.ndarray,
    columns: Columns,
    logits: np.ndarray,
    label: int,
    min_margin: float,
) -> int:
    """Leave in ``t.delta`` the cheapest change after which ``label`` has ``min_margin``."""
    for m in range(len(logits)):
        t.entered[m] = m == label
    n_rows = 0
    for _ in range(100 * (len(t.prices) + len(logits))):
        row = _worst_row(t, n_rows)
        if row < 0:
            rival, shortfall = _worst_rival(t, n_rows, columns, logits, label, min_margin)
            if rival < 0:
                return SOLVED
            _add_rival(t, n_rows, weight[label], weight[rival], shortfall)
            t.entered[rival] = True
            row, n_rows = n_rows, n_rows + 1
        column = _entering_column(t, n_rows, row)
        if column < 0:
            return INFEASIBLE
        _pivot(t, n_rows, row, column)
    return STALLED


@helper
def add_column(totals: np.ndarray, columns: Columns, j: int, factor: float) -> None:
    first, last = columns.starts[j], columns.starts[j + 1]
    if last - first == len(totals):
        values = columns.values[first:last]
        for m in range(len(totals)):
            totals[m] += values[m] * factor
    else:
        for k in range(first, last):
            totals[columns.labels[k]] += columns.values[k] * factor


@scalar
def _add(a: float, b: float) -> float:
    return 0.0 if abs(a + b) <= _CANCELLED * abs(a) else a + b


@helper
def _worst_row(t: Tableau, n_rows: int) -> int:
    """Return the row furthest outside its limits, flipped to lie below 0; or -1."""
    worst, excess = -1, 0.0
    for i in range(n_rows):
        outside = max(-t.values[i], _add(t.values[i], -t.cap[t.basic[i]]))
        if outside > excess:
            worst, excess = i, outside
    if worst >= 0 and t.values[worst] > 0:
        _flip(t, t.basic[worst])
        t.values[worst] = -excess
        for k in range(len(t.prices)):
            t.table[worst, k] = -t.table[worst, k]
    return worst


@helper
def _flip(t: Tableau, variable: int) -> None:
    t.anchor[variable % len(t.anchor)] += t.direction[variable] * t.cap[variable]
    t.direction[variable] = -t.direction[variable]


@helper
def _worst_rival(
    t: Tableau, n_rows: int, columns: Columns, logits: np.ndarray, label: int, min_margin: float
) -> tuple[int, float]:
    """Set ``t.delta``; return the rival that is furthest ahead there and by how much, or -1."""
    n = len(t.delta)
    for j in range(n):
        t.delta[j] = t.anchor[j]
    for i in range(n_rows):
        if t.basic[i] < 2 * n:
            t.delta[t.basic[i] % n] += t.direction[t.basic[i]] * t.values[i]
    for m in range(len(logits)):
        t.gains[m] = 0.0
    for j in range(n if n_rows else 0):
        if t.delta[j] != 0:
            add_column(t.gains, columns, j, t.delta[j])
    worst, shortfall = -1, 0.0
    for m in range(len(logits)):
        gap = _add(logits[m], -logits[label]) + min_margin
        behind = _add(gap, _add(t.gains[m], -t.gains[label]))
        if behind > shortfall and not t.entered[m]:
            worst, shortfall = m, behind
    return worst, shortfall


@helper
def _add_rival(t: Tableau, row: int, own: np.ndarray, other: np.ndarray, shortfall: float) -> None:
    """Add the row of the rival's slack, in terms of the non-basic variables."""
    n, entries = len(own), t.table[row]
    for k in range(2 * n):
        variable = t.nonbasic[k]
        j = variable if variable < n else variable - n
        entries[k] = t.direction[variable] * (own[j] - other[j]) if j < n else 0.0
    for i in range(row):
        if t.basic[i] < 2 * n:
            factor = t.direction[t.basic[i]] * (own[t.basic[i] % n] - other[t.basic[i] % n])
            for k in range(2 * n):
                entries[k] = _add(entries[k], factor * t.table[i, k])
    t.values[row], t.basic[row], t.cap[2 * n + row] = -shortfall, 2 * n + row, np.inf


@helper
def _entering_column(t: Tableau, n_rows: int, row: int) -> int:
    """Return the cheapest column that can lift the row to 0, or -1.

    Cheaper columns that reach their cap first are flipped on the way, which spares their pivots.
    """
    entries, ratios = t.table[row], t.ratios
    for k in range(len(ratios)):
        ratios[k] = abs(t.prices[k] / entries[k]) if entries[k] > 0 else np.inf
    for _ in range(len(ratios)):
        column = _argmin(ratios)
        if column < 0:
            break
        cap = t.cap[t.nonbasic[column]]
        if entries[column] * cap >= -t.values[row] * (1 - _CANCELLED):
            return column
        _flip(t, t.nonbasic[column])
        t.prices[column], ratios[column] = -t.prices[column], np.inf
        for i in range(n_rows):
            t.values[i] = _add(t.values[i], t.table[i, column] * cap)
            t.table[i, column] = -t.table[i, column]
    return -1


@helper
def _argmin(ratios: np.ndarray) -> int:
    """Return the first of the smallest finite ratios, or -1. They order as their bits."""
    least = infinite = np.float64(np.inf).view(np.int64)
    for k in range(len(ratios)):
        least = min(least, np.float64(ratios[k]).view(np.int64))
    for k in range(len(ratios) if least < infinite else 0):
        if np.float64(ratios[k]).view(np.int64) == least:
            return k
    return -1


@helper
def _pivot(t: Tableau, n_rows: int, row: int, column: int) -> None:
    """Swap the row's variable with the column's."""
    entries, scale = t.table[row], 1 / t.table[row, column]
    for k in range(len(entries)):
        entries[k] *= -scale
    entries[column], t.values[row] = scale, -t.values[row] * scale
    for i in range(n_rows):
        if i != row:
            t.values[i] = _add(t.values[i], t.table[i, column] * t.values[row])
            _substitute(t.table[i], entries, column)
    _substitute(t.prices, entries, column)
    t.basic[row], t.nonbasic[column] = t.nonbasic[column], t.basic[row]


@helper
def _substitute(target: np.ndarray, entries: np.ndarray, column: int) -> None:
    factor, target[column] = target[column], 0.0
    for k in range(len(target)):
        target[k] = _add(target[k], factor * entries[k])
