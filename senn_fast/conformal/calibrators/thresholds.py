"""A target's thresholds at one level: for any rows, and for some."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

import numpy as np

from senn_fast._core.warn import warn
from senn_fast._inputs.groups_and_weights import NO_STRATA, Group, GroupsAndWeights


class RowThresholds(Protocol):
    """The thresholds of some rows."""

    @property
    def single(self) -> float | None:
        """The threshold, if all rows and bins share one."""

    def at(self, rows: slice) -> np.ndarray:
        """Return ``(rows, bins)``, or ``(1, bins)`` if the rows share them."""


class Thresholds(Protocol):
    def of(self, strata: GroupsAndWeights) -> RowThresholds:
        """Return those of some rows, with a warning if any is infinite."""

    def detached(self, overview: GroupsAndWeights) -> "Thresholds":
        """Warn now, and return thresholds that hold few scores or none, and warn no more.

        They serve rows of ``overview``'s groups that weigh no more than its rows do.
        """


class Table(NamedTuple):
    """``(groups, bins)`` thresholds, and each row's place among the groups."""

    by_group: np.ndarray
    codes: np.ndarray | None

    @property
    def single(self) -> float | None:
        return self.by_group.item() if self.by_group.size == 1 else None

    def at(self, rows: slice) -> np.ndarray:
        if self.codes is None or len(self.by_group) == 1:
            return self.by_group
        return self.by_group[self.codes[rows]]


class GroupThresholds:
    """Thresholds that depend on a row's group alone. Each is worked out when it is first needed.

    Args:
        find: gives a group's ``(bins,)`` thresholds, and why any is infinite, or else ``""``.
    """

    def __init__(self, find: Callable[[Group], tuple[np.ndarray, str]], is_grouped: bool) -> None:
        self._find, self._is_grouped = find, is_grouped
        self._found: dict[Group, tuple[np.ndarray, str]] = {}
        self._of_all_rows: Table | None = None

    def of(self, strata: GroupsAndWeights) -> Table:
        if self._of_all_rows:
            return self._of_all_rows
        strata = strata if self._is_grouped else NO_STRATA
        table = Table(np.array([self._of_group(group)[0] for group in strata.groups]), strata.codes)
        warn_of_infinite(reasons := self.why_infinite(strata.groups))
        if not (self._is_grouped or reasons):
            self._of_all_rows = table
        return table

    def why_infinite(self, groups: Iterable[Group]) -> dict[Group, str]:
        """Return the reason of each of these groups that has an infinite threshold."""
        return {group: reason for group in groups if (reason := self._of_group(group)[1])}

    def _of_group(self, group: Group) -> tuple[np.ndarray, str]:
        if group not in self._found:
            self._found[group] = self._find(group)
        return self._found[group]

    def detached(self, overview: GroupsAndWeights) -> "GroupThresholds":
        self.of(overview)
        found = {group: (thresholds, "") for group, (thresholds, _) in self._found.items()}
        return GroupThresholds(found.__getitem__, self._is_grouped)


def warn_of_infinite(reasons: dict[Group, str]) -> None:
    """Give the reason of the first group that has an infinite threshold."""
    if not reasons:
        return
    group, message = next(iter(reasons.items()))
    if group is not None:
        message = f"in group {group!r}, {message}"
    if len(reasons) > 1:
        message += f". {len(reasons) - 1} more groups also have too few rows"
    warn(message)
