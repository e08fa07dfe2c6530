"""The threshold of conformal risk control, where each score stands for a share of a row's loss."""

import math

import numpy as np

from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.calibrators.sorted_scores import SortedScores

_PIECES, _MOST_CUT_FINELY = 512, 2**20
"""More scores may be a mapped file's, where each one that is read keeps megabytes in memory."""


def least_threshold(
    scores: SortedScores, losses: np.ndarray, whole: int, level: Level
) -> np.ndarray:
    """Return, as ``(1,)``, the least score above which lies a loss that the level allows.

    It reads few of the scores. Each round cuts the sorted runs into pieces, whose first and last
    scores bound the threshold, and keeps the pieces that reach between those bounds.

    Args:
        losses: for each bin, the loss that a score there stands for, or 0 to leave the bin out.
            They are Python's integers, if their sum may be too large for NumPy's.
        whole: what a row's losses add up to. All are whole numbers, so the threshold is exact.
    """
    starts, stops, bins = scores.runs()
    (kept,) = ((stops > starts) & (losses[bins] > 0)).nonzero()
    starts, sizes, losses = starts[kept], (stops - starts)[kept], losses[bins[kept]]
    n_rows = int((losses * sizes).sum()) // whole
    allowed = math.floor(
        whole * level.allowed_loss(n_rows, is_binary=bool((losses == whole).all()))
    )
    if allowed < 0 or not len(kept):
        return np.array([np.inf], scores.dtype)
    varies = np.ones(len(kept), bool)
    while True:
        is_fine = sizes[varies].sum() <= _MOST_CUT_FINELY
        n_cuts = max(3, _PIECES // np.count_nonzero(varies)) if is_fine else 3
        n_pieces = np.minimum(sizes, 1 + varies * n_cuts)
        owners, starts, sizes = _cut(starts, sizes, n_pieces)
        losses = losses[owners]
        lows, highs, sums = (
            scores.in_runs(starts),
            scores.in_runs(starts + sizes - 1),
            losses * sizes,
        )
        least, most = _quantile(lows, sums, allowed), _quantile(highs, sums, allowed)
        if least == most:
            return np.array([least])
        allowed -= sums[lows > most].sum()
        (kept,) = ((lows <= most) & (highs >= least)).nonzero()
        starts, sizes, losses, varies = (
            starts[kept],
            sizes[kept],
            losses[kept],
            (lows < highs)[kept],
        )


def _cut(starts: np.ndarray, sizes: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, ...]:
    """Cut each run into so many pieces. Return each piece's run, its start and its size."""
    owners = np.arange(len(counts)).repeat(counts)
    numbers = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
    sizes, counts = sizes[owners], counts[owners]
    firsts = sizes * numbers // counts
    return owners, starts[owners] + firsts, sizes * (numbers + 1) // counts - firsts


def _quantile(values: np.ndarray, losses: np.ndarray, allowed: int) -> np.generic:
    order = values.argsort()[::-1]
    return values[order[losses[order[:-1]].cumsum().searchsorted(allowed, "right")]]
