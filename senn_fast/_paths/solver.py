"""The lasso on Gram matrices, by a backend's kernel or else in torch."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from senn_fast import _kernels
from senn_fast._core.batches import for_each_batch, thread_count
from senn_fast._core.devices import Device
from senn_fast._kernels.quadratic import Penalty, Quadratic, Solutions
from senn_fast._kernels.table import ON_TRIAL, REFERENCE, Backend
from senn_fast._paths import proximal_gradient

_MIN_WORK_FOR_THREADS = 2**19


@dataclass(frozen=True)
class LassoSolver:
    backend: Backend

    def lasso(
        self, problem: Quadratic, alphas: Tensor, start: Tensor, tolerance: Tensor, max_iter: int
    ) -> Solutions:
        """Solve as ``proximal_gradient.lasso`` does, with the problems shared among threads."""
        solve = self.backend.kernel("lasso") or proximal_gradient.lasso
        n_problems, n_tasks, n_columns = start.shape
        work = len(alphas) * n_tasks * n_columns**2
        if n_problems == 1 or work < _MIN_WORK_FOR_THREADS or not self.backend.is_threaded:
            return solve(problem, alphas, start, tolerance, max_iter)
        parts: dict[int, Solutions] = {}

        def solve_batch(batch: slice) -> None:
            grams = problem.gram if len(problem.gram) == 1 else problem.gram[batch]
            part = Quadratic(grams, problem.linear[batch], problem.constant[batch], problem.penalty)
            parts[batch.start] = solve(part, alphas, start[batch], tolerance[batch], max_iter)

        size = -(-n_problems // thread_count())
        for_each_batch(solve_batch, n_problems, size, title=None, threaded=True)
        return Solutions(*map(torch.cat, zip(*(parts[i] for i in sorted(parts)), strict=True)))


def load_lasso(backend: str, device: Device = None) -> LassoSolver:
    """Return the solver for arrays on ``device``."""
    request = _kernels.KernelRequest("lasso", _kernel_agrees, device)
    return LassoSolver(_kernels.resolve(backend, request))


def _kernel_agrees(device: Device) -> bool:
    """Return whether the GPU's kernel matches the reference on a tiny case."""
    values = torch.tensor(np.random.default_rng(0).standard_normal((37, 99)), device=device)
    products = (values @ values.T)[None] / 99
    alphas, tolerance = values.new_tensor([0.1, 0.02]), values.new_tensor([1e-9])
    parts = products[:, 1:, 1:], products[:, :1, 1:], products[:, 0, 0]
    for size in 1, 4:
        problem = Quadratic(*parts, Penalty(torch.full((36 // size,), size, device=device)))
        arguments = problem, alphas, torch.zeros_like(problem.linear), tolerance, 200
        actual, expected = (LassoSolver(x).lasso(*arguments).coefs for x in (ON_TRIAL, REFERENCE))
        if not torch.allclose(actual, expected, 1e-4, 1e-4):
            return False
    return True
