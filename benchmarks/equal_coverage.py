"""Checks that a ratio of times compares equal work: sets that cover as well, and are as small.

Within one radius the greedy search finds fewer labels than the baseline does. Calibration gives it
a larger radius, so each search is calibrated on the same rows, and their sets are compared.
"""

import math

from benchmarks.baseline import adaptive_scores, adaptive_search

_MOST_GROWTH = 1.05
_ROWS_FOR_SIZES = 1000
"""A row's whole set takes the baseline a search for each label."""


class CalibratedBaseline:
    """The 60-step search's radii, on ``other_heads.Rows`` that calibrate and that test."""

    def __init__(self, head, calibration, test):
        self._calibration, self._test = (
            adaptive_scores(head, rows.activations, rows.labels, rows.context)
            for rows in (calibration, test)
        )
        few = test.at(slice(_ROWS_FOR_SIZES))
        self._radii = adaptive_search(head, few.activations, few.context, rows_per_batch=64)
        self._labels = test.labels

    def compare(self, report, sets, alpha):
        """Our coverage may fall short by three standard errors of the paired difference."""
        n_calibration, n_test = len(self._calibration), len(self._test)
        threshold = self._calibration.kthvalue(math.ceil((n_calibration + 1) * (1 - alpha))).values
        ours, theirs = sets.gather(1, self._labels[:, None])[:, 0], self._test <= threshold
        variance = (ours != theirs).float().mean() * (1 / n_calibration + 1 / n_test)
        coverage = theirs.float().mean()
        report("the baseline's coverage", coverage)
        report("coverage", ours.float().mean(), at_least=coverage - 3 * variance.sqrt())
        growth = sets[:_ROWS_FOR_SIZES].sum() / (self._radii <= threshold).sum()
        report("mean size over the baseline's", growth, at_most=_MOST_GROWTH)
