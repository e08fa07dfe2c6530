"""Users' heads, behind one interface. Each kind is one file, and one entry in ``_KINDS``."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from senn_fast._core.arrays import is_instance
from senn_fast._heads import per_row, sklearn, traced
from senn_fast._heads.base import BaseHead
from senn_fast._heads.computed_context import ComputedContextHead
from senn_fast._heads.module import ModuleHead, ModuleHeadWithoutGradient, on_tensors
from senn_fast._heads.opaque import CallError, OpaqueHead
from senn_fast._heads.snapshot import module_of
from senn_fast._inputs.activations import Batch


def _capture_opaque(head: Any, sample: Batch) -> BaseHead:
    """Try tensors that need a gradient, then NumPy arrays, then plain tensors."""
    attempts: list[Callable[[Any, Batch], BaseHead]] = [ModuleHead, ModuleHeadWithoutGradient]
    if module_of(head) is None:
        attempts.insert(1, sklearn.as_black_box)
    failures = []
    for attempt in attempts:
        try:
            return attempt(head, sample)
        except CallError as error:
            failures.append(error)
    last, second = str(failures[-1]), str(failures[1])
    also = "" if second == last else f". On NumPy arrays: {second}"
    raise CallError(last + also) from failures[-1]


_KINDS: tuple[Callable[[Any, Batch], BaseHead | None], ...] = (
    sklearn.capture,
    per_row.capture,
    traced.capture,
    _capture_opaque,
)
"""Each returns the head in its own form, or ``None`` if the head is of another kind."""


def check_head(head: Any) -> None:
    """Raise unless it may be a head."""
    if sklearn.is_estimator(head):
        sklearn.check_classifier(head)
    elif isinstance(head, type) or not callable(_unpacked(head)):
        raise TypeError(
            "head must be a torch module, a function on tensors or on NumPy arrays, a "
            f"scikit-learn classifier or a senn_fast.Head, got {type(head).__name__}"
        )


def capture(head: Any, sample: Batch) -> BaseHead:
    """Return a snapshot of the user's head that is known to take rows like ``sample``."""
    check_head(head)
    unpacked = _unpacked(head)
    with _naming_inputs(sample, head):
        captured = next(filter(None, (kind(unpacked, sample) for kind in _KINDS)))
    if isinstance(captured, OpaqueHead):
        captured.check_rows_are_independent(sample)
    return captured


class OpaqueForm(NamedTuple):
    """How a head that cannot be stored was calibrated. The defaults are those of format 1."""

    kind: str = ModuleHead.kind
    link: str | None = None
    saturates: bool | None = None
    classes: Sequence[Any] | None = None
    skips_masked: bool = False

    @classmethod
    def of(cls, head: BaseHead) -> "OpaqueForm":
        return cls(head.kind, head.link, head.saturates, head.classes, head.skips_masked)

    def capture(self, head: Any, sample: Batch) -> BaseHead:
        """Return the user's head in this form, even if it now has a faster one."""
        check_head(head)
        with _naming_inputs(sample, head):
            if self.kind == ModuleHead.kind:
                captured: BaseHead = on_tensors(_unpacked(head), sample, find_link=bool(self.link))
            elif self.kind == ComputedContextHead.kind:
                captured = _with_computed_context(head, sample)
            elif self.kind == sklearn.PredictedHead.kind:
                captured = sklearn.as_predicted(head, sample)
            else:
                captured = sklearn.as_black_box(head, sample)
        if captured.link != self.link:
            raise ValueError(
                "the head was calibrated as a module that starts with a sigmoid. Pass that module, "
                "not a function or a wrapper around it"
            )
        captured.saturates, captured.skips_masked = self.saturates, self.skips_masked
        captured.classes = None if self.classes is None else tuple(self.classes)
        return captured


def _with_computed_context(head: Any, sample: Batch) -> BaseHead:
    captured = traced.capture(head, sample)
    if captured is None or captured.as_program() is None:
        raise ValueError(
            "the head was calibrated as a module whose layers were traced. Pass that module, not a "
            "function around it"
        )
    return captured


def describe(head: Any) -> str:
    """Return a head's ``description``, as far as it can be told without rows."""
    if per_row.is_per_row(head):
        return per_row.PerRowLinearHead.description
    if sklearn.is_estimator(head):
        return type(head).__name__
    return traced.describe(head)


def _unpacked(head: Any) -> Any:
    return head.module() if is_instance(head, "torch.export", "ExportedProgram") else head


@contextlib.contextmanager
def _naming_inputs(sample: Batch, head: Any) -> Iterator[None]:
    try:
        yield
    except CallError as error:
        shapes = ", ".join(str(values.shape[1:]) for values in sample.context)
        advice = ""
        if is_instance(head, "torch.export", "ExportedProgram"):
            advice = ". Export it with dynamic_shapes that free the number of rows"
        raise ValueError(
            f"the head fails on activations of {sample.values.shape[1]} concepts and "
            f"{len(sample.context)} side inputs (context=)"
            f"{shapes and f', whose rows have shapes {shapes}'}: {error}{advice}"
        ) from error
