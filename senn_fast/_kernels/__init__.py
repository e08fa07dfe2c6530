"""Optional accelerators, and the choice among them. Kernels know no statistics."""

import functools
import importlib
import importlib.util
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from senn_fast._core import options
from senn_fast._core.devices import Device
from senn_fast._core.warn import warn
from senn_fast._kernels import gpu
from senn_fast._kernels.table import CUDA, REFERENCE, Backend

NAMES = ("auto", "cuda", "native", "numba", "reference")


@functools.cache
def native_is_built() -> bool:
    return importlib.util.find_spec("senn_fast._kernels._native") is not None


@functools.cache
def native_if_built() -> Any:
    return importlib.import_module(f"{__name__}.native") if native_is_built() else None


class KernelRequest(NamedTuple):
    """What a backend is wanted for.

    Attributes:
        family: ``"score"``, ``"search"`` or ``"lasso"``.
        self_check: for a family of one binary, tells whether that agrees with torch on a GPU.
            The others are checked as they come to run, by ``passes``.
        device: the GPU that holds the input, if one does.
        width: the number of concepts, or of labels if that is larger.
        needs: operations that not every backend has, and what to say of one that lacks each.
    """

    family: str
    self_check: Callable[[Device], bool] | None
    device: Device = None
    width: int = 0
    needs: Mapping[str, str] = {}

    def lacks(self, backend: Backend) -> str | None:
        return next((why for name, why in self.needs.items() if not backend.has(name)), None)


def resolve(name: str, request: KernelRequest) -> Backend:
    """Return the backend that ``name`` stands for, or raise if that one cannot run here.

    However a GPU was chosen, the reference stands in for a kernel that fails its self-check.
    """
    if options.choice(name, "backend", NAMES) == "auto":
        return _fastest(request)
    backend = Backend(name)
    if backend.is_compiled and (obstacle := request.lacks(backend)):
        raise ValueError(f"backend={name!r} {obstacle}. Pass backend='auto'")
    if name == "native" and not native_is_built():
        raise ValueError(
            "backend='native' needs the C++ extension, which was not built. Reinstall senn_fast "
            "with GCC or Clang at hand, or pass backend='auto' to run on Numba"
        )
    if backend.on_gpu and (
        obstacle := gpu.missing(request.family) or gpu.too_wide(request.family, request.width)
    ):
        raise ValueError(f"backend='cuda' cannot run: {obstacle}. Or pass backend='auto'")
    return _checked_gpu(request) if backend.on_gpu else backend


def resolve_again(earlier: str, request: KernelRequest) -> Backend:
    """Return a backend that was chosen earlier, or if this machine lacks it the best other."""
    if Backend(earlier).on_gpu:
        device = None if gpu.missing(request.family) else gpu.current()
        return _fastest(request._replace(device=device))
    return resolve(earlier if earlier != "native" or native_is_built() else "auto", request)


def shared_by(choices: Collection[str]) -> str:
    """Return one backend for machines that would each choose one of these."""
    return next((name for name in ("numba", "native") if name in choices), next(iter(choices)))


def available(family: str) -> list[Backend]:
    """Return the reference, and the backends that have kernels of their own for a family here."""
    has_native, has_cuda = native_is_built(), not gpu.missing(family)
    names = "reference", "numba", *["native"] * has_native, *["cuda"] * has_cuda
    return list(map(Backend, names))


def _fastest(request: KernelRequest) -> Backend:
    on_host = Backend("native" if native_is_built() else "numba")
    if request.lacks(CUDA if request.device else on_host):
        return REFERENCE
    if not request.device:
        return on_host
    if obstacle := gpu.too_wide(request.family, request.width):
        warn(f"rows are copied to the host for the {on_host.name} backend: {obstacle}")
        return on_host
    if obstacle := gpu.missing(request.family):
        warn(f"the reference runs on the GPU in place of the {request.family} kernels: {obstacle}")
        return REFERENCE
    return _checked_gpu(request)


def _checked_gpu(request: KernelRequest) -> Backend:
    if request.self_check is None:
        return CUDA
    device = request.device or gpu.current()
    return CUDA if passes(request.self_check, device, request.family) else REFERENCE


def passes(self_check: Callable[[Device], bool], device: Device, operation: str) -> bool:
    """Return whether a GPU kernel passes its self-check, and warn if not."""
    if cause := gpu.fault(self_check, device):
        warn(f"the reference runs on the GPU in place of the {operation} kernel: {cause}")
    return not cause
