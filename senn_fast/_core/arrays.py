"""Arrays and data frames in, and the same kind out."""

import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from senn_fast._core import frames
from senn_fast._core.devices import Values, off_other_device, to_numpy

Array: TypeAlias = Any
"""A NumPy, torch or CuPy array, a pandas, polars or Arrow frame, or nested lists."""

_FAMILIES = {
    "torch": ("torch", "Tensor"),
    "cupy": ("cupy", "ndarray"),
    "frame": ("pandas", "DataFrame"),
    "series": ("pandas", "Series"),
    "sparse": ("scipy.sparse", "sparray", "spmatrix"),
    "chunked": ("pyarrow", "ChunkedArray"),
    "masked": ("numpy.ma", "MaskedArray"),
}


@dataclass(frozen=True)
class NamedArray:
    """Rows from a file, with its header: they pass for a data frame that has no index."""

    values: Values
    columns: tuple[str, ...] | None


def is_instance(value: object, library: str, *classes: str) -> bool:
    """``isinstance`` for a library's classes, without importing that library.

    Another thread may be importing it, and a class that is not there yet has no instances.
    """
    module = sys.modules.get(library)
    return module is not None and isinstance(value, tuple(getattr(module, c, ()) for c in classes))


def is_double(dtype: np.dtype) -> bool:
    return dtype.kind == "f" and dtype.itemsize >= 8


@functools.lru_cache(256)
def _family_of_type(kind: type) -> str:
    """Return what sort of array a type is. Every call asks, so the answers are kept."""
    if kind is NamedArray:
        return "named"
    if hasattr(kind, "annotations"):
        return "annotated"
    for family, (library, *classes) in _FAMILIES.items():
        if issubclass(kind, tuple(getattr(sys.modules.get(library), c, ()) for c in classes)):
            return family
    return "table" if hasattr(kind, "columns") else "other"


_family: Callable[[type], str] = _family_of_type


def unwrapped(array: Array) -> Array:
    """Return the plain array inside one that carries names, as pytorch-concepts' tensors do."""
    if type(array) is NamedArray:
        return array.values
    return array.tensor if _annotations(array) is not None else array


def ready_to_read(array: Array) -> Array:
    """Return a polars or Arrow frame inside narwhals, which takes long to tell what it is."""
    frame = frames.as_narwhals(array) if _family(type(array)) == "table" else None
    return array if frame is None else frame


def joined(array: Array) -> Array:
    """Return as one matrix the list of ``(N, 1)`` tensors that some encoders emit."""
    parts = array if isinstance(array, list | tuple) else ()
    if parts and all(is_instance(x, "torch", "Tensor") and x.shape[1:] == (1,) for x in parts):
        return sys.modules["torch"].cat(parts, 1)
    return array


def _annotations(array: Array) -> Any:
    return array.annotations if _family(type(array)) == "annotated" else None


def sliceable(array: Array, name: str) -> Values:
    """Return ``array``, if possible without a copy, in a form whose slices ``to_numpy`` reads."""
    family = _family(type(array := unwrapped(array)))
    if family == "torch":
        torch = sys.modules["torch"]
        if _is_tracing(torch):
            raise RuntimeError(
                f"torch.jit.trace or make_fx cannot follow {name} into senn_fast, and would return "
                "these rows' results for any input. Use torch.export on a predictor's as_module()"
            )
        if array.layout is not torch.strided:
            raise TypeError(f"{name} is a sparse tensor; pass {name}.to_dense()")
        array = off_other_device(array)
        viewable = array.is_cpu and array.dtype is not torch.bfloat16
        return array.numpy(force=True) if viewable else array.detach()
    if family == "cupy":
        from torch.utils.dlpack import from_dlpack

        # DLPack makes torch's stream wait for CuPy's. torch has no negative strides.
        return from_dlpack(array.copy() if min(array.strides, default=0) < 0 else array)
    if family == "frame":
        return frames.pandas_values(array, name)
    if family == "table" and (frame := frames.as_narwhals(array)) is not None:
        return frames.narwhals_values(frame, name)
    if family == "sparse":
        raise TypeError(f"{name} is a sparse matrix; pass {name}.toarray()")
    if family == "masked" and np.ma.is_masked(array):
        raise ValueError(f"{name} has masked entries; drop their rows or fill them")
    if family == "chunked" and array.null_count:
        array = array.combine_chunks()  # in chunks, a dictionary's null reads as its last value
    try:
        return np.asarray(array)
    except (ValueError, TypeError, RuntimeError) as error:
        raise TypeError(f"{name} cannot be read as one array: {error}") from error


def _is_tracing(torch: Any) -> bool:
    proxy = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY)
    return proxy is not None or torch.jit.is_tracing()


def flattened(array: Array, name: str) -> Values:
    """Return ``sliceable``, with a single column as a vector. A frame's may hold strings."""
    family = _family(type(array))
    if family == "frame" and array.shape[1] == 1:
        column = array.iloc[:, 0]
        array = array if column.dtype.kind in "biuf" else column
    elif family == "table" and getattr(frame := frames.as_narwhals(array), "shape", ())[1:] == (1,):
        array = frame[:, 0].to_native()
    values = sliceable(array, name)
    return values[:, 0] if values.shape[1:] == (1,) else values


def check_real(values: np.ndarray, name: str) -> None:
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, got dtype {values.dtype}")


def real_array(array: Array, name: str) -> np.ndarray:
    """Return the whole of a numeric array on the host."""
    values = to_numpy(sliceable(array, name))
    check_real(values, name)
    return values


def header(array: Array) -> tuple[str, ...] | None:
    """Return what an array calls its columns, even if it only numbers them."""
    if (family := _family(type(array))) == "annotated" and array.annotations is not None:
        # A categorical concept has one name for several columns.
        names = tuple(map(str, array.annotations.labels))
        return names if len(names) == array.shape[-1] else None
    if family == "named":
        return array.columns
    if family == "frame":
        return tuple(map(str, array.columns.tolist()))
    if family == "table" and (frame := frames.as_narwhals(array)) is not None:
        return tuple(map(str, frames.column_names(frame)))
    return None


def column_names(array: Array) -> tuple[str, ...] | None:
    """Return the names that an array gives its columns, unless they only number them."""
    return unless_positions(header(array))


def unless_positions(names: tuple[str, ...] | None) -> tuple[str, ...] | None:
    """Return the names, unless they are pandas' 0, 1, ... or polars' column_0, column_1, ..."""
    if not names or names[0] not in ("0", "column_0"):
        return names or None
    stem = names[0][:-1]
    return None if all(name == f"{stem}{i}" for i, name in enumerate(names)) else names


class Kind(NamedTuple):
    """The library that an input came from, and its device or (for pandas) its row index."""

    library: Literal["numpy", "torch", "cupy", "pandas"]
    place: Any = None

    @classmethod
    def of(cls, array: Array) -> "Kind":
        family = _family(type(array := unwrapped(array)))
        if family == "torch":
            return cls("torch", None if array.is_cpu else array.device)
        if family == "cupy":
            return cls("cupy", array.device)
        return cls("pandas", array.index) if family in ("frame", "series") else cls("numpy")

    @property
    def is_cuda(self) -> bool:
        if self.library == "torch":
            return self.place is not None and self.place.type == "cuda"
        return self.library == "cupy"

    def rows(self, values: Values, columns: Sequence[Any] | None = None) -> Array:
        """Return ``values``, which has one entry or row per input row, as this kind."""
        if self.library == "torch":
            return self._tensor(values)
        if self.library == "cupy":
            cupy = sys.modules["cupy"]
            with self.place:  # DLPack makes CuPy's stream wait for torch's
                return (cupy.asarray if isinstance(values, np.ndarray) else cupy.from_dlpack)(
                    values
                )
        values = to_numpy(values)
        if self.library == "pandas":
            pandas = sys.modules["pandas"]
            if values.ndim == 1:
                return pandas.Series(values, index=self.place, copy=False)
            return pandas.DataFrame(values, index=self.place, columns=columns, copy=False)
        return values

    def _tensor(self, values: Values) -> Array:
        """A device other than CUDA's may have no float64, so such results stay on the host."""
        torch = sys.modules["torch"]
        if self.place is None and isinstance(values, np.ndarray):
            return torch.from_numpy(values)
        if self.place is None or (not self.is_cuda and is_double(to_numpy(values).dtype)):
            return torch.as_tensor(values, device="cpu")
        return torch.as_tensor(values, device=self.place)


_NUMPY, _TORCH_ON_HOST = Kind("numpy"), Kind("torch")


def as_plain(array: Array) -> tuple[np.ndarray, Kind] | None:
    """Return a NumPy array, or a dense tensor on the host, with its kind; for others ``None``.

    Asking these all that must be asked of other arrays would take a fifth of one row's time.
    """
    if type(array) is np.ndarray:
        return array, _NUMPY
    torch = sys.modules.get("torch")
    if torch is None or type(array) is not getattr(torch, "Tensor", None):
        return None
    is_plain = array.is_cpu and array.layout is torch.strided and array.dtype is not torch.bfloat16
    return (
        (array.numpy(force=True), _TORCH_ON_HOST) if is_plain and not _is_tracing(torch) else None
    )
