"""Split conformal calibration, with each group on its own scores (Mondrian; Vovk 2012)."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from senn_fast._core.columns import Names
from senn_fast._inputs.groups_and_weights import Group, GroupsAndWeights
from senn_fast.conformal.calibrators import growth, on_disk
from senn_fast.conformal.calibrators.base import Calibrator, QuantileRule, Rank
from senn_fast.conformal.calibrators.binned_scores import BinnedScores
from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.calibrators.sorted_scores import SortedScores
from senn_fast.conformal.calibrators.thresholds import (
    GroupThresholds,
    Thresholds,
    warn_of_infinite,
)


class SplitCalibrator(Calibrator):
    """Keeps every score, in memory or mapped from a file, so that it serves any level."""

    name = "split"

    def __init__(
        self, rule: QuantileRule, scores: Mapping[Group, SortedScores] | None = None
    ) -> None:
        super().__init__(rule)
        self.scores = scores or {}
        self.groups = list(self.scores)
        self.is_weighted = any(own.weights is not None for own in self.scores.values())
        self.n_scores = sum(own.size for own in self.scores.values())
        self._pooled: dict[Group, SortedScores] = {}

    def of_batch(self, scores: BinnedScores, strata: GroupsAndWeights, rows: slice) -> Self:
        if strata.codes is None and strata.weights is None:
            return type(self)(self.rule, {None: self.rule._sorted(scores, None)})
        places = rows.start + scores.rows
        by_group = {
            group: self.rule._sorted(scores.at(members), strata.weights_of(places, members))
            for group, members in strata.split(places)
        }
        return type(self)(self.rule, by_group)

    def merged(self, others: Sequence[Self]) -> Self:
        parts = defaultdict(list)
        for calibrator in self, *others:
            for group, scores in calibrator.scores.items():
                parts[group].append(scores)
        merged = {group: growth.merged(parts[group]) for group in sorted(parts, key=repr)}
        return type(self)(self.rule, merged)

    def of_group(self, group: Group) -> SortedScores:
        """Return a group's scores. One that was never seen has none, and so gets full sets."""
        if group not in self.scores:
            return self.rule._pooled(next(iter(self.scores.values())).emptied())
        if group not in self._pooled:
            self._pooled[group] = self.rule._pooled(self.scores[group])
        return self._pooled[group]

    def pools(self, group: Group) -> np.ndarray | None:
        return self.of_group(group).pools()[1]

    def ranks(self, level: Level) -> list[Rank]:
        found = []
        for group in () if self.is_weighted else self.groups:
            scores = self.of_group(group)
            for first, size in self.rule._ranked(scores):
                pooled, codes = scores.pools()
                own = pooled.level_of(first if codes is None else int(codes[first]), level)
                found.append(Rank(first, own.rank(size), size))
        return found

    def exchangeable_scores(self) -> np.ndarray:
        return np.concatenate([self.rule._watched(own) for own in self.scores.values()])

    def at(self, level: Level, names: Names) -> Thresholds:
        if self.is_weighted:
            return _WeightedThresholds(self, level.alpha)

        def find(group: Group) -> tuple[np.ndarray, str]:
            scores = self.of_group(group)
            thresholds = self.rule._thresholds(scores, level)
            if (thresholds < np.inf).all():
                return thresholds, ""
            return thresholds, self.rule._why_infinite(scores, level, names)

        return GroupThresholds(find, self.is_grouped)

    def p_values(
        self,
        scores: np.ndarray,
        bins: np.ndarray,
        strata: GroupsAndWeights,
        rows: slice,
        confidence: float | None,
    ) -> np.ndarray:
        """Return one for each of a batch's ``(rows, columns)`` scores."""
        result = np.empty(scores.shape)
        for group, members in strata.split(rows):
            own, weights = self.of_group(group), strata.weights_of(rows, members)
            result[members] = own.p_values(scores[members], bins[members], weights)
            if confidence:
                result[members] = own.with_confidence(result[members], bins[members], confidence)
        return result

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arrays: dict[str, np.ndarray] = {}
        for index, scores in enumerate(self.scores.values()):
            prefix = f"{index}." if self.is_grouped else ""
            arrays |= {f"{prefix}scores": scores.values, f"{prefix}offsets": scores.offsets}
            if scores.weights is not None:
                arrays[f"{prefix}weights"] = scores.weights
        return {"groups": self.groups if self.is_grouped else None}, arrays

    def with_state(self, settings: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        by_group = {}
        for index, group in enumerate(settings["groups"] or [None]):
            prefix = "" if group is None else f"{index}."
            parts = arrays[f"{prefix}scores"], arrays[f"{prefix}offsets"]
            by_group[group] = SortedScores(*parts, arrays.get(f"{prefix}weights"))
        return type(self)(self.rule, by_group)


class _WeightedThresholds(NamedTuple):
    """Each row's depend on its weight, so they are found a batch at a time."""

    calibrator: SplitCalibrator
    alpha: float
    warns: bool = True

    def of(self, strata: GroupsAndWeights) -> "_WeightedRows":
        strata = strata if self.calibrator.is_grouped else strata.without_groups()
        reasons = {}
        for group, heaviest in _heaviest_by_group(strata).items() if self.warns else ():
            scores = self.calibrator.of_group(group)
            if np.isinf(scores.weighted_thresholds(self.alpha, np.array([heaviest]))).any():
                reasons[group] = (
                    f"some thresholds are inf, and their sets full: a row's weight, here up to "
                    f"{heaviest:g}, must be well below alpha={self.alpha} of the total that "
                    "calibrated it. Calibrate on more rows"
                )
        warn_of_infinite(reasons)
        return _WeightedRows(self.calibrator, self.alpha, strata)

    def detached(self, overview: GroupsAndWeights) -> "_WeightedThresholds":
        calibrator = self.calibrator
        heaviest = _heaviest_by_group(
            overview if calibrator.is_grouped else overview.without_groups()
        )
        if calibrator.pools(calibrator.groups[0]) is None:  # pools are sorted in memory anyway
            windows = {
                group: on_disk.weighted_window(scores, self.alpha, heaviest.get(group, 0.0))
                for group, scores in calibrator.scores.items()
            }
            calibrator = SplitCalibrator(calibrator.rule, windows)
        _WeightedThresholds(calibrator, self.alpha).of(overview)
        return _WeightedThresholds(calibrator, self.alpha, warns=False)


class _WeightedRows(NamedTuple):
    calibrator: SplitCalibrator
    alpha: float
    strata: GroupsAndWeights
    single: None = None

    def at(self, rows: slice) -> np.ndarray:
        assert self.strata.weights is not None
        weights, like = self.strata.weights[rows], self.calibrator.of_group(None)
        result = np.empty((len(weights), like.n_bins), like.dtype)
        for group, members in self.strata.split(rows):
            scores = self.calibrator.of_group(group)
            result[members] = scores.weighted_thresholds(self.alpha, weights[members])
        return result


def _heaviest_by_group(strata: GroupsAndWeights) -> dict[Group, float]:
    if strata.weights is None or not len(strata.weights):
        return {}
    return {group: strata.weights[own].max() for group, own in strata.split(slice(None))}
