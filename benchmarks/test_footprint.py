"""Memory, and the time to import."""

import ctypes
import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch


def resident_megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs /proc and malloc_trim")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_a_million_rows(report, model, calibrated, dtype):
    predictor, test = calibrated(), model.test
    rows, concepts, labels = (
        torch.cat([values] * (1_000_000 // len(values)))
        for values in (test.activations.to(dtype), test.concepts, test.labels)
    )
    ctypes.CDLL(None).malloc_trim(0)  # or freed memory would be reused without being counted
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident_megabytes("VmRSS")
    sets = predictor.calibrate(rows, concepts=concepts, labels=labels).predict(rows)
    output = (sets.concepts.nbytes + sets.labels.nbytes) / 1e6
    report("MB beyond input and output", resident_megabytes("VmHWM") - before - output, at_most=200)


def test_import(report):
    code = "import timeit; print(timeit.timeit('import senn_fast', number=1))"
    report("seconds", float(subprocess.check_output([sys.executable, "-c", code])), at_most=0.5)
