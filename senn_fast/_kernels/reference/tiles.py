"""Makes torch repeatable: a row's result must not depend on its batch or on the caller's modes.

Matrix products round differently for other shapes, thread counts and even alignments of a row. So
the reference computes on one thread, in tiles of one size, and a row's values fix its alignment.
"""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch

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
    """Seat each item in a row whose alignment follows from the item's key, a hash of it."""
    queues = [np.flatnonzero(keys % _PERIOD == residue) for residue in range(_PERIOD)]
    depth = TILE // _PERIOD
    seats = np.full((-(-max(map(len, queues)) // depth) * depth, _PERIOD), -1)
    for residue, queue in enumerate(queues):
        seats[: len(queue), residue] = queue
    for items in seats.reshape(-1, TILE):
        yield Tile(np.where(items < 0, items.max(), items), items >= 0)


def side_input(values: np.ndarray, dtype: np.dtype, device: torch.device) -> torch.Tensor:
    """Return rows for a head: floats in its dtype, and indices or masks as they are."""
    return torch.tensor(values.astype(dtype) if values.dtype.kind == "f" else values, device=device)


@contextlib.contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """Compute on one thread, without autocast, and with autograd on."""
    n_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with (
            torch.inference_mode(False),
            torch.enable_grad(),
            torch.autocast(device.type, enabled=False),
        ):
            yield
    finally:
        torch.set_num_threads(n_threads)
