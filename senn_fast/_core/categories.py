"""Arrays whose values are only names: class labels, and the groups that columns belong to."""

import numbers
from typing import Any

import numpy as np

from senn_fast._core.arrays import Array, flattened
from senn_fast._core.devices import to_numpy

MOST_CLASSES = 2000


def labels(array: Array, name: str, length: int, unit: str) -> np.ndarray:
    """Return one number or string for each row or column, with none missing."""
    values = to_numpy(flattened(array, name))
    if values.shape != (length,):
        raise ValueError(
            f"{name} must have shape ({length},), one for each {unit}, got {values.shape}"
        )
    if values.dtype.kind in "OT":
        values = _of_one_kind(values.tolist(), name)
    if values.dtype.kind not in "biufUS":
        raise TypeError(f"{name} must hold real numbers or strings, got dtype {values.dtype}")
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        place = np.isfinite(values).argmin()
        value = "NaN" if np.isnan(values[place]) else values[place]
        raise ValueError(f"{name} has {value} in {unit} {place}; drop or repair that {unit}")
    return values


def _of_one_kind(values: list[Any], name: str) -> np.ndarray:
    kind = str if any(isinstance(value, str) for value in values) else numbers.Real | np.bool_
    for place, value in enumerate(values):
        if not isinstance(value, kind):
            raise ValueError(
                f"{name} has {value!r} at position {place}. It must be all numbers or all "
                "strings, with none missing"
            )
    return np.array(values)


def by_first_appearance(values: np.ndarray) -> np.ndarray:
    """Return codes 0, 1, ... that do not depend on what the values are called."""
    _, first, codes = np.unique(values, return_index=True, return_inverse=True)
    return first.argsort().argsort()[codes]


def places_in_class(codes: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Number the rows of each class 0, 1, ..., in the order of their keys."""
    counts = np.bincount(codes)
    return np.lexsort((keys, codes)).argsort() - (counts.cumsum() - counts)[codes]


def group_codes(groups: Array | None, n_columns: int) -> np.ndarray:
    """Return each column's group. Without ``groups``, each column is its own."""
    if groups is None:
        return np.arange(n_columns)
    return by_first_appearance(labels(groups, "groups", n_columns, "column"))


def has_fractions(values: np.ndarray) -> bool:
    return values.dtype.kind == "f" and bool((values != np.floor(values)).any())


def check_class_count(classes: np.ndarray, name: str = "y") -> None:
    if len(classes) == 1:
        raise ValueError(
            f"{name} has only one class or value, {classes[0].item()!r}, so nothing can predict it"
        )
    if len(classes) > MOST_CLASSES:
        raise ValueError(
            f"{name} has {len(classes)} classes, and at most {MOST_CLASSES} are supported"
        )
