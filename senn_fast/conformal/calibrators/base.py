"""What every calibrator provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np

from senn_fast._core.columns import Names
from senn_fast._inputs.groups_and_weights import Group, GroupsAndWeights
from senn_fast._inputs.memberships import GroupColumns
from senn_fast.conformal.calibrators.binned_scores import BinnedScores
from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.calibrators.sorted_scores import SortedScores
from senn_fast.conformal.calibrators.thresholds import Thresholds


class QuantileRule(Protocol):
    """How a rule's guarantee turns scores into thresholds."""

    def _sorted(self, scores: BinnedScores, weights: np.ndarray | None) -> SortedScores: ...

    def _pooled(self, scores: SortedScores) -> SortedScores:
        """Return the scores as thresholds and p-values read them."""

    def _thresholds(self, scores: SortedScores, level: Level) -> np.ndarray: ...

    def _ranked(self, scores: SortedScores) -> list[tuple[int, int]]:
        """Return the first bin that each threshold serves, and how many rows stand behind it."""

    def _watched(self, scores: SortedScores) -> np.ndarray: ...

    def _why_infinite(self, scores: SortedScores, level: Level, names: Names) -> str: ...


class Rank(NamedTuple):
    """A threshold's place among its scores, and the first bin that it serves."""

    first_bin: int
    place: int
    n_scores: int

    def coverage(self, share: float) -> float:
        """Return what its coverage is below in this share of calibrations, if no scores tie."""
        from scipy.special import betaincinv

        if self.place > self.n_scores:
            return 1.0
        return float(betaincinv(self.place, self.n_scores + 1 - self.place, share))


class Calibrator(ABC):
    """The scores of one target, concepts or labels. It is never changed in place.

    Attributes:
        name: its name in saved files.
        groups: the groups of its rows; ``[None]`` if they have none, and empty without rows.
        group_columns: the same, if they are columns that may overlap.
    """

    name: ClassVar[str]
    groups: Sequence[Group]
    group_columns: GroupColumns | None = None
    is_weighted: bool
    n_scores: int

    def __init__(self, rule: QuantileRule) -> None:
        """Start with no scores."""
        self.rule = rule

    @property
    def is_grouped(self) -> bool:
        return None not in self.groups

    def emptied(self) -> Self:
        return type(self)(self.rule)

    @abstractmethod
    def of_batch(self, scores: BinnedScores, strata: GroupsAndWeights, rows: slice) -> Self:
        """Return one with just the scores of a batch, which is ``rows`` of ``strata``."""

    @abstractmethod
    def merged(self, others: Sequence[Self]) -> Self:
        """Return it with the scores of others, whose rows came later, in this order."""

    @abstractmethod
    def at(self, level: Level, names: Names) -> Thresholds:
        """``names`` are those of the target's columns, for warnings."""

    def ranks(self, level: Level) -> list[Rank]:
        """Return those of all groups' thresholds, if each is one of its scores by rank."""
        return []

    @abstractmethod
    def pools(self, group: Group) -> np.ndarray | None:
        """Return which threshold each bin has, where bins share them."""

    @abstractmethod
    def exchangeable_scores(self) -> np.ndarray:
        """Return scores, one a row, that are exchangeable with those of new rows."""

    @abstractmethod
    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return settings for JSON, and arrays."""

    @abstractmethod
    def with_state(self, settings: dict[str, Any], arrays: dict[str, np.ndarray]) -> Self: ...
