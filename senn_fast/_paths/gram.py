"""Gram matrices, and the kernel that solves the lasso on them."""

import torch
from torch import Tensor

from senn_fast._core.batches import batch_size, for_each_batch, thread_count
from senn_fast._kernels.quadratic import Quadratic, Solutions
from senn_fast._paths.solver import LassoSolver

_WORTH_A_THREAD = 2**19
_WORTH_A_SECOND_POOL = 2**32


def product(a: Tensor, b: Tensor) -> Tensor:
    """Return ``a @ b``. NumPy's BLAS uses a Gram matrix's symmetry, and is faster on AMD's CPUs.

    But its idle threads spin, and stall torch's. So beside those it gets only large products.
    """
    if a.is_cpu and (thread_count() == 1 or a.numel() * b.shape[-1] >= _WORTH_A_SECOND_POOL):
        return torch.from_numpy(a.numpy() @ b.numpy())
    return a @ b


def gram(columns: Tensor) -> Tensor:
    return product(columns, columns.T)


def row_blocks(n_rows: int, n_columns: int, *, on_gpu: bool) -> list[slice]:
    """Cut rows into blocks whose copies take little memory."""
    size = max(1024, batch_size(n_columns, on_gpu=on_gpu))
    return [slice(first, first + size) for first in range(0, n_rows, size)]


def solve(
    kernels: LassoSolver,
    problem: Quadratic,
    alphas: Tensor,
    start: Tensor,
    tolerance: Tensor,
    max_iter: int,
) -> Solutions:
    """Run ``kernels.lasso``, with the problems shared among threads."""
    n_problems, n_tasks, n_columns = start.shape
    work = len(alphas) * n_tasks * n_columns**2
    if n_problems == 1 or work < _WORTH_A_THREAD or not kernels.backend.is_threaded:
        return kernels.lasso(problem, alphas, start, tolerance, max_iter)
    parts: dict[int, Solutions] = {}

    def solve_some(some: slice) -> None:
        grams = problem.gram if len(problem.gram) == 1 else problem.gram[some]
        part = Quadratic(grams, problem.linear[some], problem.constant[some], problem.penalty)
        parts[some.start] = kernels.lasso(part, alphas, start[some], tolerance[some], max_iter)

    size = -(-n_problems // thread_count())
    for_each_batch(solve_some, n_problems, size, title=None, threaded=True)
    return Solutions(*map(torch.cat, zip(*(parts[first] for first in sorted(parts)), strict=True)))
