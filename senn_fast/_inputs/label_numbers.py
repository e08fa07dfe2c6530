"""Which label a number stands for: its index, a count from 1, or a name that is a number."""

import math
from typing import TypeAlias

import numpy as np

from senn_fast._core.columns import Names

LabelNumbers: TypeAlias = tuple[float, ...] | None
"""The number that stands for each label, or ``None`` if nothing suggests any but its index."""


def numbers_in(names: Names) -> LabelNumbers:
    """Return the names as numbers, if all are different numbers and not just the indices."""
    try:
        numbers = tuple(
            int(x) if x.removeprefix("-").isdecimal() else float(x) for x in names or ()
        )
    except ValueError:
        return None
    are_distinct = len(set(numbers)) == len(numbers) and all(map(math.isfinite, numbers))
    return numbers if are_distinct and numbers != tuple(range(len(numbers))) else None


def label_numbers(labels: np.ndarray, n_labels: int, names: Names) -> LabelNumbers:
    """Decide how to read labels, given all of them or all their distinct values.

    They are indices, or names that are numbers, or counted from 1 if they run from 1 to
    ``n_labels``. It is an error if two readings fit and differ. If none does, they are left to
    fail as indices.
    """
    if labels.dtype.kind == "O":
        labels = np.array(labels.tolist())
    if labels.dtype.kind not in "iuf" or not labels.size:
        return None
    indices, named = tuple(range(n_labels)), numbers_in(names)
    if named is None:
        are_from_1 = labels.min() == 1 and labels.max() == n_labels
        return tuple(range(1, n_labels + 1)) if are_from_1 else None
    distinct = np.unique(labels).tolist()
    are_indices, are_names = (set(x).issuperset(distinct) for x in (indices, named))
    if are_indices and are_names and names:
        for value in [int(x) for x in distinct if named[int(x)] != x][:1]:
            raise ValueError(
                f"labels can be read both as indices and as label_names: as an index, {value} is "
                f"the label named {names[value]!r}. To say which you mean, pass strings: "
                "labels.astype(str) if they are names, or np.take(predictor.label_names, labels) "
                "if they are indices"
            )
    return named if are_names and not are_indices else indices
