"""A private copy of a user's module, in eval mode."""

import copy
from typing import Any

import torch
from torch import Tensor, nn


def module_of(head: Any) -> nn.Module | None:
    """Return the module that ``head`` is, or is a method of."""
    module = head if isinstance(head, nn.Module) else getattr(head, "__self__", None)
    return module if isinstance(module, nn.Module) else None


def snapshot(head: Any) -> tuple[Any, list[Tensor]]:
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
            if isinstance(value, Tensor) and not value.is_leaf
        }
        try:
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
        module.eval().requires_grad_(False)
    return function, tensors
