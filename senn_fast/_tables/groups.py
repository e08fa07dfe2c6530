"""Which group each value in a job's files stands for.

A whole number is one group however it is stored: ``1``, ``1.0`` or the text ``01``. A CSV file
has no types and may have been typed, so its names are matched whatever their case and spaces.
Several columns are groups that may overlap.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np

from senn_fast._core.warn import warn
from senn_fast._tables.formats.cells import MISSING, folded, tidied
from senn_fast._tables.formats.cells import number as number_in

Value: TypeAlias = str | int
Describe: TypeAlias = Callable[[Value], str]
"""Says where a value first stands: ``"g.csv: groups has 'a' in row 3"``."""

_NUMBER = re.compile(r"[+-]?(\d{1,40}([.,]\d*)?|\.\d+)(e[+-]?\d{1,2})?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([, ']\d{3})+")
_TRUTH_VALUES = {"true": True, "false": False}


def as_value(cell: Any) -> Value | None:
    """Return a name or a whole number, or ``None`` for anything else."""
    if isinstance(cell, float):
        return int(cell) if math.isfinite(cell) and cell.is_integer() else None
    return cell if isinstance(cell, str | int) else None


def as_memberships(cells: np.ndarray) -> np.ndarray:
    """Return the cells of several columns as numbers, with NaN for each that is none."""
    if cells.dtype.kind in "biuf":
        return cells
    import pandas as pd

    codes, distinct = pd.factorize(cells.ravel().astype(object), use_na_sentinel=False)
    numbers = [number_in(str(cell).strip().replace(",", "."), ".") for cell in distinct]
    return np.array(numbers, np.float32)[codes].reshape(cells.shape)


def resolve(
    typed: Collection[Value], text: Collection[Value], known: Iterable[Any], where: Describe
) -> dict[Value, Value]:
    """Return the group of each value.

    Args:
        typed: the values in files that have types.
        text: those in CSV files.
        known: the calibration's groups, if there is one.
        where: for errors and warnings.
    """
    known = set(known)
    groups = _matched([*typed, *text], text, known)
    are_names = any(isinstance(value, str) for value in (*typed, *known)) or any(
        isinstance(key := _key(value), str) and key not in MISSING for value in text
    )
    alike = defaultdict(list)
    for value in dict.fromkeys([*typed, *text]):
        if value not in groups:
            alike[_key(value)].append(value)
    for key, values in alike.items():
        in_text = [value for value in values if value in text]
        if in_text and (key == "" or (key in MISSING and not are_names)):
            raise ValueError(f"{where(in_text[0])}, so it has no group; drop or repair that row")
        if in_text and key in MISSING:
            warn(f"{where(in_text[0])}, which is taken as a group's name, not as a missing value")
        if not are_names:
            if not isinstance(key, int):
                raise not_a_group(where(values[0]))
            groups |= dict.fromkeys(values, key)
        elif isinstance(key, int):
            groups |= _named_number(key, values, typed)
        else:
            groups |= _named(values, typed, where)
    if any(type(group) is int for group in groups.values()):  # True is then 1, as in an array
        return {x: int(group) if type(group) is bool else group for x, group in groups.items()}
    return groups


def not_a_group(where: str) -> ValueError:
    return ValueError(
        f"{where}, but a group is a name or a whole number. Repair that row, or put measurements "
        "in bins"
    )


def _matched(values: list[Value], text: Collection[Value], known: set[Any]) -> dict[Value, Value]:
    """Return the values that stand for one of the calibration's groups, each with that group."""
    by_key, groups = defaultdict(list), dict[Value, Value]()
    for group in known:
        by_key[_key(group)].append(group)
    for value in values:
        alike = by_key.get(_key(value), [])
        if value in known:
            groups[value] = alike[alike.index(value)]
        elif len(alike) == 1 and (value in text or type(value) is not type(alike[0])):
            groups[value] = alike[0]
    return groups


def _named(values: list[Value], typed: Collection[Value], where: Describe) -> dict[Value, Value]:
    """Name the spellings of one name. Spacing in a CSV file is an accident, and case may not be."""
    names = {tidied(str(value)): value for value in values}
    exact = {tidied(str(value)): value for value in values if value in typed}
    if len(names) > 1 and len(exact) < len(names):
        first, second, *_ = names.values()
        raise ValueError(
            f"{where(first)}, and {where(second)}. They differ only in case: spell them alike or, "
            "if they are two groups, save them as Parquet or .npy"
        )
    in_text = {value: tidied(str(value)) for value in values if value not in typed}
    return {value: value for value in values} | {x: exact.get(y, y) for x, y in in_text.items()}


def _named_number(number: int, values: list[Value], typed: Collection[Value]) -> dict[Value, Value]:
    """Name the spellings of one number among names. A name in a file with types stays as it is."""
    exact = [value for value in values if isinstance(value, str) and value in typed]
    name = str(exact[0] if len(exact) == 1 else values[0] if len(values) == 1 else number)
    return {value: value if value in exact else name for value in values}


def _key(value: Value) -> Hashable:
    """Return what all spellings of a group share. That of a whole number is an ``int``."""
    if not isinstance(value, str):
        return value
    plain = folded(value)
    if _THOUSANDS.fullmatch(plain):
        return int(re.sub("[, ']", "", plain))
    if _NUMBER.fullmatch(plain):
        number = Decimal(plain.replace(",", "."))
        return int(number) if number == int(number) else ("fraction", plain)
    return _TRUTH_VALUES.get(plain, plain)
