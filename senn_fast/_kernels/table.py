"""Which backend has a kernel for which operation. Where none has, the torch version runs."""

import functools
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from senn_fast._core.devices import Device
from senn_fast._kernels import gpu

_EVERYWHERE = {"native": "native", "numba": "numba", "cuda": "cuda"}

KERNELS: dict[str, dict[str, str]] = {
    "topk_score": _EVERYWHERE,
    "checked_topk_score": {"cuda": "cuda"},
    "softmax_scores": {"native": "native"},
    "softmax_sets": {"native": "native"},
    "quantile_fit": {"native": "native"},
    "quantile_thresholds": {"native": "native"},
    "prepare": _EVERYWHERE,
    "prepare_per_row": {"native": "native", "cuda": "cuda"},
    "prepare_layered": {"native": "native"},
    "with_context": {"native": "native"},
    "logits": _EVERYWHERE,
    "sparse_logits": {"native": "native"},
    "gradient": {"native": "native"},
    "prune_labels": _EVERYWHERE,
    "adaptive": _EVERYWHERE,
    "greedy": {"native": "native", "cuda": "cuda"},
    "greedy_sets": {"native": "native", "cuda": "cuda"},
    "exact": _EVERYWHERE,
    "pgd": _EVERYWHERE,
    "prototype": _EVERYWHERE,
    "lasso": {"native": "native_paths", "numba": "numba.lasso", "cuda": "cuda.lasso"},
    "newton_path": {"native": "native_paths"},
    "head_pass": {"native": "native_paths"},
}
"""For each operation and backend, the module that has a function of the operation's name.

``prepare`` and ``prepare_per_row`` turn a ``Problem`` into the first argument of the searches after
them. ``prepare_layered`` does so for a ``LayeredProblem``, and ``with_context`` adds a batch's side
inputs to that. Kernels take and return NumPy arrays; those of ``cuda`` and of the paths, tensors.
"""


class Backend:
    """A set of kernels. That of ``"reference"`` is empty.

    Attributes:
        is_threaded: whether batches go to several threads. A CUDA stream and a user's head stay on
            the caller's.
        is_checked: whether each kernel must first pass a self-check, as those of a GPU must.
    """

    def __init__(self, name: str) -> None:
        self.name, self.is_compiled, self.on_gpu = name, name != "reference", name == "cuda"
        self.is_threaded = name in ("native", "numba")
        self.is_checked = self.on_gpu

    def has(self, operation: str) -> bool:
        return self.name in KERNELS.get(operation, ())

    def kernel(self, operation: str) -> Callable[..., Any] | None:
        module = KERNELS.get(operation, {}).get(self.name)
        return None if module is None else getattr(_imported(module), operation)

    def dtype_for(self, given: np.dtype) -> np.dtype:
        """Return the dtype to compute in: float32, but torch keeps float64 if given it."""
        return np.dtype(np.float32) if self.is_compiled else given

    def device_for(self, given: Device) -> Device:
        """Return where to put the arrays of an input that is on ``given``."""
        if self.on_gpu:
            return given or gpu.current()
        return None if self.is_compiled else given


class _OnTrial(Backend):
    """The GPU's kernels, for the self-checks alone. No name resolves to it."""

    def __init__(self) -> None:
        super().__init__("cuda")
        self.is_checked = False


REFERENCE, CUDA, ON_TRIAL = Backend("reference"), Backend("cuda"), _OnTrial()


@functools.cache
def _imported(module: str) -> ModuleType:
    return importlib.import_module(f"senn_fast._kernels.{module}")
