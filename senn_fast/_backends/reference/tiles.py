"""Makes torch repeatable: a row's result must not depend on its batch or on the caller's modes.

Matrix products round differently for other shapes and thread counts, so the reference computes
in padded tiles of one size, on one thread.
"""

import contextlib
from collections.abc import Iterator

import numpy as np
import torch

TILE = 192
"""Rows in a tile: a multiple of the block sizes of BLAS kernels, so that no row is a remainder."""


def tiles(n_rows: int) -> Iterator[slice]:
    return (slice(start, min(start + TILE, n_rows)) for start in range(0, n_rows, TILE))


def pad(rows: np.ndarray) -> np.ndarray:
    """Return a full tile, made by repeating ``rows``."""
    return rows[np.arange(TILE) % len(rows)]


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
