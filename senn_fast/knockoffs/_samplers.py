"""The samplers by name, and how well each imitates a user's own columns."""

import time
from typing import Any, TypeAlias

import torch
from sklearn.utils import Bunch

from senn_fast._core import options
from senn_fast._core.arrays import Array
from senn_fast.knockoffs import _diagnostics, _random
from senn_fast.knockoffs._columns import Columns
from senn_fast.knockoffs._copula import CopulaSampler
from senn_fast.knockoffs._deep import DeepSampler
from senn_fast.knockoffs._gaussian import GaussianSampler
from senn_fast.knockoffs._s_matrix import S_METHODS

SAMPLERS = "copula", "gaussian", "deep"
Sampler: TypeAlias = CopulaSampler | GaussianSampler | DeepSampler


def fitted(
    name: str,
    columns: Columns,
    s_method: str,
    n_copies: int,
    stream: _random.Stream,
    covariance: Array | None = None,
) -> Sampler:
    if name == "gaussian":
        return GaussianSampler(columns, covariance, s_method, n_copies)
    if name == "deep":
        return DeepSampler(columns, s_method, stream)
    return CopulaSampler(columns, s_method, n_copies, stream)


def compare_samplers(
    X: Array, *, s_method: str = "mvr", groups: Array | None = None, random_state: Any = None
) -> dict[str, Bunch]:
    """Draw knockoffs of ``X`` with each sampler, and return their diagnostics by its name.

    No label is read, so a sampler that is chosen by them keeps its promise. The arguments are those
    of ``gaussian_knockoffs``. Each result holds:

    - ``mismatch``: the RMS z-score of third moments that exact knockoffs leave at 0, so 1 for them.
    - ``linear_mismatch``: the same for covariances. A sampler fitted to these rows may be below 1.
    - ``likeness``: the mean correlation of a column with its copy. Lower gives more power.
    - ``seconds``: the time to fit and to draw.
    """
    s_method, seed = options.choice(s_method, "s_method", S_METHODS), _random.root(random_state)
    columns, results = Columns.of(X, groups), {}
    columns.flaws()
    for name in SAMPLERS:
        start, stream = time.perf_counter(), _random.Stream(seed, columns.values.device)
        with torch.autocast(columns.values.device.type, enabled=False):
            (copy,) = fitted(name, columns, s_method, 1, stream).sample(stream)
            results[name] = Bunch(
                mismatch=_diagnostics.mismatch(columns, copy),
                linear_mismatch=_diagnostics.mismatch(columns, copy, linear=True),
                likeness=float(_diagnostics.likeness(columns, copy).mean()),
                seconds=time.perf_counter() - start,
            )
    return results
