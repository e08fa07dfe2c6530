"""A private copy of a user's module, in eval mode."""

from __future__ import annotations

import contextlib
import copy
import functools
import sys
import warnings
from types import FunctionType
from typing import Any

import numpy as np

from senn_fast._core.arrays import is_instance
from senn_fast._core.devices import is_on_other_device, off_other_device, to_numpy
from senn_fast._core.lazy import torch


def module_of(head: Any) -> torch.nn.Module | None:
    """Return the module that ``head`` is, or is a method of."""
    candidates = head, getattr(head, "__self__", None)
    return next((x for x in candidates if is_instance(x, "torch.nn", "Module")), None)


def weights_of(head: Any) -> dict[str, np.ndarray]:
    """Return the parameters and buffers of the module behind a head, by their places."""
    module = module_of(head)
    tensors = [] if module is None else [*module.parameters(), *module.buffers()]
    return {str(place): to_numpy(x.detach().to_dense()) for place, x in enumerate(tensors)}


def is_exactly(module: Any, library: str, name: str) -> bool:
    """Whether a module is of a class and no subclass, with no hook to change what it does."""
    if type(module) is not getattr(sys.modules.get(library), name, None):
        return False
    return not (module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


def snapshot(head: Any) -> tuple[Any, list[torch.Tensor]]:
    """Return the function to call, and its parameters and buffers where they are known.

    The copy of a module that is on another device than the host or CUDA's is on the host.
    """
    module = module_of(head)
    if module is None:
        return head, []
    with torch.inference_mode(False):
        # Pruning and weight_norm cache tensors with a history, which deepcopy refuses.
        copies: dict[int, Any] = {
            id(value): off_other_device(value.detach()).clone()
            for part in module.modules()
            for value in vars(part).values()
            if isinstance(value, torch.Tensor) and (not value.is_leaf or is_on_other_device(value))
        }
        try:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):  # torch.export's
                function, copied = copy.deepcopy((head, module), copies)
                _copy_compiled_methods(module, copies)
                module = copied
        except (TypeError, RuntimeError) as error:
            raise TypeError(
                f"the head cannot be copied ({error}). Call .eval() on it and pass "
                "`lambda activations: head(activations)`"
            ) from error
        for part in module.modules():
            _leave_class_of_original(part)
            if is_instance(part, "torch._dynamo.eval_frame", "OptimizedModule"):
                (written,) = part.children()  # which, unlike compiled code, can be traced
                vars(part)["forward"] = written.__call__
        if any(map(is_on_other_device, (*module.parameters(), *module.buffers()))):
            module.cpu()
        tensors = [*module.parameters(), *module.buffers()]
        if any(tensor.dtype in (torch.float16, torch.bfloat16) for tensor in tensors):
            module.float()
        # TorchScript has no requires_grad_, and an exported program no eval: its mode is fixed.
        with contextlib.suppress(NotImplementedError):
            module.eval()
        for parameter in module.parameters():
            parameter.detach_()
    return function, tensors


def _copy_compiled_methods(original: torch.nn.Module, copies: dict[int, Any]) -> None:
    """``torch.compile(m.forward)`` is a function, so a copy of ``m`` shares it, and calls ``m``."""
    for part in original.modules():
        attributes = getattr(copies.get(id(part)), "__dict__", {})  # TorchScript copies by itself
        for name, value in vars(part).items():
            if attributes.get(name) is value and (method := _uncompiled(value)) is not value:
                attributes[name] = copy.deepcopy(method, copies)


def _uncompiled(function: Any) -> Any:
    """Return what ``torch.compile`` made a function of, or else that function."""
    while isinstance(function, FunctionType) and hasattr(function, "__wrapped__"):
        if not function.__globals__["__name__"].startswith("torch._dynamo"):
            break  # a decorator of the user's, which may do anything
        function = function.__wrapped__
    return function


def _leave_class_of_original(module: torch.nn.Module) -> None:
    """A parametrized module keeps its weights as properties of a class that its copies share.

    ``remove_parametrizations`` deletes them there, and they cache by the original's identity.
    """
    if not torch.nn.utils.parametrize.is_parametrized(module):
        return
    shared = type(module)
    members = dict(vars(shared))
    for name in module.parametrizations:  # type: ignore[union-attr]
        members[name] = property(functools.partial(_parametrized, name))
    module.__class__ = type(shared.__name__, shared.__bases__, members)


def _parametrized(name: str, module: Any) -> Any:
    return module.parametrizations[name]()
