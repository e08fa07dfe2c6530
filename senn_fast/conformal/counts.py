"""Sums, by group, of what each row adds to an evaluation. They add up in any order."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from senn_fast._core.sparse import cells_of
from senn_fast._inputs.groups_and_weights import Group, GroupsAndWeights
from senn_fast.conformal.metrics import ByClass, RowTallies, Tallies


class Counts(NamedTuple):
    """Each of ``sums`` has a line for each of ``groups``. That of ``"rows"`` counts them.

    The group ``None`` has all the rows, so any others beside it may overlap.
    """

    groups: Sequence[Group]
    sums: Tallies

    @classmethod
    def merged(cls, parts: Iterable["Counts"]) -> "Counts":
        """A group that is a number beside others that are names becomes a name too."""
        parts = list(parts)
        are_named = any(isinstance(group, str) for part in parts for group in part.groups)
        groups = [_as_names(part.groups) if are_named else part.groups for part in parts]
        distinct = list(dict.fromkeys(group for own in groups for group in own))
        places, sums = {group: place for place, group in enumerate(distinct)}, Tallies()
        for own, part in zip(groups, parts, strict=True):
            _add(sums, len(distinct), [places[group] for group in own], part.sums)
        return cls(distinct, sums)

    def total(self) -> Tallies:
        lines = [self.groups.index(None)] if None in self.groups else slice(None)
        return {key: values[lines].sum(axis=0) for key, values in self.sums.items()}

    def by_group(self) -> Iterator[tuple[Group, Tallies]]:
        """Yield the sums of each group that has rows, in order; of none if rows have no groups."""
        filled = [(self.groups[place], place) for place, n in enumerate(self.sums["rows"]) if n]
        for group, place in sorted(x for x in filled if x[0] is not None):
            yield group, {key: values[place] for key, values in self.sums.items()}


class RunningCounts:
    """Adds up batches of some rows, on any thread."""

    def __init__(self, strata: GroupsAndWeights) -> None:
        self._strata, self._sums, self._lock = strata, Tallies(), threading.Lock()
        self._groups = strata.groups
        if strata.memberships is not None:
            self._groups = [None, *strata.memberships.columns]

    def add(self, tallies: RowTallies, rows: slice) -> None:
        tables = {key: x for key, x in tallies.items() if not isinstance(x, ByClass)}
        places, sums = self._sums_of(tables, rows)
        with self._lock:
            _add(self._sums, len(self._groups), places, sums)
            for key in tallies.keys() - tables.keys():
                self._add_by_class(key, tallies[key], rows)

    def _sums_of(self, tables: Tallies, rows: slice) -> tuple[np.ndarray, Tallies]:
        """Return some groups' places, and a line of sums for each."""
        if self._strata.memberships is not None:
            parts = [slice(None), *self._strata.memberships.members[rows].T]
            sums = {key: np.array([x[y].sum(axis=0) for y in parts]) for key, x in tables.items()}
            return np.arange(len(parts)), sums
        if self._strata.codes is None:
            return np.zeros(1, int), {key: x.sum(axis=0)[None] for key, x in tables.items()}
        order = self._strata.order_of(rows)
        codes = self._strata.codes[rows][order]
        starts = np.flatnonzero(np.diff(codes, prepend=-1))
        return codes[starts], {key: np.add.reduceat(x[order], starts) for key, x in tables.items()}

    def _add_by_class(self, key: str, cells: ByClass, rows: slice) -> None:
        if key not in self._sums:
            self._sums[key] = np.zeros((len(self._groups), cells.n_classes), np.int64)
        sums, amounts = self._sums[key], cells.amounts.astype(np.int64)
        places = 0 if self._strata.codes is None else self._strata.codes[rows][cells.rows]
        np.add.at(sums.reshape(-1), places * cells.n_classes + cells.classes, amounts)
        if self._strata.memberships is not None:
            own, groups = cells_of(self._strata.memberships.members[rows][cells.rows])
            np.add.at(
                sums[1:].reshape(-1), groups * cells.n_classes + cells.classes[own], amounts[own]
            )

    def result(self) -> Counts:
        return Counts(self._groups, self._sums)


def _as_names(groups: Sequence[Group]) -> Sequence[Group]:
    return [None if group is None else str(group) for group in groups]


def _add(sums: Tallies, n_groups: int, places: Sequence[int] | np.ndarray, more: Tallies) -> None:
    for key, values in more.items():
        if key not in sums:
            sums[key] = np.zeros((n_groups, *values.shape[1:]), values.dtype)
        sums[key][places] += values
