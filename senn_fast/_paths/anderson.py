"""Anderson acceleration, which makes up for a metric that is only roughly the Hessian."""

from collections import deque

import torch
from torch import Tensor

_REMEMBERED = 8


class Anderson:
    """Mixes the last targets of a batch of fixed-point iterations so that their steps cancel."""

    def __init__(self) -> None:
        self._last: Tensor | None = None
        self._changes: deque[Tensor] = deque(maxlen=_REMEMBERED)

    def extrapolate(self, target: Tensor, step: Tensor, weighted_step: Tensor) -> Tensor:
        """Return the mixed target. ``weighted_step`` is the metric times ``step``."""
        last, self._last = self._last, torch.stack([target, step, weighted_step]).flatten(2)
        if last is None:
            return target
        self._changes.append(self._last - last)
        targets, steps, weighted = torch.stack(list(self._changes), 2)
        products = weighted @ steps.mT
        diagonal = products.diagonal(dim1=1, dim2=2)
        diagonal.copy_(torch.where(diagonal > 0, diagonal * (1 + 1e-8), 1))
        mix = torch.linalg.solve_ex(products, weighted @ step.flatten(1)[..., None])[0]
        return target - (mix.mT @ targets).view_as(target)

    def forget(self, problems: Tensor) -> None:
        """Drop the history of the problems that a bool mask marks."""
        for change in self._changes:
            change[:, problems] = 0
