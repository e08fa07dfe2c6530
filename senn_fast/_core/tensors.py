"""Whole arrays as torch tensors, for the paths and the knockoffs. CUDA arrays stay in place."""

import contextlib
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from senn_fast._core.arrays import Array, Kind, column_names, real_array, sliceable
from senn_fast._core.devices import device_of
from senn_fast._core.precision import FULL_PRODUCTS

LARGEST_VALUE = 1e30
"""Leaves float64 the room for fourth powers."""


def finite(array: Array, name: str, *ndims: int) -> Tensor:
    """Return a checked, non-empty float32 or float64 tensor. It may share the user's memory."""
    values = _floats(array, name)
    if values.ndim not in ndims or not values.numel():
        raise ValueError(
            f"{name} must be a non-empty array of {' or '.join(map(str, ndims))} dimensions, "
            f"got shape {tuple(values.shape)}"
        )
    lowest, highest = torch.aminmax(values if values.is_contiguous() else values.t())
    if not (lowest >= -LARGEST_VALUE and highest <= LARGEST_VALUE):
        row, *rest = (~(values.abs() <= LARGEST_VALUE)).nonzero()[0].tolist()
        names, value = column_names(array), values[row, *rest].item()
        column = "".join(f", column {names[j] if names else j!r}" for j in rest)
        raise out_of_range(name, value, f"{row}{column}")
    return values


def out_of_range(name: str, value: float, place: str, largest: float = LARGEST_VALUE) -> ValueError:
    return ValueError(
        f"{name} has {'NaN' if np.isnan(value) else value} in row {place}. Values must be finite "
        f"and within +-{largest:g}: drop or repair that row"
    )


def _floats(array: Array, name: str) -> Tensor:
    array = sliceable(array, name)
    if device_of(array) and not array.is_complex():
        is_narrow = array.is_floating_point() and array.dtype != torch.float64
        return array.to(torch.float32 if is_narrow else torch.float64)
    values = real_array(array, name)
    is_narrow = values.dtype.kind == "f" and values.dtype.itemsize <= 4
    order = "F" if values.flags.f_contiguous else "C"
    # torch has no read-only tensors, so a read-only array is copied.
    needs: Any = ("A", "W", order)
    return torch.from_numpy(np.require(values, np.float32 if is_narrow else np.float64, needs))


def view_of(values: np.ndarray) -> Tensor:
    """Return a tensor on the memory of an array that may be read-only. Never write to it."""
    address, _ = values.__array_interface__["data"]
    interface = values.__array_interface__ | {"data": (address, False)}
    return torch.from_numpy(np.asarray(SimpleNamespace(__array_interface__=interface, base=values)))


def check_shape(values: Tensor, name: str, shape: tuple[int, ...]) -> Tensor:
    if values.shape != shape:
        raise ValueError(f"{name} must have shape {shape} to match X, got {tuple(values.shape)}")
    return values


def like(values: Tensor, kind: Kind) -> Array:
    """Return a result with no row index in the input's library: NumPy, if that is pandas."""
    return values.numpy(force=True) if kind.library == "pandas" else kind.rows(values)


@contextlib.contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Keep float32 products in float32, whatever the caller's autocast or TF32 settings."""
    with torch.autocast(device.type, enabled=False), FULL_PRODUCTS:
        yield
