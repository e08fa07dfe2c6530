"""Calibration scores, sorted so that any ``alpha`` can be looked up later."""

import copy
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from senn_fast._core.columns import Names
from senn_fast.conformal.calibrators.binned_scores import BinnedScores
from senn_fast.conformal.calibrators.level import Level

_DECIMALS = 12
"""Weighted p-values are rounded to this, so that equal weights tie where counts do."""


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
        offsets = scores.offsets()
        if weights is None:
            return cls(scores.sorted(offsets), offsets)
        values = scores.values + 0  # as in ``sorted``
        order = np.lexsort((weights, values, scores.bins))
        return cls(values[order], offsets, weights[order])

    def emptied(self) -> "SortedScores":
        weights = None if self.weights is None else self.weights[:0]
        return SortedScores(np.empty(0, self.dtype), np.zeros_like(self.offsets), weights)

    def with_alphas(self, alphas: Mapping[int, float]) -> Self:
        other = copy.copy(self)
        other.alphas = alphas
        return other

    def binned(self) -> BinnedScores:
        """Return them one by one. Their rows are not known, and their bins stand in."""
        bins = np.arange(self.n_bins).repeat(self.sizes())
        return BinnedScores(np.asarray(self.values), bins, bins, self.n_bins)

    def pooled(self, codes: np.ndarray) -> "SortedScores":
        """Return them with each bin ``b`` put into ``codes[b]``."""
        if (key := codes.tobytes()) not in self._by_codes:
            binned = self.binned()
            binned = binned.with_bins(codes[binned.bins], codes.max() + 1)
            self._by_codes[key] = SortedScores.of(binned, self.weights)
        return self._by_codes[key]

    @functools.cached_property
    def _by_codes(self) -> dict[bytes, "SortedScores"]:
        return {}

    def pools(self) -> tuple["SortedScores", np.ndarray | None]:
        """Return the bins that thresholds come from, and each bin's place there if that differs."""
        return self, None

    @property
    def n_bins(self) -> int:
        return len(self.offsets) - 1

    @property
    def size(self) -> int:
        return int(self.offsets[-1])

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    def runs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return where each sorted run starts and stops, and its bin."""
        return self.offsets[:-1], self.offsets[1:], np.arange(self.n_bins)

    def in_runs(self, places: np.ndarray) -> np.ndarray:
        """Return the scores at some places of ``runs``."""
        return self.values[places]

    def at_ranks(self, bins: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """Return a score of each of some bins, by its rank there from 1."""
        return self.values[self.offsets[bins] + ranks - 1]

    def bin(self, bin_: int) -> np.ndarray:
        return self.values[self.offsets[bin_] : self.offsets[bin_ + 1]]

    def sizes(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    def n_infinite(self) -> int:
        return sum(
            len(own) - int(own.searchsorted(own.dtype.type(np.inf)))
            for own in map(self.bin, self.filled_bins())
        )

    def filled_bins(self) -> list[int]:
        return self.sizes().nonzero()[0].tolist()

    def level_of(self, bin_: int, level: Level) -> Level:
        return level._replace(alpha=self.alphas[bin_]) if bin_ in self.alphas else level

    def thresholds(self, level: Level) -> np.ndarray:
        """Return each bin's conformal quantile, which is ``inf`` if it has too few scores."""
        thresholds, ranks = np.full(self.n_bins, np.inf, self.dtype), self._ranks(level)
        (bins,) = (ranks <= self.sizes()).nonzero()
        thresholds[bins] = self.at_ranks(bins, ranks[bins])
        return thresholds

    def _ranks(self, level: Level) -> np.ndarray:
        sizes = self.sizes().tolist()
        by_size = {size: level.rank(size) for size in set(sizes)}
        ranks = np.array([by_size[size] for size in sizes])
        for bin_ in self.alphas:
            ranks[bin_] = self.level_of(bin_, level).rank(sizes[bin_])
        return ranks

    def rare_bins(self, level: Level, plural: str, names: Names, effect: str) -> str:
        """Say which bins have too few scores; nothing if none has."""
        sizes, rare = (
            self.sizes().tolist(),
            np.flatnonzero(self._ranks(level) > self.sizes()).tolist(),
        )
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

    def weights_in(self, bin_: int) -> np.ndarray:
        assert self.weights is not None
        return self.weights[self.offsets[bin_] : self.offsets[bin_ + 1]]

    @functools.cached_property
    def _tails(self) -> list[np.ndarray]:
        """For each bin, the weight of its 0, 1, 2, ... largest scores."""
        return [np.append(0, self.weights_in(b)[::-1].cumsum()) for b in range(self.n_bins)]
