"""The launch of a Triton kernel, and a way for it to report back."""

from typing import Any

import torch

REGISTERS = 128
"""A thread's limit, at which a multiprocessor holds 16 warps."""


def launch(kernel: Any, n_programs: int, warps: int, *arguments: Any, **constants: Any) -> None:
    """Run a kernel on the device of its first argument.

    Products are fused with sums only where a kernel says so. Otherwise one could be fused into a
    reduction, whose lanes would then differ in the last bit, and branch apart around a barrier.
    """
    options = {"num_warps": warps, "maxnreg": REGISTERS, "enable_fp_fusion": False}
    with torch.cuda.device(arguments[0].device.index):
        kernel[(n_programs,)](*arguments, **constants, **options)


def flag() -> torch.Tensor:
    """Return a 0 in the host's memory that a kernel may set. It takes no launch and no copy."""
    return torch.zeros(1, dtype=torch.int32, device="cpu", pin_memory=True)


def is_raised(flag: torch.Tensor, device: torch.device) -> bool:
    torch.cuda.current_stream(device.index).synchronize()
    return bool(flag.item())
