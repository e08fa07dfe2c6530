"""Scores as a rule finds them, before they are sorted."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

_FEWEST_IN_A_BIN = 32
"""Bins of fewer scores, on average, are sorted all together and not one by one."""


class BinnedScores:
    """Each score with its row in the batch, and its bin: whatever has a threshold of its own."""

    def __init__(self, values: np.ndarray, rows: np.ndarray, bins: np.ndarray, n_bins: int) -> None:
        self.values, self.rows, self.bins, self.n_bins = values, rows, bins, n_bins

    @staticmethod
    def one_per_row(values: np.ndarray) -> "BinnedScores":
        return ScoreTable(values[None])

    @staticmethod
    def joined(parts: Sequence["BinnedScores"], firsts: Sequence[int]) -> "BinnedScores":
        """Return those of batches that follow one another, and start at these rows."""
        if len(parts) == 1 and not firsts[0]:
            return parts[0]
        tables = [part.by_bin for part in parts if isinstance(part, ScoreTable)]
        if len(tables) == len(parts):
            shape = parts[0].n_bins, sum(table.shape[1] for table in tables)
            return ScoreTable(np.concatenate(tables, 1, out=np.empty(shape, tables[0].dtype)))
        values = np.concatenate([part.values for part in parts])
        rows = np.concatenate([x.rows + first for x, first in zip(parts, firsts, strict=True)])
        bins = np.concatenate([part.bins for part in parts])
        return BinnedScores(values, rows, bins, parts[0].n_bins)

    def at(self, places: slice | np.ndarray) -> "BinnedScores":
        if isinstance(places, slice) and places == slice(None):
            return self
        return BinnedScores(self.values[places], self.rows[places], self.bins[places], self.n_bins)

    def with_values(self, values: np.ndarray) -> "BinnedScores":
        return BinnedScores(values, self.rows, self.bins, self.n_bins)

    def with_rows(self, rows: np.ndarray) -> "BinnedScores":
        return BinnedScores(self.values, rows, self.bins, self.n_bins)

    def with_bins(self, bins: np.ndarray, n_bins: int) -> "BinnedScores":
        return BinnedScores(self.values, self.rows, bins, n_bins)

    def offsets(self) -> np.ndarray:
        """Return where each bin starts among the sorted scores, and where the last ends."""
        offsets = np.zeros(self.n_bins + 1, np.int64)
        np.bincount(self.bins, minlength=self.n_bins).cumsum(out=offsets[1:])
        return offsets

    def sorted(self, offsets: np.ndarray) -> np.ndarray:
        """Return the values by bin, and then by size."""
        values = self.values + 0  # -0.0 becomes 0.0, which leaves one sorted order
        (filled,) = (offsets[1:] > offsets[:-1]).nonzero()
        if len(filled) <= 1:
            values.sort()
            return values
        bins = self.bins.astype(np.min_scalar_type(self.n_bins))  # which sorts them by radix
        if len(values) < _FEWEST_IN_A_BIN * len(filled):
            order = values.argsort()
            return values[order[bins[order].argsort(stable=True)]]
        values = values[bins.argsort(stable=True)]
        for start, stop in zip(offsets[filled].tolist(), offsets[filled + 1].tolist(), strict=True):
            values[start:stop].sort()
        return values


class ScoreTable(BinnedScores):
    """A ``(bins, rows)`` table with a score in every cell. It lists them only if it is asked to."""

    def __init__(self, by_bin: np.ndarray) -> None:
        self.by_bin, self.n_bins = by_bin, len(by_bin)

    @cached_property
    def values(self) -> np.ndarray:  # type: ignore[override]
        return self.by_bin.T.ravel()

    @cached_property
    def rows(self) -> np.ndarray:  # type: ignore[override]
        return np.arange(self.by_bin.shape[1]).repeat(self.n_bins)

    @cached_property
    def bins(self) -> np.ndarray:  # type: ignore[override]
        return np.arange(self.by_bin.size) % self.n_bins

    def offsets(self) -> np.ndarray:
        return np.arange(self.n_bins + 1) * self.by_bin.shape[1]

    def sorted(self, offsets: np.ndarray) -> np.ndarray:
        values = np.add(self.by_bin, 0, order="C")
        values.sort(axis=1)
        return values.ravel()
