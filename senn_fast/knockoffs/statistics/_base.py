"""The interface of a knockoff statistic: an importance for each column and each of its copies."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from torch import Tensor

from senn_fast._paths.solver import LassoSolver
from senn_fast.knockoffs._columns import standardise
from senn_fast.knockoffs._response import Response

T = TypeVar("T")


@dataclass(frozen=True)
class Draw:
    """One draw of knockoffs, permuted so that ``augmented`` hides which are the originals.

    Attributes:
        columns: which of the ``q`` columns ``augmented`` holds. After screening it is
            ``(1, k, n)``, and each of those ``k`` may be an original or a copy.
        shared: what ``once`` has computed for this draw, whatever the response.
        rival_loss: the least that an earlier statistic had on fold 0. One that cannot beat it may
            give up.
    """

    augmented: Tensor
    response: Response
    folds: Tensor
    solver: LassoSolver
    seed: np.random.SeedSequence
    columns: np.ndarray | EllipsisType = ...
    shared: dict[Callable, Any] = field(default_factory=dict)
    rival_loss: float = math.inf

    def once(self, function: Callable[[Tensor], T]) -> T:
        """Return ``function(augmented)``, which the classes of one draw share."""
        if function not in self.shared:
            self.shared[function] = function(self.augmented)
        return self.shared[function]

    @property
    def design(self) -> Tensor:
        return self.once(standardised)


def standardised(augmented: Tensor) -> Tensor:
    """Return the augmented data as a standardised float32 ``((1 + copies) * q, n)`` matrix."""
    values = augmented.flatten(0, 1).float()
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
