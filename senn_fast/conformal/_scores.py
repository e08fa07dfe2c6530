"""Calibration scores, sorted so that any ``alpha`` can be looked up later."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from senn_fast._ops.quantile import rank


@dataclass(frozen=True)
class Scores:
    """Scores in numbered groups: group ``g`` is ``values[offsets[g] : offsets[g + 1]]``, sorted."""

    values: np.ndarray
    offsets: np.ndarray

    @classmethod
    def in_groups(cls, values: np.ndarray, groups: np.ndarray, n_groups: int) -> "Scores":
        sizes = np.bincount(groups, minlength=n_groups)
        return cls(values[np.lexsort((values, groups))], np.append(0, sizes.cumsum()))

    @classmethod
    def ungrouped(cls, values: np.ndarray) -> "Scores":
        return cls(np.sort(values), np.array([0, len(values)]))

    @classmethod
    def merge(cls, parts: Sequence["Scores"]) -> "Scores":
        """Pool scores that have the same groups. The order of the parts does not matter."""
        offsets = np.sum([part.offsets for part in parts], axis=0)
        merged = cls(np.empty(offsets[-1], parts[0].values.dtype), offsets)
        for group in merged.filled_groups():
            np.concatenate([part.group(group) for part in parts], out=merged.group(group)).sort()
        return merged

    def group(self, group: int) -> np.ndarray:
        return self.values[self.offsets[group] : self.offsets[group + 1]]

    def sizes(self) -> np.ndarray:
        return np.diff(self.offsets)

    def filled_groups(self) -> list[int]:
        return np.flatnonzero(self.sizes()).tolist()

    def threshold(self, alpha: float, group: int = 0) -> float:
        """Return the group's conformal quantile, which is ``inf`` if it has too few scores."""
        values = self.group(group)
        place = rank(len(values), alpha) - 1
        return float(values[place]) if place < len(values) else np.inf

    def p_values(self, scores: np.ndarray) -> np.ndarray:
        """Return the share of all scores, each new one included, that are at least as large."""
        n_scores = len(self.values)
        return (n_scores + 1 - np.searchsorted(self.values, scores)) / (n_scores + 1)
