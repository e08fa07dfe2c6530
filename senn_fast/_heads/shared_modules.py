"""Keeps a head from changing the user's modules that it still calls.

A function cannot be copied, whether it is the head, a hook, or a ``forward`` that was replaced. If
it calls a module in train mode, then each call moves that module's running statistics.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator
from types import FunctionType, MethodType, ModuleType
from typing import Any

from senn_fast._core.lazy import torch

_MOST_OBJECTS, _MOST_ITEMS = 2000, 100
"""How far the walk from a head goes: in all, and into one container."""

_LIBRARIES = "torch", "numpy", "sklearn", "senn_fast"
"""Their globals hold none of the user's modules."""


class TrainModeError(ValueError):
    """A call changed one of the user's modules, which has since been put back."""


class SharedModules:
    """The modules with buffers that a head refers to."""

    def __init__(self, head: Any) -> None:
        self._modules = [module for module in _modules_behind(head) if module._buffers]
        self._harmless_modes = [False] * len(self._modules)

    @contextlib.contextmanager
    def left_as_found(self) -> Iterator[None]:
        """Undo what the block does to those in train mode, and then raise if it did anything."""
        modes = [module.training for module in self._modules]
        if modes == self._harmless_modes:
            yield
            return
        saved = [_SavedBuffers(module) for module in self._modules if module.training]
        try:
            yield
        finally:
            changed = [buffers for buffers in saved if buffers.have_changed()]
            for buffers in changed:
                buffers.restore()
        if changed:
            raise TrainModeError(
                f"the head calls your {type(changed[0].module).__name__} in train mode, through a "
                "function that cannot be copied, so each call would change it. It has been left "
                "as it was. Call .eval() on the module"
            )
        self._harmless_modes = modes


class _SavedBuffers:
    def __init__(self, module: torch.nn.Module) -> None:
        self.module = module
        self._buffers = {
            name: (buffer, buffer.detach().clone())
            for name, buffer in module.named_buffers(recurse=False)
            if buffer.layout == torch.strided
        }

    def have_changed(self) -> bool:
        return any(
            self.module._buffers[name] is not buffer
            or not torch.allclose(buffer, values, rtol=0, atol=0, equal_nan=True)
            for name, (buffer, values) in self._buffers.items()
        )

    def restore(self) -> None:
        for name, (buffer, values) in self._buffers.items():
            buffer.data.copy_(values)
            self.module._buffers[name] = buffer


def _modules_behind(head: Any) -> list[torch.nn.Module]:
    """Walk breadth first through all that the head refers to."""
    found, seen = [head], {id(head)}
    for value in itertools.islice(found, _MOST_OBJECTS):  # the list grows meanwhile
        for other in _referents(value):
            if id(other) not in seen and not _is_empty(other):
                seen.add(id(other))
                found.append(other)
    outer = [value for value in found if isinstance(value, torch.nn.Module)]
    return list({id(part): part for module in outer for part in module.modules()}.values())


def _is_empty(value: Any) -> bool:
    return isinstance(value, dict | set) and not value


def _referents(value: Any) -> Iterable[Any]:
    if isinstance(value, FunctionType):
        return _read_by(value)
    if isinstance(value, MethodType):
        return value.__self__, value.__func__
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, dict | list | tuple):
        return itertools.islice(value.values() if isinstance(value, dict) else value, _MOST_ITEMS)
    if isinstance(value, type | ModuleType):
        return ()
    methods = [vars(type(value)).get(name) for name in ("forward", "__call__")]
    return *methods, *getattr(value, "__dict__", {}).values()


def _read_by(function: FunctionType) -> list[Any]:
    """Return its defaults, its closure and the globals that it names."""
    values: list[Any] = [function.__defaults__, function.__kwdefaults__]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # the variable is not bound yet
            values.append(cell.cell_contents)
    if function.__globals__.get("__name__", "").partition(".")[0] not in _LIBRARIES:
        values += [function.__globals__.get(name) for name in function.__code__.co_names]
    return values
