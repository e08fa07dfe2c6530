"""Calibration scores, sorted so that any ``alpha`` can be looked up later."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from senn_fast._core.columns import Names
from senn_fast.conformal.calibrators.level import Level

_DECIMALS = 12
"""Weighted p-values are rounded to this, so that equal weights tie where counts do."""


class BinnedScores(NamedTuple):
    """Scores as a rule finds them: each with its row in the batch, and its bin."""

    values: np.ndarray
    rows: np.ndarray
    bins: np.ndarray
    n_bins: int

    @classmethod
    def one_per_row(cls, values: np.ndarray) -> "BinnedScores":
        return cls(values, np.arange(len(values)), np.zeros(len(values), np.int64), 1)

    def at(self, places: slice | np.ndarray) -> "BinnedScores":
        return BinnedScores(self.values[places], self.rows[places], self.bins[places], self.n_bins)


@dataclass(eq=False)
class SortedScores:
    """Scores in numbered bins: bin ``b`` is ``values[offsets[b] : offsets[b + 1]]``, sorted.

    A bin is whatever has a threshold of its own, such as a concept or a class.

    Attributes:
        alphas: those of the bins that have one of their own.
    """

    values: np.ndarray
    offsets: np.ndarray
    weights: np.ndarray | None = None
    alphas: Mapping[int, float] = field(default_factory=dict, kw_only=True)

    @classmethod
    def of(cls, scores: BinnedScores, weights: np.ndarray | None) -> "SortedScores":
        _, _, bins, n_bins = scores
        values = scores.values + 0  # -0.0 becomes 0.0, which leaves one sorted order
        sizes = np.bincount(bins, minlength=n_bins)
        offsets = np.append(0, sizes.cumsum())
        if weights is not None:
            order = np.lexsort((weights, values, bins))
            return cls(values[order], offsets, weights[order])
        if sizes.max() == len(values):
            return cls(np.sort(values), offsets)
        order = values.argsort()
        by_bin = bins[order].astype(np.min_scalar_type(n_bins)).argsort(stable=True)  # by radix
        return cls(values[order[by_bin]], offsets)

    @classmethod
    def merge(cls, parts: Sequence["SortedScores"]) -> "SortedScores":
        """Pool scores that have the same bins. The order of the parts does not matter."""
        offsets = np.sum([part.offsets for part in parts], axis=0)
        values = np.empty(offsets[-1], np.result_type(*{part.values.dtype for part in parts}))
        weights = None if parts[0].weights is None else np.empty(offsets[-1])
        merged = cls(values, offsets, weights)
        for bin_ in merged.filled_bins():
            own = np.concatenate([part.bin(bin_) for part in parts], out=merged.bin(bin_))
            if weights is not None:
                unsorted = np.concatenate([part._weights_in(bin_) for part in parts])
                merged._weights_in(bin_)[:] = unsorted[np.lexsort((unsorted, own))]
            own.sort()
        return merged

    def emptied(self) -> "SortedScores":
        weights = None if self.weights is None else self.weights[:0]
        return SortedScores(self.values[:0], np.zeros_like(self.offsets), weights)

    def pools(self) -> tuple["SortedScores", np.ndarray | None]:
        """Return the bins that thresholds come from, and each bin's place there if that differs."""
        return self, None

    @property
    def n_bins(self) -> int:
        return len(self.offsets) - 1

    def bin(self, bin_: int) -> np.ndarray:
        return self.values[self.offsets[bin_] : self.offsets[bin_ + 1]]

    def sizes(self) -> np.ndarray:
        return np.diff(self.offsets)

    def n_infinite(self) -> int:
        return sum(
            len(own) - int(own.searchsorted(own.dtype.type(np.inf)))
            for own in map(self.bin, self.filled_bins())
        )

    def filled_bins(self) -> list[int]:
        return np.flatnonzero(self.sizes()).tolist()

    def level_of(self, bin_: int, level: Level) -> Level:
        return level._replace(alpha=self.alphas[bin_]) if bin_ in self.alphas else level

    def thresholds(self, level: Level) -> np.ndarray:
        """Return each bin's conformal quantile, which is ``inf`` if it has too few scores."""
        thresholds = np.full(self.n_bins, np.inf, self.values.dtype)
        for bin_ in self.filled_bins():
            values = self.bin(bin_)
            if (place := self.level_of(bin_, level).rank(len(values))) <= len(values):
                thresholds[bin_] = values[place - 1]
        return thresholds

    def rare_bins(self, level: Level, plural: str, names: Names, effect: str) -> str:
        """Say which bins have too few scores; nothing if none has."""
        sizes = self.sizes().tolist()
        rare = [b for b, size in enumerate(sizes) if self.level_of(b, level).rank(size) > size]
        if not rare:
            return ""
        listed = ", ".join(names[b] if names else str(b) for b in rare[:5])
        if len(rare) > 5:
            listed += ", ..."
        return (
            f"{len(rare)} rare {plural} ({listed}) {effect}: "
            f"{self.level_of(rare[0], level).too_few_rows(sizes[rare[0]])} with the first of them"
        )

    def weighted_thresholds(self, alpha: float, weights: np.ndarray) -> np.ndarray:
        """Return ``(rows, bins)`` thresholds for new rows of these weights.

        Each is the least score above which lies, with the new row, at most ``alpha`` of all
        weight (Tibshirani et al. 2019).
        """
        thresholds = np.full((len(weights), self.n_bins), np.inf, self.values.dtype)
        for bin_ in self.filled_bins():
            tails, values = self._tails[bin_], self.bin(bin_)
            share = self.alphas.get(bin_, alpha) + 0.5 * 10.0**-_DECIMALS
            allowed = share * (tails[-1] + weights) - weights
            n_above = np.searchsorted(tails[:-1], allowed, "right") - 1
            if tails[-1] > 0:
                thresholds[:, bin_] = np.where(n_above < 0, np.inf, values[~n_above])
        return thresholds

    def with_confidence(
        self, p_values: np.ndarray, bins: np.ndarray, confidence: float
    ) -> np.ndarray:
        """Return the least ``alpha`` that leaves each score out at a confidence, given p-values."""
        from scipy.special import betaincinv

        pooled, codes = self.pools()
        sizes = pooled.sizes()[bins if codes is None else codes[bins]]
        n_above = np.rint(p_values * (sizes + 1)) - 1
        least = betaincinv(n_above + 1, np.maximum(sizes - n_above, 1), confidence)
        return np.where(n_above < sizes, least, 1.0)

    def p_values(
        self, scores: np.ndarray, bins: np.ndarray, weights: np.ndarray | None
    ) -> np.ndarray:
        """Return the share of its bin, itself included, that is at least as large as each score.

        ``scores`` and ``bins`` are ``(rows, columns)``, and ``weights`` has one for each row.
        """
        if self.n_bins == 1:
            return self._p_values(0, scores, None if weights is None else weights[:, None])
        result, order = np.empty(scores.shape), np.argsort(bins, axis=None, kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(bins.flat[order])) + 1):
            own = None if weights is None else weights[places // scores.shape[1]]
            result.flat[places] = self._p_values(bins.flat[places[0]], scores.flat[places], own)
        return result

    def _p_values(self, bin_: int, scores: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        values = self.bin(bin_)
        n_above = len(values) - np.searchsorted(values, scores)
        if weights is None:
            return (n_above + 1) / (len(values) + 1)
        tails = self._tails[bin_]
        if not tails[-1]:
            return np.ones(scores.shape)
        return ((tails[n_above] + weights) / (tails[-1] + weights)).round(_DECIMALS)

    def _weights_in(self, bin_: int) -> np.ndarray:
        assert self.weights is not None
        return self.weights[self.offsets[bin_] : self.offsets[bin_ + 1]]

    @functools.cached_property
    def _tails(self) -> list[np.ndarray]:
        """For each bin, the weight of its 0, 1, 2, ... largest scores."""
        return [np.append(0, self._weights_in(b)[::-1].cumsum()) for b in range(self.n_bins)]
