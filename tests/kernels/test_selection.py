import pytest

import senn_fast as sf
from senn_fast import _kernels
from senn_fast._kernels import native
from tests.support import make_module, make_rows


def search(backend, head=None):
    return sf.label_search(head or make_module("mlp"), make_rows(2), 1, backend=backend)


def test_auto_takes_the_native_kernels_on_the_best_instruction_set():
    assert search("auto").backend == "native"
    assert native.instruction_set() == native.INSTRUCTION_SETS[0]
    assert native.INSTRUCTION_SETS[-1] == "portable"


def test_without_the_extension_auto_takes_numba_and_native_raises(monkeypatch):
    monkeypatch.setattr(_kernels, "native_is_built", lambda: False)
    assert search("auto").backend == "numba"
    with pytest.raises(ValueError, match="was not built"):
        search("native")


@pytest.mark.parametrize("name", ["native", "numba"])
def test_a_compiled_backend_refuses_a_head_that_is_not_fused(name):
    assert search("auto", lambda rows: rows.tanh()).backend == "reference"
    with pytest.raises(ValueError, match="no kernel for this head"):
        search(name, lambda rows: rows.tanh())


def test_an_unknown_backend_is_an_error():
    with pytest.raises(ValueError, match="backend must be one of"):
        search("fastest")
