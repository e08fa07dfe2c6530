"""``label_radius`` with one head and one set of options, as a score has to be."""

from typing import Any

from senn_fast import _kernels
from senn_fast._ball import Ball, as_ball
from senn_fast._core import options
from senn_fast._core.arrays import Array
from senn_fast._heads import check_head
from senn_fast._ops.label_radius import label_radius
from senn_fast._ops.label_search import label_search
from senn_fast._search.versions import METHODS


class Radii:
    def __init__(self, head: Any, ball: Ball | None, method: str, backend: str) -> None:
        check_head(head)
        self._head = head
        self._options: dict[str, Any] = {
            "ball": as_ball(ball),
            "method": options.choice(method, "method", METHODS),
            "backend": options.choice(backend, "backend", _kernels.NAMES),
        }

    def __call__(self, activations: Array, labels: Array | None = None) -> Array:
        return label_radius(self._head, activations, labels, **self._options)

    def within(self, activations: Array, radius: float) -> Array:
        """Return ``self(activations) <= radius``, which costs far less than the radii."""
        return label_search(self._head, activations, radius, **self._options).found
