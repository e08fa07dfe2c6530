import contextlib

import pytest
import torch

from senn_fast import _backends
from senn_fast._backends import native  # the tests need the extension: a broken build fails here

KERNELS = "topk_score", "logits", "screen", "adaptive", "exact", "pgd", "prototype"
COMPILED = "numba", "native-portable", "native-avx2", "native-avx512"
BACKENDS = "reference", "numba", "native"
LASSO_BACKENDS = "reference", "numba"


@contextlib.contextmanager
def running_on(variant, monkeypatch, *, beside=()):
    """Yield the backend's name, and afterwards assert that it ran and no other did."""
    name, _, instruction_set = variant.partition("-")
    if instruction_set and instruction_set not in native.INSTRUCTION_SETS:
        pytest.skip(f"this CPU has no {instruction_set}")
    ran = set()

    def watch(module, kernel):
        original = getattr(module, kernel)

        def watched(*arguments, **options):
            ran.add(f"native-{native.instruction_set()}" if module is native else module.NAME)
            return original(*arguments, **options)

        monkeypatch.setattr(module, kernel, watched)

    for module in (_backends.load(name, _backends.Work("search")) for name in BACKENDS):
        for kernel in KERNELS:
            watch(module, kernel)
    with native.forced(instruction_set) if instruction_set else contextlib.nullcontext():
        yield name
    assert ran == {variant, *beside}


@pytest.fixture(params=["reference", *COMPILED])
def backend(request, monkeypatch):
    """Every backend in turn."""
    with running_on(request.param, monkeypatch) as name:
        yield name


@pytest.fixture(params=COMPILED)
def compiled(request, monkeypatch):
    """Every compiled backend in turn, for a test that compares it with the reference."""
    with running_on(request.param, monkeypatch, beside=["reference"]) as name:
        yield name


@pytest.fixture(params=LASSO_BACKENDS)
def solver(request, monkeypatch):
    """Every backend of the lasso kernel in turn."""
    ran = set()
    for module in map(_backends.load_lasso, LASSO_BACKENDS):

        def watched(*arguments, name=module.NAME, original=module.lasso):
            ran.add(name)
            return original(*arguments)

        monkeypatch.setattr(module, "lasso", watched)
    yield request.param
    assert ran == {request.param}


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
