"""What is known of rows before their truth is: the group of each, and its weight."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from senn_fast._core import categories
from senn_fast._core.arrays import Array, flattened, real_array
from senn_fast._core.row_ids import check_same_rows
from senn_fast._core.rows import RowError
from senn_fast._inputs.activations import Activations
from senn_fast._inputs.memberships import Memberships, columns_of

Group: TypeAlias = str | int | None
"""``None`` is the group of all rows, where none are given."""

MOST_GROUPS = 10_000
LARGEST_WEIGHT = 1e100


class GroupsAndWeights(NamedTuple):
    """The user's ``groups=`` and ``weights=``.

    Attributes:
        groups: the distinct groups, sorted.
        codes: each row's place in ``groups``.
        weights: float64.
        memberships: in place of the first two, if groups may overlap.
    """

    groups: Sequence[Group] = (None,)
    codes: np.ndarray | None = None
    weights: np.ndarray | None = None
    memberships: Memberships | None = None

    @classmethod
    def of(
        cls, rows: Activations, groups: Array | None, weights: Array | None
    ) -> "GroupsAndWeights":
        check_same_rows(rows.kind, weights, "weights")
        checked = None if weights is None else checked_weights(weights, rows.n_rows)
        if groups is None:
            return cls(weights=checked)
        check_same_rows(rows.kind, groups, "groups")
        if columns := columns_of(groups):
            return cls(weights=checked, memberships=Memberships.of(groups, columns, rows.n_rows))
        values = categories.labels(groups, "groups", rows.n_rows, "row")
        distinct, codes = np.unique(values, return_inverse=True)
        if categories.has_fractions(distinct) or len(distinct) > MOST_GROUPS:
            raise ValueError(
                f"groups must be at most {MOST_GROUPS} whole numbers or strings, but has "
                f"{len(distinct)} values from {distinct[0]} to {distinct[-1]}. Put them in bins"
            )
        dtype = {"f": np.int64, "S": str}.get(distinct.dtype.kind, distinct.dtype)
        return cls(distinct.astype(dtype).tolist(), codes, checked)

    @property
    def has_groups(self) -> bool:
        return self.codes is not None or self.memberships is not None

    def for_warnings(self) -> "GroupsAndWeights":
        """Return rows that draw the same warnings. Of groups that overlap, the first will do."""
        if self.memberships is None:
            return self
        first = self.memberships._replace(members=self.memberships.members[:1])
        return GroupsAndWeights(memberships=first)

    def of_row(self, row: int) -> "GroupsAndWeights":
        own = GroupsAndWeights(weights=None if self.weights is None else self.weights[[row]])
        if self.memberships is not None:
            members = self.memberships.members[[row]]
            return own._replace(memberships=self.memberships._replace(members=members))
        if self.codes is not None:
            return own._replace(groups=[self.groups[self.codes[row]]], codes=np.zeros(1, np.intp))
        return own

    def without_groups(self) -> "GroupsAndWeights":
        """Return the weights alone: rows may be reported by groups that no calibration had."""
        return GroupsAndWeights(weights=self.weights)

    def split(self, rows: slice | np.ndarray) -> Iterator[tuple[Group, slice | np.ndarray]]:
        """Yield each group among some rows, and which of those rows are in it."""
        if self.codes is None:
            yield None, slice(None)
        elif len(codes := self.codes[rows]):
            codes = codes[order := self.order_of(rows)]
            starts = np.flatnonzero(np.diff(codes, prepend=-1)).tolist()
            for start, stop in pairwise([*starts, len(order)]):
                yield self.groups[codes[start]], order[start:stop]

    def order_of(self, rows: slice | np.ndarray) -> np.ndarray:
        """Return the stable order of some rows by their groups. Narrow codes sort by radix."""
        assert self.codes is not None
        return self.codes[rows].astype(np.min_scalar_type(len(self.groups))).argsort(stable=True)

    def weights_of(
        self, rows: slice | np.ndarray, members: slice | np.ndarray
    ) -> np.ndarray | None:
        if self.weights is None:
            return None
        if isinstance(rows, np.ndarray):  # which would be gathered whole for each group
            return self.weights[rows[members]]
        return self.weights[rows][members]


NO_STRATA = GroupsAndWeights()


def checked_weights(array: Array, n_rows: int) -> np.ndarray:
    weights = real_array(flattened(array, "weights"), "weights").astype(np.float64)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"weights must have shape ({n_rows},), one for each row, got {weights.shape}"
        )
    if not (good := (weights >= 0) & (weights <= LARGEST_WEIGHT)).all():
        row = int(good.argmin())
        advice = f". A weight is a ratio of densities, from 0 to {LARGEST_WEIGHT:g}"
        raise RowError("weights", f"weights has {weights[row]} in row ", row, advice)
    return weights
