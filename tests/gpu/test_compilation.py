"""Every kernel compiles for the A100 and the H100, within their shared memory and with no spill."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHARED_MEMORY = {80: 163 * 1024, 90: 227 * 1024}
SEARCH_KERNELS = "adaptive", "bound", "model", "pgd", "prototype"
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Triton runs on Linux alone")


@pytest.mark.parametrize("capability", list(SHARED_MEMORY))
@pytest.mark.parametrize("kernels", ["score", "search"])
def test_triton(request, capability, kernels):
    from senn_fast._kernels.cuda import tiles

    if capability != 90 and not request.config.getoption("--all-cases"):
        pytest.skip("slow; pass --all-cases")
    command = sys.executable, "-m", "tests.gpu.compile_triton", str(capability), kernels
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    output = subprocess.check_output(command, cwd=ROOT, env=environment, text=True)
    compiled = list(map(json.loads, output.splitlines()))
    # One for each dtype or kernel, and no more: no argument may bring in an unchecked variant.
    names = ["score"] * 3 if kernels == "score" else SEARCH_KERNELS
    expected = [(name, tile.width) for name in names for tile in getattr(tiles, kernels.upper())]
    assert sorted((line["kernel"], line["width"]) for line in compiled) == sorted(expected)
    assert [line for line in compiled if line["spills"]] == []
    assert max(line["shared"] for line in compiled) <= SHARED_MEMORY[capability]


@pytest.mark.parametrize("capability", SHARED_MEMORY)
def test_nvrtc(capability, gpu):
    from cuda.bindings import nvrtc

    from senn_fast._kernels.cuda import lasso

    # CuPy adds -ftz=true.
    options = *lasso.OPTIONS, "-ftz=true", f"-arch=sm_{capability}", "--ptxas-options=-v"
    _, program = nvrtc.nvrtcCreateProgram(lasso.source().encode(), b"lasso.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), list(map(str.encode, options)))
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == 0, log.decode()
    assert b"warning" not in log
    assert set(re.findall(rb"(\d+) bytes (?:spill|stack)", log)) == {b"0"}
    assert int(re.search(rb"(\d+) bytes smem", log)[1]) <= 48 * 1024
