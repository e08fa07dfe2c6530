import contextlib
import random
import re

import pytest
import torch

from benchmarks import gpu_check
from senn_fast._kernels import gpu as gpu_checks
from senn_fast._kernels import native  # the tests need the extension: a broken build fails here
from senn_fast._kernels.table import Backend

KERNELS = {
    *("topk_score", "checked_topk_score", "logits", "sparse_logits", "prune_labels"),
    *("adaptive", "greedy", "greedy_sets", "exact", "pgd", "prototype"),
}
ON_THE_CPU = "numba", "native-portable", "native-avx2", "native-avx512"
COMPILED = *ON_THE_CPU, "cuda"
HAS_GPU = torch.cuda.is_available()


def pytest_addoption(parser):
    parser.addoption("--all-cases", action="store_true", help="skip no test for being slow")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Mark the tests that use a GPU. The pretend one is slow, so it gets one case of each."""
    shared = {}
    for item in items:
        parameters = getattr(getattr(item, "callspec", None), "params", {})
        is_shared = "cuda" in map(
            parameters.get, ("backend", "compiled", "per_row_backend", "greedy_backend", "solver")
        )
        if is_shared or {"gpu", "real_gpu"} & set(item.fixturenames):
            item.add_marker("gpu")
        if is_shared:
            shared.setdefault(item.originalname, []).append(item)
    check_gpu_tests_are_selected(items)
    if HAS_GPU or config.getoption("--all-cases"):
        return
    slow = [item for item in items if {"gpu", "slow"} <= {x.name for x in item.iter_markers()}]
    for name, cases in shared.items():
        slow += sorted(random.Random(name).sample(cases, len(cases)), key=_is_compiled_anew)[1:]
    for item in slow:
        item.add_marker(pytest.mark.skip("slow without a GPU; pass --all-cases"))


def check_gpu_tests_are_selected(items):
    """Raise if a test is for a GPU, but the GPU check would pass it over."""
    files = set(gpu_check.files_with_gpu_tests())
    for item in items:
        if item.get_closest_marker("gpu"):
            is_lost = (
                item.path.resolve() not in files and item.path.stem not in gpu_check.EMULATOR_TESTS
            )
        else:
            reasons = [mark.kwargs.get("reason", "") for mark in item.iter_markers("skipif")]
            is_lost = any(re.search("GPU|CUDA", reason) for reason in reasons)
        if is_lost:
            raise pytest.UsageError(
                f"the GPU check would not run {item.nodeid}: give it the fixture gpu or real_gpu"
            )


def _is_compiled_anew(item):
    """Each kind of head and of space has binaries of its own, so most tests share one's."""
    words = set(re.findall(r"\w+", item.callspec.id))
    return len(words & {"linear", "sigmoid_linear", "mlp", "probability", "all"})


@pytest.fixture
def gpu(request, monkeypatch):
    """The real GPU, which gives ``None``, or else the pretend one.

    Kernels run without their self-check, which would hide a wrong one behind the reference. A test
    that is marked ``self_checked`` keeps it.
    """
    if not request.node.get_closest_marker("self_checked"):
        monkeypatch.setattr(gpu_checks, "fault", lambda *_: None)
    if HAS_GPU:
        yield None
        return
    pytest.importorskip("triton", reason="Triton runs on Linux alone")
    from tests.gpu import pretend

    with pretend.gpu_here(monkeypatch) as mode:
        yield mode


@pytest.fixture
def real_gpu():
    """For what the pretend GPU cannot show."""
    if not HAS_GPU:
        pytest.skip("needs a real GPU")


@contextlib.contextmanager
def running_on(request, operations, *, beside=()):
    """Yield the backend's name, and afterwards assert that it ran and no other did."""
    name, _, instruction_set = request.param.partition("-")
    if instruction_set and instruction_set not in native.INSTRUCTION_SETS:
        pytest.skip(f"this CPU has no {instruction_set}")
    if name == "cuda":
        request.getfixturevalue("gpu")
    ran, look_up = set(), Backend.kernel

    def watched(backend, operation):
        kernel = look_up(backend, operation)
        if operation in operations:
            is_native = backend.name == "native"
            own = f"native-{native.instruction_set()}" if is_native else backend.name
            ran.add(own if kernel else "reference")
        return kernel

    request.getfixturevalue("monkeypatch").setattr(Backend, "kernel", watched)
    with native.forced(instruction_set) if instruction_set else contextlib.nullcontext():
        yield name
    assert ran - set(beside) == {request.param}


@pytest.fixture(params=["reference", *COMPILED])
def backend(request):
    """Every backend in turn."""
    with running_on(request, KERNELS) as name:
        yield name


@pytest.fixture(params=COMPILED)
def compiled(request):
    """Every compiled backend in turn, for a test that compares it with the reference."""
    with running_on(request, KERNELS, beside=["reference"]) as name:
        yield name


@pytest.fixture(params=[name for name in COMPILED if name != "numba"])
def greedy_backend(request):
    """Every backend that has kernels for the greedy search."""
    with running_on(request, KERNELS) as name:
        yield name


@pytest.fixture(params=["reference", *(name for name in COMPILED if name != "numba")])
def per_row_backend(request):
    """Every backend that takes a ``PerRowHead``."""
    with running_on(request, KERNELS) as name:
        yield name


@pytest.fixture(params=["reference", *COMPILED])
def solver(request):
    """Every backend of the paths' kernels in turn."""
    with running_on(request, ["lasso", "newton_path"]) as name:
        yield name


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
