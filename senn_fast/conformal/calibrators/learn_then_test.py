"""The lowest threshold on confidence whose error rate passes a test (Angelopoulos et al. 2021).

A row is accepted if its confidence is above the threshold. Given how many rows a fixed threshold
accepts, the number of wrong ones is binomial, which gives an exact test. Every float is a
threshold, and they are tested from high to low in one fixed sequence. It has a few starts that
share the level. A sequence that reaches the next start passes its share on (Wiens 2003).

A bound on the share of a label's rows that are accepted as another can only fail below some
threshold. So the highest that any such label needs keeps them all, and they take half of the risk.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.calibrators.sorted_scores import SortedScores

RIGHT, WRONG, PILOT, FIRST_LABEL = range(4)
"""The bins of confidences. Pilot rows place the starts, which must not depend on tested rows.

Each label of ``max_miss`` has one more bin, with all of its rows. A right one stands there as -inf.
"""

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


def lowest_threshold(scores: SortedScores, level: Level, max_miss: Mapping[Any, float]) -> float:
    """Return the lowest threshold that passes, or ``inf`` if none does."""
    level = _shared(level, max_miss)
    return _lowest_from(max(_floors(scores, level, max_miss), default=-math.inf), scores, level)


def _shared(level: Level, max_miss: Mapping[Any, float]) -> Level:
    return level._replace(confidence=1 - level.risk / 2) if max_miss else level


def _floors(scores: SortedScores, level: Level, max_miss: Mapping[Any, float]) -> list[float]:
    """Return the lowest threshold that each label of ``max_miss`` allows."""
    if not max_miss:
        return []
    alphas = dict(enumerate(max_miss.values(), FIRST_LABEL))
    return scores.with_alphas(alphas).thresholds(level)[FIRST_LABEL:].tolist()


def _lowest_from(floor: float, scores: SortedScores, level: Level) -> float:
    from scipy.special import bdtr

    curve = RiskCoverageCurve.of(scores)
    if not curve.n_accepted[-1]:
        return math.inf
    p_values = bdtr(curve.n_wrong, curve.n_accepted, level.alpha)
    starts = curve.place_of(_starts(scores, level.fewest_rows))
    lowest, share = math.inf, 0.0
    for start, end in zip(starts, [*starts[1:], len(p_values)], strict=True):
        share += level.risk / len(starts)
        # The thresholds just above the next start have its counts, so they are tested too.
        passes = p_values[start : end + 1] <= share
        n_passed = len(passes) if passes.all() else int(passes.argmin())
        passed = curve.thresholds[start : start + n_passed]
        lowest = float(passed[passed >= floor].min(initial=lowest))
        if n_passed < len(passes):
            share = 0.0
    return lowest


def summary(scores: SortedScores, level: Level, max_miss: Mapping[Any, float]) -> str:
    """Say how many of the calibration rows are accepted, or why none is."""
    curve, threshold = RiskCoverageCurve.of(scores), lowest_threshold(scores, level, max_miss)
    n_tested, shared = curve.n_accepted[-1], _shared(level, max_miss)
    goal = f"max_error={level.alpha} at confidence={level.confidence}"
    if max_miss:
        goal = f"max_miss={max_miss} and {goal}"
    if threshold < math.inf:
        place = curve.place_of(threshold)
        n_accepted, n_wrong = curve.n_accepted[place], curve.n_wrong[place]
        return (
            f"{n_accepted / n_tested:.1%} of {n_tested} calibration rows are accepted, and "
            f"{n_wrong / n_accepted:.1%} of those are wrong. That passes the test of {goal}"
        )
    if max_miss and _lowest_from(-math.inf, scores, shared) < math.inf:
        return f"no row is accepted: {_why_missed(scores, shared, max_miss)}"
    if n_tested < (fewest := shared.fewest_rows):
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


def _why_missed(scores: SortedScores, level: Level, max_miss: Mapping[Any, float]) -> str:
    place = int(np.argmax(_floors(scores, level, max_miss)))
    label, share = list(max_miss.items())[place]
    n_rows, fewest = len(scores.bin(FIRST_LABEL + place)), level._replace(alpha=share).fewest_rows
    if n_rows < fewest:
        return (
            f"max_miss={share} needs at least {fewest} calibration rows of {label!r}, and there "
            f"are {n_rows}"
        )
    return (
        f"the head is sure of another label in too many rows of {label!r} for max_miss={share}. "
        "Raise that, or calibrate on more rows"
    )


def _starts(scores: SortedScores, fewest: int) -> np.ndarray:
    """Return thresholds that accept from twice the fewest rows up to a third of all."""
    pilots = np.append(scores.bin(PILOT)[::-1], -np.inf)
    n_tested = len(scores.bin(RIGHT)) + len(scores.bin(WRONG))
    first, last = 2 * fewest, max(2 * fewest, n_tested / 3)
    n_starts = min(_MOST_STARTS, 1 + int(math.log2(last / first)))
    shares = np.geomspace(last, first, n_starts)[::-1] / n_tested
    # A start lies just below its pilot, so that it accepts all rows that tie with that.
    places = np.minimum(shares * len(pilots), len(pilots) - 1).astype(int)
    return np.nextafter(pilots[places], -np.inf)
