"""A private copy of a user's module, in eval mode."""

from __future__ import annotations

import contextlib
import copy
import sys
import warnings
from typing import Any

from senn_fast._core.arrays import is_instance
from senn_fast._core.lazy import torch


def module_of(head: Any) -> torch.nn.Module | None:
    """Return the module that ``head`` is, or is a method of."""
    candidates = head, getattr(head, "__self__", None)
    return next((x for x in candidates if is_instance(x, "torch.nn", "Module")), None)


def is_exactly(module: Any, library: str, name: str) -> bool:
    """Whether a module is of a class and no subclass, with no hook to change what it does."""
    if type(module) is not getattr(sys.modules.get(library), name, None):
        return False
    return not (module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))


def snapshot(head: Any) -> tuple[Any, list[torch.Tensor]]:
    """Return the function to call, and its parameters and buffers where they are known."""
    module = module_of(head)
    if module is None:
        return head, []
    with torch.inference_mode(False):
        # Pruning and weight_norm cache tensors with a history, which deepcopy refuses.
        copies: dict[int, Any] = {
            id(value): value.detach().clone()
            for part in module.modules()
            for value in vars(part).values()
            if isinstance(value, torch.Tensor) and not value.is_leaf
        }
        try:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):  # torch.export's
                function, module = copy.deepcopy((head, module), copies)
        except (TypeError, RuntimeError) as error:
            raise TypeError(
                f"the head cannot be copied ({error}). Call .eval() on it and pass "
                "`lambda activations: head(activations)`"
            ) from error
        assert module is not None
        tensors = [*module.parameters(), *module.buffers()]
        if any(tensor.dtype in (torch.float16, torch.bfloat16) for tensor in tensors):
            module.float()
        # TorchScript has no requires_grad_, and an exported program no eval: its mode is fixed.
        with contextlib.suppress(NotImplementedError):
            module.eval()
        for parameter in module.parameters():
            parameter.detach_()
    return function, tensors
