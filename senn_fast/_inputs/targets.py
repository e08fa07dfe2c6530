"""The truth about each row: its label and its concepts, by index or by name."""

import sys
from functools import cached_property
from typing import Any

import numpy as np

from senn_fast._core import options
from senn_fast._core.arrays import (
    Array,
    Kind,
    check_real,
    flattened,
    header,
    is_instance,
    joined,
)
from senn_fast._core.batches import batch_size
from senn_fast._core.columns import Names, check_columns, positions_by_name, with_columns
from senn_fast._core.devices import Device, Values, device_of, positions, to_device, to_numpy
from senn_fast._core.row_ids import check_same_rows
from senn_fast._core.rows import RowError
from senn_fast._core.sparse import CompressedRows, by_rows, is_sparse
from senn_fast._inputs.activations import Activations, Batch

__all__ = ["Concepts", "Names", "are_given", "as_names", "indices", "label_indices", "position"]


def as_names(names: Any, argument: str) -> Names:
    """Return names as strings. Several may be the same."""
    if names is None:
        return None
    if isinstance(names, str | bytes | set | dict) or not hasattr(names, "__iter__"):
        raise TypeError(f"{argument} must be a list of names in column order, got {names!r}")
    if hasattr(names, "to_pylist"):
        names = names.to_pylist()
    return tuple(map(str, names.tolist() if is_instance(names, "torch", "Tensor") else names))


def position(value: Any, size: int, noun: str, names: Names = None) -> int:
    """Return the position of one label, given by index or by name."""
    if isinstance(value, str):
        if names is None or value not in names:
            raise ValueError(f"no {noun} is named {value!r}; pass its index")
        if names.count(value) > 1:
            raise ValueError(f"{value!r}{_names_several(value, noun, names)}")
        return names.index(value)
    index = options.integer(value, noun)
    if not 0 <= index < size:
        raise ValueError(f"{noun} must be at least 0 and below {size}, got {index}")
    return index


def indices(array: Array, noun: str, n_rows: int, size: int, names: Names = None) -> Values:
    """Return one label or concept per row as int64. Numbers are indices; strings are names."""
    argument = f"{noun}s"
    values = flattened(array, argument)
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
        advice += ". If they count from 1, subtract 1" * bool(values[row] == size and values.all())
        raise RowError(argument, f"{argument} has {values[row]} in row ", int(row), advice)
    return np.require(values, np.int64, ("C", "A"))


def label_indices(
    array: Array, rows: Activations, size: int, names: Names, classes: tuple[Any, ...] | None
) -> Values:
    """Return ``indices``, but read a value as one of ``classes`` if there are any.

    Those are a classifier's own, or the numbers that stood for the labels at calibration.
    """
    check_same_rows(rows.kind, array, "labels")
    if classes is None or classes == tuple(range(size)):
        return indices(array, "label", rows.n_rows, size, names)
    lookup = _positions_of(names)
    if isinstance(classes[0], str):
        lookup = {index: index for index in range(size)} | lookup
    lookup |= {value: index for index, value in enumerate(classes)}
    values = to_numpy(flattened(array, "labels"))
    if values.ndim == 1:
        cause = f"among the head's classes_ or those at calibrate, {list(classes)!r:.200}"
        values = _looked_up(values.tolist(), lookup, "label", names, cause)
    return indices(values, "label", rows.n_rows, size)


def are_given(labels: np.ndarray) -> np.ndarray:
    """Return which labels are not NaN, ``None`` or pandas' ``NA``."""
    if labels.dtype.kind == "f":
        return ~np.isnan(labels)
    if labels.dtype.kind != "O":
        return np.ones(len(labels), bool)
    missing = None, getattr(sys.modules.get("pandas"), "NA", None)
    # Only NaN differs from itself.
    return np.array([not any(x is y for y in missing) and x == x for x in labels], bool)


def _look_up(values: list[Any], noun: str, names: Names) -> np.ndarray:
    lookup = _positions_of(names)
    lookup |= {x: int(x) for x in values if isinstance(x, int | np.integer)}
    cause = f"one of {noun}_names" if names else f"an index, and {noun}_names is unset"
    return _looked_up(values, lookup, noun, names, cause)


def _looked_up(
    values: list[Any], lookup: dict[Any, int | None], noun: str, names: Names, cause: str
) -> np.ndarray:
    found = list(map(lookup.get, values))
    if None in found:
        value = values[row := found.index(None)]
        why = _names_several(value, noun, names) if value in lookup else f" is not {cause}"
        raise RowError(f"{noun}s", f"{noun}s has {value!r} in row ", row, f", which{why}")
    return np.array(found, np.int64)


def _positions_of(names: Names) -> dict[Any, int | None]:
    """A name that several have has no position."""
    lookup: dict[Any, int | None] = {}
    for index, name in enumerate(names or ()):
        lookup[name] = None if name in lookup else index
    return lookup


def _names_several(name: str, noun: str, names: Names) -> str:
    places = " and ".join(str(i) for i, own in enumerate(names or ()) if own == name)
    return f" is the name of {noun}s {places}; pass an index"


def _check_length(length: int, n_rows: int, argument: str) -> None:
    if length != n_rows:
        raise ValueError(f"{argument} has {length} rows, but activations has {n_rows}")


class Concepts:
    """The true concepts: ``(N,)`` with one per row, or ``(N, C)`` of 0 and 1.

    Where there is no 0, -1 is absent. Those that a mask marks as unknown read as absent, whatever
    is in their place.
    """

    def __init__(
        self,
        array: Array,
        activations: Activations,
        names: Names = None,
        mask: Array | None = None,
    ) -> None:
        check_same_rows(activations.kind, array, "concepts")
        array = _in_order(array, activations, names)
        mask = _in_order(mask, activations, names)
        read = flattened if activations.n_concepts > 1 and not is_sparse(array) else by_rows
        self._data = read(joined(array), "concepts")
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
        given = header(array)
        _check_names(given, "concepts", activations, names)
        if mask is not None:
            check_columns(header(mask), given, "concept_mask", "concepts", may_rename=True)
            check_same_rows(Kind.of(array), mask, "concept_mask", "concepts")

    @cached_property
    def _has_zero(self) -> bool:
        """Whether any known concept of any row is 0, which leaves -1 without a meaning."""
        size = batch_size(self._n_concepts)
        for rows in (slice(first, first + size) for first in range(0, len(self._data), size)):
            zeros, known = to_numpy(self._data[rows]) == 0, self.known(rows)
            if (zeros if known is None else zeros & known).any():
                return True
        return False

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
        values = to_numpy(values)
        if values.dtype.kind in "if" and (values == -1).any() and not self._has_zero:
            values = np.where(values == -1, 0, values)
        advice = (
            "Concepts are 0 and 1, or else -1 and 1, for absent and present; pass concept_mask= "
            "for unknown ones"
        )
        return to_device(_zero_or_one(values, rows, "concepts", advice), device)

    def on_host(self, batch: Batch) -> tuple[Values, np.ndarray | None]:
        """Return a batch's ``matrix``, and which of its cells are known, unless all are."""
        matrix = self.matrix(batch)
        return matrix if isinstance(matrix, CompressedRows) else to_numpy(matrix), self.known(
            batch.rows
        )

    def matrix(self, batch: Batch) -> Values:
        """Return a bool matrix on the batch's device. It may be compressed if the batch is."""
        if isinstance(batch.values, CompressedRows) and (marks := self.compressed(batch.rows)):
            return marks
        values = self.read(batch.rows, device_of(batch.values))
        return values[:, None] == positions(batch.values.T) if self.one_per_row else values

    def compressed(self, rows: slice) -> CompressedRows | None:
        """Return a bool matrix, if the concepts are indices, or a sparse matrix of 0 and 1."""
        if self.one_per_row:
            columns = to_numpy(self._data[rows])
            starts, marks = np.arange(len(columns) + 1), np.ones(len(columns), bool)
            return CompressedRows(starts, columns, marks, self._n_concepts)
        if not isinstance(self._data, CompressedRows) or self.is_masked:
            return None
        part = self._data.part(rows)
        marks = part.entries != 0
        return part.with_entries(marks) if (part.entries == marks).all() else None


def _mask(array: Array, concepts: Values, activations: Activations, names: Names) -> Values:
    if concepts.ndim == 2:
        _check_length(len(concepts), activations.n_rows, "concepts")
    mask, shape = by_rows(array, "concept_mask"), (activations.n_rows, activations.n_concepts)
    if tuple(mask.shape) != shape or concepts.ndim != 2:
        raise ValueError(
            f"concept_mask and concepts must both have shape {shape}, got {tuple(mask.shape)} and "
            f"{tuple(concepts.shape)}"
        )
    check_real(to_numpy(mask[:0]), "concept_mask")
    _check_names(header(array), "concept_mask", activations, names)
    check_same_rows(activations.kind, array, "concept_mask")
    return mask


def _in_order(array: Array, activations: Activations, names: Names) -> Array:
    """Return the columns of a frame that the activations name, or else that the concepts do."""
    chosen = with_columns(array, activations.columns)
    if chosen is array and header(array) != activations.columns:
        return with_columns(array, names)
    return chosen


def _check_names(given: Names, name: str, activations: Activations, names: Names) -> None:
    """Either of the two sets of names will do, where the user has renamed some columns."""
    if given is None:
        return
    for expected in activations.columns, names:
        if expected and positions_by_name(given, expected) == list(range(len(given))):
            return
    check_columns(given, activations.header, name, "activations")
    check_columns(given, names, name, "concept_names")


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
