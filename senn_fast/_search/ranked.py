"""Scores with patience, from as few searches as can decide them.

A label's score is the larger of its radius and its *floor*: the largest, over the windows of
``patience`` labels before it, of the least radius in the window. One label within some level shows
that none of its windows has a floor above that level, so most labels need no search at all.
"""

import math

import numpy as np

from senn_fast._core.devices import Values, to_device_of, to_numpy
from senn_fast._core.ordering import ascending
from senn_fast._search.base import LabelPairs, Search, StopRadius, pairs_of
from senn_fast._search.patience import floors_of
from senn_fast._search.prepared import PreparedHead
from senn_fast._search.region import Region


class RankedRows:
    """Some rows of a region. Its tables are on the host, in the order of each row's logits.

    Args:
        logits: those of ``rows``, for the distinct labels.
    """

    def __init__(
        self, head: PreparedHead, search: Search, region: Region, logits: Values, rows: np.ndarray
    ) -> None:
        assert search.patience
        self._head, self._search, self._region, self._rows = head, search, region, rows
        self._patience, logits = search.patience, to_numpy(logits)
        self._labels = ascending(-logits)
        self._ranks = np.arange(logits.shape[1])
        n_first = np.count_nonzero(logits == self._ranked(logits, slice(1)), axis=1)
        self._is_first = self._ranks < n_first[:, None]
        self._radii, self._is_searched = np.zeros_like(logits), self._is_first.copy()

    def scores_of(self, labels: np.ndarray, radii: np.ndarray) -> np.ndarray:
        """Return the score of one label in each row, given its radius."""
        ranks = (self._labels == labels[:, None]).argmax(axis=1)
        # The last window is the likeliest to set the floor, and a higher level spares searches.
        is_earlier = self._ranks < ranks[:, None]
        is_last = is_earlier & (self._ranks >= ranks[:, None] - self._patience)
        self._find(is_last, radii[:, None], math.inf)
        radii = np.maximum(radii, self._radii.min(axis=1, where=is_last, initial=math.inf))
        floors = self._floors_above(np.where(is_earlier, radii[:, None], math.inf), math.inf)
        return np.maximum(radii, floors[np.arange(len(ranks)), ranks])

    def scores_up_to(self, limits: np.ndarray | None) -> np.ndarray:
        """Return every label's score, or ``inf`` where that is above the row's ``(N, 1)`` limit.

        Without limits, each row's is its second lowest score.
        """
        is_open = self._ranks <= self._patience
        if limits is None:
            self._find(self._ranks == 1, 0.0, math.inf)
            self._find(is_open, 0.0, self._radii[:, 1:2])
            limits = self._radii[:, 1 : self._patience + 1].min(axis=1, keepdims=True)
        while True:
            is_hit = self._is_searched & (self._radii <= limits)
            last_hits = len(self._ranks) - 1 - is_hit[:, ::-1].argmax(axis=1)
            is_open = self._ranks <= last_hits[:, None] + self._patience
            if not self._find(is_open, 0.0, limits):
                break
        used = slice(last_hits.max() + 1)
        radii = np.where(is_hit[:, used], self._radii[:, used], math.inf)
        scores = np.full_like(self._radii, math.inf)
        with_floors = np.maximum(radii, floors_of(radii, self._patience))
        np.put_along_axis(scores, self._labels[:, used], with_floors, 1)
        return scores

    def within(self, thresholds: np.ndarray) -> np.ndarray:
        """Mark the labels that score at most their own thresholds, which broadcast to them."""
        limits = self._ranked(thresholds, slice(None))
        is_free = (limits == math.inf) | (self._is_first & (limits >= 0))
        limits = np.where(is_free, -1, limits)
        highest = limits.max(axis=1, keepdims=True)
        is_open = self._below_sampled_floors(limits, highest)
        is_hit = is_open & self._is_searched & (self._radii <= limits)
        rows, ranks = pairs_of(is_open & ~self._is_searched)
        own = limits[rows, ranks]
        is_hit[rows, ranks] = self._run(rows, ranks, StopRadius(own, own)) <= own
        if is_hit[:, self._patience + 1 :].any():
            lowest = np.where(is_hit, limits, math.inf)
            lowest[:, : self._patience + 1] = math.inf  # those have no floor
            levels = np.full_like(lowest, math.inf)
            levels[:, :-1] = np.minimum.accumulate(lowest[:, :0:-1], axis=1)[:, ::-1]
            is_hit &= self._floors_above(levels, highest) <= limits
        sets = np.empty_like(is_hit)
        np.put_along_axis(sets, self._labels, is_hit | is_free, 1)
        return sets

    def _below_sampled_floors(self, limits: np.ndarray, highest: np.ndarray) -> np.ndarray:
        """Search windows ever further apart, and mark the labels whose limits none rules out."""
        is_open, first = limits >= 0, 1
        while (end := first + self._patience) < len(self._ranks):
            is_worth_it = np.count_nonzero(is_open[:, end:], axis=1) > 2 * self._patience
            if not is_worth_it.any():
                break
            self._find(
                is_worth_it[:, None] & (first <= self._ranks) & (self._ranks < end), 0.0, highest
            )
            is_open[:, end:] &= limits[:, end:] >= self._radii[:, first:end].min(axis=1)[:, None]
            first = 2 * end
        return is_open

    def _floors_above(self, levels: np.ndarray, beyond: float | np.ndarray) -> np.ndarray:
        """Return each label's floor, or something within the levels before it if the floor is.

        Every window has one label whose rank is a multiple of its length. Only where that lies
        above its level are its neighbours searched. A level of ``inf`` needs no search.
        """
        is_needed, is_probe = levels < math.inf, self._ranks % self._patience == 0
        self._find(is_needed & is_probe, levels, beyond)
        has_missed = is_probe & (self._radii > levels)
        is_beside = np.zeros_like(has_missed)
        for distance in range(1, self._patience):
            is_beside[:, distance:] |= has_missed[:, :-distance]
            is_beside[:, :-distance] |= has_missed[:, distance:]
        self._find(is_needed & is_beside, levels, beyond)
        return floors_of(self._radii, self._patience)

    def _find(
        self, wanted: np.ndarray, within: float | np.ndarray, beyond: float | np.ndarray
    ) -> int:
        """Search those of the wanted labels that have not been, and return their number."""
        rows, ranks = pairs_of(wanted & ~self._is_searched)
        limits = (
            x if isinstance(x, float) else np.broadcast_to(x, self._radii.shape)[rows, ranks]
            for x in (within, beyond)
        )
        self._radii[rows, ranks] = self._run(rows, ranks, StopRadius(*limits))
        self._is_searched[rows, ranks] = True
        return len(rows)

    def _run(self, rows: np.ndarray, ranks: np.ndarray, stop_radius: StopRadius) -> np.ndarray:
        if not len(rows):
            return np.empty(0, self._radii.dtype)
        like = self._region.activations
        pairs = (to_device_of(x, like) for x in (self._rows[rows], self._labels[rows, ranks]))
        limits = (x if isinstance(x, float) else to_device_of(x, like) for x in stop_radius)
        found = self._search.run(self._head, self._region, LabelPairs(*pairs), StopRadius(*limits))
        return to_numpy(found)

    def _ranked(self, by_label: np.ndarray, ranks: slice) -> np.ndarray:
        if len(by_label) == 1:
            return by_label[0].take(self._labels[:, ranks])
        return np.take_along_axis(by_label, self._labels[:, ranks], 1)
