"""Groups that may overlap: ``groups=`` as a matrix of 0 and 1, with a column for each."""

from collections import Counter
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from senn_fast._core.arrays import Array, column_names, flattened, real_array
from senn_fast._core.columns import Names, check_columns, with_columns
from senn_fast._core.rows import RowError

GroupColumns: TypeAlias = tuple[str, ...] | tuple[int, ...]
"""The columns' names, or else their positions."""

MOST_COLUMNS = 500

_HOW_TO_OVERLAP = (
    ". Several columns are groups that may overlap, so each holds 0 and 1, as activations > 0 "
    "does. Or pass one group for each row"
)


class Memberships(NamedTuple):
    """Bool ``(rows, columns)``."""

    columns: GroupColumns
    members: np.ndarray

    @classmethod
    def of(cls, groups: Array, columns: GroupColumns, n_rows: int) -> Self:
        values = real_array(groups, "groups")
        if len(values) != n_rows:
            raise ValueError(
                f"groups must have shape ({n_rows},) or, if they overlap, ({n_rows}, groups), got "
                f"{values.shape}"
            )
        if values.dtype != bool and (is_bad := (values != 0) & (values != 1)).any():
            row, column = np.argwhere(is_bad)[0]
            value = "no number" if np.isnan(values[row, column]) else values[row, column]
            before = f"groups has {value} in column {columns[column]!r} of row "
            raise RowError("groups", before, row, _HOW_TO_OVERLAP)
        return cls(columns, values.astype(bool, copy=False))

    def matched_to(self, expected: GroupColumns) -> Self:
        """Raise unless its columns are a calibration's. Without names, it takes those."""
        names, earlier = names_among(self.columns), "those at calibrate"
        check_columns(names, names_among(expected), "groups", earlier, same_input=True)
        if len(self.columns) != len(expected):
            raise ValueError(
                f"groups has {len(self.columns)} columns, but at calibrate it had {len(expected)}"
            )
        return self._replace(columns=expected) if names_among(expected) else self


def names_among(columns: GroupColumns | None) -> Names:
    return tuple(x for x in columns or () if isinstance(x, str)) or None


def selected(groups: Array, expected: GroupColumns | None) -> Array:
    """Return just a calibration's columns, of a frame that has them all."""
    return with_columns(groups, names_among(expected))


def columns_of(groups: Array | None) -> GroupColumns | None:
    """Return those of a matrix, or ``None`` for one group a row. A single column is that."""
    if groups is None:
        return None
    shape = getattr(groups, "shape", None) or flattened(groups, "groups").shape
    if len(shape) != 2 or shape[1] < 2:
        return None
    return checked_columns(column_names(groups), shape[1])


def checked_columns(names: Names, width: int) -> GroupColumns:
    if width > MOST_COLUMNS:
        raise ValueError(
            f"groups has {width} columns, and at most {MOST_COLUMNS} may overlap. Keep those "
            "that matter, or pass one group for each row"
        )
    if names is None:
        return tuple(range(width))
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(f"groups has {count} columns named {name!r}; drop or rename all but one")
    return names
