"""From importances to a selection. All comparisons with ``fdr`` are exact."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from senn_fast._core import options
from senn_fast._core.arrays import Array, real_array
from senn_fast._core.quantile import as_fraction

_MAX_AUTO_COPIES = 10


def knockoff_threshold(W: Array, fdr: float, n_copies: int = 1) -> float:
    """Return the least ``t > 0`` with ``(1 + #{W <= -t}) / (n_copies * #{W >= t}) <= fdr``.

    Selecting ``W >= t`` then holds the false discovery rate at ``fdr``, which is read as the
    decimal that it was typed as. The result is ``inf`` when nothing can be selected.

    Args:
        W: ``(p,)``. Each is the lead of the most important of a column and its copies over the
            runner-up, and is negative when that leader is a copy.
        fdr: between 0 and 1.
        n_copies: the number of copies that each column competed with.
    """
    level = as_fraction(options.false_discovery_rate(fdr))
    n_copies = options.count(n_copies, "n_copies")
    statistics = real_array(W, "W").astype(np.float64)
    if statistics.ndim != 1:
        raise ValueError(f"W must have shape (columns,), got {statistics.shape}")
    if not np.isfinite(statistics).all():
        column = np.isfinite(statistics).argmin()
        raise ValueError(f"W has {statistics[column]} for column {column}; it must be finite")
    return threshold(statistics, level, n_copies)


def leads(importances: np.ndarray) -> np.ndarray:
    """Return W from ``(1 + copies, groups)`` importances, of which the first are the originals'."""
    runner_up, best = np.sort(importances, axis=0)[-2:]
    return np.where(importances[0] == best, best - runner_up, runner_up - best)


def threshold(
    statistics: np.ndarray, fdr: Fraction, n_copies: int, *, early: bool = False
) -> float:
    """With ``early``, also stop at the first ``t`` that leaves too few wins to meet ``fdr``."""
    ordered, candidates = np.sort(statistics), np.unique(np.abs(statistics[statistics != 0]))
    wins = len(ordered) - ordered.searchsorted(candidates)
    losses = ordered.searchsorted(-candidates, side="right")
    allowed = wins.astype(object) * (n_copies * fdr.numerator) // fdr.denominator
    stops = (1 + losses <= allowed) | (early & (allowed < 1))
    return float(candidates[stops.argmax()]) if stops.any() else math.inf


def pooled(draws: Sequence[np.ndarray], fdr: Fraction, n_copies: int) -> tuple[np.ndarray, float]:
    """Return the draws' mean e-values, and e-BH's threshold for them (Ren and Barber 2024)."""
    p = len(draws[0])
    e_values = np.full(p, Fraction(0))
    for statistics in draws:
        cut = threshold(statistics, fdr / 2, n_copies, early=True)
        losses = int((statistics <= -cut).sum())
        e_values[statistics >= cut] += Fraction(p * n_copies, (1 + losses) * len(draws))
    ranked: list[Fraction] = sorted(e_values.tolist(), reverse=True)
    passing = [e_value for rank, e_value in enumerate(ranked, 1) if e_value * rank * fdr >= p]
    return e_values.astype(np.float64), float(min(passing, default=math.inf))


def fewest_selectable(fdr: Fraction, n_copies: int) -> int:
    return math.ceil(1 / (n_copies * fdr))


def auto_copies(n_groups: int, fdr: Fraction, n_draws: int) -> int:
    """Return the copies that let a tenth of the groups, or two, be selected."""
    level = fdr if n_draws == 1 else fdr / 2
    return min(math.ceil(1 / (level * Fraction(max(20, n_groups), 10))), _MAX_AUTO_COPIES)
