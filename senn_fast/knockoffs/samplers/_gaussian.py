"""Second-order knockoffs (Candes et al. 2018), in several copies (Gimenez and Zou 2019)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from senn_fast._core import options, tensors
from senn_fast._core.arrays import Array, Kind
from senn_fast._paths.gram import product
from senn_fast.knockoffs import _matrices, _random
from senn_fast.knockoffs._columns import Columns
from senn_fast.knockoffs.samplers import _covariance
from senn_fast.knockoffs.samplers._base import Sampler, SamplerOptions
from senn_fast.knockoffs.samplers._s_matrix import S_METHODS, s_matrix

MAX_COPIES = 100


class GaussianConditional:
    """The distribution of Gaussian knockoffs given columns ``x`` of correlation R.

    Each copy is ``x - S R^-1 x``, plus a shared draw from ``N(0, c S - S R^-1 S)``, plus its own
    draw from ``N(0, S)``, centred across the copies.
    """

    def __init__(self, correlation: Tensor, groups: np.ndarray, options: SamplerOptions) -> None:
        self._n_copies = n_copies = options.n_copies
        self.s = s = s_matrix(correlation, groups, options.s_method, n_copies)
        s_precision = torch.cholesky_solve(s, torch.linalg.cholesky(correlation)).T
        self._shift = -s_precision.float()
        self._shared = _matrix_root((n_copies + 1) / n_copies * s - s_precision @ s).float()
        self._per_copy = _matrix_root(s).float() if n_copies > 1 else None

    def sample(self, values: Tensor, stream: _random.Stream) -> Tensor:
        """Draw ``(copies, q, n)`` knockoffs of ``(q, n)`` values. Their change is float32."""
        change = product(self._shift, values.float())
        change += product(self._shared, stream.normal(*values.shape))
        if self._per_copy is None:
            return (values + change)[None]
        noise = stream.normal(self._n_copies, *values.shape)
        return values + product(self._per_copy, noise.sub_(noise.mean(0))).add_(change)


def _matrix_root(covariance: Tensor) -> Tensor:
    """Return an ``L`` with ``L L' = covariance``, which rounding may have left just indefinite."""
    root, failed = torch.linalg.cholesky_ex(covariance)
    if not failed:
        return root
    values, vectors = torch.linalg.eigh(covariance)
    return vectors * values.relu().sqrt()


class GaussianSampler(Sampler):
    """Gaussian knockoffs, with a given or an estimated covariance."""

    accepts_covariance = True

    def __init__(self, columns: Columns, options: SamplerOptions, stream: _random.Stream) -> None:
        self._values, self._scale = columns.values, None
        if options.covariance is None:
            correlation, self.shrinkage = _covariance.estimate(columns.values, columns.correlation)
        else:
            (correlation, self.shrinkage), scale = _covariance.check(options.covariance, columns)
            self._values, self._scale = columns.values / scale[:, None], scale[:, None]
        self._gaussian = GaussianConditional(correlation, columns.groups, options)

    def sample(self, stream: _random.Stream) -> Tensor:
        copies = self._gaussian.sample(self._values, stream)
        return copies if self._scale is None else copies.mul_(self._scale)


def check_n_copies(n_copies: Any, name: str = "n_copies") -> int:
    count = options.count(n_copies, name)
    if count > MAX_COPIES:
        raise ValueError(f"n_copies must be at most {MAX_COPIES}, got {count}")
    return count


def gaussian_knockoffs(
    X: Array,
    *,
    covariance: Array | None = None,
    s_method: str = "mvr",
    n_copies: int = 1,
    groups: Array | None = None,
    random_state: Any = None,
) -> Array:
    """Draw knockoffs whose means and covariances, with X's, do not change when any are swapped.

    They are exact if the rows are Gaussian with that covariance. The copies of a constant column
    are that constant, and those of duplicate columns are duplicates; both come with a warning.

    Args:
        X: ``(n, p)``.
        covariance: ``(p, p)``, if it is known. Otherwise it is estimated, and shrunk.
        s_method: how the S matrix is chosen: ``"mvr"``, ``"maxent"``, ``"sdp"`` or ``"equi"``.
        n_copies: the number of copies, which are exchangeable with each other too.
        groups: a label for each column. Only whole groups may then be swapped.
        random_state: a seed or a NumPy generator. No global generator is used.

    Returns:
        ``(n_copies, n, p)``, in X's library (NumPy for a data frame) and on its device.
    """
    s_method, n_copies = options.choice(s_method, "s_method", S_METHODS), check_n_copies(n_copies)
    seed, x = _random.root(random_state), _matrices.dense(X)
    columns = Columns.of(X, groups)
    columns.check_degenerate()
    stream = _random.Stream(seed, x.device)
    sampler = GaussianSampler(columns, SamplerOptions(s_method, n_copies, covariance), stream)
    with tensors.full_precision(x.device):
        result = columns.to_user_units(sampler.sample(stream))
    return tensors.like(result.to(x.dtype).contiguous(), Kind.of(X))
