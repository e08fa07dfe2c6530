"""Sparse matrices, in scipy's .npz files or in memory."""

import contextlib
import hashlib
import zipfile
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from senn_fast._core.arrays import is_double, is_instance
from senn_fast._core.devices import to_numpy
from senn_fast._tables.formats.table import IN_MEMORY, Stamp, Table

_DENSE_CHUNKS = 8
"""A chunk that stays sparse has the rows of so many. Its sets of concepts are still dense."""


class _SparseTable(Table):
    def chunks(self, start: int, stop: int) -> Iterator[np.ndarray]:
        return (x.toarray() for x in self._matrices(self._chunk_slices(start, stop), start))

    def chunks_as_stored(self, start: int, stop: int) -> Iterator[Any]:
        size = _DENSE_CHUNKS * self.rows_per_chunk
        slices = (slice(first, min(first + size, stop)) for first in range(start, stop, size))
        return self._matrices(slices, start)

    @abstractmethod
    def _matrices(self, slices: Iterable[slice], start: int) -> Iterator[Any]:
        """Yield some runs of rows, which follow one another from ``start`` on."""


@dataclass(frozen=True)
class SparseNpz(_SparseTable):
    """What ``scipy.sparse.save_npz`` wrote. Only CSR has its rows in order, and can be streamed."""

    is_csr: bool

    @classmethod
    def scan(cls, path: Path) -> Table:
        with np.load(path) as arrays, _values_of(path, "data") as read:
            shape, is_csr = tuple(arrays["shape"].tolist()), arrays["format"].astype(str) == "csr"
            dtype = read(0, 0).dtype
        return cls(path, shape, is_double(dtype), bool(is_csr), seek_rows=(), notes=("sparse",))

    def _matrices(self, slices: Iterable[slice], start: int) -> Iterator[Any]:
        from scipy import sparse

        if not self.is_csr:
            whole = sparse.load_npz(self.path).tocsr()
            yield from (whole[rows] for rows in slices)
            return
        with contextlib.ExitStack() as stack:
            data, indices, indptr = (
                stack.enter_context(_values_of(self.path, name))
                for name in ("data", "indices", "indptr")
            )
            ends = indptr(start, start + 1)
            for rows in slices:
                ends = np.append(ends[-1], indptr(rows.start + 1, rows.stop + 1))
                span = int(ends[0]), int(ends[-1])
                parts = data(*span), indices(*span), ends - ends[0]
                matrix = sparse.csr_array(parts, (len(ends) - 1, *self.shape[1:]), copy=True)
                matrix.check_format(full_check=True)
                yield matrix


@contextlib.contextmanager
def _values_of(path: Path, name: str) -> Iterator[Callable[[int, int], np.ndarray]]:
    """Yield a function that reads a range of one of the file's vectors. Reading on is cheap."""
    with zipfile.ZipFile(path) as archive, archive.open(f"{name}.npy") as file:
        is_short = npy.read_magic(file) == (1, 0)
        *_, dtype = (npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0)(file)
        origin = file.tell()

        def read(start: int, stop: int) -> np.ndarray:
            file.seek(origin + start * dtype.itemsize)
            return np.frombuffer(file.read((stop - start) * dtype.itemsize), dtype)

        yield read


@dataclass(frozen=True)
class SparseRows(_SparseTable):
    """Some rows of a matrix in memory, from row ``first`` on. They travel with their shard."""

    matrix: Any
    first: int

    def _matrices(self, slices: Iterable[slice], start: int) -> Iterator[Any]:
        return (self.matrix[rows] for rows in slices)

    def locate(self, row: int) -> tuple[Path, int]:
        return self.path, self.first + row


def is_sparse(value: object) -> bool:
    if is_instance(value, "torch", "Tensor"):
        return "sparse" in str(value.layout)  # type: ignore[attr-defined]
    return is_instance(value, "scipy.sparse", "sparray", "spmatrix")


def tables_of(matrix: Any, name: str, values_per_table: int) -> list[Table]:
    """Cut a copy of a matrix into tables. A digest of each stands for a file's size and time."""
    from scipy import sparse

    if matrix.ndim != 2:
        raise ValueError(f"{name} must have shape (rows, columns), got {tuple(matrix.shape)}")
    if is_instance(matrix, "torch", "Tensor"):
        entries = matrix.detach().to_sparse_coo().coalesce()
        values = to_numpy(entries.values())
        values = values.astype(np.float32) if values.dtype == np.float16 else values
        matrix = sparse.coo_array((values, tuple(to_numpy(entries.indices()))), matrix.shape)
    matrix, path, tables = sparse.csr_array(matrix), Path(IN_MEMORY), list[Table]()
    size = max(1, values_per_table // max(16, matrix.shape[1]))
    for first in range(0, max(1, matrix.shape[0]), size):
        part, hashed = matrix[first : first + size].copy(), hashlib.sha256()
        for array in part.data, part.indices, part.indptr:
            hashed.update(array)
        stamps = (Stamp(str(path), part.nnz, int.from_bytes(hashed.digest()[:7])),)
        facts = path, part.shape, is_double(part.dtype), part, first
        tables.append(SparseRows(*facts, stamps=stamps, notes=("sparse",)))
    return tables
