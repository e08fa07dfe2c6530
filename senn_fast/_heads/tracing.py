"""Recognises a plain stack of layers in any module, and confirms it against the module."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from senn_fast._core.arrays import unwrapped
from senn_fast._core.tiles import repeatable
from senn_fast._heads.agreement import LEAST_ROWS, Agreement
from senn_fast._heads.folding import NotAStackError
from senn_fast._heads.shared_modules import SharedModules, TrainModeError
from senn_fast._heads.snapshot import snapshot
from senn_fast._heads.tracer import N_ROWS, Tracer

_TOLERANCE = 1e-4
_SCALES = 0.1, 1, 10, 1000


class _DoesNotRunError(Exception):
    """The module itself failed, as it does on rows of another width than its own."""


def trace(
    head: Any, sample: np.ndarray | None = None
) -> tuple[list[np.ndarray], list[np.ndarray], str | None]:
    """Return the weights, biases and link of a module in eval mode, or of a method of one.

    It is tried at the width of ``sample``, and if that fails at each width of its parameters.
    """
    function, tensors = snapshot(head)
    try:
        with SharedModules(function).left_as_found():
            return _trace(function, tensors, sample)
    except TrainModeError as error:
        raise NotAStackError(str(error)) from error


def _trace(
    function: Any, tensors: list[Tensor], sample: np.ndarray | None
) -> tuple[list[np.ndarray], list[np.ndarray], str | None]:
    is_double = any(tensor.dtype == torch.float64 for tensor in tensors)
    device = tensors[0].device if tensors else torch.device("cpu")
    dtype, call = np.float64 if is_double else np.float32, functools.partial(_call, function)

    def as_input(rows: np.ndarray) -> Tensor:
        return torch.tensor(rows.astype(dtype), device=device)

    widths = [] if sample is None else [sample.shape[1]]
    widths += [size for tensor in tensors for size in reversed(tensor.shape)]
    cause = ""
    with repeatable(device), torch.no_grad():
        for width in dict.fromkeys(widths):
            try:
                folded = Tracer().run(call, as_input(np.ones((N_ROWS, width)))).finished()
                stack = *folded.weights_and_biases(dtype), folded.link
                for rows in _trials(width, sample):
                    logits = _forward(torch.from_numpy(rows.astype(dtype)), *stack)
                    _confirm(logits.numpy(), folded.squash, call(as_input(rows)))
            except _DoesNotRunError as error:
                cause = cause or f" (of {width} concepts: {error})"
                continue
            return stack
    raise NotAStackError(f"it does not run on a matrix of activations alone{cause}")


def _call(function: Callable[[Tensor], Any], inputs: Tensor) -> Any:
    try:
        return unwrapped(function(inputs))
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, IndexError, TypeError, AssertionError) as error:
        raise _DoesNotRunError(error) from error


def _trials(width: int, sample: np.ndarray | None) -> Iterator[np.ndarray]:
    noise = np.random.default_rng(0).standard_normal((LEAST_ROWS, width))
    yield from (scale * noise for scale in _SCALES)
    if sample is not None and len(sample) and sample.shape[1] == width:
        yield sample


def _forward(
    values: Tensor, weights: list[np.ndarray], biases: list[np.ndarray], link: str | None
) -> Tensor:
    values = values.sigmoid() if link else values
    for index, layer in enumerate(zip(weights, biases, strict=True)):
        values = linear(values.relu() if index else values, *map(torch.from_numpy, layer))
    return values


def _confirm(logits: np.ndarray, squash: str | None, answers: Any) -> None:
    """Tracing cannot see what depends on the number of rows, nor what float32 does to a fold."""
    if isinstance(answers, Tensor) and answers.numel() == logits.size and np.isfinite(logits).all():
        agreement = Agreement(logits, _TOLERANCE)
        outputs = answers.double().numpy(force=True).reshape(logits.shape)
        if squash in ("sigmoid", "softmax"):
            close = agreement.as_probabilities(outputs, squash)
        else:
            close = agreement.as_logits(outputs)
        if close.all():
            return
    raise NotAStackError("its answers differ from those of the layers that it was seen to use")
