"""Whether the GPU kernels can run here. This loads none of their packages until it is asked."""

import functools
import importlib.util
from collections.abc import Callable

from senn_fast._core.devices import Device

WIDEST = {"score": 8192, "search": 2048}
"""The most concepts, or labels, whose row fits a kernel's registers."""

_OLDEST_TRITON = 3, 6
"""The oldest on which the kernels have been checked. 3.3, which torch 2.7 brings, compiles none."""


def current() -> Device:
    import torch

    return torch.device("cuda", torch.cuda.current_device())


def missing(kernels: str) -> str | None:
    """Say what this machine lacks for some kernels, if anything."""
    import torch

    lacking = []
    if not torch.cuda.is_available():
        built = torch.backends.cuda.is_built()
        lacking.append("torch finds no GPU" if built else "torch was built without CUDA")
    if kernels == "lasso" and not importlib.util.find_spec("cupy"):
        lacking.append("CuPy is not installed (the extra 'cuda12' or 'cuda13' has it)")
    if not importlib.util.find_spec("triton"):
        lacking.append("Triton is not installed (the extras 'cuda12' and 'cuda13' have it)")
    return ", and ".join(lacking) or _old_triton()


def _old_triton() -> str | None:
    import triton

    release = tuple(int(number) for number in triton.__version__.split(".")[:2])
    if release >= _OLDEST_TRITON:
        return None
    return (
        f"Triton is {triton.__version__}, and the kernels need "
        f"{'.'.join(map(str, _OLDEST_TRITON))} or later, which comes with torch 2.10"
    )


def too_wide(kernels: str, width: int) -> str | None:
    if width <= WIDEST.get(kernels, width):
        return None
    return f"the GPU's {kernels} takes at most {WIDEST[kernels]} concepts or labels, not {width}"


@functools.cache
def fault(self_check: Callable[[Device], bool], device: Device) -> str | None:
    """Run a check of a kernel, once, and say what went wrong, if anything."""
    try:
        agrees = self_check(device)
    except Exception as error:  # a driver or a compiler can fail in any way
        return f"its self-check failed with {error!r}"
    return None if agrees else "its self-check gave other results than the reference"
