"""The hot loops, once per backend. Kernels take checked arrays and know no statistics."""

import functools
import importlib
import importlib.util
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

import numpy as np

from senn_fast._core.devices import Device, Values
from senn_fast._core.warn import warn
from senn_fast._kernels import gpu
from senn_fast._kernels.problem import Pairs, Problem, Screening

if TYPE_CHECKING:
    from torch import Tensor

    from senn_fast._kernels.quadratic import Quadratic, Solutions

NAMES = ("auto", "cuda", "native", "numba", "reference")


class Backend(Protocol):
    """What each backend's package provides. ``reference`` documents every function.

    ``model`` is what the same backend's ``prepare`` returned. A search returns the size of the
    change that it found for each pair, or ``inf``; given ``witnesses`` of shape ``(P, C)``, it
    also writes the changed activations there. Arrays are NumPy's, but for ``cuda``, which takes
    and returns tensors.
    """

    NAME: str

    def topk_score(
        self, activations: Values, concepts: Values | None, k: int, tail_weight: float
    ) -> Values: ...

    def prepare(self, problem: Problem) -> Any: ...

    def logits(self, model: Any, activations: Values) -> Values: ...

    def screen(
        self, model: Any, activations: Values, cost: Values, radius: float, is_exact: bool = False
    ) -> Screening: ...

    def adaptive(
        self, model: Any, pairs: Pairs, enough: float, witnesses: Values | None
    ) -> Values: ...

    def exact(self, model: Any, pairs: Pairs, lead: float, witnesses: Values | None) -> Values: ...

    def pgd(
        self,
        model: Any,
        pairs: Pairs,
        radius: float,
        steps: int,
        step_size: float,
        margin: float,
        witnesses: Values | None,
    ) -> Values: ...

    def prototype(
        self, model: Any, pairs: Pairs, max_loss: float, steps: int, step_size: float
    ) -> Values: ...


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
    return importlib.util.find_spec("senn_fast._kernels._native") is not None


class Work(NamedTuple):
    """What a backend is wanted for.

    Attributes:
        kernels: ``"score"``, ``"search"`` or ``"lasso"``.
        device: the GPU that holds the input, if one does.
        width: the number of concepts, or of labels if that is larger.
        fused: whether the head is one that the compiled kernels take.
    """

    kernels: str
    device: Device = None
    width: int = 0
    fused: bool = True


def resolve(name: str, work: Work) -> str:
    """Return the backend that ``name`` stands for. One asked for by name runs or raises."""
    if name not in NAMES:
        raise ValueError(f"backend must be one of {', '.join(map(repr, NAMES))}; got {name!r}")
    if name == "auto":
        return _fastest(work)
    if name != "reference" and not work.fused:
        raise ValueError(
            f"backend={name!r} runs only fused heads: an optional Sigmoid, then Linear or "
            "Linear-ReLU-Linear. Pass backend='auto' to run this head through autograd"
        )
    if name == "native" and not native_is_built():
        raise ValueError(
            "backend='native' needs the C++ extension, which was not built. Reinstall senn_fast "
            "with GCC or Clang at hand, or pass backend='auto' to run on Numba"
        )
    if name == "cuda" and (
        obstacle := gpu.missing(work.kernels) or gpu.too_wide(work.kernels, work.width)
    ):
        raise ValueError(f"backend='cuda' cannot run: {obstacle}. Or pass backend='auto'")
    return name


def _fastest(work: Work) -> str:
    on_host = "native" if native_is_built() else "numba"
    if not work.fused or not work.device:
        return on_host if work.fused else "reference"
    if obstacle := gpu.too_wide(work.kernels, work.width):
        warn(f"rows are copied to the host for the {on_host} backend: {obstacle}")
        return on_host
    if obstacle := gpu.missing(work.kernels) or gpu.fault(work.kernels, work.device):
        warn(f"the reference runs on the GPU in place of the {work.kernels} kernels: {obstacle}")
        return "reference"
    return "cuda"


def load(name: str, work: Work) -> Backend:
    return cast(Backend, importlib.import_module(f"{__name__}.{resolve(name, work)}"))


@functools.cache
def native_if_built() -> Any:
    return importlib.import_module(f"{__name__}.native") if native_is_built() else None


def load_lasso(name: str, device: Device = None) -> LassoBackend:
    """The CPU's lasso exists once, in Numba, where an install without a compiler has it too."""
    name = resolve(name, Work("lasso", device))
    package = "numba" if name == "native" else name
    return cast(LassoBackend, importlib.import_module(f"{__name__}.{package}.lasso"))


def place(backend: Backend, device: Device) -> Device:
    """Return where a backend wants the arrays of an input that is on ``device``."""
    return (device or gpu.current()) if backend.NAME == "cuda" else None


def working_dtype(backend: Backend, given: np.dtype) -> np.dtype:
    """The reference computes in float64 if given it; the compiled kernels always in float32."""
    return given if backend.NAME == "reference" else np.dtype(np.float32)


def is_threaded(backend: Backend | LassoBackend) -> bool:
    """The others stay on the caller's thread: for its CUDA stream, and for users' own heads."""
    return backend.NAME in ("native", "numba")
