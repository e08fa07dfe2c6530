"""Split conformal calibration within groups that overlap. ``quantile_program`` has the method."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self, cast

import numpy as np

from senn_fast import _kernels
from senn_fast._core.columns import Names
from senn_fast._core.warn import warn
from senn_fast._inputs.groups_and_weights import Group, GroupsAndWeights
from senn_fast._inputs.memberships import GroupColumns
from senn_fast.conformal.calibrators.base import Calibrator, QuantileRule
from senn_fast.conformal.calibrators.binned_scores import BinnedScores
from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.calibrators.quantile_program import (
    QuantileProgram,
    as_columns,
    as_patterns,
)
from senn_fast.conformal.calibrators.thresholds import Table

_MOST_PATTERNS_KEPT = 2**16
_MOST_NAMED = 5


class ScaledRule(Protocol):
    """The scale on which groups' effects on a rule's scores add up. Both maps are increasing."""

    def _to_additive_scale(self, scores: np.ndarray) -> np.ndarray: ...

    def _from_additive_scale(self, thresholds: np.ndarray) -> np.ndarray: ...


class OverlappingCalibrator(Calibrator):
    """Keeps each row's score and pattern of groups, sorted, so that the rows' order is lost."""

    name, is_weighted = "overlapping", False
    group_columns: GroupColumns

    def __init__(self, rule: QuantileRule, group_columns: GroupColumns = ()) -> None:
        super().__init__(rule)
        self.groups = self.group_columns = group_columns
        self.scores = np.empty(0, np.float32)
        self.patterns = as_patterns(np.empty((0, len(group_columns)), bool))
        self.n_scores = 0

    def emptied(self) -> Self:
        return type(self)(self.rule, self.group_columns)

    def _with(self, scores: np.ndarray, patterns: np.ndarray) -> Self:
        other = self.emptied()
        other.scores, other.patterns, other.n_scores = scores, patterns, len(scores)
        return other

    def of_batch(self, scores: BinnedScores, strata: GroupsAndWeights, rows: slice) -> Self:
        if (np.diff(scores.rows) == 0).any():
            raise ValueError(
                "overlapping groups need one score a row, and concept_rule='recall' has one for "
                "each true concept. Use 'joint', or leave out concepts="
            )
        assert strata.memberships is not None
        return self._with(scores.values, as_patterns(strata.memberships.members[rows][scores.rows]))

    def merged(self, others: Sequence[Self]) -> Self:
        scores = np.concatenate([part.scores for part in (self, *others)]) + 0  # -0.0 becomes 0.0
        patterns = np.concatenate([part.patterns for part in (self, *others)])
        order = np.lexsort((*patterns.T, scores))
        return self._with(scores[order], patterns[order])

    def at(self, level: Level, names: Names) -> "OverlappingThresholds":
        rule, members = cast(ScaledRule, self.rule), self._members()
        self._warn_of_small(members.sum(axis=0).tolist(), level)
        self._warn_of_repeated(members)
        scaled = rule._to_additive_scale(self.scores.astype(np.float64))
        program = QuantileProgram.of(self.patterns, len(self.groups), scaled, level.alpha)
        return OverlappingThresholds(program, rule, self.scores.dtype)

    def _members(self) -> np.ndarray:
        return as_columns(self.patterns, len(self.groups))[:, 1:].view(bool)

    def _warn_of_small(self, sizes: list[int], level: Level) -> None:
        small = [place for place, size in enumerate(sizes) if level.rank(size) > size]
        if not small:
            return
        named = _listed([repr(self.groups[place]) for place in small])
        warn(
            f"{len(small)} columns of groups ({named}) are empty or too small, so their rows get "
            f"full sets: {level.too_few_rows(sizes[small[0]])} in the first of them"
        )

    def _warn_of_repeated(self, members: np.ndarray) -> None:
        firsts: dict[bytes, Group] = {}
        pairs = []
        for group, column in zip(self.groups, np.packbits(members, axis=0).T, strict=True):
            first = firsts.setdefault(column.tobytes(), group)
            if first != group and column.any():
                pairs.append(f"{group!r} repeats {first!r}")
        if pairs:
            warn(
                f"in the calibration's groups, column {_listed(pairs)}. A new row that is in only "
                "one of two such columns gets a full set; drop the repeats"
            )

    def pools(self, group: Group) -> None:
        return None

    def exchangeable_scores(self) -> np.ndarray:
        return self.scores

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return {"groups": list(self.groups)}, {"scores": self.scores, "patterns": self.patterns}

    def with_state(self, settings: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self:
        named = type(self)(self.rule, tuple(settings["groups"]))
        scores, patterns = arrays["scores"], arrays["patterns"]
        if patterns.shape != (len(scores), named.patterns.shape[1]):
            raise ValueError("the file is damaged: its groups do not match its scores")
        return named._with(scores, patterns)


@dataclass(eq=False)
class OverlappingThresholds:
    """A row's threshold depends on its pattern of groups alone, so each is worked out once."""

    program: QuantileProgram
    rule: ScaledRule
    dtype: np.dtype
    warns: bool = True
    _found: dict[bytes, float] = field(default_factory=dict, init=False)

    def of(self, strata: GroupsAndWeights) -> Table:
        assert strata.memberships is not None
        patterns = as_patterns(strata.memberships.members)
        keys, codes = np.unique(patterns.view(f"V{patterns.shape[1]}")[:, 0], return_inverse=True)
        thresholds = np.array([self._found.get(key, np.nan) for key in keys.tolist()])
        if (is_new := np.isnan(thresholds)).any():
            thresholds[is_new] = self._solved(keys[is_new])
        if self.warns and (is_infinite := np.isposinf(thresholds)).any():
            warn(
                f"{is_infinite[codes].sum()} of {len(codes)} rows have a threshold of inf, and "
                "full sets: too few calibration rows with a finite score have groups like theirs. "
                "Calibrate on more rows, or on fewer columns of groups"
            )
        return Table(thresholds.astype(self.dtype)[:, None], codes)

    def _solved(self, keys: np.ndarray) -> np.ndarray:
        backend = _kernels.resolve("auto", _kernels.KernelRequest("thresholds", None))
        fits = self.program.thresholds(keys.view(np.uint8).reshape(len(keys), -1), backend)
        thresholds = np.where(fits < np.inf, self.rule._from_additive_scale(fits), np.inf)
        if len(self._found) + len(keys) <= _MOST_PATTERNS_KEPT:
            self._found.update(zip(keys.tolist(), thresholds.tolist(), strict=True))
        return thresholds

    def detached(self, overview: GroupsAndWeights) -> "OverlappingThresholds":
        """It needs all its scores. Groups that are too small were named when it was made."""
        return replace(self, warns=False)


def _listed(parts: list[str]) -> str:
    if len(parts) > _MOST_NAMED:
        parts = [*parts[:_MOST_NAMED], "..."]
    return ", ".join(parts)
