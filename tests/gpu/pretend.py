"""A GPU for a machine that has none: Triton's interpreter, and CUDA C++ run on the host.

It checks values, launch code, and where arrays are. It cannot show a GPU's rounding, its streams,
a race within a Triton kernel, or any speed.
"""

import contextlib
import sys

import numpy as np
import torch
import torch.utils.dlpack
from torch.utils._pytree import tree_leaves
from triton.runtime import interpreter

from senn_fast._kernels import gpu
from senn_fast._kernels.cuda import tiles
from tests.gpu import pretend_cupy
from tests.gpu.pretend_torch import PretendGpu, is_on_gpu

REAL_TILES = tiles.SEARCH
_FULL_TILES = tuple(tiles.Tile(2**12 // width, width, 1, 255, units=32) for width in (16, 32, 128))
"""The interpreter takes about as long for many pairs as for one."""


class _Generator(torch.Generator):
    def __new__(cls, *_):
        return super().__new__(cls)


@contextlib.contextmanager
def gpu_here(monkeypatch):
    for target, name, value in [
        (torch, "Generator", _Generator),
        (torch.cuda, "current_device", lambda: 0),
        (torch.cuda, "current_stream", lambda *_: "torch's stream"),
        (torch.cuda, "device", lambda _: contextlib.nullcontext()),
        (torch.utils.dlpack, "from_dlpack", lambda array: array.tensor),
        (gpu, "missing", lambda _: None),
        (tiles, "SEARCH", _FULL_TILES),
    ]:
        monkeypatch.setattr(target, name, value)
    monkeypatch.setitem(sys.modules, "cupy", pretend_cupy)
    _watch_the_interpreter(monkeypatch)
    with PretendGpu() as mode:
        yield mode


def _watch_the_interpreter(monkeypatch):
    launch, call = interpreter.GridExecutor.__call__, interpreter.InterpretedFunction.__call__
    prepared = set()

    def checked_launch(executor, *arguments, **options):
        assert all(is_on_gpu(x) for x in tree_leaves(arguments) if isinstance(x, torch.Tensor))
        prepared.clear()
        with torch._C.DisableTorchFunction(), np.errstate(all="ignore"):
            return launch(executor, *arguments, **options)

    def quick_call(function, *arguments, **options):
        """Each call would set up the language again, which takes most of the time."""
        is_prepared = function.fn.__module__ in prepared
        prepared.add(function.fn.__module__)
        if is_prepared:
            return function.rewrite()(*arguments, **options)
        return call(function, *arguments, **options)

    monkeypatch.setattr(interpreter.GridExecutor, "__call__", checked_launch)
    monkeypatch.setattr(interpreter.InterpretedFunction, "__call__", quick_call)
