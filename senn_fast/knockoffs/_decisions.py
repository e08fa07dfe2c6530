"""Pure functions from evidence to a selection. All comparisons with ``fdr`` are exact."""

import math
from fractions import Fraction

import numpy as np

from senn_fast._core import options
from senn_fast._core.arrays import Array, real_array
from senn_fast._core.quantile import as_fraction
from senn_fast.knockoffs._evidence import Evidence

_MAX_AUTO_COPIES = 11
_MANY = 1.6
"""Halves are compared if this many times the fewest that they can select seem to matter."""


def knockoff_threshold(W: Array, fdr: float, n_copies: int = 1) -> float:
    """Return the least ``t > 0`` with ``(1 + #{W <= -t}) / (n_copies * #{W >= t}) <= fdr``.

    Selecting ``W >= t`` then controls the false discovery rate at ``fdr``, which is read as
    the decimal that it was typed as. The result is ``inf`` when nothing can be selected.

    Args:
        W: ``(p,)``. Each is the largest importance among a column and its knockoffs less the
            mean of the others, and is negative when the largest is a knockoff's.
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
    n_compared = copies_compared(evidence, fdr, output)
    w = evidence.w_statistics(output)
    if (by_halves := n_compared < evidence.n_copies).any():
        w[by_halves] = evidence.w_statistics(output, by_halves=True)[by_halves]
    if len(w) == 1:
        return w[0, evidence.groups], threshold(w[0], fdr, int(n_compared[0]))
    e_values = mean_e_values(w, fdr / 2, n_compared.tolist())
    return e_values.astype(np.float64)[evidence.groups], ebh_threshold(e_values, fdr)


def copies_compared(evidence: Evidence, fdr: Fraction, output: int = 0) -> np.ndarray:
    """Return, for each draw, how many knockoffs each original is compared with.

    Beating all of them lets the fewest concepts be selected, but weak effects often come second.
    So where many concepts seem to matter, the copies are compared by halves. That choice does not
    look at which copies are the originals, and so keeps the guarantee.
    """
    n_draws, n_copies = len(evidence.importances), evidence.n_copies
    if evidence.tie_breaks is None:
        return np.full(n_draws, n_copies)
    needed = min_discoveries(fdr if n_draws == 1 else fdr / 2, n_copies // 2)
    return np.where(evidence.effective_number(output) >= _MANY * needed, n_copies // 2, n_copies)


def has_halves(n_copies: int) -> bool:
    return n_copies > 1 and n_copies % 2 == 1


def threshold(
    w: np.ndarray, fdr: Fraction, n_copies: int, *, offset: int = 1, early_stop: bool = False
) -> float:
    """Return the knockoff+ threshold. ``early_stop`` also stops once no W is below ``-t``."""
    ordered, candidates = np.sort(w), np.unique(np.abs(w[w != 0]))
    positives = len(ordered) - ordered.searchsorted(candidates)
    negatives = ordered.searchsorted(-candidates, side="right")
    allowed = positives.astype(object) * (n_copies * fdr.numerator) // fdr.denominator
    stops = (offset + negatives <= allowed) | (early_stop & (negatives == 0))
    return float(candidates[stops.argmax()]) if stops.any() else math.inf


def mean_e_values(w: np.ndarray, level: Fraction, n_compared: list[int]) -> np.ndarray:
    """Return the mean over draws of the knockoff e-values (Ren and Barber 2024), as fractions."""
    n_draws, p = w.shape
    e_values = np.full(p, Fraction(0))
    for draw, n_copies in zip(w, n_compared, strict=True):
        t = threshold(draw, level, n_copies, early_stop=True)
        e_values[draw >= t] += Fraction(p * n_copies, (1 + int((draw <= -t).sum())) * n_draws)
    return e_values


def ebh_threshold(e_values: np.ndarray, fdr: Fraction) -> float:
    """Return the least e-value that the e-BH procedure selects, or ``inf``."""
    ranked = enumerate(sorted(e_values.tolist(), reverse=True), 1)
    return float(min((e for k, e in ranked if e * k * fdr >= len(e_values)), default=math.inf))


def min_discoveries(fdr: Fraction, n_copies: int) -> int:
    return math.ceil(1 / (n_copies * fdr))


def auto_n_copies(n_groups: int, fdr: Fraction, affordable: int) -> int:
    """Return the copies that let two groups be selected, as far as they are ``affordable``.

    That is an odd number, which with the original makes two halves. However large the data, there
    are enough to let a tenth of the groups be selected.
    """
    for_two, for_a_tenth = (math.ceil(10 / (fdr * k)) for k in (20, max(20, n_groups)))
    return min(max(min(for_two | 1, (affordable - 1) | 1), for_a_tenth), _MAX_AUTO_COPIES)


def bh_threshold(pvalues: np.ndarray, fdr: Fraction) -> float:
    """Return the largest p-value that Benjamini and Hochberg's procedure selects, or ``-inf``."""
    ranked = enumerate(np.sort(pvalues[pvalues <= 2 * float(fdr)]).tolist(), 1)
    return max((p for k, p in ranked if Fraction(p) * len(pvalues) <= k * fdr), default=-math.inf)
