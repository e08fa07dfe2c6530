"""Matrix products and Gram matrices."""

import torch
from torch import Tensor

from senn_fast._core.batches import batch_size, thread_count

_MIN_WORK_FOR_NUMPY = 2**32


def product(a: Tensor, b: Tensor) -> Tensor:
    """Return ``a @ b``, by NumPy's BLAS where that is faster.

    It uses a Gram matrix's symmetry, and is faster on AMD's CPUs. But its idle threads spin and
    stall torch's, so with several threads it gets only large products.
    """
    if a.is_cpu and (thread_count() == 1 or a.numel() * b.shape[-1] >= _MIN_WORK_FOR_NUMPY):
        return torch.from_numpy(a.numpy() @ b.numpy())
    return a @ b


def gram(columns: Tensor) -> Tensor:
    return product(columns, columns.T)


def row_blocks(n_rows: int, n_columns: int, *, on_gpu: bool) -> list[slice]:
    """Cut rows into blocks whose copies take little memory."""
    size = max(1024, batch_size(n_columns, on_gpu=on_gpu))
    return [slice(first, first + size) for first in range(0, n_rows, size)]
