"""Whether a module is still what it was when it was traced, which is far quicker to tell.

Versions and addresses of tensors cannot show it: a write through ``.data`` changes neither.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from senn_fast._core.arrays import unwrapped
from senn_fast._core.devices import to_numpy
from senn_fast._core.lazy import torch
from senn_fast._core.tiles import as_tensor
from senn_fast._heads.shared_modules import SharedModules
from senn_fast._heads.snapshot import snapshot
from senn_fast._inputs.activations import Batch

_PLAIN = frozenset({type(None), bool, int, float, str, slice})
_CONTAINERS = frozenset({dict, OrderedDict, list, tuple, set})
_MOST_SETTINGS = 10_000


class _Contents(NamedTuple):
    """A module's classes and plain attributes, and its tensors."""

    settings: list[Any]
    arrays: list[np.ndarray]
    classes: set[type]


class ModuleState:
    """A copy of all that a module holds.

    A user's class may read more, such as globals. So it must also answer some rows as it did.
    """

    def __init__(self, module: torch.nn.Module, contents: _Contents, sample: Batch) -> None:
        self._settings, self._arrays = contents.settings, [x.copy() for x in contents.arrays]
        self._answer: Callable[[], torch.Tensor] | None = None
        if not all(own.__module__.startswith("torch.nn.") for own in contents.classes):
            self._answer = _answering(module, sample)
            self._expected = self._answer()

    @classmethod
    def of(cls, module: Any, sample: Batch) -> ModuleState | None:
        """Return ``None`` if it holds something that cannot be compared, such as a hook."""
        contents = _contents_of(module)
        return contents and cls(module, contents, sample)

    def is_that_of(self, module: Any) -> bool:
        contents = _contents_of(module)
        if contents is None or contents.settings != self._settings:
            return False
        if not all(map(np.array_equal, contents.arrays, self._arrays)):
            return False
        return self._answer is None or torch.equal(self._answer(), self._expected)


def _contents_of(module: Any) -> _Contents | None:
    hooks = torch.nn.modules.module
    if hooks._global_forward_hooks or hooks._global_forward_pre_hooks:
        return None
    settings, arrays, classes = contents = _Contents([], [], set())
    values = [module]
    for value in values:  # the list grows meanwhile
        if len(values) > _MOST_SETTINGS:  # as it does without end, if a module refers to itself
            return None
        if type(value) in _PLAIN:
            settings.append(value)
        elif isinstance(value, torch.nn.Module):
            classes.add(type(value))
            held = {k: x for k, x in vars(value).items() if type(x) not in _CONTAINERS or x}
            settings += type(value), type(value).forward, tuple(held)
            values += held.values()
        elif type(value) in _CONTAINERS:
            settings.append(tuple(value) if isinstance(value, dict) else len(value))
            values += value.values() if isinstance(value, dict) else value
        elif type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout is torch.strided:
            settings += value.dtype, value.device
            arrays.append(to_numpy(value))
        elif isinstance(value, torch.Size) or _is_function_of_torch(value):
            settings.append(value)
        else:
            return None
    return contents


def _is_function_of_torch(value: Any) -> bool:
    if not isinstance(value, FunctionType | BuiltinFunctionType):
        return False
    return value.__module__ in ("torch", "torch.nn.functional", "torch._C._nn")


def _answering(module: torch.nn.Module, sample: Batch) -> Callable[[], torch.Tensor]:
    """Return a function that runs a copy of the module on two made-up rows."""
    function, tensors = snapshot(module)
    is_double = any(tensor.dtype == torch.float64 for tensor in tensors)
    dtype, shared = np.dtype(np.float64 if is_double else np.float32), SharedModules(function)
    rows = np.random.default_rng(0).standard_normal((2, sample.values.shape[1])) * [[1], [100]]
    arrays = rows, *(np.resize(x, (2, *x.shape[1:])) for x in sample.context)
    device = tensors[0].device if tensors else torch.device("cpu")
    inputs = [as_tensor(x, dtype, device) for x in arrays]

    def answer() -> torch.Tensor:
        with shared.left_as_found(), torch.no_grad():
            return unwrapped(function(*(x.clone() for x in inputs)))

    return answer
