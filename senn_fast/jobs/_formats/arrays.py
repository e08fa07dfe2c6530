"""NumPy's two formats, and safetensors. Nothing is unpickled."""

import math
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np
import safetensors
from numpy.lib import format as npy

from senn_fast._core.arrays import is_double
from senn_fast._core.devices import to_numpy
from senn_fast.jobs._formats.table import InputSpec, Table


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
class Npz(Table):
    member: str

    @classmethod
    def scan(cls, path: Path, spec: InputSpec) -> Table:
        with zipfile.ZipFile(path) as archive:
            members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
            info = members[spec.pick_array(list(members))]
            with archive.open(info) as file:
                shape, _, dtype = _header(file, info.file_size)
        return cls(path, shape, is_double(dtype), info.filename, seek_rows=())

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
class Safetensors(Table):
    key: str
    framework: str

    @classmethod
    def scan(cls, path: Path, spec: InputSpec) -> Table:
        with safetensors.safe_open(path, "numpy") as file:
            key = spec.pick_array(list(file.keys()))
            shape, dtype = file.get_slice(key).get_shape(), file.get_slice(key).get_dtype()
        return cls(path, tuple(shape), dtype == "F64", key, framework_for(dtype))

    def chunks(self, start: int, stop: int) -> Iterator[np.ndarray]:
        for rows in self._chunk_slices(start, stop):
            with safetensors.safe_open(self.path, self.framework) as file:
                yield to_numpy(file.get_slice(self.key)[rows])


def framework_for(dtype: str) -> str:
    """Return the safetensors framework that can read a dtype. NumPy has no bfloat16."""
    return "pt" if dtype == "BF16" else "numpy"
