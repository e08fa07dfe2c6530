"""What the text of a cell may stand for."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from senn_fast._core.columns import folded as folded
from senn_fast._inputs.categorical import NOT_AVAILABLE as NOT_AVAILABLE

MISSING = NOT_AVAILABLE - {""} | {"none", "-", "?", "inf", "#div/0!"}
"""What else stands in the place of a value."""
BINARY = frozenset({"", "0", "1", "-1", "0.0", "1.0", "-1.0"})
YES_OR_NO = {"yes": "true", "no": "false"}

_VALUE = re.compile(
    r"[+\N{MINUS SIGN}-]?((\d+(\.\d*|,\d+)?|[.,]\d+)(e[+-]?\d+|\s?%)?|inf(inity)?|nan?)|true|false",
    re.IGNORECASE,
)
_FORMATTED_NUMBER = re.compile(
    r"[-+(<>~=$€£¥\s]*(\d{1,3}([,.'\s]\d{3})+|\d+)([.,]\d+)?[-)%$€£¥°\s]*"  # (4.65), $1,250
    r"|-?\d+([.,]\d+\s?|\s)[^\W\d]{1,3}"  # 12 kg
)
_FRACTION = re.compile(r"-?[0-9]+\.[0-9]+")
_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")
_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]+([.,]0*)?|[1-9](\.[0-9]+)?e\+[0-9]{2}")
_TRUTH_VALUES = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


def is_value(cell: str) -> bool:
    """Whether it is a number, with either decimal mark, or true or false."""
    return bool(_VALUE.fullmatch(cell))


def is_meant_as_value(cell: str) -> bool:
    """Whether it stands where a value would, even if it cannot be read, as ``$1,250`` cannot."""
    return is_value(cell) or cell.lower() in MISSING or bool(_FORMATTED_NUMBER.fullmatch(cell))


def is_word(cell: str) -> bool:
    return bool(cell) and not is_value(cell)


def is_integer(cell: str) -> bool:
    """Whether it is written without a fraction, and fits in int64."""
    return bool(_INTEGER.fullmatch(cell)) and (len(cell) < 19 or abs(int(cell)) < 2**63)


def is_whole(cell: str) -> bool:
    """Whether it is a whole number, such as ``007``, ``7.0`` or, as R writes it, ``1e+05``."""
    return bool(_WHOLE_NUMBER.fullmatch(cell))


def number(cell: str, decimal: str) -> float | None:
    """Return a cell's value, which is NaN if it is missing, or ``None`` if it is no number."""
    if decimal == "." and _FRACTION.fullmatch(cell):
        return float(cell)
    word = cell.lower()
    if word in _TRUTH_VALUES:
        return _TRUTH_VALUES[word]
    if word.lstrip("+-\N{MINUS SIGN}") in NOT_AVAILABLE and word[-1:] not in ("+", "-"):
        return float("nan")
    other_mark = "," if decimal == "." else "."
    if not is_value(cell) or other_mark in cell:
        return None
    word = word.replace(",", ".").replace("\N{MINUS SIGN}", "-")
    if word.endswith("%"):
        word = word[:-1].rstrip() + "e-2"
    return float(word)


def as_text(value: Any) -> str | None:
    """Return an id as the user wrote it, or ``None`` if it is missing."""
    if isinstance(value, float):
        return None if math.isnan(value) else str(int(value) if value.is_integer() else value)
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeError:
            return value.hex()
    return None if value is None else str(value)


def holds_text(column: Sequence[str]) -> bool:
    """Whether a column is one of words or of ids such as ``10003, D2500``.

    A column of numbers with a bad cell is neither.
    """
    filled = [cell for cell in column if cell]
    others = [x for x in filled if not is_meant_as_value(x) and x.lower() not in YES_OR_NO]
    if not others or 2 * len(others) > len(filled):
        return bool(others)
    has_fractions = any(is_value(cell) and not is_whole(cell) for cell in filled)
    return not has_fractions and len(set(filled)) > 0.9 * len(filled)


def is_binary(column: Sequence[str]) -> bool:
    return BINARY.issuperset(column)


def count_up(cells: Sequence[str]) -> bool:
    """Whether each is the integer after the one before."""
    return all(map(is_integer, cells)) and len({int(x) - i for i, x in enumerate(cells)}) == 1


def are_distinct_integers(cells: Sequence[str]) -> bool:
    return all(map(is_integer, cells)) and len(set(cells)) == len(cells)


def tidied(name: str) -> str:
    """Return a name with single plain spaces, and its accents composed, as macOS's are not."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def listed(cells: Sequence[str], most: int = 4) -> str:
    """Return the first few, for a message."""
    text = ", ".join(f"{cell[:40]!r}" for cell in cells[:most])
    if len(cells) > most:
        text += f" and {len(cells) - most} more"
    return text
