"""The one rule by which two inputs' column names are compared.

Columns are matched by position, so **a name that both inputs have must be in the same place**.
"""

import itertools
import re
from collections.abc import Sequence
from typing import Any, TypeAlias

from senn_fast._core.arrays import Array, is_instance, unless_positions

Names: TypeAlias = tuple[str, ...] | None

_MOST_NAMED = 5
_NUMBERED = re.compile(r"(\D*)(\d{1,9})")


def positions_by_name(found: Sequence[str], expected: Sequence[str]) -> list[int] | None:
    """Return where each expected name is among the found ones, or ``None`` unless all are there.

    Case and outer spaces are ignored, unless only they tell two names apart.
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


def folded(name: str) -> str:
    return name.strip().casefold()


def check_columns(
    given: Sequence[str] | None,
    expected: Sequence[str] | None,
    name: str,
    source: str,
    *,
    same_input: bool = False,
) -> None:
    """Raise if two inputs both name their columns, and the names show them to be mismatched.

    Args:
        name, source: what the message calls the two.
        same_input: whether both are one input, as the activations of two calls or of two files
            are. No name may differ then. Different inputs may call their columns differently.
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
    if same_input and are_named:
        wrong = [i for i in range(len(given)) if given[i] != expected[i]]
    else:
        wrong = _misplaced(given, expected, in_part=are_named) or _misplaced(
            _stems(given), _stems(expected), in_part=False
        )
    if wrong:
        pairs = [f"{given[i]!r} in place of {expected[i]!r}" for i in wrong]
        raise ValueError(
            f"the columns of {name} differ from {source}: {_listed(pairs)}. Select the same "
            "columns in the same order"
        )


def _misplaced(given: Sequence[str], expected: Sequence[str], *, in_part: bool) -> list[int]:
    """Return the places that differ, if a name has moved. Without ``in_part``, all must be shared.

    ``c0, c1`` beside ``c1, c2`` are two ways to count, and nothing has moved.
    """
    places = [i for i in range(len(given)) if given[i] != expected[i]]
    ours, theirs = ({names[i] for i in places} for names in (given, expected))
    if ours == theirs or (in_part and ours & theirs and not (_count(given) and _count(expected))):
        return places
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
