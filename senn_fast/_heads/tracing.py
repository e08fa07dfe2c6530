"""Recognises a list of layers in any module, and confirms it against the module."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from senn_fast._core.arrays import unwrapped
from senn_fast._core.tiles import as_tensor, repeatable
from senn_fast._heads.agreement import LEAST_ROWS, Agreement
from senn_fast._heads.graph import DoesNotRunError, UntraceableError
from senn_fast._heads.layered_module import ProgramModule
from senn_fast._heads.opaque import are_probabilities
from senn_fast._heads.operand_reader import OperandReader
from senn_fast._heads.shared_modules import SharedModules, TrainModeError
from senn_fast._heads.snapshot import snapshot
from senn_fast._heads.tracer import N_ROWS, Tracer
from senn_fast._inputs.activations import Batch
from senn_fast._kernels.program import Program

_TOLERANCE = 1e-4
_SCALES = 0.1, 1, 10, 1000


class Trace(NamedTuple):
    """What a module computes.

    Attributes:
        program: in float64. Its side inputs are the context, and then what ``reader`` reads.
        dtype: the module's own.
    """

    program: Program
    link: str | None
    dtype: np.dtype
    reader: OperandReader


def trace(head: Any, sample: Batch | None = None) -> Trace:
    """Trace a module in eval mode, or a method of one.

    It is tried at the width of ``sample``, and if that fails at each width of its parameters.
    """
    function, tensors = snapshot(head)
    is_double = any(tensor.dtype == torch.float64 for tensor in tensors)
    device = tensors[0].device if tensors else torch.device("cpu")
    module = _Module(function, np.dtype(np.float64 if is_double else np.float32), device, sample)
    widths = [] if sample is None else [sample.values.shape[1]]
    if sample is None or not sample.context:
        widths += [size for tensor in tensors for size in reversed(tensor.shape)]
    cause = ""
    for width in dict.fromkeys(widths):
        try:
            with SharedModules(function).left_as_found(), repeatable(device), torch.no_grad():
                return module.trace(width)
        except TrainModeError as error:
            raise UntraceableError(str(error)) from error
        except DoesNotRunError as error:
            cause = cause or f" (of {width} concepts: {error.args[0]})"
    raise DoesNotRunError(f"it does not run on a matrix of activations alone{cause}")


class _Module(NamedTuple):
    function: Callable[..., Any]
    dtype: np.dtype
    device: torch.device
    sample: Batch | None

    def trace(self, width: int) -> Trace:
        tracer, call = Tracer(), functools.partial(_call, self.function)
        inputs = self._inputs(np.ones((N_ROWS, width)))
        program, link, squash = tracer.run(call, inputs).finished()
        reader = OperandReader(call, inputs[0].dtype, tuple(tracer.computed_operands))
        layers = ProgramModule(program, inputs[0].dtype).to(self.device)
        seen = []
        for rows in self._trials(width):
            values, *context = inputs = self._inputs(rows)
            try:
                sides = [*context, *reader.read(values, context)]
            except ValueError as error:
                raise UntraceableError("its steps depend on the number of rows") from error
            logits = layers(values.sigmoid() if link else values, sides)
            _confirm(logits.numpy(force=True), squash, call(*inputs))
            seen.append(logits)
        is_bounded = any(step.operation in ("sigmoid", "tanh") for step in program.steps)
        if is_bounded and not squash and are_probabilities(torch.cat(seen)):
            raise UntraceableError("it gives probabilities, but not by a last softmax or sigmoid")
        return Trace(program, link, self.dtype, reader._replace(function=self.function))

    def _inputs(self, rows: np.ndarray) -> list[Tensor]:
        """Return new tensors of the rows, and of as many rows of the sample's context."""
        context = () if self.sample is None else self.sample.context
        arrays = rows, *(np.resize(x, (len(rows), *x.shape[1:])) for x in context)
        return [as_tensor(x, self.dtype, self.device) for x in arrays]

    def _trials(self, width: int) -> Iterator[np.ndarray]:
        noise = np.random.default_rng(0).standard_normal((LEAST_ROWS, width))
        yield from (scale * noise for scale in _SCALES)
        if self.sample and len(self.sample.values) and self.sample.values.shape[1] == width:
            yield self.sample.values


def _call(function: Callable[..., Any], *inputs: Tensor) -> Any:
    try:
        return unwrapped(function(*inputs))
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, IndexError, TypeError, AssertionError) as error:
        raise DoesNotRunError(error) from error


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
    raise UntraceableError("its answers differ from those of the layers that it was seen to use")
