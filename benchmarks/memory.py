"""The peak memory of this process, on Linux with glibc."""

import ctypes
import platform
import re
from pathlib import Path

import pytest

needs_glibc = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs malloc_trim")


def resident_megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


def reset_peak():
    """Return the megabytes in use."""
    ctypes.CDLL(None).malloc_trim(0)  # or freed memory would be reused without being counted
    Path("/proc/self/clear_refs").write_text("5")
    return resident_megabytes("VmRSS")
