"""A GPU for a machine that has none: Triton's PTX on an emulator, and CUDA C++ run on the host.

It checks values, launch code, where arrays are, and what ``tests.gpu.emulator`` lists. It cannot
show the last bits of a GPU's rounding, its streams, or any speed.
"""

import contextlib
import sys
from types import SimpleNamespace

import torch
import torch.utils.dlpack

from senn_fast._kernels import gpu
from tests.gpu import emulator, pretend_cupy, pretend_record
from tests.gpu.pretend_torch import PretendGpu, is_on_gpu, is_pinned

_STREAM = SimpleNamespace(
    cuda_stream=0, synchronize=lambda: pretend_record.add_sync("Stream.synchronize")
)
_PROPERTIES = SimpleNamespace(multi_processor_count=emulator.MULTIPROCESSORS)


class _Generator(torch.Generator):
    """Like CUDA's, that of the pretend GPU draws other numbers from a seed than the host's."""

    def __new__(cls, device="cpu"):
        generator = super().__new__(cls)
        generator.is_on_gpu = torch.device(device).type == "cuda"
        return generator

    def manual_seed(self, seed):
        return super().manual_seed(seed + self.is_on_gpu)


@contextlib.contextmanager
def gpu_here(monkeypatch):
    for target, name, value in [
        (torch, "Generator", _Generator),
        (torch.cuda, "current_device", lambda: 0),
        (torch.cuda, "current_stream", lambda *_: _STREAM),
        (torch.cuda, "device", lambda _: contextlib.nullcontext()),
        (torch.cuda, "get_device_properties", lambda *_: _PROPERTIES),
        (torch.cuda, "synchronize", lambda *_: pretend_record.add_sync("synchronize")),
        (torch.utils.dlpack, "from_dlpack", lambda array: array.tensor),
        (gpu, "missing", lambda _: None),
    ]:
        monkeypatch.setattr(target, name, value)
    monkeypatch.setitem(sys.modules, "cupy", pretend_cupy)
    with emulator.installed(before_launch=_check_and_record), PretendGpu() as mode:
        yield mode


def _check_and_record(name, tensors):
    if not all(is_on_gpu(tensor) or is_pinned(tensor) for tensor in tensors):
        raise emulator.Fault(f"{name} was given a tensor that is neither on the GPU nor pinned")
    pretend_record.add_launch(name)
