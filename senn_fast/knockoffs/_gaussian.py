"""Second-order knockoffs (Candes et al. 2018), in several copies (Gimenez and Zou 2019)."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from senn_fast._core import options, tensors
from senn_fast._core.arrays import Array, Kind
from senn_fast._paths.gram import product
from senn_fast.knockoffs import _covariance, _random
from senn_fast.knockoffs._columns import Columns
from senn_fast.knockoffs._covariance import Correlation
from senn_fast.knockoffs._s_matrix import S_METHODS, s_matrix

MAX_COPIES = 100


class Gaussian:
    """Draws copies that, with columns of this correlation, have a swap-invariant covariance.

    Each copy is ``x - S R^-1 x``, plus a shared draw from ``N(0, c S - S R^-1 S)``, plus its own
    draw from ``N(0, S)``, centred across the copies.
    """

    def __init__(
        self, correlation: Tensor, groups: np.ndarray, s_method: str, n_copies: int
    ) -> None:
        self.s = s = s_matrix(correlation, groups, s_method, n_copies)
        pull = torch.cholesky_solve(s, torch.linalg.cholesky(correlation)).T
        self._n_copies = n_copies
        self._mean = torch.ones_like(s[0]).diag() - pull
        self._shared = _root((n_copies + 1) / n_copies * s - pull @ s)
        self._own = _root(s) if n_copies > 1 else None

    def copies(self, values: Tensor, stream: _random.Stream) -> Tensor:
        """Return ``(copies, q, n)`` for ``(q, n)``."""
        common = product(self._mean, values)
        common += product(self._shared, stream.normal(*values.shape).double())
        if self._own is None:
            return common[None]
        noise = stream.normal(self._n_copies, *values.shape).double()
        return product(self._own, noise.sub_(noise.mean(0))).add_(common)


def _root(covariance: Tensor) -> Tensor:
    """Return an ``L`` with ``L L' = covariance``, which rounding may have left just indefinite."""
    root, failed = torch.linalg.cholesky_ex(covariance)
    if not failed:
        return root
    values, vectors = torch.linalg.eigh(covariance)
    return vectors * values.relu().sqrt()


class GaussianSampler:
    """Knockoffs of the columns as they are.

    Attributes:
        correlation: the one that it assumes.
    """

    def __init__(
        self, columns: Columns, covariance: Array | None, s_method: str, n_copies: int
    ) -> None:
        self._values, self._scale = columns.values, None
        self.correlation: Correlation
        if covariance is None:
            self.correlation = _covariance.estimated(columns.values, columns.correlation)
        else:
            self.correlation, scale = _covariance.given(covariance, columns)
            self._values, self._scale = columns.values / scale[:, None], scale[:, None]
        self._gaussian = Gaussian(self.correlation.matrix, columns.groups, s_method, n_copies)

    def sample(self, stream: _random.Stream) -> Tensor:
        """Return ``(copies, q, n)``, in the units of ``columns.values``."""
        copies = self._gaussian.copies(self._values, stream)
        return copies if self._scale is None else copies.mul_(self._scale)


def copy_count(n_copies: Any, name: str = "n_copies") -> int:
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
        s_method: how the copies are kept unlike the originals: ``"mvr"``, ``"maxent"``, ``"sdp"``
            or ``"equi"``.
        n_copies: the number of copies, which are exchangeable with each other too.
        groups: a label for each column. Only whole groups may then be swapped.
        random_state: a seed or a NumPy generator. No global generator is used.

    Returns:
        ``(n_copies, n, p)``, in X's library (NumPy for a data frame) and on its device.
    """
    s_method, n_copies = options.choice(s_method, "s_method", S_METHODS), copy_count(n_copies)
    seed, x = _random.root(random_state), tensors.finite(X, "X", 2)
    columns = Columns.of(X, groups)
    columns.flaws()
    sampler = GaussianSampler(columns, covariance, s_method, n_copies)
    result = columns.restored(sampler.sample(_random.Stream(seed, x.device)))
    return tensors.like(result.to(x.dtype).contiguous(), Kind.of(X))
