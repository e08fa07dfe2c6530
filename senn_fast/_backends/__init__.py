"""The hot loops, once per backend. Kernels take checked arrays and know no statistics."""

import functools
import importlib
import importlib.util
from typing import TYPE_CHECKING, Any, Protocol, cast

import numpy as np

from senn_fast._backends.problem import Pairs, Problem

if TYPE_CHECKING:
    from torch import Tensor

    from senn_fast._backends.quadratic import Quadratic, Solutions

NAMES = ("auto", "native", "numba", "reference")


class Backend(Protocol):
    """What each backend's package provides. ``reference`` documents every function.

    ``model`` is what the same backend's ``prepare`` returned. A search returns the size of the
    change that it found for each pair, or ``inf``; given ``witnesses`` of shape ``(P, C)``, it
    also writes the changed activations there.
    """

    NAME: str

    def topk_score(
        self, activations: np.ndarray, concepts: np.ndarray | None, k: int, tail_weight: float
    ) -> np.ndarray: ...

    def prepare(self, problem: Problem) -> Any: ...

    def logits(self, model: Any, activations: np.ndarray) -> np.ndarray: ...

    def screen(
        self, model: Any, activations: np.ndarray, cost: np.ndarray, radius: float
    ) -> tuple[np.ndarray, np.ndarray]: ...

    def adaptive(
        self, model: Any, pairs: Pairs, enough: float, witnesses: np.ndarray | None
    ) -> np.ndarray: ...

    def exact(
        self, model: Any, pairs: Pairs, lead: float, witnesses: np.ndarray | None
    ) -> np.ndarray: ...

    def pgd(
        self,
        model: Any,
        pairs: Pairs,
        radius: float,
        steps: int,
        step_size: float,
        margin: float,
        witnesses: np.ndarray | None,
    ) -> np.ndarray: ...

    def prototype(
        self, model: Any, pairs: Pairs, max_loss: float, steps: int, step_size: float
    ) -> np.ndarray: ...


class LassoBackend(Protocol):
    """What each backend's module ``lasso`` provides. It takes torch tensors, so it loads apart."""

    NAME: str

    def lasso(
        self,
        problem: "Quadratic",
        alphas: "Tensor",
        start: "Tensor",
        tolerance: "Tensor",
        max_iter: int,
    ) -> "Solutions": ...


@functools.cache
def native_is_built() -> bool:
    return importlib.util.find_spec("senn_fast._backends._native") is not None


def resolve(name: str, *, fused: bool = True) -> str:
    """Return the backend that ``name`` stands for. One asked for by name runs or raises."""
    if name not in NAMES:
        raise ValueError(f"backend must be one of {', '.join(map(repr, NAMES))}; got {name!r}")
    if name == "auto":
        return "reference" if not fused else "native" if native_is_built() else "numba"
    if name != "reference" and not fused:
        raise ValueError(
            f"backend={name!r} runs only fused heads: an optional Sigmoid, then Linear or "
            "Linear-ReLU-Linear. Pass backend='auto' to run this head through autograd"
        )
    if name == "native" and not native_is_built():
        raise ValueError(
            "backend='native' needs the C++ extension, which was not built. Reinstall senn_fast "
            "with GCC or Clang at hand, or pass backend='auto' to run on Numba"
        )
    return name


def load(name: str, *, fused: bool = True) -> Backend:
    return cast(Backend, importlib.import_module(f"{__name__}.{resolve(name, fused=fused)}"))


def load_lasso(name: str) -> LassoBackend:
    """The compiled lasso exists once, in Numba, where an install without a compiler has it too."""
    package = "reference" if resolve(name) == "reference" else "numba"
    return cast(LassoBackend, importlib.import_module(f"{__name__}.{package}.lasso"))


def working_dtype(backend: Backend, given: np.dtype) -> np.dtype:
    """The reference computes in float64 if given it; the compiled kernels always in float32."""
    return given if backend.NAME == "reference" else np.dtype(np.float32)


def is_threaded(backend: Backend | LassoBackend) -> bool:
    """The reference stays on the caller's thread, since users' heads need not be thread-safe."""
    return backend.NAME != "reference"
