"""The score and the radius as torch custom ops, which ``torch.compile`` keeps in its graph.

An op takes tensors and plain values. So a head or a ball goes in as a key, and is looked up at each
call. A head's weights are therefore always the current ones, as they are without the compiler.

The compiler guards on the object's ``id``. But the key is random: torch's caches know a graph by
its constants, and outlive both the object and the process, after which an ``id`` is used again.
"""

import contextlib
import gc
import uuid
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor
from torch._library.custom_ops import CustomOpDef

from senn_fast._ball import Ball
from senn_fast._ops.concept_scores import concept_scores
from senn_fast._search.call import label_radii

_OBJECTS: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
_PASSES_OBJECTS = torch.__version__ >= "2.13"
"""Older compilers may pass only plain values to a function that they run while they trace."""


def custom_op(name: str) -> Callable[[Callable[..., Tensor]], CustomOpDef]:
    """Register an op that reads its input on the host, which a CUDA graph could not replay."""
    options: dict[str, Any] = {}
    if hasattr(torch.Tag, "cudagraph_unsafe"):  # torch 2.7 has no such tag
        options["tags"] = (torch.Tag.cudagraph_unsafe,)
    return torch.library.custom_op(f"senn_fast::{name}", mutates_args=(), **options)


def score(
    activations: Tensor, concepts: Tensor | None, k: int | None, tail_weight: float, backend: str
) -> Tensor:
    return _score(activations.detach(), concepts, k, tail_weight, backend)


def radius(
    head: Any,
    activations: Tensor,
    labels: Tensor | None,
    context: Any,
    ball: Any,
    method: str,
    backend: str,
) -> Tensor:
    arrays = [] if context is None else [context] if isinstance(context, Tensor) else context
    keys = _key_of(head), None if ball is None else _key_of(ball)
    context = [x.detach() for x in arrays]
    return _radius(activations.detach(), labels, context, *keys, method, backend)


def _key_of(value: Any) -> str:
    return _remember(id(value), value if _PASSES_OBJECTS else None)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _remember(address: int, value: Any) -> str:
    """Return the key of the object whose ``id`` is ``address``. Without ``value`` it is sought."""
    for key, known in list(_OBJECTS.items()):
        if id(known) == address:
            return key
    if value is None:
        value = next((x for x in gc.get_objects() if id(x) == address), None)
    key = uuid.uuid4().hex
    if value is not None:
        _OBJECTS[key] = value
    return key


def _ball(key: str | None) -> Ball | None:
    if key is None:
        return None
    if not isinstance(_OBJECTS.get(key), Ball):
        raise TypeError("ball must be a Ball that was built outside the compiled function")
    return _OBJECTS[key]


def _result_type(activations: Tensor) -> torch.dtype:
    return torch.float64 if activations.dtype == torch.float64 else torch.float32


@custom_op("topk_score")
def _score(
    activations: Tensor, concepts: Tensor | None, k: int | None, tail_weight: float, backend: str
) -> Tensor:
    scores = concept_scores(activations, concepts, k, tail_weight, backend)
    return scores.to(_result_type(activations))


@_score.register_fake
def _(activations: Tensor, *_: Any) -> Tensor:
    return activations.new_empty(activations.shape[0], dtype=_result_type(activations))


@custom_op("label_radius")
def _radius(
    activations: Tensor,
    labels: Tensor | None,
    context: list[Tensor],
    head: str,
    ball: str | None,
    method: str,
    backend: str,
) -> Tensor:
    options: Any = {"context": tuple(context), "ball": _ball(ball), "method": method}

    def run() -> Tensor:
        return label_radii(_OBJECTS[head], activations, labels, backend=backend, **options)

    return on_a_fresh_thread(run, activations.device).to(_result_type(activations))


@_radius.register_fake
def _(
    activations: Tensor, labels: Tensor | None, context: list[Tensor], head: str, *_: Any
) -> Tensor:
    shape = [activations.shape[0]]
    if labels is None:
        blanks = [([int(n) for n in x.shape[1:]], x.dtype) for x in (activations, *context)]

        def count_labels() -> int:
            rows, *others = (torch.zeros(0, *size, dtype=dtype) for size, dtype in blanks)
            return label_radii(_OBJECTS[head], rows, context=tuple(others)).shape[1]

        shape.append(on_a_fresh_thread(count_labels))
    return activations.new_empty(shape, dtype=_result_type(activations))


def on_a_fresh_thread(work: Any, device: torch.device | None = None) -> Any:
    """Inside an op, torch turns autograd off for the thread, or makes its tensors fake."""
    stream = torch.cuda.current_stream(device) if device and device.type == "cuda" else None

    def run() -> Any:
        with torch.cuda.stream(stream) if stream else contextlib.nullcontext():
            return work()

    with ThreadPoolExecutor(1) as pool:
        return pool.submit(run).result()
