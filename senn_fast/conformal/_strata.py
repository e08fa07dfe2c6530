"""Scores by group of rows, and the thresholds that they give to new rows."""

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from senn_fast._core.warn import warn
from senn_fast._inputs.groups_and_weights import Group, GroupsAndWeights
from senn_fast._inputs.targets import Names
from senn_fast.conformal._scores import Entries, Scores

_Find = Callable[[Scores, float], np.ndarray]


@dataclass(frozen=True)
class Strata:
    """Each group is calibrated on its own scores: Mondrian calibration (Vovk 2012)."""

    scores: Mapping[Group, Scores] = field(default_factory=dict)
    _latest: dict[Group, tuple[float, np.ndarray]] = field(
        default_factory=dict, repr=False, compare=False
    )

    @classmethod
    def of(
        cls,
        entries: Entries,
        groups_and_weights: GroupsAndWeights,
        batch: slice,
        gather: Callable[[Entries, np.ndarray | None], Scores] = Scores.of,
    ) -> "Strata":
        rows = batch.start + entries.rows
        return cls(
            {
                group: gather(entries.at(members), groups_and_weights.weights_of(rows, members))
                for group, members in groups_and_weights.split(rows)
            }
        )

    @classmethod
    def merge(cls, parts: Iterable["Strata"]) -> "Strata":
        by_group = defaultdict(list)
        for part in parts:
            for group, scores in part.scores.items():
                by_group[group].append(scores)
        return cls({group: Scores.merge(by_group[group]) for group in sorted(by_group, key=repr)})

    @property
    def n_scores(self) -> int:
        return sum(len(scores.values) for scores in self.scores.values())

    @property
    def is_grouped(self) -> bool:
        return None not in self.scores

    @property
    def is_weighted(self) -> bool:
        return any(scores.weights is not None for scores in self.scores.values())

    def of_group(self, group: Group) -> Scores:
        """A group that was never seen has no scores, and so gets full sets."""
        return self.scores.get(group) or next(iter(self.scores.values())).emptied()

    def thresholds(self, group: Group, alpha: float, find: _Find) -> np.ndarray:
        latest = self._latest.get(group)
        if latest is None or latest[0] != alpha:
            latest = self._latest[group] = alpha, find(self.of_group(group), alpha)
        return latest[1]


class Half(Protocol):
    """The concept half or the label half of a calibration."""

    @property
    def strata(self) -> Strata: ...

    @property
    def noun(self) -> str: ...

    def thresholds(self, scores: Scores, alpha: float) -> np.ndarray: ...

    def why_infinite(self, scores: Scores, alpha: float, names: Names) -> str: ...


class Thresholds:
    """One half's thresholds for some new rows. Making them warns if any is infinite."""

    def __init__(
        self, half: Half, alpha: float, groups_and_weights: GroupsAndWeights, names: Names
    ) -> None:
        self._alpha, self._population = alpha, groups_and_weights
        self._table: np.ndarray | None = None
        groups, strata = groups_and_weights.groups, half.strata
        self._strata = (
            Strata() if groups_and_weights.weights is None else strata
        )  # else the table serves
        if groups_and_weights.weights is None:
            self._table = np.array([strata.thresholds(g, alpha, half.thresholds) for g in groups])
        if messages := self._why_infinite(half, names):
            more = f". The like holds for {len(messages) - 1} more groups" * (len(messages) > 1)
            warn(messages[0] + more)

    @property
    def single(self) -> float | None:
        """The threshold, if all rows and bins share one."""
        table = self._table
        return table.item() if table is not None and table.size == 1 else None

    def for_rows(self, groups_and_weights: GroupsAndWeights) -> "Thresholds":
        """Return the thresholds of other rows in the same groups, without warning again."""
        other = copy.copy(self)
        other._population = groups_and_weights
        if self._table is not None:
            places = {group: place for place, group in enumerate(self._population.groups)}
            other._table = self._table[[places[group] for group in groups_and_weights.groups]]
        return other

    def at(self, rows: slice) -> np.ndarray:
        """Return ``(rows, bins)``, or ``(1, bins)`` if the rows share them."""
        codes, weights = self._population.codes, self._population.weights
        if self._table is not None:
            return (
                self._table if codes is None or len(self._table) == 1 else self._table[codes[rows]]
            )
        assert weights is not None
        strata = self._strata
        any_scores = strata.of_group(None)
        result = np.empty((len(weights[rows]), any_scores.n_bins), any_scores.values.dtype)
        for group, members in self._population.split(rows):
            own = weights[rows][members]
            result[members] = strata.of_group(group).weighted_thresholds(self._alpha, own)
        return result

    def _why_infinite(self, half: Half, names: Names) -> list[str]:
        groups_and_weights, reasons = self._population, {}
        if self._table is not None:
            for place in np.isinf(self._table).nonzero()[0].tolist():
                if (group := groups_and_weights.groups[place]) not in reasons:
                    reasons[group] = half.why_infinite(
                        half.strata.of_group(group), self._alpha, names
                    )
        elif groups_and_weights.weights is not None and len(groups_and_weights.weights):
            for group, members in groups_and_weights.split(slice(None)):
                heaviest = groups_and_weights.weights[members].max(keepdims=True)
                scores = half.strata.of_group(group)
                if np.isinf(scores.weighted_thresholds(self._alpha, heaviest)).any():
                    reasons[group] = (
                        f"some {half.noun} thresholds are inf, and their sets full: a row's "
                        f"weight, here up to {heaviest[0]:g}, must be well below alpha="
                        f"{self._alpha} of the total that calibrated it. Calibrate on more rows"
                    )
        return [text if g is None else f"in group {g!r}, {text}" for g, text in reasons.items()]
