"""Makes torch's results independent of the caller's modes and, in tiles, of the batch.

BLAS rounding depends on the batch's shape, the thread count and memory alignment. For bitwise
reproducible results, compute on one thread in tiles of one size, and pick each row's position from
a hash of its values.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from senn_fast._core.devices import Values
from senn_fast._core.lazy import torch
from senn_fast._core.precision import FULL_CUDNN, FULL_PRODUCTS
from senn_fast._core.threads import one_thread

TILE = 192
"""Rows in a tile: a multiple of the block sizes of BLAS kernels, so that no row is a remainder."""

_PERIOD = 16
"""Rows this far apart in a tile are aligned alike in memory, whatever their width."""


class Tile(NamedTuple):
    """The item in each of a tile's rows, and which rows count. The others repeat an item."""

    items: np.ndarray
    counts: np.ndarray

    def store(self, out: np.ndarray, values: torch.Tensor) -> None:
        out[self.items[self.counts]] = values.numpy(force=True)[self.counts]


def tiles(keys: np.ndarray) -> Iterator[Tile]:
    """Put each item in a row whose alignment follows from the item's key, a hash of it."""
    queues = [np.flatnonzero(keys % _PERIOD == residue) for residue in range(_PERIOD)]
    depth = TILE // _PERIOD
    places = np.full((-(-max(map(len, queues)) // depth) * depth, _PERIOD), -1)
    for residue, queue in enumerate(queues):
        places[: len(queue), residue] = queue
    for items in places.reshape(-1, TILE):
        yield Tile(np.where(items < 0, items.max(), items), items >= 0)


def as_tensor(
    values: Values, dtype: np.dtype, device: torch.device, *, copy: bool = True
) -> torch.Tensor:
    """Return a tensor for a head: floats in its dtype, and indices or masks as they are.

    A copy is also aligned in memory. Without ``copy`` it may share the memory of ``values``.
    """
    if not isinstance(values, np.ndarray):
        own = getattr(torch, dtype.name) if values.is_floating_point() else values.dtype
        return values.to(device, own, copy=copy)
    values = values.copy() if min(values.strides, default=0) < 0 else values  # torch has none
    own = dtype if values.dtype.kind == "f" else values.dtype
    if copy:
        return torch.tensor(values.astype(own, "C", copy=False), device=device)
    return torch.as_tensor(np.require(values, own, ("C", "A", "W")), device=device)


@contextlib.contextmanager
def default_modes(device: torch.device) -> Iterator[None]:
    """Compute with autograd on, without autocast or TF32, and with no other default device."""
    nothing = contextlib.nullcontext()
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
        FULL_PRODUCTS,
        FULL_CUDNN if device.type == "cuda" else nothing,
        nothing if torch.empty(0).is_cpu else device,
    ):
        yield


@contextlib.contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """Compute on one thread, in the default modes."""
    with one_thread(), default_modes(device):
        yield
