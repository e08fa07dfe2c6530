"""Newton's method over some entries of a symmetric matrix, for the objectives of S."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from senn_fast._paths.gram import gram

_MAX_STEPS, _MAX_HALVINGS = 100, 60
_ACCURACY = 1e-6


@dataclass(frozen=True)
class Entries:
    """The variables: the whole diagonal of a matrix, and some entries above it."""

    rows: Tensor
    columns: Tensor
    size: int

    def read(self, matrix: Tensor) -> Tensor:
        return matrix[self.rows, self.columns]

    def matrix(self, values: Tensor) -> Tensor:
        result = values.new_zeros(self.size, self.size)
        result[self.rows, self.columns] = result[self.columns, self.rows] = values
        return result

    def traces(self, a: Tensor) -> Tensor:
        """Return ``tr(A E)`` for each variable's own matrix ``E``."""
        return self.read(a) * self._counts()

    def pair_traces(self, a: Tensor, b: Tensor) -> Tensor:
        """Return ``tr(A E B F)`` for each pair of variables' matrices."""
        if len(self.rows) == self.size:
            return a * b
        i, j, halves = self.rows, self.columns, self._counts() / 2
        crossed = a[i][:, j] * b[j][:, i]
        total = a[i][:, i] * b[j][:, j] + a[j][:, j] * b[i][:, i] + crossed + crossed.T
        return total * halves * halves[:, None]

    def _counts(self) -> Tensor:
        return 1 + (self.rows != self.columns)


class Term(NamedTuple):
    """``weight * tr(M^-1)`` or else ``-weight * logdet(M)``, for ``M = offset + sign * S``."""

    offset: Tensor
    sign: int
    weight: float = 1.0
    trace: bool = False


def minimise(
    terms: Sequence[Term], entries: Entries, start: Tensor, costs: Tensor | None = None
) -> Tensor:
    """Minimise the terms' sum plus ``costs @ x``. ``start`` is halved until every M is definite."""
    costs = torch.zeros_like(start) if costs is None else costs

    def evaluate(x: Tensor) -> tuple[float, list[Tensor]]:
        s, value, inverses = entries.matrix(x), float(costs @ x), []
        for term in terms:
            root, failed = torch.linalg.cholesky_ex(term.offset.add(s, alpha=term.sign))
            if failed:
                return math.inf, []
            inverses.append(torch.cholesky_inverse(root))
            own = inverses[-1].trace() if term.trace else -2 * root.diagonal().log().sum()
            value += term.weight * float(own)
        return value, inverses

    x = start
    while (evaluated := evaluate(x))[0] == math.inf:
        x = x / 2
    value, inverses = evaluated
    # A sum of traces is minimised to a relative accuracy, and a sum of logs to one per column.
    for _ in range(_MAX_STEPS):
        step, decrease = _newton_step(terms, entries, inverses, costs)
        if not decrease > _ACCURACY * (value if terms[0].trace else entries.size):
            break
        for halvings in range(_MAX_HALVINGS):
            trial = x + 0.5**halvings * step
            trial_value, inverses = evaluate(trial)
            if trial_value <= value - 0.25 * 0.5**halvings * decrease:
                x, value = trial, trial_value
                break
        else:
            break  # rounding hides any further gain
    return x


def _newton_step(
    terms: Sequence[Term], entries: Entries, inverses: Sequence[Tensor], costs: Tensor
) -> tuple[Tensor, float]:
    """Return the step, and the decrease that the gradient predicts for it."""
    gradient, hessian = costs, costs.new_zeros(len(costs), len(costs))
    for term, inverse in zip(terms, inverses, strict=True):
        slope = gram(inverse) if term.trace else inverse
        gradient = gradient - term.sign * term.weight * entries.traces(slope)
        hessian.add_(entries.pair_traces(inverse, slope), alpha=term.weight * (1 + term.trace))
    step = -torch.cholesky_solve(gradient[:, None], torch.linalg.cholesky_ex(hessian).L)[:, 0]
    return step, -float(gradient @ step)
