"""Compiles what the launchers would launch, for a GPU that need not be here.

    python -m tests.gpu.compile_triton 90 search

It prints one line of JSON for each kernel and tile. It needs a process of its own, since Triton's
interpreter is chosen at import.
"""

import contextlib
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from senn_fast._kernels import cuda
from senn_fast._kernels.cuda import tiles
from senn_fast._kernels.problem import Pairs, Problem


def spills(cubin):
    """Count the loads and stores of local memory. A stack may be reserved, and never used."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "kernel.cubin")).write_bytes(cubin)
        code = subprocess.check_output([triton.knobs.nvidia.nvdisasm.path, "-c", path], text=True)
    assert " LDG" in code
    return len(re.findall(r" (?:LDL|STL)\b", code))


def compile_in_place_of_launching(capability):
    target, run, seen = GPUTarget("cuda", capability, 32), triton.JITFunction.run, set()
    triton.runtime.driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: 0,
            get_current_stream=lambda _: 0,
            get_current_target=lambda: target,
        )
    )

    def report(kernel, *arguments, warmup, **options):
        compiled = run(kernel, *arguments, warmup=True, **options)
        if compiled.hash in seen:
            return
        seen.add(compiled.hash)
        source = options.get("SEARCH", kernel).fn.__module__.rpartition(".")[2]
        line = {"kernel": source, "width": options["WIDTH"]}
        line |= {"shared": compiled.metadata.shared, "spills": spills(compiled.asm["cubin"])}
        print(json.dumps(line), flush=True)

    triton.JITFunction.run = report
    torch.cuda.device = lambda _: contextlib.nullcontext()


def score():
    for tile in tiles.SCORE:
        for dtype in torch.float32, torch.float16, torch.bfloat16:
            rows = torch.zeros(17, tile.width, dtype=dtype)
            cuda.topk_score(rows, None, 1, 0.0)
            cuda.topk_score(rows[1:, 1:], torch.zeros(16, dtype=torch.int64), 5, 0.5)


def search():
    """Each call comes twice, with all that a kernel might be specialised on changed."""
    for tile in tiles.SEARCH:
        for n, shapes in (1, [(16, tile.width)]), (16, [(9, tile.width - 1), (3, 9)]):
            weights = tuple(np.ones(shape, np.float32) for shape in shapes)
            limits = weights[0][0], weights[0][0]
            biases = tuple(weight[:, 0] for weight in weights)
            model = cuda.prepare(Problem(weights, biases, n > 1, n == 1, *limits))
            rows, index = torch.ones(n + 1, shapes[0][1])[1:], torch.zeros(n, dtype=torch.int64)
            pairs = Pairs(rows, rows, index, index)
            cuda.prune_labels(model, rows, rows, 1.0, False)
            cuda.adaptive(model, pairs, 0.0, None if n == 1 else rows)
            cuda.pgd(model, pairs, 1.0, n, 1.0, 0, None)
            cuda.prototype(model, pairs, 1.0, n, 1.0)


if __name__ == "__main__":
    compile_in_place_of_launching(int(sys.argv[1]))
    {"score": score, "search": search}[sys.argv[2]]()
