"""Where checked arrays live: on the host as NumPy arrays, or on a GPU as torch tensors.

Code that serves both takes its functions from ``namespace``, and keeps to the calls that the two
libraries share. A GPU is a CUDA device: what is on any other, such as Apple's MPS, is copied to
the host as it comes in.
"""

import functools
import sys
from typing import Any, TypeAlias

import numpy as np

Values: TypeAlias = Any
"""A NumPy array, or a torch tensor on a GPU."""

Device: TypeAlias = Any
"""A torch device, or ``None`` for the host."""

_MOST_BYTES_QUEUED = 2**16
"""CUDA queues an upload this small, so the host need not wait for the GPU."""


def namespace(values: Values) -> Any:
    return np if isinstance(values, np.ndarray | np.generic) else sys.modules["torch"]


def is_compiling() -> bool:
    """Whether ``torch.compile`` is tracing the caller."""
    torch: Any = sys.modules.get("torch")  # which another thread may still be importing
    return hasattr(torch, "compiler") and torch.compiler.is_dynamo_compiling()


def device_of(values: Values) -> Device:
    return values.device if getattr(values, "is_cuda", False) else None


def is_on_other_device(tensor: Any) -> bool:
    """Whether a tensor is neither on the host nor on a CUDA device."""
    return not (tensor.is_cpu or tensor.is_cuda)


def off_other_device(tensor: Any) -> Any:
    """Return a tensor where this package computes: as it is, or else as a copy on the host."""
    return tensor.cpu() if is_on_other_device(tensor) else tensor


def other_accelerator() -> Device:
    """Return this machine's accelerator, if it has one that is not CUDA's."""
    device = sys.modules["torch"].accelerator.current_accelerator(check_available=True)
    return device if device and device.type != "cuda" else None


def to_numpy(values: Values) -> np.ndarray:
    """Bring an array or any tensor to the host. bfloat16, which NumPy lacks, becomes float32."""
    if isinstance(values, np.ndarray):
        return values
    is_bfloat16 = values.dtype == sys.modules["torch"].bfloat16
    return (values.float() if is_bfloat16 else values).numpy(force=True)


def of_same_dtype(values: Values) -> np.ndarray:
    """Return a NumPy array that has the dtype of ``to_numpy(values)``, without reading a GPU."""
    values = values if hasattr(values, "dtype") else values[:0]  # rows that are sparse have none
    return values if isinstance(values, np.ndarray) else _empty_array(values.dtype)


@functools.cache
def _empty_array(torch_dtype: Any) -> np.ndarray:
    return to_numpy(sys.modules["torch"].empty(0, dtype=torch_dtype, device="cpu"))


def to_device(values: Values, device: Device) -> Values:
    """Return the values on a device, without a copy if they are there already."""
    if isinstance(values, np.ndarray):
        if device is None:
            return values
        torch, values = sys.modules["torch"], np.ascontiguousarray(values)
        if values.nbytes > _MOST_BYTES_QUEUED:
            return torch.tensor(values, device=device)
        return torch.from_numpy(values.copy()).to(device, non_blocking=True)
    return to_numpy(values) if device is None else values.to(device)


def to_device_of(values: Values, other: Values) -> Values:
    return (
        values if type(values) is type(other) is np.ndarray else to_device(values, device_of(other))
    )


def empty(shape: int | tuple[int, ...], dtype: Any, device: Device) -> Values:
    """``dtype`` is NumPy's, here and in ``converted``."""
    if device is None:
        return np.empty(shape, dtype)
    return sys.modules["torch"].empty(shape, dtype=_torch_dtype(dtype), device=device)


def copy_of(values: Values) -> Values:
    return values.copy() if isinstance(values, np.ndarray) else values.clone()


def converted(values: Values, dtype: Any) -> Values:
    """Return the values C-contiguous and in a dtype. Those too large for it become ``inf``."""
    if not isinstance(values, np.ndarray):
        return values.to(_torch_dtype(dtype)).contiguous()
    if values.dtype == dtype and values.flags.c_contiguous and values.flags.aligned:
        # An array that was pickled has a copy of its dtype, which NumPy's fast loops do not know.
        return values if values.dtype.isbuiltin else values.view(values.dtype.type)
    with np.errstate(over="ignore"):
        return values.astype(dtype, order="C")


def positions(values: Values) -> Values:
    """Return 0, 1, ... for the rows of an array, on its device."""
    return namespace(values).arange(len(values), device=values.device)


@functools.cache
def _torch_dtype(dtype: Any) -> Any:
    return getattr(sys.modules["torch"], np.dtype(dtype).name)
