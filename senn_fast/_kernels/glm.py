"""What the kernel of a whole Newton path is given, and what it returns."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from torch import Tensor

from senn_fast._kernels.quadratic import Penalty


class Family(IntEnum):
    """The losses that have a kernel, numbered as in ``csrc/paths.h``."""

    SQUARED = 0
    LOGISTIC = 1
    MULTINOMIAL = 2


class Glm(NamedTuple):
    """A batch of penalised regressions, as ``_paths/regression.py`` describes them.

    With a ``pattern``, of each column's int64 start and each entry's int32 row, ``columns`` holds
    only the non-zeros, in float64, and each group is one column.
    """

    columns: Tensor
    targets: Tensor
    weights: Tensor
    family: Family
    penalty: Penalty
    fit_intercept: bool
    pattern: tuple[np.ndarray, np.ndarray] | None = None


class NewtonSettings(NamedTuple):
    """The constants that the kernel shares with ``_paths/newton.py``.

    Attributes:
        inner_accuracy: the duality gap at which a step's lasso stops, relative to the problem's.
        max_halvings: of a step, in a line search.
        steps_per_hessian: after this many steps at one penalty, the Hessian is formed again.
        history: the number of steps that Anderson acceleration combines.
    """

    inner_accuracy: float = 0.05
    max_halvings: int = 30
    steps_per_hessian: int = 40
    history: int = 8


NEWTON = NewtonSettings()


class Fit(NamedTuple):
    """The parameters of each problem, and the loss of each row.

    Attributes:
        parameters: ``(problems, tasks, columns + 1)``; the last is the intercept.
        row_losses: ``(problems, rows)``, rows of weight 0 included.
    """

    parameters: Tensor
    row_losses: Tensor

    @property
    def coefs(self) -> Tensor:
        return self.parameters[..., :-1]


class PathPoint(NamedTuple):
    """The solutions at one ``alpha``."""

    point: Fit
    gaps: Tensor
    iterations: int
