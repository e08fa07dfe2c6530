"""From a module to the fastest kind of head that is certain to compute the same."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from senn_fast._core.arrays import is_instance
from senn_fast._core.devices import Device, device_of
from senn_fast._heads.base import BaseHead
from senn_fast._heads.computed_context import ComputedContextHead
from senn_fast._heads.graph import DoesNotRunError, UntraceableError
from senn_fast._heads.layered import LayeredHead
from senn_fast._heads.mlp import MlpHead
from senn_fast._heads.module import ModuleHead, on_tensors
from senn_fast._heads.snapshot import module_of
from senn_fast._heads.stack import Head, LayerList, from_trace
from senn_fast._inputs.activations import Batch

if TYPE_CHECKING:
    from senn_fast._heads.tracing import Trace


def capture(head: Any, sample: Batch) -> BaseHead | None:
    """Return a ``Head``, or a module, in the form of its layers; or else say what is in the way."""
    if isinstance(head, Head):
        return checked_head(head, sample)
    if not _can_be_traced(head):
        return None
    from senn_fast._heads.tracing import trace

    try:
        found = trace(head, sample)
    except DoesNotRunError:
        return None
    except UntraceableError as error:
        return _in_torch(head, sample, error)
    layers = _as_layers(found, sample)
    if not found.reader.operands:
        module = module_of(head)
        assert module is not None
        return checked_head(layers, sample, device_of(next(module.parameters(), None)))
    assert isinstance(layers, LayerList)
    whole = on_tensors(head, sample)
    whole.check_rows_are_independent(sample)
    return ComputedContextHead(layers, found.reader, whole) if whole.has_gradient else whole


def as_layers(head: Any, sample: Batch) -> Head | None:
    """Return a head that takes no context as a ``Head``, if it is certain to be one."""
    if isinstance(head, Head):
        return head
    try:
        return _traced(head, sample) if _can_be_traced(head) else None
    except UntraceableError:
        return None


def as_head(layers: Head, device: Device = None) -> BaseHead:
    return LayeredHead(layers, device) if isinstance(layers, LayerList) else MlpHead(layers, device)


def describe(head: Any) -> str:
    """Return the ``description`` of a ``Head``, a module or a function, without rows."""
    try:
        if isinstance(head, Head) or _can_be_traced(head):
            return as_head(head if isinstance(head, Head) else _traced(head, None)).description
    except DoesNotRunError:
        pass
    except UntraceableError as error:
        return f"{ModuleHead.description} ({error.args[0]})"
    return ModuleHead.description


def _can_be_traced(head: Any) -> bool:
    """A function may read weights that change, and TorchScript hides its operations."""
    module = module_of(head)
    return module is not None and not is_instance(module, "torch.jit", "ScriptModule")


def _traced(head: Any, sample: Batch | None) -> Head:
    from senn_fast._heads.tracing import trace

    return _as_layers(trace(head, sample), sample)


def _as_layers(found: Trace, sample: Batch | None) -> Head:
    """A leaky ReLU takes twice the units in a stack, which pays only if that is then fused."""
    shapes = () if sample is None else tuple(x.shape[1:] for x in sample.context)
    slopes = [step.number for step in found.program.steps if step.operation == "relu"]
    if len(slopes) > 1 and any(slopes):
        return LayerList(found.program.astype(found.dtype), found.link, shapes)
    return from_trace(found, shapes)


def checked_head(layers: Head, sample: Batch, device: Device = None) -> BaseHead:
    """Return ``as_head``, or raise if it does not take rows like the sample."""
    shapes = [values.shape[1:] for values in sample.context]
    expected = list(layers.context_shapes) if isinstance(layers, LayerList) else []
    if shapes and not expected:
        raise ValueError("a senn_fast.Head takes the activations alone; leave out context=")
    if shapes != expected:
        raise ValueError(f"the head takes a context with rows of shapes {expected}, got {shapes}")
    if layers.n_concepts != (width := sample.values.shape[1]):
        raise ValueError(
            f"the head takes {layers.n_concepts} concepts, but activations has {width}"
        )
    return as_head(layers, device)


def _in_torch(head: Any, sample: Batch, obstacle: UntraceableError) -> ModuleHead:
    captured = on_tensors(head, sample)
    captured.description = f"{captured.description} ({obstacle.args[0]})"
    return captured
