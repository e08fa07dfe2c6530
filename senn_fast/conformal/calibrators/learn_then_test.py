"""The lowest threshold on confidence whose error rate passes a test (Angelopoulos et al. 2021).

A row is accepted if its confidence is above the threshold. Given how many rows a fixed threshold
accepts, the number of wrong ones is binomial, which gives an exact test. Every float is a
threshold, and they are tested from high to low in one fixed sequence. It has a few starts that
share the level. A sequence that reaches the next start passes its share on (Wiens 2003).
"""

import math
from typing import NamedTuple

import numpy as np

from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.calibrators.sorted_scores import SortedScores

RIGHT, WRONG, PILOT = range(3)
"""The bins of confidences. Pilot rows place the starts, which must not depend on tested rows."""

_MOST_STARTS = 4


class RiskCoverageCurve(NamedTuple):
    """Thresholds from high to low, and how many tested rows, and wrong ones, each accepts.

    The counts hold from each threshold up to just below the one before it.
    """

    thresholds: np.ndarray
    n_accepted: np.ndarray
    n_wrong: np.ndarray

    @classmethod
    def of(cls, scores: SortedScores) -> "RiskCoverageCurve":
        right, wrong = scores.bin(RIGHT), scores.bin(WRONG)
        thresholds = np.unique(np.concatenate([[-np.inf], right, wrong]))[::-1]
        n_right, n_wrong = (len(x) - x.searchsorted(thresholds, "right") for x in (right, wrong))
        return cls(thresholds, n_right + n_wrong, n_wrong)

    def place_of(self, thresholds: np.ndarray | float) -> np.ndarray:
        """Return where the counts of any thresholds stand."""
        return np.asarray((-self.thresholds).searchsorted(-thresholds))


def pilot_rows(n_rows: int) -> np.ndarray:
    """Return a fiftieth of the rows; of few rows, up to a tenth."""
    n_pilots = max(n_rows // 50, min(n_rows // 10, 30))
    return np.random.default_rng(0).choice(n_rows, n_pilots, replace=False)


def fewest_accepted(level: Level) -> int:
    """Return how many rows a threshold must accept to pass, if none of them is wrong."""
    return math.ceil(math.log(level.risk) / math.log1p(-level.alpha))


def lowest_threshold(scores: SortedScores, level: Level) -> float:
    """Return the lowest threshold that passes, or ``inf`` if none does."""
    from scipy.special import bdtr

    curve = RiskCoverageCurve.of(scores)
    if not curve.n_accepted[-1]:
        return math.inf
    p_values = bdtr(curve.n_wrong, curve.n_accepted, level.alpha)
    starts = curve.place_of(_starts(scores, fewest_accepted(level)))
    lowest, share = math.inf, 0.0
    for start, end in zip(starts, [*starts[1:], len(p_values)], strict=True):
        share += level.risk / len(starts)
        # The thresholds just above the next start have its counts, so they are tested too.
        passes = p_values[start : end + 1] <= share
        n_passed = len(passes) if passes.all() else int(passes.argmin())
        if n_passed:
            lowest = float(curve.thresholds[start + n_passed - 1])
        if n_passed < len(passes):
            share = 0.0
    return lowest


def summary(scores: SortedScores, level: Level) -> str:
    """Say how many of the calibration rows are accepted, or why none is."""
    curve, threshold = RiskCoverageCurve.of(scores), lowest_threshold(scores, level)
    n_tested = curve.n_accepted[-1]
    goal = f"max_error={level.alpha} at confidence={level.confidence}"
    if threshold < math.inf:
        place = curve.place_of(threshold)
        n_accepted, n_wrong = curve.n_accepted[place], curve.n_wrong[place]
        return (
            f"{n_accepted / n_tested:.1%} of {n_tested} calibration rows are accepted, and "
            f"{n_wrong / n_accepted:.1%} of those are wrong. That passes the test of {goal}"
        )
    if n_tested < (fewest := fewest_accepted(level)):
        return (
            f"no row is accepted: {goal} needs at least {fewest} accepted rows with no error, "
            f"and there are {n_tested} to test. Calibrate on more rows, or raise max_error"
        )
    place = np.asarray(curve.n_accepted[:-1].searchsorted(2 * fewest))
    return (
        f"no row is accepted: no threshold passes the test of {goal}. Of the "
        f"{curve.n_accepted[place]} most confident calibration rows, {curve.n_wrong[place]} "
        "are wrong. Raise max_error, calibrate on more rows, or try another score"
    )


def _starts(scores: SortedScores, fewest: int) -> np.ndarray:
    """Return thresholds that accept from twice the fewest rows up to a third of all."""
    pilots = np.append(scores.bin(PILOT)[::-1], -np.inf)
    n_tested = len(scores.values) - len(scores.bin(PILOT))
    first, last = 2 * fewest, max(2 * fewest, n_tested / 3)
    n_starts = min(_MOST_STARTS, 1 + int(math.log2(last / first)))
    shares = np.geomspace(last, first, n_starts)[::-1] / n_tested
    # A start lies just below its pilot, so that it accepts all rows that tie with that.
    places = np.minimum(shares * len(pilots), len(pilots) - 1).astype(int)
    return np.nextafter(pilots[places], -np.inf)
