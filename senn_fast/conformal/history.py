"""A stream's figures for a plot, in bounded memory."""

from typing import NamedTuple

import numpy as np

_MOST_POINTS = 2048


class History(NamedTuple):
    """Some figures after every ``stride``-th row. The stride doubles whenever they grow too many.

    Attributes:
        points: ``(n_rows // stride, figures)``.
        last: the figures after the last row.
    """

    points: np.ndarray
    last: np.ndarray
    stride: int = 1
    n_rows: int = 0

    @classmethod
    def starting_at(cls, *figures: float) -> "History":
        return cls(np.empty((0, len(figures))), np.array(figures, np.float64))

    def extended(self, figures: np.ndarray) -> "History":
        """Return it with the ``(rows, figures)`` of at least one more row."""
        points, stride, n_rows = self.points, self.stride, self.n_rows + len(figures)
        while n_rows // stride > _MOST_POINTS:
            points, stride = points[1::2], 2 * stride
        if len(new := figures[(-self.n_rows - 1) % stride :: stride]):
            points = np.concatenate([points, new])
        return History(points, figures[-1].copy(), stride, n_rows)

    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the number of rows at each point, and the figures, up to the last row."""
        rows = self.stride * np.arange(1, len(self.points) + 1)
        if self.n_rows % self.stride:
            return np.append(rows, self.n_rows), np.vstack([self.points, self.last])
        return rows, self.points

    def state(self, prefix: str) -> dict[str, np.ndarray]:
        return {f"{prefix}.{name}": np.asarray(x) for name, x in self._asdict().items()}

    @classmethod
    def from_state(cls, arrays: dict[str, np.ndarray], prefix: str) -> "History":
        points, last, stride, n_rows = (arrays[f"{prefix}.{name}"] for name in cls._fields)
        return cls(points, last, int(stride), int(n_rows))
