"""The lasso on Gram matrices, by a backend's kernel or else in torch."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from senn_fast import _kernels
from senn_fast._core.devices import Device
from senn_fast._kernels.quadratic import Penalty, Quadratic, Solutions
from senn_fast._kernels.table import CUDA, REFERENCE, Backend
from senn_fast._paths import proximal_gradient


@dataclass(frozen=True)
class LassoSolver:
    backend: Backend

    def lasso(
        self, problem: Quadratic, alphas: Tensor, start: Tensor, tolerance: Tensor, max_iter: int
    ) -> Solutions:
        """``proximal_gradient.lasso`` says what it returns."""
        solve = self.backend.kernel("lasso") or proximal_gradient.lasso
        return solve(problem, alphas, start, tolerance, max_iter)


def load_lasso(backend: str, device: Device = None) -> LassoSolver:
    """Return the solver for arrays on ``device``."""
    request = _kernels.KernelRequest("lasso", _kernel_agrees, device)
    return LassoSolver(_kernels.resolve(backend, request))


def _kernel_agrees(device: Device) -> bool:
    """Try the GPU's kernel on a tiny case."""
    values = torch.tensor(np.random.default_rng(0).standard_normal((37, 99)), device=device)
    products = (values @ values.T)[None] / 99
    alphas, tolerance = values.new_tensor([0.1, 0.02]), values.new_tensor([1e-9])
    parts = products[:, 1:, 1:], products[:, :1, 1:], products[:, 0, 0]
    for size in 1, 4:
        problem = Quadratic(*parts, Penalty(torch.full((36 // size,), size, device=device)))
        arguments = problem, alphas, torch.zeros_like(problem.linear), tolerance, 200
        ours, expected = (LassoSolver(x).lasso(*arguments).coefs for x in (CUDA, REFERENCE))
        if not torch.allclose(ours, expected, 1e-4, 1e-4):
            return False
    return True
