"""The one rule by which two inputs' column names are compared.

Where names can choose the columns they do, in any order and case. Otherwise columns are matched
by position, so **a name that both inputs have must be in the same place**.
"""

import itertools
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, TypeAlias

from senn_fast._core import frames
from senn_fast._core.arrays import (
    Array,
    NamedArray,
    header,
    is_instance,
    unless_positions,
    unwrapped,
)

Names: TypeAlias = tuple[str, ...] | None

_MOST_NAMED = 5
_NUMBERED = re.compile(r"(\D*)(\d{1,9})")


def positions_by_name(found: Sequence[str], expected: Sequence[str]) -> list[int] | None:
    """Return where each expected name is among the found ones, or ``None`` unless all are there.

    Case and spacing are ignored, unless only they tell two names apart.
    """
    for spelling in str, folded:
        places: dict[str, list[int]] = {}
        for place, name in enumerate(found):
            places.setdefault(spelling(name), []).append(place)
        matches = [places.get(spelling(name), []) for name in expected]
        positions = [own[0] for own in matches if len(own) == 1]
        if len(set(positions)) == len(expected):
            return positions
    return None


def with_columns(array: Array, names: Names) -> Array:
    """Return just these columns of a frame that has them all. Any other array stays as it is."""
    if not names or (found := header(array)) is None or found == names:
        return array
    places = positions_by_name(found, names) if unless_positions(names) else None
    if places is None:
        return array
    if (plain := unwrapped(array)) is not array:
        return NamedArray(plain[:, places], names)
    return frames.selected(array, places)


def folded(name: str) -> str:
    """Return a name without what two people would type differently: its case and spacing."""
    return " ".join(unicodedata.normalize("NFC", name).split()).casefold()


def check_columns(
    given: Sequence[str] | None,
    expected: Sequence[str] | None,
    name: str,
    source: str,
    *,
    same_input: bool = False,
    may_rename: bool = False,
) -> None:
    """Raise if two inputs both name their columns, and the names show them to be mismatched.

    Different inputs may call all their columns differently. If they share some names, any other
    is taken for another variable.

    Args:
        name, source: what the message calls the two.
        same_input: whether both are one input, as the activations of two calls or of two files
            are. No name may differ then.
        may_rename: whether one is the user's own names for the other's columns.
    """
    if given is None or expected is None:
        return
    given, expected = tuple(given), tuple(expected)
    if given == expected:
        return
    are_named = bool(unless_positions(given) and unless_positions(expected))
    if len(given) != len(expected):
        if same_input and are_named:
            raise ValueError(_other_widths(given, expected, name, source))
        return  # the check of their shapes says more
    spellings = [(given, expected), (_stems(given), _stems(expected))]
    if len(set(map(folded, expected))) == len(set(expected)):
        spellings[0] = tuple(map(folded, given)), tuple(map(folded, expected))
    if same_input and are_named:
        wrong = _differing(*spellings[0])
    else:
        wrong = _misplaced(*spellings[0], in_part=are_named)
        wrong = wrong or _misplaced(*spellings[1], in_part=False)
    # pandas renames a column whose name comes twice.
    may_rename = may_rename or any(len(set(x)) < len(x) for x in (given, expected))
    if not wrong and are_named and not may_rename:
        wrong = _strangers(*spellings[0], *spellings[1])
    if wrong:
        pairs = [f"{given[i]!r} in place of {expected[i]!r}" for i in wrong]
        raise ValueError(
            f"the columns of {name} differ from {source}: {_listed(pairs)}. Select the same "
            "columns in the same order, or rename them"
        )


def _differing(given: Sequence[str], expected: Sequence[str]) -> list[int]:
    return [i for i in range(len(given)) if given[i] != expected[i]]


def _misplaced(given: Sequence[str], expected: Sequence[str], *, in_part: bool) -> list[int]:
    """Return the places that differ, if a name has moved. Without ``in_part``, all must be shared.

    ``c0, c1`` beside ``c1, c2`` are two ways to count, and nothing has moved.
    """
    places = _differing(given, expected)
    ours, theirs = ({names[i] for i in places} for names in (given, expected))
    if ours == theirs or (in_part and ours & theirs and not (_count(given) and _count(expected))):
        return places
    return []


def _strangers(
    given: Sequence[str],
    expected: Sequence[str],
    given_stems: Sequence[str],
    expected_stems: Sequence[str],
) -> list[int]:
    """Return the places that differ, if a name is the same in another place, or most stems are."""
    places = _differing(given_stems, expected_stems)
    by_name = _differing(given, expected)
    if len(by_name) < len(given) or 2 * len(places) < len(given):
        return sorted(set(places) & set(by_name))
    return []


def _count(names: Sequence[str]) -> bool:
    if not (first := _NUMBERED.fullmatch(names[0])):
        return False
    found = map(_NUMBERED.fullmatch, names)
    return all(x and (x[1], int(x[2])) == (first[1], i) for i, x in enumerate(found, int(first[2])))


def _stems(names: Sequence[str]) -> list[str]:
    """Drop case, punctuation, and words that all start or end with, as in ``logit_Fur``."""
    words = [re.findall(r"[^\W_]+", name.casefold()) for name in names]
    for _ in "start", "end":
        alike = itertools.takewhile(lambda x: len(set(x)) == 1, zip(*words, strict=False))
        shared = len(list(alike))
        words = [own[shared:][::-1] for own in words]
    return [" ".join(own) for own in words]


def _other_widths(given: Sequence[str], expected: Sequence[str], name: str, source: str) -> str:
    text = f"the {len(given)} columns of {name} differ from {source}, which are {len(expected)}"
    for verb, names, others in ("adds", given, set(expected)), ("lacks", expected, set(given)):
        if odd := [repr(own) for own in names if own not in others]:
            text += f". It {verb} {_listed(odd)}"
    return text


def _listed(parts: Sequence[str]) -> str:
    return ", ".join(parts[:_MOST_NAMED]) + ", ..." * (len(parts) > _MOST_NAMED)


class PerColumn(tuple):
    """One value for each column, and the names that they came with in a pandas series."""

    names: Names = None

    @classmethod
    def of(cls, values: Sequence[Any], given: Array) -> tuple[Any, ...]:
        if (names := entry_names(given)) is None:
            return tuple(values)
        result = cls(values)
        result.names = names
        return result


def entry_names(values: Any) -> Names:
    """Return the names of a vector that has an entry for each column, if it has any."""
    if is_instance(values, "pandas", "Series"):
        return tuple(map(str, values.index))
    return values.names if isinstance(values, PerColumn) else None
