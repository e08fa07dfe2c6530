"""NumPy's two formats, and safetensors. Nothing is unpickled."""

import math
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import numpy as np
import safetensors
from numpy.lib import format as npy

from senn_fast._core.arrays import is_double
from senn_fast._core.devices import to_numpy
from senn_fast._tables.formats import cells, columns
from senn_fast._tables.formats.sparse import SparseNpz
from senn_fast._tables.formats.table import InputSpec, Key, Table


def _header(file: IO[bytes], size: int) -> tuple[tuple[int, ...], bool, np.dtype]:
    read = (
        npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    )
    shape, is_fortran, dtype = read(file)
    if dtype.hasobject:
        raise ValueError("it holds Python objects, which are never unpickled. Save numbers or str")
    row_size = dtype.itemsize * math.prod(shape[1:])
    if shape and row_size and (n_whole := (size - file.tell()) // row_size) < shape[0]:
        raise ValueError(f"it is cut short in row {n_whole} of {shape[0]}")
    return shape, is_fortran, dtype


class Npy(Table):
    @classmethod
    def scan(cls, path: Path, spec: InputSpec) -> Table:
        if spec.key is not None:
            raise ValueError(f"it holds one array, without a name; leave out ':{spec.key}'")
        with path.open("rb") as file:
            shape, _, dtype = _header(file, path.stat().st_size)
        return cls(path, shape, is_double(dtype))

    def chunks(self, start: int, stop: int) -> Iterator[np.ndarray]:
        for rows in self._chunk_slices(start, stop):  # a map that stayed open would stay in memory
            yield np.array(np.load(self.path, mmap_mode="r")[rows])


@dataclass(frozen=True)
class _InArchive(Table):
    """One of several arrays in a file. The place of a key is its own table."""

    def key_column(self, key: Key) -> Table:
        return key.place


@dataclass(frozen=True)
class Npz(_InArchive):
    member: str

    @classmethod
    def scan(cls, path: Path, spec: InputSpec) -> Table:
        with zipfile.ZipFile(path) as archive:
            members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
            if {"format", "shape", "data"} <= set(members) and spec.key is None:
                return SparseNpz.scan(path)

            def array(key: str) -> Table:
                with archive.open(info := members[key]) as file:
                    shape, _, dtype = _header(file, info.file_size)
                return cls(path, shape, is_double(dtype), info.filename, seek_rows=())

            return _with_keys(array, list(members), spec)

    def chunks(self, start: int, stop: int) -> Iterator[np.ndarray]:
        with zipfile.ZipFile(self.path) as archive, archive.open(self.member) as file:
            shape, is_fortran, dtype = _header(file, archive.getinfo(self.member).file_size)
            if is_fortran:  # each row is spread over the whole array
                whole = np.frombuffer(file.read(), dtype).reshape(shape, order="F")
                yield from (whole[rows] for rows in self._chunk_slices(start, stop))
                return
            row_size = dtype.itemsize * math.prod(shape[1:])
            file.seek(start * row_size, 1)
            for rows in self._chunk_slices(start, stop):
                data = file.read((rows.stop - rows.start) * row_size)
                yield np.frombuffer(data, dtype).reshape(-1, *shape[1:])


@dataclass(frozen=True)
class Safetensors(_InArchive):
    key: str
    framework: str

    @classmethod
    def scan(cls, path: Path, spec: InputSpec) -> Table:
        with safetensors.safe_open(path, "numpy") as file:

            def array(key: str) -> Table:
                shape, dtype = file.get_slice(key).get_shape(), file.get_slice(key).get_dtype()
                return cls(path, tuple(shape), dtype == "F64", key, framework_for(dtype))

            return _with_keys(array, list(file.keys()), spec)

    def chunks(self, start: int, stop: int) -> Iterator[np.ndarray]:
        for rows in self._chunk_slices(start, stop):
            with safetensors.safe_open(self.path, self.framework) as file:
                yield to_numpy(file.get_slice(self.key)[rows])


def _with_keys(array: Callable[[str], Table], names: list[str], spec: InputSpec) -> Table:
    """Return an archive's array for an input. Any other that has one cell a row may be a key."""
    if len(names) == 1:
        return array(columns.choose_array(names, (), spec))
    vectors, lost = dict[str, Table](), []
    for name in (name for name in names if not columns.is_role(name)):
        try:
            found = array(name)
        except ValueError:
            lost.append(name)
            continue
        if found.shape and math.prod(found.shape[1:]) == 1:
            vectors[name] = found
    chosen = [names[i] for i in columns.chosen_keys(names, spec)]
    keys = {x: columns.key_of(x, own, _first_cells(own), x in chosen) for x, own in vectors.items()}
    not_values = lost + [name for name, key in keys.items() if _holds_no_values(key, spec)]
    own = columns.choose_array(names, not_values, spec)
    table = replace(array(own), notes=(f"array {own!r}",))
    if spec.options.id_column is False:
        return table
    usable = [x for x in chosen or keys if x in keys and x not in (own, *spec.side_columns)]
    usable = [x for x in usable if vectors[x].shape[:1] == table.shape[:1]]
    if lost and not usable:
        why = f"{lost[0]!r} in {table.path} holds Python objects, which are never unpickled"
        return replace(table, lost_key=f"{why}. Save ids with .astype(str)")
    return replace(table, keys=tuple(keys[name] for name in usable))


def _holds_no_values(key: Key, spec: InputSpec) -> bool:
    if key.is_titled or not key.name or cells.folded(key.name) in spec.shared_keys:
        return True
    return key.names_rows and (spec.name == "activations" or cells.holds_text(key.first))


def _first_cells(table: Table) -> list[str]:
    chunks = table.chunks(0, min(table.shape[0], columns.ROWS_SAMPLED))
    return [cells.as_text(value) or "" for chunk in chunks for value in chunk.ravel().tolist()]


def framework_for(dtype: str) -> str:
    """Return the safetensors framework that can read a dtype. NumPy has no bfloat16."""
    return "pt" if dtype == "BF16" else "numpy"
