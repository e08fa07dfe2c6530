"""Each kind of kernel against the reference on a tiny case, before ``auto`` first trusts it."""

import numpy as np
import torch

from senn_fast._core.devices import Device, Values, moved, to_numpy
from senn_fast._kernels import cuda, reference
from senn_fast._kernels.problem import Pairs, Problem
from senn_fast._kernels.quadratic import Penalty, Quadratic


def _normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def _agree(ours: Values, expected: Values, tolerance: float = 1e-4) -> bool:
    return np.allclose(to_numpy(ours), to_numpy(expected), rtol=tolerance, atol=tolerance)


def score(device: Device) -> bool:
    rows, concepts = _normal(9, 100), np.arange(9)
    rows[4:] = rows[4:].round()  # ties take another path
    ours = cuda.topk_score(moved(rows, device), moved(concepts, device), 5, 0.1)
    return _agree(ours, reference.topk_score(rows, concepts, 5, 0.1))


def search(device: Device) -> bool:
    rows, limits = _normal(4, 6), np.full(6, 9, np.float32)
    layers = (_normal(10, 6), _normal(3, 10)), (_normal(10) / 4, _normal(3) / 4)
    problem = Problem(*layers, None, True, False, -limits, limits)
    pairs = Pairs(rows, np.ones_like(rows), *np.divmod(np.arange(12), 3))
    results = []
    for backend, place in (cuda, device), (reference, None):
        model, own = backend.prepare(problem), Pairs(*(moved(array, place) for array in pairs))
        results.append(
            [
                *backend.screen(model, own.activations, own.cost, 0.5),
                backend.adaptive(model, own, 0.0, None),
                backend.pgd(model, own, 3.0, 5, 0.5, 0.0, None),
                backend.prototype(model, own, 0.1, 3, 0.1),
            ]
        )
    # A local search can take another turn on a rounding error.
    return all(map(_agree, *results, (1e-4, 0, 0, 0.05, 1e-3, 1e-3)))


def lasso(device: Device) -> bool:
    from senn_fast._kernels.cuda.lasso import lasso as ours
    from senn_fast._kernels.reference.lasso import lasso as expected

    values = torch.from_numpy(_normal(37, 99)).to(device, torch.float64)
    products = (values @ values.T)[None] / 99
    alphas, tolerance = values.new_tensor([0.1, 0.02]), values.new_tensor([1e-9])
    parts = products[:, 1:, 1:], products[:, :1, 1:], products[:, 0, 0]
    for size in 1, 4:
        problem = Quadratic(*parts, Penalty(torch.full((36 // size,), size, device=device)))
        arguments = problem, alphas, torch.zeros_like(problem.linear), tolerance, 200
        if not _agree(ours(*arguments).coefs, expected(*arguments).coefs):
            return False
    return True
