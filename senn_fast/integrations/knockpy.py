"""The statistics and the samplers of ``KnockoffSelector``, for knockpy's ``KnockoffFilter``."""

from typing import Any

import numpy as np
import torch

from senn_fast._core import categories, files, options, tensors
from senn_fast._core.arrays import Array, Kind, header, real_array
from senn_fast._core.columns import check_columns
from senn_fast._core.extras import needs_extra
from senn_fast._core.row_ids import check_same_rows
from senn_fast._ops.paths import check_names
from senn_fast._paths.solver import load_lasso
from senn_fast.integrations._caller import caller
from senn_fast.knockoffs import _random
from senn_fast.knockoffs._columns import Columns, standardise
from senn_fast.knockoffs._response import Y_TYPES, Response
from senn_fast.knockoffs._scoring import Scorer, evidence_of
from senn_fast.knockoffs.samplers import SAMPLERS
from senn_fast.knockoffs.samplers._base import SamplerOptions
from senn_fast.knockoffs.samplers._s_matrix import S_METHODS
from senn_fast.knockoffs.statistics import STATISTICS, candidates

with needs_extra("knockpy"):
    from knockpy import KnockoffFilter
    from knockpy.knockoff_stats import FeatureStatistic
    from knockpy.knockoffs import KnockoffSampler

__all__ = ["Sampler", "Statistic"]


class Statistic(FeatureStatistic):  # type: ignore[misc]
    """An ``fstat`` for model-X knockoffs. The arguments are those of ``KnockoffSelector``."""

    def __init__(
        self, statistic: str = "auto", *, y_type: str = "auto", random_state: Any = None
    ) -> None:
        super().__init__()
        self._statistic = options.choice(statistic, "statistic", ["auto", *STATISTICS])
        self._y_type = options.choice(y_type, "y_type", Y_TYPES)
        self._seeds = _random.root(random_state)

    def fit(self, X: Array, Xk: Array, y: Array, groups: Array | None = None) -> np.ndarray:
        """Set ``Z``, and set and return ``W``, which has the groups in sorted order."""
        if (filter_ := caller(KnockoffFilter)) is not None and not filter_._mx:
            raise ValueError(
                "Statistic cross-validates, which voids the guarantee of fixed-X knockoffs. Use a "
                "model-X sampler, or one of knockpy's statistics"
            )
        check_names(X, y, groups)
        check_columns(header(Xk), header(X), "Xk", "X")
        check_same_rows(Kind.of(X), Xk, "Xk", "X")
        x = tensors.finite(X, "X", 2).cpu()
        copy = tensors.check_shape(tensors.finite(Xk, "Xk", 2).cpu(), "Xk", x.shape)
        augmented = torch.stack([x.T.double(), copy.T.double()]).contiguous()
        standardise(augmented.flatten(0, 1))
        self.groups = np.arange(1, x.shape[1] + 1) if groups is None else groups
        names = categories.labels(self.groups, "groups", x.shape[1], "column")
        codes = np.unique(names, return_inverse=True)[1]
        response = Response.of(y, self._y_type, len(x), x.device)
        scorer = Scorer(candidates(self._statistic), [response], codes, load_lasso("auto"))
        [[draw]] = scorer.score([augmented], self._seeds.spawn(1))
        self.Z = draw.importances.ravel()
        self.W = evidence_of([[draw]], scorer.groups).w_statistics()[0]
        self.score, self.score_type = draw.losses.get(draw.statistic), "held-out loss"
        return self.W


class Sampler(KnockoffSampler):  # type: ignore[misc]
    """A ``ksampler`` for the rows ``X``. Give the filter the same ``X`` and ``groups``.

    The other arguments are those of ``KnockoffSelector``.
    """

    def __init__(
        self,
        X: Array,
        *,
        sampler: str = "copula",
        s_method: str = "mvr",
        groups: Array | None = None,
        random_state: Any = None,
    ) -> None:
        super().__init__()
        name = options.choice(sampler, "sampler", SAMPLERS)
        s_method = options.choice(s_method, "s_method", S_METHODS)
        self._columns = columns = Columns.of(X, groups)
        columns.check_degenerate()
        self._given = _digest(X, groups)
        self._stream = _random.Stream(_random.root(random_state), columns.values.device)
        self._sampler = SAMPLERS[name](columns, SamplerOptions(s_method), self._stream)

    def sample_knockoffs(self) -> np.ndarray:
        """Return a new ``(n, p)`` draw."""
        filter_ = caller(KnockoffFilter)
        if filter_ is not None and _digest(filter_.X, filter_.groups) != self._given:
            raise ValueError(
                "the filter has other rows or groups than this Sampler was made for, so these "
                "would be no knockoffs of them. Pass the same X and groups to both"
            )
        with tensors.full_precision(self._columns.values.device):
            copies = self._sampler.sample(self._stream)
        self.Xk = self._columns.to_user_units(copies)[0].numpy(force=True)
        return self.Xk

    def fetch_S(self) -> None:
        """Return ``None``: a copula's S is that of the normal scores, not of X."""


def _digest(X: Array, groups: Array | None) -> str:
    """Tell rows by their values in float32, and groups by which columns are together."""
    values = real_array(X, "X").astype(np.float32)
    leaders = np.arange(values.shape[1])
    if groups is not None:
        names = categories.labels(groups, "groups", values.shape[1], "column")
        _, firsts, codes = np.unique(names, return_index=True, return_inverse=True)
        leaders = firsts[codes]
    return files.digest({}, {"X": values, "groups": leaders})
