"""Thresholds from a quantile regression that includes the new row (Gibbs, Cherian, Candès 2025).

The scores ``s`` are regressed on a constant and the groups, which are the columns of ``X``. The
dual of that regression is the linear program

    maximise  s . duals   where  X.T @ duals = 0  and  -alpha <= duals <= 1 - alpha.

A row's dual is ``1 - alpha`` if its score lies above the fit. The duals of each group's rows add up
to 0, so at most ``alpha`` of them lie above it, and a new row is as likely as any to be one.

The new row's score is not known, but its dual rises with it. Its threshold is the score at which
that reaches ``1 - alpha``: the fit at that row, with its dual held just below there. If the other
duals cannot make up for it, the threshold is infinite.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from senn_fast._core.batches import batch_size, for_each_batch
from senn_fast._core.warn import warn
from senn_fast._kernels.table import Backend

_JUST_BELOW = 1e-6
_ROUNDING = 1e-9
"""Relative to the scores: what breaks their ties, and keeps one that ties with a threshold in."""

_LARGEST_SCORE = 1e9
_MANY_PROGRAMS = 200


def as_patterns(members: np.ndarray) -> np.ndarray:
    """Return the rows of ``X`` as bytes, given which rows are in which group."""
    with_constant = np.ones((len(members), 1 + members.shape[1]), bool)
    with_constant[:, 1:] = members
    return np.packbits(with_constant, axis=1, bitorder="little")


def as_columns(patterns: np.ndarray, n_groups: int) -> np.ndarray:
    """Return the rows of ``X``, as 0 and 1."""
    return np.unpackbits(patterns, axis=1, count=1 + n_groups, bitorder="little")


@dataclass(eq=False)
class QuantileProgram:
    """The program of some calibration rows, at one level.

    Attributes:
        scores: divided by ``unit``, and no larger in size than ``ceiling``.
        ceiling: stands for an infinite score, and so a threshold that reaches it is infinite.
    """

    patterns: np.ndarray
    n_groups: int
    scores: np.ndarray
    unit: float
    ceiling: float
    alpha: float
    _starts: dict[str, Any] = field(default_factory=dict, init=False)

    @classmethod
    def of(
        cls, patterns: np.ndarray, n_groups: int, scores: np.ndarray, alpha: float
    ) -> "QuantileProgram":
        """Powers of 2 divide exactly, and one more row would seldom change them."""
        sizes = np.abs(scores[np.isfinite(scores) & (scores != 0)])
        unit, ceiling = 1.0, 2.0
        if len(sizes):
            unit = _power_of_2_above(np.quantile(sizes, 0.99, method="lower"))
            ceiling = 2 * _power_of_2_above(min(float(sizes.max()) / unit, _LARGEST_SCORE))
        within = scores.clip(-ceiling * unit, ceiling * unit) / unit
        return cls(patterns, n_groups, within, unit, ceiling, alpha)

    def thresholds(self, patterns: np.ndarray, backend: Backend) -> np.ndarray:
        """Return the float64 threshold of a new row with each of these patterns."""
        dual = (1 - self.alpha) - _JUST_BELOW
        fits = np.full(len(patterns), np.nan)
        kernel = backend.kernel("quantile_thresholds")
        if kernel and (start := self._start(backend)):

            def refit(rows: slice) -> None:
                fits[rows] = kernel(start, patterns[rows], dual)

            size = batch_size(128 * (self.n_groups + 8), (self.n_groups + 8) ** 3)
            for_each_batch(refit, len(patterns), size, title="thresholds", threaded=True)
        unsolved = np.flatnonzero(np.isnan(fits))
        if len(unsolved) > _MANY_PROGRAMS and not kernel:
            warn(
                f"these rows have {len(unsolved)} combinations of groups, and without the C++ "
                "extension each takes a linear program. Reinstall senn_fast with GCC or Clang"
            )
        for row in unsolved:
            fits[row] = self._by_definition(patterns[row], dual)
        fits += _ROUNDING * (1 + np.abs(fits))
        return np.where(fits < self.ceiling, fits * self.unit, np.inf)

    def _by_definition(self, pattern: np.ndarray, dual: float) -> float:
        from scipy.optimize import linprog

        (new_row,) = as_columns(pattern[None], self.n_groups)
        result = linprog(
            -self.scores,
            A_eq=as_columns(self.patterns, self.n_groups).T,
            b_eq=-dual * new_row,
            bounds=(-self.alpha, 1 - self.alpha),
            method="highs-ds",
            options={"primal_feasibility_tolerance": 1e-9, "dual_feasibility_tolerance": 1e-9},
        )
        if result.status == 2:  # no duals are feasible
            return np.inf
        if not result.success:
            raise RuntimeError(f"the quantile regression on the groups failed: {result.message}")
        return float(-result.eqlin.marginals @ new_row)

    def _start(self, backend: Backend) -> Any:
        """Return the kernel's fit of the calibration rows alone, from which each new row starts."""
        if backend.name not in self._starts:
            kernel = backend.kernel("quantile_fit")
            assert kernel is not None
            draws = np.random.PCG64(0).random_raw(len(self.scores)) * 2.0**-64
            untied = self.scores + _ROUNDING * (1 + np.abs(self.scores)) * draws
            problem = self.patterns, 1 + self.n_groups, self.scores, untied, self.alpha
            self._starts[backend.name] = kernel(*problem)
        return self._starts[backend.name]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_starts": {}}


def _power_of_2_above(value: float) -> float:
    return float(2.0 ** np.ceil(np.log2(value)))
