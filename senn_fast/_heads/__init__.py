"""Users' heads, in the two forms that searches take: a plain stack of layers, or a black box."""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from senn_fast._core.arrays import is_instance
from senn_fast._heads.stack import Head, NotAStackError
from senn_fast._inputs.activations import Batch

if TYPE_CHECKING:
    from senn_fast._heads.opaque import OpaqueHead

AnyHead: TypeAlias = "Head | OpaqueHead"


def check_callable(head: Any) -> None:
    if not callable(head) or isinstance(head, type):
        raise TypeError(
            "head must be a torch module, a function on tensors or a senn_fast.Head, "
            f"got {type(head).__name__}"
        )


def as_stack(head: Any, sample: np.ndarray | None = None) -> Head | None:
    """Return ``head`` as a plain stack, if it is certain to be one."""
    if isinstance(head, Head):
        return head
    if not is_instance(getattr(head, "__self__", head), "torch.nn", "Module"):
        return None  # a function may read weights that change, or do anything
    from senn_fast._heads.tracing import trace

    try:
        return trace(head, sample)
    except NotAStackError:
        return None


def capture(head: Any, sample: Batch) -> AnyHead:
    """Return a snapshot of the user's head that is known to take rows like ``sample``."""
    check_callable(head)
    if sample.context and isinstance(head, Head):
        raise ValueError("a senn_fast.Head takes the activations alone; leave out context=")
    stack, width = None if sample.context else as_stack(head, sample.values), sample.values.shape[1]
    if stack is None:
        from senn_fast._heads.opaque import OpaqueHead

        return OpaqueHead(head, sample)
    if stack.n_concepts != width:
        raise ValueError(f"the head takes {stack.n_concepts} concepts, but activations has {width}")
    return stack


def is_fused(head: "AnyHead | None") -> bool:
    """Whether the compiled kernels take this head: a stack with at most one hidden layer."""
    return isinstance(head, Head) and len(head.weights) <= 2
