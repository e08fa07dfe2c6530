"""Pools sorted scores. A few that join many wait beside them, so that an update costs little."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from senn_fast.conformal.calibrators.sorted_scores import SortedScores

_FEWEST_TO_WAIT_BESIDE = 2**15


def merged(parts: Sequence[SortedScores]) -> SortedScores:
    """Pool scores that have the same bins. The order of the parts does not change the result."""
    first, *others = parts
    if not others:
        return first
    if len({part.dtype for part in parts}) > 1 or not _are_few(sum(x.size for x in others), first):
        return _sorted_again(parts)
    few = merged(others)
    if first.weights is not None or first.size < _FEWEST_TO_WAIT_BESIDE:
        return _with_few(first, few)
    if not isinstance(first, GrownScores):
        return GrownScores(first, few)
    late = _with_few(first.late, few)
    return (
        GrownScores(first.early, late)
        if _are_few(late.size, first)
        else _with_few(first.early, late)
    )


def _are_few(count: int, beside: SortedScores) -> bool:
    """Each update copies those that wait, and now and then all. This keeps both costs low."""
    return count <= min(16 * math.isqrt(beside.size), beside.size // 16)


def _sorted_again(parts: Sequence[SortedScores]) -> SortedScores:
    offsets = np.sum([part.offsets for part in parts], axis=0)
    values = np.empty(offsets[-1], np.result_type(*{part.dtype for part in parts}))
    weights = None if parts[0].weights is None else np.empty(offsets[-1])
    pooled = SortedScores(values, offsets, weights)
    for bin_ in pooled.filled_bins():
        own = np.concatenate([part.bin(bin_) for part in parts], out=pooled.bin(bin_))
        if weights is not None:
            unsorted = np.concatenate([part.weights_in(bin_) for part in parts])
            pooled.weights_in(bin_)[:] = unsorted[np.lexsort((unsorted, own))]
        own.sort()
    return pooled


def _with_few(many: SortedScores, few: SortedScores) -> SortedScores:
    """Put each of a few scores in its place. Equal ones go by their weights."""
    places, starts, own_starts = (
        np.empty(few.size, np.int64),
        many.offsets.tolist(),
        few.offsets.tolist(),
    )
    for bin_ in few.filled_bins():
        start, own = starts[bin_], slice(own_starts[bin_], own_starts[bin_ + 1])
        places[own] = many.values[start : starts[bin_ + 1]].searchsorted(few.values[own])
    bins = np.arange(few.n_bins).repeat(few.sizes())
    places += many.offsets[bins]
    weights = None
    if many.weights is not None and few.weights is not None:
        for index, bin_ in enumerate(bins.tolist()):
            end = starts[bin_] + many.bin(bin_).searchsorted(few.values[index], "right")
            places[index] += many.weights[places[index] : end].searchsorted(few.weights[index])
        weights = np.insert(np.asarray(many.weights), places, few.weights)
    values = np.insert(np.asarray(many.values), places, few.values)
    return SortedScores(values, many.offsets + few.offsets, weights)


class GrownScores(SortedScores):
    """Two sorted parts. Thresholds read them as they are, and ``values`` merges them."""

    def __init__(self, early: SortedScores, late: SortedScores) -> None:
        self.early, self.late = early, late
        self.offsets, self.weights, self.alphas = early.offsets + late.offsets, None, {}

    @cached_property
    def values(self) -> np.ndarray:  # type: ignore[override]
        return _with_few(self.early, self.late).values

    @property
    def dtype(self) -> np.dtype:
        return self.early.dtype

    def pooled(self, codes: np.ndarray) -> SortedScores:
        return GrownScores(self.early.pooled(codes), self.late.pooled(codes))

    def runs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The late scores' places count on from the early ones'."""
        starts = np.append(self.early.offsets[:-1], self.early.size + self.late.offsets)
        return starts[:-1], starts[1:], np.arange(2 * self.n_bins) % self.n_bins

    def in_runs(self, places: np.ndarray) -> np.ndarray:
        values = self.early.values.take(places, mode="clip")
        is_late = places >= self.early.size
        values[is_late] = self.late.values[places[is_late] - self.early.size]
        return values

    def at_ranks(self, bins: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """Bisect for how many of each bin's lowest ``ranks`` scores are late ones."""
        if not self.late.size:
            return self.early.at_ranks(bins, ranks)
        early, late = self.early.values, self.late.values
        lasts, firsts = self.early.offsets[bins] + ranks - 1, self.late.offsets[bins]
        fewest = np.maximum(ranks - self.early.sizes()[bins], 0)
        most = np.minimum(ranks, self.late.sizes()[bins])
        for _ in range(int((most - fewest).max(initial=0)).bit_length()):
            count = (fewest + most) >> 1
            is_more = late.take(firsts + count, mode="clip") < early.take(
                lasts - count, mode="clip"
            )
            fewest = np.where(is_more, np.minimum(count + 1, most), fewest)
            most = np.where(is_more, most, count)
        of_early = np.where(fewest < ranks, early.take(lasts - fewest, mode="clip"), -np.inf)
        of_late = np.where(fewest > 0, late.take(firsts + fewest - 1, mode="clip"), -np.inf)
        return np.maximum(of_early, of_late)
