"""Users' heads, behind one interface. Each kind is one file, and one entry in ``_KINDS``."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from senn_fast._core.arrays import is_instance
from senn_fast._core.devices import to_numpy
from senn_fast._core.lazy import torch
from senn_fast._core.tiles import as_tensor, default_modes
from senn_fast._heads import outputs, per_row, sklearn, traced
from senn_fast._heads.base import BaseHead
from senn_fast._heads.computed_context import ComputedContextHead
from senn_fast._heads.cumulative import Cumulative
from senn_fast._heads.mlp import MlpHead
from senn_fast._heads.module import ModuleHead, ModuleHeadWithoutGradient, on_tensors
from senn_fast._heads.opaque import CallError, OpaqueHead
from senn_fast._heads.snapshot import module_of
from senn_fast._heads.stack import Head
from senn_fast._inputs.activations import Batch
from senn_fast._inputs.tasks import CLASSIFICATION, REGRESSION, WITH_LABEL_TABLES


def _capture_opaque(head: Any, sample: Batch) -> OpaqueHead:
    """Try tensors that need a gradient, then NumPy arrays, then plain tensors."""
    attempts: list[Callable[[Any, Batch], OpaqueHead]] = [ModuleHead, ModuleHeadWithoutGradient]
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


def check_head(head: Any, task: str = CLASSIFICATION) -> None:
    """Raise unless it may be a head for the task."""
    if sklearn.is_estimator(head):
        if outputs.task_of(head) == task:
            return
        sklearn.check_classifier(head)
        if task in WITH_LABEL_TABLES:
            raise ValueError(
                f"the head, a {type(head).__name__}, chooses one class, so it does not suit "
                f"task={task!r}"
            )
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


def capture_outputs(head: Any, sample: Batch, task: str) -> BaseHead:
    """Return a head for regression, or for several labels at once."""
    if sklearn.is_estimator(head):
        check_head(head, task)
        with _naming_inputs(sample, head):
            return outputs.capture(head, sample)
    captured = capture(head, sample)
    if task != REGRESSION or isinstance(head, Head) or per_row.is_per_row(head):
        return captured
    raw = captured if isinstance(captured, OpaqueHead) else _as_opaque(head, sample)
    raw.read_as_it_is()
    # Tracing leaves out a last sigmoid or softmax, which changes no ranking, but does a number.
    is_whole = raw is captured or outputs.are_same(_logits(captured, sample), _logits(raw, sample))
    return captured if is_whole else raw


def capture_cumulative(
    head: Any, captured: BaseHead, sample: Batch, reading: Cumulative | None
) -> BaseHead:
    """Return a logit for each grade if its own are cumulative, and else ``captured``."""
    if not isinstance(captured, MlpHead | OpaqueHead):
        captured = _as_opaque(head, sample)
    if (reading := reading or Cumulative.shown_by(_logits(captured, sample))) is None:
        return captured
    if isinstance(captured, OpaqueHead):
        captured.read_as(reading)
        return captured
    assert isinstance(captured, MlpHead)
    (*weights, weight), (*biases, bias) = captured.layers
    sums = reading.matrix(captured.n_outputs).astype(weight.dtype)
    stack = Head([*weights, sums @ weight], [*biases, sums @ bias], link=captured.link)
    by_grade = MlpHead(stack, captured.device)
    by_grade.cumulative, by_grade.weight_columns = reading, captured.weight_columns
    return by_grade


def _as_opaque(head: Any, sample: Batch) -> OpaqueHead:
    with _naming_inputs(sample, head):
        return _capture_opaque(_unpacked(head), sample)


def _logits(head: BaseHead, sample: Batch) -> np.ndarray:
    device, dtype = head.device or torch.device("cpu"), head.dtype or np.dtype(np.float32)
    with default_modes(device), torch.no_grad():
        values, *context = (as_tensor(x, dtype, device) for x in (sample.values, *sample.context))
        return to_numpy(head.logits(values, context))


class OpaqueForm(NamedTuple):
    """How a head that cannot be stored was calibrated. The defaults are those of format 1."""

    kind: str = ModuleHead.kind
    link: str | None = None
    saturates: bool | None = None
    classes: Sequence[Any] | None = None
    skips_masked: bool = False
    is_read_as_it_is: bool = False
    cumulative: Sequence[Any] | None = None

    @classmethod
    def of(cls, head: BaseHead) -> "OpaqueForm":
        reading = head.is_read_as_it_is, head.cumulative
        return cls(head.kind, head.link, head.saturates, head.classes, head.skips_masked, *reading)

    def settings(self) -> dict[str, Any]:
        """Leave out what only other tasks set, since a head is known by the digest of this."""
        later = "is_read_as_it_is", "cumulative"
        return {name: x for name, x in self._asdict().items() if x or name not in later}

    def capture(self, head: Any, sample: Batch) -> BaseHead:
        """Return the user's head in this form, even if it now has a faster one."""
        is_estimator = self.kind == outputs.EstimatorOutputs.kind
        check_head(head, outputs.task_of(head) or CLASSIFICATION)
        captured: BaseHead
        with _naming_inputs(sample, head):
            if is_estimator:
                captured = outputs.as_black_box(head, sample)
            elif self.kind == ModuleHead.kind:
                captured = on_tensors(_unpacked(head), sample, find_link=bool(self.link))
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
        if isinstance(captured, OpaqueHead) and self.is_read_as_it_is:
            captured.read_as_it_is()
        if isinstance(captured, OpaqueHead) and self.cumulative:
            captured.read_as(Cumulative(*self.cumulative))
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
