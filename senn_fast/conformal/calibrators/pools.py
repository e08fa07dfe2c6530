"""Labels that share a threshold: groups that users give, and clusters (Ding et al. 2023).

A label with an ``alpha`` of its own leaves its pool, and has a threshold to itself.

Scores are kept by label, and pooled when they are read. So calibrations still merge exactly.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from senn_fast._core import categories, options
from senn_fast._core.columns import Names, PerColumn, check_columns, entry_names
from senn_fast.conformal.calibrators.base import QuantileRule
from senn_fast.conformal.calibrators.binned_scores import BinnedScores
from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.calibrators.sorted_scores import SortedScores

ClassConditional: TypeAlias = bool | str | tuple[Any, ...]
"""``False``, ``True``, ``"clustered"``, or each label's group."""

CLUSTERED = "clustered"


def as_class_conditional(value: Any) -> ClassConditional:
    if isinstance(value, str):
        if value != CLUSTERED:
            raise ValueError(
                f"class_conditional must be True or False, {CLUSTERED!r}, or a list of each "
                f"label's group; got {value!r}"
            )
        return value
    if isinstance(value, dict | set):
        raise TypeError("class_conditional must list each label's group, in the head's order")
    if not np.ndim(value):
        return options.flag(value, "class_conditional")
    if isinstance(value, PerColumn):
        return value
    return PerColumn.of(
        categories.labels(value, "class_conditional", len(value), "label").tolist(), value
    )


def check_label_groups(value: ClassConditional, n_labels: int, names: Names) -> None:
    if isinstance(value, tuple):
        if len(value) != n_labels:
            raise ValueError(
                f"class_conditional has the groups of {len(value)} labels, but there are {n_labels}"
            )
        expected = names or tuple(map(str, range(n_labels)))
        check_columns(entry_names(value), expected, "class_conditional", "the labels")


def pooling(
    rule: QuantileRule, value: ClassConditional, alphas: Mapping[int, float], seed: int
) -> QuantileRule:
    """Return what a calibrator needs to give a label rule these thresholds."""
    return rule if isinstance(value, bool) and not alphas else _Pooling(rule, value, alphas, seed)


@dataclass(frozen=True)
class _Pooling:
    rule: QuantileRule
    groups: ClassConditional
    alphas: Mapping[int, float]
    seed: int

    def _sorted(self, scores: BinnedScores, weights: np.ndarray | None) -> SortedScores:
        return self.rule._sorted(scores, weights)

    def _thresholds(self, scores: SortedScores, level: Level) -> np.ndarray:
        return self.rule._thresholds(scores, level)

    def _ranked(self, scores: SortedScores) -> list[tuple[int, int]]:
        pooled, codes = scores.pools()
        firsts = np.unique(np.asarray(codes), return_index=True)[1]
        return list(zip(firsts.tolist(), pooled.sizes().tolist(), strict=True))

    def _watched(self, scores: SortedScores) -> np.ndarray:
        return self.rule._watched(scores)

    def _why_infinite(self, scores: SortedScores, level: Level, names: Names) -> str:
        return self.rule._why_infinite(scores, level, names)

    def _pooled(self, scores: SortedScores) -> SortedScores:
        kept: np.ndarray | None = None
        if isinstance(self.groups, bool):
            codes = np.arange(scores.n_bins) if self.groups else np.zeros(scores.n_bins, np.int64)
        elif isinstance(self.groups, str):
            codes, kept = _clusters(binned := scores.binned(), self.seed)
        else:
            codes = categories.group_codes(self.groups, scores.n_bins)
        apart = np.zeros(scores.n_bins, bool)
        if named := list(self.alphas):
            apart[named] = True
            codes = np.where(apart, -1 - np.arange(scores.n_bins), codes)
            codes = np.unique(codes, return_inverse=True)[1]
        if kept is None:
            pooled = scores.pooled(codes)
        else:
            places = np.flatnonzero(kept | apart[binned.bins])
            binned = binned.at(places)
            weights = None if scores.weights is None else scores.weights[places]
            pooled = SortedScores.of(binned.with_bins(codes[binned.bins], codes.max() + 1), weights)
        alphas = {int(codes[label]): alpha for label, alpha in self.alphas.items()}
        return _PooledScores(scores, pooled.with_alphas(alphas), codes)


def _clusters(binned: BinnedScores, seed: int) -> tuple[np.ndarray, np.ndarray | None]:
    """Return each label's cluster, and which scores are left to calibrate them, unless all.

    A random half of the rows, or about 100 a label, tells how high each label's scores are. Labels
    are sorted by that, and cut into runs of about equal numbers of rows. So no cluster is too
    small, and a rare label joins those of middling scores.

    Saved calibrations rely on these exact steps.
    """
    scores, labels, n_labels = binned.values, binned.bins, binned.n_bins
    share = min(0.5, 100 * n_labels / max(1, len(scores)))
    n_clusters = min(n_labels, math.ceil(math.sqrt((1 - share) * len(scores)) / 12))
    if n_clusters < 2:
        return np.zeros(n_labels, np.int64), None
    is_drawn = np.random.PCG64(seed).random_raw(len(scores)) * 2.0**-64 < share
    scores, labels = scores[is_drawn], labels[is_drawn]
    # The squared rank weighs the upper tail, where thresholds lie.
    heights = np.square(np.sort(scores).searchsorted(scores) / len(scores))
    sums, counts = np.bincount(labels, heights, n_labels), np.bincount(labels, minlength=n_labels)
    order = np.argsort((sums + 3 * sums.sum() / len(scores)) / (counts + 3), kind="stable")
    middles = counts[order].cumsum() - counts[order] / 2
    runs = np.minimum(middles * n_clusters // len(scores), n_clusters - 1)
    return np.unique(runs, return_inverse=True)[1][order.argsort()], ~is_drawn


class _PooledScores(SortedScores):
    """Scores by label, whose thresholds and p-values are those of each label's pool."""

    def __init__(self, by_label: SortedScores, pooled: SortedScores, codes: np.ndarray) -> None:
        self.offsets, self.weights, self.alphas = by_label.offsets, by_label.weights, {}
        self._by_label, self._pooled, self._codes = by_label, pooled, codes

    @property
    def values(self) -> np.ndarray:  # type: ignore[override]
        return self._by_label.values

    def pools(self) -> tuple[SortedScores, np.ndarray | None]:
        return self._pooled, self._codes

    def thresholds(self, level: Level) -> np.ndarray:
        return self._pooled.thresholds(level)[self._codes]

    def weighted_thresholds(self, alpha: float, weights: np.ndarray) -> np.ndarray:
        return self._pooled.weighted_thresholds(alpha, weights)[:, self._codes]

    def p_values(
        self, scores: np.ndarray, bins: np.ndarray, weights: np.ndarray | None
    ) -> np.ndarray:
        return self._pooled.p_values(scores, self._codes[bins], weights)

    def rare_bins(self, level: Level, plural: str, names: Names, effect: str) -> str:
        _, firsts, sizes = np.unique(self._codes, return_index=True, return_counts=True)
        labels = [names[x] if names else str(x) for x in firsts]
        if not self._pooled.alphas:
            own = tuple(f"that of {label}" for label in labels)
            return self._pooled.rare_bins(level, f"groups of {plural}", own, effect)
        own = tuple(
            x if n == 1 else f"the group of {x}" for x, n in zip(labels, sizes, strict=True)
        )
        return self._pooled.rare_bins(level, plural, own, effect)
