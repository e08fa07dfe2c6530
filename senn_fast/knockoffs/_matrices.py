"""The user's X, dense or sparse, in the form that a selection needs."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from senn_fast._core import tensors
from senn_fast._core.arrays import Array, Kind, check_real, sliceable
from senn_fast._core.devices import to_numpy
from senn_fast._core.sparse import is_sparse
from senn_fast.knockoffs import _limits


def on_gpu(X: Array) -> bool:
    return Kind.of(X).is_cuda and not is_sparse(X)


def device(X: Array) -> torch.device:
    return sliceable(X, "X").device if on_gpu(X) else torch.device("cpu")


def shape(X: Array, name: str = "X") -> tuple[int, int]:
    sizes = tuple((X if is_sparse(X) else sliceable(X, name)).shape)
    if len(sizes) != 2:
        raise ValueError(f"{name} must have shape (rows, concepts), got {sizes}")
    return sizes


def is_wide(X: Array, most_dense: int) -> bool:
    """Return whether X has too many columns to treat densely, or is sparse and too large."""
    n, p = shape(X)
    return p > most_dense or (is_sparse(X) and n * p > _limits.DENSE_VALUES)


def dense(X: Array, name: str = "X") -> Tensor:
    return tensors.finite(_as_scipy(X).toarray() if is_sparse(X) else X, name, 2)


def by_column(X: Array) -> sparse.csc_array:
    """Return a checked float64 copy on the host, with no repeated entry and no stored zero."""
    if is_sparse(X):
        given = _as_scipy(X)
        _limits.check_sparse(given.nnz)
    else:
        values = tensors.finite(X, "X", 2)
        _limits.check_sparse(int(values.count_nonzero()))
        given = values.numpy(force=True)
    check_real(given, "X")
    matrix = sparse.csc_array(given, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    if len(bad := np.flatnonzero(~(np.abs(matrix.data) <= tensors.LARGEST_VALUE))):
        entry = bad[matrix.indices[bad].argmin()]
        value, column = matrix.data[entry], matrix.indptr.searchsorted(entry, "right") - 1
        raise tensors.out_of_range("X", value, f"{matrix.indices[entry]}, column {column}")
    return matrix


def _as_scipy(X: Array) -> sparse.sparray:
    if sparse.issparse(X):
        return X
    entries = X.detach().cpu().to_sparse_coo().coalesce()
    places = tuple(to_numpy(entries.indices()))
    return sparse.coo_array((to_numpy(entries.values().double()), places), tuple(X.shape))
