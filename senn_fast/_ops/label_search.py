"""The labels that a change within a radius can make the head choose."""

import math
from typing import Any

from senn_fast._ball import Ball
from senn_fast._core import options
from senn_fast._core.arrays import Array
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._inputs.targets import position
from senn_fast._ops.engine import Engine
from senn_fast._ops.searches import Search, radius_search
from senn_fast._ops.witnesses import KeptRows, Witnesses


def label_search(
    head: Any,
    activations: Array,
    radius: float,
    *,
    context: Array | None = None,
    ball: Ball | None = None,
    method: str = "auto",
    backend: str = "auto",
) -> "SearchResult":
    """Find the labels that a change within ``radius`` can make the head choose.

    ``found`` equals ``label_radius(head, activations) <= radius`` exactly, and costs far less:
    a bound rules most labels out, and a search stops at its first change within the radius.
    The other arguments are those of ``label_radius``.
    """
    rows = Activations(activations, context)
    engine = Engine.for_call(head, rows, ball, backend)
    return SearchResult(engine, radius_search(method, engine), rows, radius)


class SearchResult:
    """What ``label_search`` and ``pgd_search`` return; users do not construct it.

    Attributes:
        found: bool ``(N, M)``, the labels that a change within the radius was found for.
        ruled_out: bool ``(N, M)``, the labels that provably have no such change. Heads that run
            through autograd have no such proof.
        backend: the name of the backend that ran.
    """

    def __init__(self, engine: Engine, search: Search, rows: Activations, radius: float) -> None:
        self._radius = options.non_negative(radius, "radius", allow_inf=True)
        self._kept = KeptRows(rows)
        self._found, ruled_out = (rows.new(engine.head.n_labels, bool) for _ in range(2))

        def reach(batch: Batch) -> None:
            self._found[batch.rows], ruled_out[batch.rows] = engine.reach(
                search, batch, self._radius
            )
            self._kept.record(batch)

        engine.run(reach, rows, search.passes * engine.n_searched, "search")
        self._witnesses = Witnesses(engine, search, self._kept, self._found, self._radius)
        self.found: Array = rows.kind.rows(self._found)
        self.ruled_out: Array = rows.kind.rows(ruled_out)
        self.backend: str = engine.backend.NAME

    def witness(self, row: int, label: int) -> Array:
        """Return the ``(C,)`` changed activations for which the head chooses a found label.

        Concepts that the change leaves alone keep their exact values. The result is float32 or
        float64, since half precision cannot hold so fine a change.
        """
        row = position(row, self._found.shape[0], "row")
        label = position(label, self._found.shape[1], "label")
        if not self._found[row, label]:
            raise ValueError(f"label {label} was not found in row {row}, so it has no witness")
        return self._kept.activations.like_a_row(self._witnesses.find(row, label))

    def __repr__(self) -> str:
        n_pairs = math.prod(self._found.shape)
        return (
            f"SearchResult({self._found.sum()} of {n_pairs} pairs found within "
            f"{self._radius:.4g}, backend={self.backend!r})"
        )
