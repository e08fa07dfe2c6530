"""Pure functions from evidence to a selection. All comparisons with ``fdr`` are exact."""

import math
from fractions import Fraction

import numpy as np

from senn_fast._core import options
from senn_fast._core.arrays import Array, real_array
from senn_fast._core.quantile import as_fraction
from senn_fast.knockoffs._evidence import Evidence

_MAX_AUTO_COPIES = 10


def knockoff_threshold(W: Array, fdr: float, n_copies: int = 1) -> float:
    """Return the least ``t > 0`` with ``(1 + #{W <= -t}) / (n_copies * #{W >= t}) <= fdr``.

    Selecting ``W >= t`` then controls the false discovery rate at ``fdr``, which is read as
    the decimal that it was typed as. The result is ``inf`` when nothing can be selected.

    Args:
        W: ``(p,)``. Each is the largest importance among a column and its knockoffs less the
            second largest, and is negative when the largest is a knockoff's.
        fdr: between 0 and 1.
        n_copies: the number of knockoffs of each column.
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


def decide(evidence: Evidence, fdr: Fraction, output: int = 0) -> tuple[np.ndarray, float]:
    """Return a statistic for each column, and the threshold at or above which it is selected.

    One draw gives W and the knockoff+ threshold. Several give mean e-values and e-BH's threshold.
    """
    w, n_copies = evidence.w_statistics(output), evidence.importances.shape[1] - 1
    if len(w) == 1:
        return w[0, evidence.groups], threshold(w[0], fdr, n_copies)
    e_values = mean_e_values(w, fdr / 2, n_copies)
    return e_values.astype(np.float64)[evidence.groups], ebh_threshold(e_values, fdr)


def threshold(w: np.ndarray, fdr: Fraction, n_copies: int, *, early_stop: bool = False) -> float:
    """Return the knockoff+ threshold. ``early_stop`` also stops once too few W are above ``t``."""
    ordered, candidates = np.sort(w), np.unique(np.abs(w[w != 0]))
    positives = len(ordered) - ordered.searchsorted(candidates)
    negatives = ordered.searchsorted(-candidates, side="right")
    allowed = positives.astype(object) * (n_copies * fdr.numerator) // fdr.denominator
    stops = (1 + negatives <= allowed) | (early_stop & (allowed < 1))
    return float(candidates[stops.argmax()]) if stops.any() else math.inf


def mean_e_values(w: np.ndarray, level: Fraction, n_copies: int) -> np.ndarray:
    """Return the mean over draws of the knockoff e-values (Ren and Barber 2024), as fractions."""
    n_draws, p = w.shape
    e_values = np.full(p, Fraction(0))
    for draw in w:
        t = threshold(draw, level, n_copies, early_stop=True)
        e_values[draw >= t] += Fraction(p * n_copies, (1 + int((draw <= -t).sum())) * n_draws)
    return e_values


def ebh_threshold(e_values: np.ndarray, fdr: Fraction) -> float:
    """Return the least e-value that the e-BH procedure selects, or ``inf``."""
    ranked = enumerate(sorted(e_values.tolist(), reverse=True), 1)
    return float(min((e for k, e in ranked if e * k * fdr >= len(e_values)), default=math.inf))


def min_discoveries(fdr: Fraction, n_copies: int) -> int:
    return math.ceil(1 / (n_copies * fdr))


def auto_n_copies(n_groups: int, fdr: Fraction, n_draws: int) -> int:
    """Return the copies that let a tenth of the groups, or two, be selected."""
    level = fdr if n_draws == 1 else fdr / 2
    return min(math.ceil(1 / (level * Fraction(max(20, n_groups), 10))), _MAX_AUTO_COPIES)
