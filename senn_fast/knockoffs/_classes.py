"""Whether y is classes or a quantity, and which of its names are one class."""

import numpy as np

from senn_fast._core import categories
from senn_fast._core.columns import folded
from senn_fast._core.rows import RowError

_FEW_CLASSES, _FEWEST_ROWS_PER_CLASS = 20, 5
_MOST_SKIPPED = 0.1
"""The share of its numbers that a count from 0 or 1 may skip, and still be one of classes."""

_LONGEST_SYMBOL = 2
"""In names this short, case may tell classes apart, as with letters and genotypes."""

_MISSING = {"na", "n/a", "#n/a", "<na>", "nan", "null", "?", "#div/0!", "#value!", "#ref!"}
"""How programs write a missing value. ``none`` and ``-`` are too often the names of classes."""

_FLAG = "(--y-type, on the command line)"


def are_classes(distinct: np.ndarray, n_rows: int) -> bool:
    """Return whether y's sorted values are classes, or raise if they could as well be either."""
    if len(distinct) > 2 and categories.has_fractions(distinct):
        return False
    if len(distinct) <= _FEW_CLASSES:
        return True
    found = f"y has {len(distinct)} distinct values in {n_rows} rows"
    are_mostly_single = len(distinct) > n_rows / 2
    if distinct.dtype.kind in "US":
        if are_mostly_single:
            raise ValueError(
                f"{found}, too many to be classes. If they are numbers, convert them; else pass "
                f"y_type='classes' {_FLAG}"
            )
        return True
    if are_mostly_single:
        return False
    lowest, highest = int(distinct[0]), int(distinct[-1])
    is_count = lowest in (0, 1) and len(distinct) >= (1 - _MOST_SKIPPED) * (highest - lowest + 1)
    if is_count and n_rows >= _FEWEST_ROWS_PER_CLASS * len(distinct):
        return True
    raise ValueError(
        f"{found}, whole numbers from {lowest} to {highest}, which may be a quantity or classes. "
        f"Pass y_type='numbers' or y_type='classes' {_FLAG}"
    )


def check_none_missing(labels: np.ndarray, name: str, y_type: str) -> None:
    """Raise if a name is empty or, unless all are said to be classes, marks a missing value."""
    if labels.dtype.kind != "U":
        return
    for label in dict.fromkeys(labels.tolist()):
        if not folded(label):
            advice = "; drop or repair that row"
        elif folded(label) in _MISSING and y_type != "classes":
            advice = (
                ", which marks a missing value; drop or repair such rows. If it names a class, "
                f"pass y_type='classes' {_FLAG}"
            )
        else:
            continue
        row = int(np.argmax(labels == label))
        raise RowError(name, f"{name} has {label!r} in row ", row, advice)


def in_one_spelling(labels: np.ndarray, y_type: str) -> np.ndarray:
    """Return each name in the commonest of the spellings that differ only in case and spaces."""
    if labels.dtype.kind != "U":
        return labels
    distinct, counts = np.unique(labels, return_counts=True)
    commonest_first = distinct[np.argsort(-counts, kind="stable")]
    if y_type != "classes":
        _check_case_of_symbols(distinct.tolist())
    return spelt_as(labels, commonest_first)


def spelt_as(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return each name as the first of ``classes`` that is the same name, if any is."""
    if labels.dtype.kind != "U" or classes.dtype.kind != "U":
        return labels
    spellings = {_key(name): name for name in reversed(classes.tolist())}
    distinct, codes = np.unique(labels, return_inverse=True)
    return np.array([spellings.get(_key(name), name) for name in distinct.tolist()], str)[codes]


def _key(name: str) -> str:
    """Return what all spellings of one class share."""
    return name.strip() if len(name.strip()) <= _LONGEST_SYMBOL else folded(name)


def _check_case_of_symbols(names: list[str]) -> None:
    first_spellings: dict[str, str] = {}
    for name in names:
        first = first_spellings.setdefault(folded(name), name)
        if _key(first) != _key(name):
            raise ValueError(
                f"y has both {first!r} and {name!r}, which may be one class or two. Spell them "
                f"alike, or for two pass y_type='classes' {_FLAG}"
            )
