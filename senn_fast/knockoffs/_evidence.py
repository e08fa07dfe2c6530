"""What a fit learns from y. Every decision is a pure function of it."""

from typing import NamedTuple

import numpy as np


class Evidence(NamedTuple):
    """The importance of each column and of each of its knockoffs.

    Attributes:
        importances: ``(draws, 1 + copies, outputs, q)``, with the originals as copy 0. An output
            is a response with its own null hypotheses; y as a whole is one.
        groups: ``(q,)``, each column's group.
    """

    importances: np.ndarray
    groups: np.ndarray

    def w_statistics(self, output: int = 0) -> np.ndarray:
        """Return W, ``(draws, groups)``: the largest importance less the second largest.

        It is negative where the largest is a knockoff's. A group's importance is its columns' sum.
        """
        sums = np.stack([group_sums(draw, self.groups) for draw in self.importances[:, :, output]])
        second, largest = np.sort(sums, axis=1)[:, -2:].swapaxes(0, 1)
        return np.where(sums[:, 0] == largest, largest - second, second - largest)


def group_sums(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Sum ``(copies, q)`` values within groups."""
    return np.stack([np.bincount(groups, weights) for weights in values])
