"""Heads that refuse some rows, as after a logarithm or an encoder of categories."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from senn_fast._core.lazy import torch

REFUSALS = ValueError, LookupError, ArithmeticError, AssertionError
"""How a function says that a row is outside its domain."""

_LOWER_EDGES, _UPPER_EDGE = (0.0, -1.0), 1.0
"""Where logarithms, roots and logits end."""

BEYOND_THE_EDGES = -1.37, 1.37
"""A head with any limit that can be found refuses one of these."""

_INSIDE, _OUTSIDE = 1e-6, 1e-3


class Domain(NamedTuple):
    """The ``(C,)`` limits within which a head takes each concept, as far as they were found.

    As with a ball's bounds, each row widens them to hold itself. So a category, which cannot move
    at all, has a ``low`` of ``inf`` and a ``high`` of ``-inf``.
    """

    low: np.ndarray
    high: np.ndarray

    def clamp(self, moved: torch.Tensor, start: torch.Tensor) -> torch.Tensor:
        low = torch.minimum(start.new_tensor(self.low), start)
        high = torch.maximum(start.new_tensor(self.high), start)
        return moved.clamp(low, high)


def find_domain(takes: Callable[[int, float], bool], row: np.ndarray) -> Domain:
    """Try each concept alone. ``takes`` says whether the head takes ``row`` with one value set.

    The row only carries the trials: a limit is kept if the head is seen to end exactly there.
    """
    low, high = np.full(len(row), -np.inf), np.full(len(row), np.inf)
    for concept, value in enumerate(row.tolist()):
        nudge = _OUTSIDE * max(1, abs(value) * _OUTSIDE)
        if not takes(concept, value + nudge) and not takes(concept, value - nudge):
            low[concept], high[concept] = np.inf, -np.inf
            continue
        for edge in _LOWER_EDGES:
            if not takes(concept, edge - _OUTSIDE) and takes(concept, edge + _INSIDE):
                low[concept] = edge + _INSIDE
        if not takes(concept, _UPPER_EDGE + _OUTSIDE) and takes(concept, _UPPER_EDGE - _INSIDE):
            high[concept] = _UPPER_EDGE - _INSIDE
    return Domain(low, high)


def answers_or_nan(
    function: Callable[[torch.Tensor, Sequence[torch.Tensor]], torch.Tensor],
    rows: torch.Tensor,
    context: Sequence[torch.Tensor],
    width: int,
) -> torch.Tensor:
    """Return ``(rows, width)``, with NaN in the rows that it refuses, which halving finds."""
    try:
        return function(rows, context)
    except REFUSALS:
        if len(rows) <= 1:
            return rows.new_full((len(rows), width), torch.nan)
    middle = len(rows) // 2
    halves = [
        answers_or_nan(function, rows[half], [x[half] for x in context], width)
        for half in (slice(middle), slice(middle, None))
    ]
    return torch.cat(halves)
