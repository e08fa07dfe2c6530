"""Reads operands out of the torch calls that a module makes."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from senn_fast._core.arrays import unwrapped


class Operand(NamedTuple):
    """The number of a call, a place among its ``operands_of``, and the shape of a row there."""

    call: int
    place: int
    shape: tuple[int, ...]


class OperandReader(NamedTuple):
    """A module, the dtype that it takes, and the operands to read, in the order of their calls."""

    function: Callable[..., Any]
    dtype: torch.dtype
    operands: tuple[Operand, ...]

    def read(self, activations: Tensor, context: Sequence[Tensor]) -> list[Tensor]:
        """Return the operands. None depends on the activations, so any will do."""
        if not self.operands:
            return []
        inputs = [
            x.detach().to(self.dtype if x.is_floating_point() else x.dtype, copy=True)
            for x in (activations, *context)  # the module may write into them
        ]
        with (
            torch.no_grad(),
            contextlib.suppress(_AllReadError),
            _Reading(self.operands) as reading,
        ):
            self.function(*inputs)
        shapes = [tuple(getattr(x, "shape", ())) for x in reading.found]
        if shapes != [(len(activations), *operand.shape) for operand in self.operands]:
            raise ValueError(
                f"the head takes other steps on these {len(activations)} rows than on those that "
                "it was traced with. Pass it as a function: `lambda *inputs: head(*inputs)`"
            )
        return reading.found


class _AllReadError(BaseException):
    """Ends the module's call early. It is no ``Exception``, which the module might catch."""


class _Reading(TorchFunctionMode):
    def __init__(self, operands: Sequence[Operand]) -> None:
        super().__init__()
        self.found: list[Any] = []
        self._operands, self._n_calls = operands, 0

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        self._n_calls += 1
        for operand in self._operands:
            if operand.call == self._n_calls:
                own = operands_of(args, kwargs)[operand.place : operand.place + 1]
                self.found += [x.clone() for x in own if isinstance(x, Tensor)]
        if self._n_calls == self._operands[-1].call:
            raise _AllReadError
        return func(*args, **kwargs)


def operands_of(args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    return list(_flattened([args, list(kwargs.values())]))


def _flattened(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for item in value:
            yield from _flattened(item)
    else:
        yield unwrapped(value)
