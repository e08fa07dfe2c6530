"""The head that an operation was last given, so that calls on a few rows do not prepare it anew."""

from collections.abc import Callable
from typing import Any

from senn_fast._ball import Ball
from senn_fast._core.arrays import is_instance
from senn_fast._heads import capture
from senn_fast._heads.base import BaseHead
from senn_fast._heads.layered import LayeredHead
from senn_fast._heads.mlp import MlpHead
from senn_fast._heads.module_state import ModuleState
from senn_fast._heads.stack import Head
from senn_fast._inputs.activations import Activations
from senn_fast._kernels.table import Backend
from senn_fast._search.prepared import PreparedHead

_MOST_FORMS = 4


class CapturedHead:
    """A snapshot of a user's head, and the forms in which it has been prepared."""

    def __init__(self, head: Any, rows: Activations) -> None:
        self.head: BaseHead = capture(head, sample := rows.sample())
        self._shapes, self._prepared = _shapes_of(rows), dict[tuple[Any, ...], PreparedHead]()
        self.is_same: Callable[[Any], bool] | None = None
        if isinstance(head, Head):
            self.is_same = lambda other: other is head
        elif is_instance(head, "torch.nn", "Module") and isinstance(
            self.head, MlpHead | LayeredHead
        ):
            state = ModuleState.of(head, sample)
            self.is_same = None if state is None else state.is_that_of

    def stands_for(self, head: Any, rows: Activations) -> bool:
        return self._shapes == _shapes_of(rows) and self.is_same is not None and self.is_same(head)

    def prepared(
        self, ball: Ball, backend: Backend, rows: Activations, tiled: bool
    ) -> PreparedHead:
        key = ball, backend.name, rows.dtype, tiled
        if (prepared := self._prepared.get(key)) is None:
            if len(self._prepared) >= _MOST_FORMS:
                self._prepared.clear()
            prepared = PreparedHead(self.head, ball, backend, rows.dtype, tiled=tiled)
            self._prepared[key] = prepared
        return prepared


_latest: CapturedHead | None = None


def captured(head: Any, rows: Activations) -> CapturedHead:
    """Return the latest one, if the head is certain to be the same."""
    global _latest
    if (latest := _latest) and latest.stands_for(head, rows):
        return latest
    found = CapturedHead(head, rows)
    _latest = found if found.is_same else None
    return found


def _shapes_of(rows: Activations) -> tuple[Any, ...]:
    return rows.n_concepts, rows.context.shapes
