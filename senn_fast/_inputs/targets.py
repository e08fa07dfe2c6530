"""The truth about each row: its label and its concepts, by index or by name."""

from collections import Counter
from typing import Any, TypeAlias

import numpy as np

from senn_fast._core import options
from senn_fast._core.arrays import Array, check_real, column_names, joined, sliceable
from senn_fast._core.devices import Device, Values, device_of, positions, to_device, to_numpy
from senn_fast._core.rows import RowError
from senn_fast._inputs.activations import Activations, Batch, check_column_order

Names: TypeAlias = tuple[str, ...] | None


def as_names(names: Any, argument: str) -> Names:
    """Return distinct names as strings."""
    if names is None:
        return None
    if isinstance(names, str | bytes | set | dict) or not hasattr(names, "__iter__"):
        raise TypeError(f"{argument} must be a list of names in column order, got {names!r}")
    result = tuple(map(str, names))
    for name, times in Counter(result).items():
        if times > 1:
            raise ValueError(f"{argument} holds {name!r} {times} times; names must be distinct")
    return result


def position(value: Any, size: int, noun: str, names: Names = None) -> int:
    """Return the position of one row or label, given by index or by name."""
    if isinstance(value, str):
        if names is None or value not in names:
            raise ValueError(f"no {noun} is named {value!r}; pass its index")
        return names.index(value)
    index = options.integer(value, noun)
    if not 0 <= index < size:
        raise ValueError(f"{noun} must be at least 0 and below {size}, got {index}")
    return index


def indices(array: Array, noun: str, n_rows: int, size: int, names: Names = None) -> Values:
    """Return one label or concept per row as int64. Numbers are indices; strings are names."""
    argument = f"{noun}s"
    values = sliceable(array, argument)
    if device_of(values) and values.shape == (n_rows,) and not values.is_complex():
        whole = values.long().contiguous()
        if (whole.clamp(0, size - 1) == (values if values.is_floating_point() else whole)).all():
            return whole
    values = to_numpy(values)
    if values.ndim != 1:
        raise ValueError(
            f"{argument} must have shape (rows,), got {values.shape}. Pass one {noun} per row"
        )
    _check_length(len(values), n_rows, argument)
    if values.dtype.kind in "OUT":
        values = _look_up(values.tolist(), noun, names)
    check_real(values, argument)
    are_whole = values.dtype.kind != "f" or (values == np.floor(values)).all()
    if n_rows and not (are_whole and values.min() >= 0 and values.max() < size):
        row = np.argmin((values >= 0) & (values < size) & (values == np.floor(values)))
        advice = f", but there are {size} {argument}: pass whole numbers from 0 to {size - 1}"
        raise RowError(argument, f"{argument} has {values[row]} in row ", int(row), advice)
    return np.require(values, np.int64, ("C", "A"))


def label_indices(
    array: Array, n_rows: int, size: int, names: Names, classes: tuple[Any, ...] | None
) -> Values:
    """Return ``indices``, but read a number as one of a classifier's ``classes`` if those are."""
    if classes is None or classes == tuple(range(size)):
        return indices(array, "label", n_rows, size, names)
    lookup: dict[Any, int] = {name: index for index, name in enumerate(names or ())}
    if isinstance(classes[0], str):
        lookup = {index: index for index in range(size)} | lookup
    lookup |= {value: index for index, value in enumerate(classes)}
    values = to_numpy(sliceable(array, "labels"))
    if values.ndim == 1:
        found = np.array([lookup.get(value, -1) for value in values.tolist()], np.int64)
        if (found < 0).any():
            row, listed = int(found.argmin()), f"{list(classes)!r:.200}"
            given = f"labels has {values.tolist()[row]!r} in row "
            raise RowError(
                "labels", given, row, f", which is not among the head's classes_, {listed}"
            )
        values = found
    return indices(values, "label", n_rows, size)


def _look_up(values: list[Any], noun: str, names: Names) -> np.ndarray:
    lookup = {name: index for index, name in enumerate(names or ())}
    for row, value in enumerate(values):
        if not isinstance(value, int | np.integer) and value not in lookup:
            cause = f"one of {noun}_names" if names else f"an index, and {noun}_names is unset"
            raise RowError(
                f"{noun}s", f"{noun}s has {value!r} in row ", row, f", which is not {cause}"
            )
    return np.array([lookup.get(value, value) for value in values], np.int64)


def _check_length(length: int, n_rows: int, argument: str) -> None:
    if length != n_rows:
        raise ValueError(f"{argument} has {length} rows, but activations has {n_rows}")


class Concepts:
    """The true concepts: ``(N,)`` with one per row, or ``(N, C)`` of 0 and 1.

    Those that a mask marks as unknown read as absent, whatever is in their place. ``columns``
    names those of an array that does not itself.
    """

    def __init__(
        self,
        array: Array,
        activations: Activations,
        names: Names = None,
        mask: Array | None = None,
        *,
        columns: Names = None,
    ) -> None:
        self._data = sliceable(joined(array), "concepts")
        self._mask = None if mask is None else _mask(mask, self._data, activations, names)
        self._n_concepts = activations.n_concepts
        self.one_per_row: bool = self._data.ndim == 1
        if self.one_per_row:
            self._data = indices(self._data, "concept", activations.n_rows, self._n_concepts, names)
            return
        if tuple(self._data.shape[1:]) != (self._n_concepts,):
            raise ValueError(
                f"concepts must have shape (rows,) or (rows, {self._n_concepts}) to match "
                f"activations, got {tuple(self._data.shape)}"
            )
        _check_length(len(self._data), activations.n_rows, "concepts")
        check_real(to_numpy(self._data[:0]), "concepts")
        for expected, source in (activations.columns, "activations"), (names, "concept_names"):
            check_column_order(columns or column_names(array), expected, "concepts", source)

    @property
    def is_masked(self) -> bool:
        return self._mask is not None

    def known(self, rows: slice) -> np.ndarray | None:
        return (
            None
            if self._mask is None
            else _zero_or_one(
                to_numpy(self._mask[rows]),
                rows,
                "concept_mask",
                "It marks one as unknown (0) or known (1)",
            )
        )

    def read(self, rows: slice, device: Device) -> Values:
        """Return int64 indices, or a C-contiguous bool matrix."""
        values = self._data[rows]
        if self.one_per_row:
            return to_device(values, device)
        if (known := self.known(rows)) is not None:
            values = np.where(known, to_numpy(values), False)
        if device_of(values):
            present = values.bool()
            if present is values or (present == values).all():
                return to_device(present.contiguous(), device)
        advice = "A concept is absent (0) or present (1); pass concept_mask= for unknown ones"
        return to_device(_zero_or_one(to_numpy(values), rows, "concepts", advice), device)

    def matrix(self, batch: Batch) -> Values:
        """Return a bool matrix on the batch's device, whichever way the concepts were given."""
        values = self.read(batch.rows, device_of(batch.values))
        return values[:, None] == positions(batch.values.T) if self.one_per_row else values


def _mask(array: Array, concepts: Values, activations: Activations, names: Names) -> Values:
    mask, shape = sliceable(array, "concept_mask"), (activations.n_rows, activations.n_concepts)
    if tuple(mask.shape) != shape or concepts.ndim != 2:
        raise ValueError(
            f"concept_mask and concepts must both have shape {shape}, got {tuple(mask.shape)} and "
            f"{tuple(concepts.shape)}"
        )
    check_real(to_numpy(mask[:0]), "concept_mask")
    check_column_order(column_names(array), names, "concept_mask", "concept_names")
    return mask


def _zero_or_one(values: np.ndarray, rows: slice, name: str, advice: str) -> np.ndarray:
    if values.dtype == np.uint8 and values.max() <= 1:
        values = values.view(bool)
    elif values.dtype != bool:
        ones = values == 1
        if np.count_nonzero(ones) != np.count_nonzero(values != 0):
            row, concept = np.argwhere(~ones & (values != 0))[0]
            found = f"{name} has {values[row, concept]} in row "
            raise RowError(name, found, rows.start + row, f", concept {concept}. {advice}")
        values = ones
    return np.ascontiguousarray(values)
