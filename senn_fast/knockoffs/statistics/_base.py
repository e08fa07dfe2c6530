"""The interface of a knockoff statistic: an importance for each column and each of its copies."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np
from torch import Tensor

from senn_fast._paths.solver import LassoSolver
from senn_fast.knockoffs._columns import standardise
from senn_fast.knockoffs._response import Response


@dataclass(frozen=True)
class Draw:
    """One draw of knockoffs, permuted so that ``augmented`` hides which are the originals."""

    augmented: Tensor
    response: Response
    folds: Tensor
    solver: LassoSolver
    seed: np.random.SeedSequence

    @cached_property
    def design(self) -> Tensor:
        """The augmented data as a standardised float32 ``((1 + copies) * q, n)`` matrix."""
        values = self.augmented.flatten(0, 1).float()
        standardise(values)
        return values


class StatisticFit(NamedTuple):
    """A model's summed loss on fold 0, and a function that returns its flat importances."""

    held_out_loss: float | None
    importances: Callable[[], Tensor]


Statistic: TypeAlias = Callable[[Sequence[Draw]], list[StatisticFit]]
"""Fits a model to each of a batch of draws, which share their response and their solver."""


def per_draw(fit: Callable[[Draw], StatisticFit]) -> Statistic:
    """Make a statistic of a function that fits one draw."""
    return lambda draws: list(map(fit, draws))
