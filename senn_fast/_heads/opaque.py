"""A head that is known only by calling it."""

import copy
import itertools
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from senn_fast._backends.reference.tiles import TILE, repeatable


class OpaqueHead:
    """A module or function on tensors, checked to give each row one answer of its own.

    A module, or the module behind a bound method, is copied and put in eval mode, so the user's
    own is left as found and later changes to it have no effect. Any other function is called as
    it is.
    """

    link = None

    def __init__(self, head: Any, sample: np.ndarray) -> None:
        self.n_concepts: int = sample.shape[1]
        self._function, tensors = _snapshot(head)
        rows = np.resize(sample, (TILE, self.n_concepts))  # repeats it, or gives zeros
        self.dtype, self.device = self._find_input_type(
            rows, tensors[0].device if tensors else None
        )
        with repeatable(self.device), torch.no_grad():
            inputs = torch.tensor(rows.astype(self.dtype), device=self.device)
            logits = self(inputs)
            self._check_one_answer(inputs, logits)
        self.n_labels: int = logits.shape[1]

    def __call__(self, activations: Tensor) -> Tensor:
        """Return ``(rows, M)`` logits. A single logit z becomes ``[0, z]``."""
        logits = self._function(activations.clone())  # the head may write into its input
        if not isinstance(logits, Tensor):
            raise TypeError(f"the head must return a tensor of logits, got {type(logits).__name__}")
        if logits.ndim not in (1, 2) or len(logits) != len(activations) or not logits.numel():
            raise ValueError(
                f"the head must return (rows, labels) logits, but for {len(activations)} rows "
                f"it returned shape {tuple(logits.shape)}"
            )
        logits = logits.reshape(len(logits), -1).to(activations)
        return nn.functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits

    def _find_input_type(
        self, rows: np.ndarray, own_device: torch.device | None
    ) -> tuple[np.dtype, torch.device]:
        """Try the activations' precision, then the other; for a function, the CPU, then a GPU."""
        places = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
        devices = map(torch.device, places) if own_device is None else [own_device]
        other = np.dtype(np.float64 if rows.dtype == np.float32 else np.float32)
        failures = []
        for device, dtype in itertools.product(devices, (rows.dtype, other)):
            try:
                with repeatable(device), torch.no_grad():
                    self(torch.tensor(rows.astype(dtype), device=device))
                return dtype, device
            except (RuntimeError, IndexError) as error:
                failures.append(error)
        raise ValueError(
            f"the head fails on activations of {self.n_concepts} concepts: {failures[0]}"
        ) from failures[0]

    def _check_one_answer(self, inputs: Tensor, logits: Tensor) -> None:
        if not torch.allclose(self(inputs), logits, rtol=0, atol=0, equal_nan=True):
            raise ValueError(
                "the head gives two answers for one input, so no set built on it could keep its "
                "promise. Pass the module itself, or call .eval() on what the function uses"
            )
        half = TILE // 2
        inputs[half:] = 1 - 2 * inputs[half:]
        if not torch.allclose(self(inputs)[:half], logits[:half], rtol=0, atol=0, equal_nan=True):
            raise ValueError(
                "the head's answer for a row depends on the other rows of its batch, as batch "
                "statistics do. Pass the module itself, or call .eval() on what the function uses"
            )


def _snapshot(head: Any) -> tuple[Any, list[Tensor]]:
    """Return the function to call, and its parameters and buffers where they are known."""
    module = head if isinstance(head, nn.Module) else getattr(head, "__self__", None)
    if not isinstance(module, nn.Module):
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
        tensors = [*module.parameters(), *module.buffers()]
        if any(tensor.dtype in (torch.float16, torch.bfloat16) for tensor in tensors):
            module.float()
        module.eval().requires_grad_(False)
    return function, tensors
