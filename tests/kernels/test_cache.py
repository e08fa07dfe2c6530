import runpy

import numba
import pytest

SOURCE = """
from senn_fast._kernels.numba.jit import kernel

@kernel
def double(x):
    return 2 * x
"""


def test_a_kernel_runs_where_no_cache_folder_can_be_written(tmp_path, monkeypatch):
    """A file in a folder's place stops even root from writing there."""
    (blocked := tmp_path / "__pycache__").touch()
    for name in "HOME", "XDG_CACHE_HOME":
        monkeypatch.setenv(name, str(blocked))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (path := tmp_path / "kernels.py").write_text(SOURCE)
    double = runpy.run_path(str(path))["double"]
    with pytest.raises(RuntimeError, match="cannot cache"):
        numba.njit(cache=True)(double.py_func)
    assert double(21) == 42
