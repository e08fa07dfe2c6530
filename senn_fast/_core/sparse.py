"""Sparse matrices of SciPy and torch, whose rows are made dense a slice at a time."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from senn_fast._core.arrays import Array, is_instance, sliceable, unwrapped
from senn_fast._core.devices import Device, Values, device_of, off_other_device, to_device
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
        return _TorchRows(array) if array.ndim > 1 else sliceable(array.to_dense(), name)
    return _ScipyRows(array) if array.ndim == 2 else array.toarray()


class SparseRows(ABC):
    """A sparse array that gives a slice of its rows as dense values, on its device."""

    def __init__(self, shape: tuple[int, ...], device: Device) -> None:
        self.shape, self.ndim = shape, len(shape)
        self.device, self.is_cpu, self.is_cuda = device, device is None, device is not None

    def __len__(self) -> int:
        return self.shape[0]

    @abstractmethod
    def __getitem__(self, rows: slice) -> Values: ...


class _ScipyRows(SparseRows):
    def __init__(self, matrix: Any) -> None:
        super().__init__(matrix.shape, None)
        self._matrix = matrix.tocsr()

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self._matrix[rows].toarray()


class _TorchRows(SparseRows):
    """torch slices no sparse layout by rows without a pass over all its entries."""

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
