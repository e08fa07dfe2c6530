"""Gathers the scores of many batches, so that each bin and each group is sorted seldom."""

import threading

from senn_fast._inputs.groups_and_weights import GroupsAndWeights
from senn_fast.conformal.calibrators.base import Calibrator
from senn_fast.conformal.calibrators.binned_scores import BinnedScores, ScoreTable

_MOST_LISTED = 2**19
"""Scores that are listed with their rows and bins take five times the room of sorted ones."""


class GatheredScores:
    """Takes the batches that cover some rows, in any order and on any thread."""

    def __init__(self, like: Calibrator, strata: GroupsAndWeights) -> None:
        self._empty, self._strata, self._lock = like.emptied(), strata, threading.Lock()
        self._early: dict[int, tuple[int, BinnedScores | None]] = {}
        self._run: dict[int, BinnedScores] = {}
        self._n_rows = self._n_listed = 0
        self._parts: list[Calibrator] = []

    def add(self, scores: BinnedScores | None, rows: slice) -> None:
        """``None`` stands for a batch that has no scores."""
        with self._lock:
            self._early[rows.start] = rows.stop, scores
            while (first := self._n_rows) in self._early:
                self._n_rows, scores = self._early.pop(first)
                if scores is not None:
                    self._extend_run(first, scores)

    def _extend_run(self, first: int, scores: BinnedScores) -> None:
        self._run[first] = scores
        if self._strata.has_groups or not isinstance(scores, ScoreTable):
            self._n_listed += len(scores.values)
        if self._n_listed >= _MOST_LISTED:
            self._end_run()

    def _end_run(self) -> None:
        first = next(iter(self._run))
        scores = BinnedScores.joined(list(self._run.values()), [x - first for x in self._run])
        self._run, self._n_listed = {}, 0
        self._parts.append(self._empty.of_batch(scores, self._strata, slice(first, self._n_rows)))

    def result(self) -> Calibrator:
        """Return a calibrator with these scores alone."""
        if self._run:
            self._end_run()
        return self._empty.merged(self._parts)
