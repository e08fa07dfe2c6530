"""A column's ranks and ties."""

from typing import NamedTuple

import torch
from torch import Tensor

_LARGE_TIE = 0.02
"""Ties in a smaller fraction of the rows, such as float16's, are simply broken at random."""


class Ranks(NamedTuple):
    """A sorted column. Row ``i`` has the ``codes[i]``-th distinct value.

    Attributes:
        first, counts: where each distinct value starts in ``sorted``, and how often it occurs.
    """

    sorted: Tensor
    codes: Tensor
    first: Tensor
    counts: Tensor

    @classmethod
    def of(cls, values: Tensor) -> "Ranks":
        # NumPy's sort is vectorised, and several times as fast as torch's on the CPU.
        order = torch.from_numpy(values.numpy().argsort()) if values.is_cpu else values.argsort()
        ordered = values.index_select(0, order)
        _, codes, counts = ordered.unique_consecutive(return_inverse=True, return_counts=True)
        by_row = torch.empty_like(codes).scatter_(0, order, codes)
        return cls(ordered, by_row, (counts.cumsum(0) - counts).double(), counts.double())

    def edges(self) -> Tensor:
        return torch.cat([self.first, self.first[-1:] + self.counts[-1:]])

    def has_large_tie(self) -> bool:
        return bool(self.counts.max() > max(2, _LARGE_TIE * len(self.codes)))
