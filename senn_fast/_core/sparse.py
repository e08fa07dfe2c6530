"""Sparse matrices of SciPy and torch, which are read a slice of rows at a time."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np

from senn_fast._core.arrays import Array, is_instance, sliceable, unwrapped
from senn_fast._core.devices import Device, Values, device_of, off_other_device, to_device, to_numpy
from senn_fast._core.lazy import torch


def is_sparse(array: Array) -> bool:
    if type(array) is np.ndarray:
        return False
    if is_instance(array := unwrapped(array), "torch", "Tensor"):
        return array.layout is not torch.strided
    return is_instance(array, "scipy.sparse", "sparray", "spmatrix")


def by_rows(array: Array, name: str) -> Values:
    """Return ``sliceable``, or for a sparse array its ``SparseRows``."""
    if not is_sparse(array):
        return sliceable(array, name)
    if is_instance(array := unwrapped(array), "torch", "Tensor"):
        array = off_other_device(array)
        if array.ndim == 2 and array.is_cpu and not array.dense_dim():
            return CompressedRows.of_tensor(array)
        return _TorchRows(array) if array.ndim > 1 else sliceable(array.to_dense(), name)
    return CompressedRows.of_matrix(array) if array.ndim == 2 else array.toarray()


class SparseRows(ABC):
    """A sparse array that gives a slice of its rows as dense values, on its device."""

    def __init__(self, shape: tuple[int, ...], device: Device) -> None:
        self.shape, self.ndim = shape, len(shape)
        self.device, self.is_cpu, self.is_cuda = device, device is None, device is not None

    def __len__(self) -> int:
        return self.shape[0]

    @abstractmethod
    def __getitem__(self, rows: slice) -> Values: ...


class CompressedRows(SparseRows):
    """A matrix on the host. Some rules take a batch in this form, and never make it dense.

    Attributes:
        starts: where each row's entries start, and where the last row's end.
        columns: those of the entries, which ascend in each row.
    """

    def __init__(
        self, starts: np.ndarray, columns: np.ndarray, entries: np.ndarray, width: int
    ) -> None:
        super().__init__((len(starts) - 1, width), None)
        self.starts, self.columns, self.entries = starts, columns, entries
        self.itemsize = entries.itemsize

    @classmethod
    def of_matrix(cls, matrix: Any) -> "CompressedRows":
        if not (matrix := matrix.tocsr()).has_canonical_format:
            matrix = matrix.copy()
            matrix.sum_duplicates()
        return cls(matrix.indptr, matrix.indices, matrix.data, matrix.shape[1])

    @classmethod
    def of_tensor(cls, tensor: Any) -> "CompressedRows":
        entries = tensor.detach().to_sparse_coo().coalesce()  # which sorts them
        rows, columns = to_numpy(entries.indices())
        return cls.of_cells(rows, columns, to_numpy(entries.values()), tensor.shape)

    @classmethod
    def of_cells(
        cls, rows: np.ndarray, columns: np.ndarray, entries: np.ndarray, shape: tuple[int, ...]
    ) -> "CompressedRows":
        """The cells must be in order."""
        return cls(rows.searchsorted(np.arange(shape[0] + 1)), columns, entries, shape[1])

    def part(self, rows: slice) -> "CompressedRows":
        """Return a run of rows, with indices of the types that the kernels take."""
        first, last, _ = rows.indices(len(self))
        starts = self.starts[first : last + 1].astype(np.int64)
        own = slice(starts[0], starts[-1])
        columns = self.columns[own].astype(np.int32, copy=False)
        entries = self.entries[own]
        if entries.dtype.kind == "f":
            entries = entries + 0  # a stored -0.0 is a zero like the others
        return CompressedRows(starts - starts[0], columns, entries, self.shape[1])

    def with_entries(self, entries: np.ndarray) -> "CompressedRows":
        return CompressedRows(self.starts, self.columns, entries, self.shape[1])

    def clone(self) -> "CompressedRows":
        arrays = self.starts.copy(), self.columns.copy(), self.entries.copy()
        return CompressedRows(*arrays, self.shape[1])

    def __neg__(self) -> "CompressedRows":
        return self.with_entries(-self.entries)

    @cached_property
    def rows(self) -> np.ndarray:
        """Those of the entries."""
        return np.arange(len(self)).repeat(self.starts[1:] - self.starts[:-1])

    @property
    def places(self) -> np.ndarray:
        """Where the entries are in the flattened matrix."""
        return self.rows * self.shape[1] + self.columns

    def entries_at(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the place of each cell among the entries, or -1 if it is not stored."""
        wanted, places = rows * self.shape[1] + columns, np.append(self.places, -1)
        found = places[:-1].searchsorted(wanted)
        return np.where(places[found] == wanted, found, -1)

    def __getitem__(self, rows: slice) -> np.ndarray:
        part = self.part(rows)
        dense = np.zeros(part.shape, part.entries.dtype)
        dense.reshape(-1)[part.places] = part.entries
        return dense


def cells_of(marks: Values) -> tuple[Values, Values]:
    """Return the rows and the columns of a table's true cells, in order and on its device.

    It is several times faster than ``nonzero``, and its results are contiguous.
    """
    if isinstance(marks, CompressedRows):
        return marks.rows[marks.entries], marks.columns[marks.entries].astype(np.int64)
    flat = marks.ravel().nonzero()
    (flat,) = flat if isinstance(marks, np.ndarray) else flat.T
    rows = flat // max(1, marks.shape[1])
    return rows, flat - rows * marks.shape[1]


def values_at(table: Values, rows: Values, columns: Values) -> Values:
    """Return ``table[rows, columns]``, of a dense table or of ``CompressedRows``."""
    if not isinstance(table, CompressedRows):
        return table[rows, columns]
    return np.append(table.entries, table.entries.dtype.type(0))[table.entries_at(rows, columns)]


class _TorchRows(SparseRows):
    """On a GPU, or of more dimensions. torch slices no sparse layout without a pass over it all."""

    def __init__(self, tensor: Any) -> None:
        super().__init__(tuple(tensor.shape), device_of(tensor))
        entries = tensor.detach().to_sparse_coo().coalesce()  # which sorts them by row
        self._indices, self._values = entries.indices(), entries.values()
        rows = torch.arange(len(self) + 1, device=tensor.device)
        self._starts = torch.searchsorted(self._indices[0].contiguous(), rows).numpy(force=True)

    def __getitem__(self, rows: slice) -> Values:
        first, last, _ = rows.indices(len(self))
        own = slice(int(self._starts[first]), int(self._starts[last]))
        row, *others = self._indices[:, own]
        dense = self._values.new_zeros(last - first, *self.shape[1:])
        dense[row - first, *others] = self._values[own]
        return to_device(dense, self.device)
