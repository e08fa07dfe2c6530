"""Paths on a sparse X, in memory that follows its non-zeros. They run on the host."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

from senn_fast._core.arrays import Array, check_real, is_double, unwrapped
from senn_fast._core.devices import to_numpy
from senn_fast._core.tensors import LARGEST_VALUE, out_of_range
from senn_fast._kernels.glm import Glm
from senn_fast._kernels.quadratic import Penalty
from senn_fast._paths.losses import Loss
from senn_fast._paths.regression import FAMILIES, Regression

_HOST = torch.device("cpu")
_MAX_GRAM_COLUMNS = 256


class SparseMatrix:
    """A checked float64 copy of a sparse ``(n, p)`` X.

    Attributes:
        dtype: that of the results, as for a dense X.
    """

    device, is_cuda = _HOST, False

    def __init__(self, values: Any, dtype: torch.dtype) -> None:
        self.values, self.dtype, self.shape = values, dtype, values.shape

    @classmethod
    def of(cls, array: Array, name: str) -> "SparseMatrix":
        if len(shape := tuple(array.shape)) != 2 or not all(shape):
            raise ValueError(f"{name} must be a non-empty array of 2 dimensions, got shape {shape}")
        if isinstance(array := unwrapped(array), Tensor):
            entries = array.detach().to_sparse_coo().to_sparse(2).coalesce()
            places = tuple(to_numpy(entries.indices()))
            array = scipy.sparse.coo_array((_widened(entries.values()), places), shape)
        check_real(array, name)
        is_narrow = array.dtype.kind == "f" and not is_double(array.dtype)
        values = scipy.sparse.csr_array(array, dtype=np.float64, copy=True)
        values.sum_duplicates()
        for entry in np.flatnonzero(~(np.abs(values.data) <= LARGEST_VALUE))[:1]:
            row = values.indptr.searchsorted(entry, "right") - 1
            raise out_of_range(name, values.data[entry], f"{row}, column {values.indices[entry]}")
        return cls(values, torch.float32 if is_narrow else torch.float64)

    def __len__(self) -> int:
        return self.shape[0]

    def in_order(self, order: Tensor | None) -> "SparseMatrix":
        return self if order is None else SparseMatrix(self.values[:, order.numpy()], self.dtype)

    def left_product(self, by_row: Tensor) -> Tensor:
        """Return ``by_row @ X``."""
        return torch.from_numpy(np.ascontiguousarray(by_row.numpy() @ self.values))

    def right_product(self, by_column: Tensor) -> Tensor:
        """Return ``by_column @ X.T``."""
        return torch.from_numpy(np.ascontiguousarray((self.values @ by_column.numpy().T).T))

    def gram(self) -> Tensor:
        return torch.from_numpy((self.values.T @ self.values).toarray(order="C"))

    def column_norms(self) -> Tensor:
        return torch.from_numpy(np.sqrt(self.values.power(2).sum(axis=0)))


@dataclass(frozen=True)
class SparseRegression(Regression):
    """Its passes read ``matrix``. ``columns`` is empty, and gives only their number and dtype."""

    matrix: SparseMatrix

    @classmethod
    def of(
        cls,
        matrix: SparseMatrix,
        loss: Loss,
        weights: Tensor,
        penalty: Penalty,
        fit_intercept: bool,
    ) -> "SparseRegression":
        columns = torch.empty(matrix.shape[1], 0, dtype=torch.float64, device=_HOST)
        return cls(columns, loss, weights, penalty, fit_intercept, matrix)

    def for_kernel(self) -> Glm | None:
        """Return the problems for coordinate descent, unless a Gram matrix serves them better."""
        if len(self.penalty.sizes) < len(self.columns) or len(self.columns) <= _MAX_GRAM_COLUMNS:
            return None
        by_column = self.matrix.values.tocsc()
        pattern = by_column.indptr.astype(np.int64), by_column.indices.astype(np.int32, copy=False)
        arrays = torch.from_numpy(by_column.data), self.loss.targets, self.weights
        return Glm(*arrays, FAMILIES[type(self.loss)], self.penalty, self.fit_intercept, pattern)

    def _scores(self, coefs: Tensor) -> Tensor:
        return self.matrix.right_product(coefs)

    def _correlations(self, by_row: Tensor) -> Tensor:
        return self.matrix.left_product(by_row)

    def _column_sums(self, weights: Tensor) -> Tensor:
        return self.matrix.left_product(weights)

    def _block(self, rows: slice, working_set: Tensor) -> Tensor:
        return torch.from_numpy(self.matrix.values[rows][:, working_set.numpy()].toarray().T)


def _widened(values: Tensor) -> np.ndarray:
    """SciPy has no half precision."""
    return to_numpy(values.float() if values.dtype == torch.float16 else values)
