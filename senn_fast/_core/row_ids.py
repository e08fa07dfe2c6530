"""The ids of rows in memory, which are a pandas index. Rows are matched by position."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from senn_fast._core.arrays import Array, Kind


def check_same_rows(kind: Kind, array: Array, name: str, source: str = "activations") -> None:
    """Raise if two inputs both have an index, and those show their rows to be mismatched.

    An index that only counts its rows is no key, unless the other has the same numbers.

    Args:
        kind: that of ``source``, the input that the other must match.
    """
    if kind.library != "pandas" or (other := Kind.of(array)).library != "pandas":
        return
    ours, theirs = kind.place, other.place
    if len(ours) != len(theirs) or ours.equals(theirs):
        return  # the check of their lengths says more
    only_counts = _only_counts(ours) or _only_counts(theirs)
    are_numbers = ours.dtype.kind in "iu" and theirs.dtype.kind in "iu"
    if ours.dtype != theirs.dtype and not are_numbers:  # one may have been read as text
        ours, theirs = (index.to_flat_index().map(str) for index in (ours, theirs))
        if ours.equals(theirs):
            return
    is_shared, is_found = theirs.isin(ours), ours.isin(theirs)
    if is_shared.all() and is_found.all():
        found = f"{name} has the index of {source} in another order"
        advice = f"Pass {name}.loc[{source}.index]"
    elif only_counts:
        return
    else:
        row = int(is_found.argmin() if is_shared.all() else is_shared.argmin())
        own, given = (index[row : row + 1].tolist()[0] for index in (ours, theirs))
        found = f"row {row} is {own!r} in the index of {source} and {given!r} in {name}"
        advice = "Select the same rows of both"
    raise ValueError(
        f"{found}, but rows are matched by position. {advice}, or {name}.to_numpy() if they match "
        "as they are"
    )


def _only_counts(index: Any) -> bool:
    return index.dtype.kind in "iu" and np.array_equal(index, np.arange(len(index)))


def rows_of(kind: Kind, ids: Sequence[str]) -> np.ndarray:
    """Return the position of the one row that has each id."""
    if kind.library != "pandas":
        raise ValueError(f"no row is named {ids[0]!r}, since activations has no index")
    own = kind.place.to_flat_index().map(str)
    (unique,) = (~own.duplicated(keep=False)).nonzero()
    if ((places := own[unique].get_indexer(ids)) < 0).any():
        row_id = ids[places.argmin()]
        raise ValueError(
            f"{(own == row_id).sum() or 'no'} rows are named {row_id!r}; pass a position"
        )
    return unique[places]
