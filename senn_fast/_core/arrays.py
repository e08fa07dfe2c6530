"""NumPy, torch, CuPy and pandas arrays in, and the same kind out."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from senn_fast._core.devices import Values, to_numpy

Array: TypeAlias = Any
"""A NumPy, torch, CuPy or pandas array, or nested lists."""

_FAMILIES = {
    "torch": ("torch", "Tensor"),
    "cupy": ("cupy", "ndarray"),
    "frame": ("pandas", "DataFrame"),
    "series": ("pandas", "Series"),
    "sparse": ("scipy.sparse", "sparray", "spmatrix"),
    "masked": ("numpy.ma", "MaskedArray"),
}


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
    if hasattr(kind, "annotations"):
        return "annotated"
    for family, (library, *classes) in _FAMILIES.items():
        if issubclass(kind, tuple(getattr(sys.modules.get(library), c, ()) for c in classes)):
            return family
    return "other"


_family: Callable[[type], str] = _family_of_type


def unwrapped(array: Array) -> Array:
    """Return the plain tensor inside one that carries names, as those of pytorch-concepts do."""
    return array.tensor if _annotations(array) is not None else array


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
        if array.layout is not torch.strided:
            raise TypeError(f"{name} is a sparse tensor; pass {name}.to_dense()")
        viewable = array.is_cpu and array.dtype is not torch.bfloat16
        return array.numpy(force=True) if viewable else array.detach()
    if family == "cupy":
        from torch.utils.dlpack import from_dlpack

        # DLPack makes torch's stream wait for CuPy's. torch has no negative strides.
        return from_dlpack(array.copy() if min(array.strides, default=0) < 0 else array)
    if family == "frame":
        return _frame_values(array, name)
    if family == "sparse":
        raise TypeError(f"{name} is a sparse matrix; pass {name}.toarray()")
    if family == "masked" and np.ma.is_masked(array):
        raise ValueError(f"{name} has masked entries; drop their rows or fill them")
    try:
        return np.asarray(array)
    except (ValueError, TypeError, RuntimeError) as error:
        raise TypeError(f"{name} cannot be read as one array: {error}") from error


def _frame_values(frame: Any, name: str) -> np.ndarray:
    for column, dtype in frame.dtypes.items():
        if dtype.kind not in "biuf":
            raise TypeError(f"{name} must hold numbers, but its column {column!r} is {dtype}")
    values = frame.to_numpy()
    # Nullable columns, and booleans beside numbers, come out as objects.
    return frame.to_numpy(np.float64, na_value=np.nan) if values.dtype == object else values


def check_real(values: np.ndarray, name: str) -> None:
    if values.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, got dtype {values.dtype}")


def real_array(array: Array, name: str) -> np.ndarray:
    """Return the whole of a numeric array on the host."""
    values = to_numpy(sliceable(array, name))
    check_real(values, name)
    return values


def column_names(array: Array) -> tuple[str, ...] | None:
    """Return the names that an array gives its columns, unless they are pandas' 0, 1, ..."""
    if (family := _family(type(array))) == "annotated" and array.annotations is not None:
        # A categorical concept has one name for several columns.
        names = tuple(map(str, array.annotations.labels))
        return names if len(names) == array.shape[-1] else None
    if family != "frame":
        return None
    columns = array.columns.tolist()
    return None if columns == list(range(len(columns))) else tuple(map(str, columns))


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

    def check_same_index(self, array: Array, name: str) -> None:
        """Raise if a pandas input has the rows of this one in another order."""
        index = (
            Kind.of(array).place if is_instance(array, "pandas", "DataFrame", "Series") else None
        )
        if self.library != "pandas" or index is None or index.equals(self.place):
            return
        if len(index) == len(self.place) and index.isin(self.place).all():
            raise ValueError(
                f"{name} has the index of activations in another order, but rows are matched by "
                f"position. Pass {name}.loc[activations.index]"
            )

    def rows(self, values: Values, columns: Sequence[Any] | None = None) -> Array:
        """Return ``values``, which has one entry or row per input row, as this kind."""
        if self.library == "torch":
            if self.place is None and isinstance(values, np.ndarray):
                return sys.modules["torch"].from_numpy(values)
            return sys.modules["torch"].as_tensor(values).to(self.place or "cpu")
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
