"""torch's settings for precision and the default device change no result, and are left as found."""

import threading

import numpy as np
import pytest
import torch

import senn_fast as sf
from senn_fast._core.precision import FULL_CUDNN, FULL_PRODUCTS
from tests.support import make_deep_module, make_task

MODULE, ROWS, CONCEPTS, LABELS = make_task(60)
BACKENDS = torch.backends
HAS_NEWER = hasattr(BACKENDS, "fp32_precision")
WAYS = {
    "high": lambda: torch.set_float32_matmul_precision("high"),
    "medium": lambda: torch.set_float32_matmul_precision("medium"),
    "allow_tf32": lambda: setattr(BACKENDS.cuda.matmul, "allow_tf32", True),
}
if HAS_NEWER:
    WAYS["one operation"] = lambda: setattr(BACKENDS.cuda.matmul, "fp32_precision", "tf32")
    WAYS["all operations"] = lambda: setattr(BACKENDS, "fp32_precision", "tf32")


def settings():
    if not HAS_NEWER:
        return [torch.get_float32_matmul_precision(), BACKENDS.cudnn.allow_tf32]
    operations = BACKENDS.cuda.matmul, BACKENDS.mkldnn.matmul, BACKENDS.cudnn.conv
    return [operation.fp32_precision for operation in operations]


@pytest.fixture(params=WAYS.values(), ids=WAYS)
def low_precision(request):
    request.param()
    yield
    torch.set_float32_matmul_precision("highest")
    BACKENDS.cudnn.allow_tf32 = True
    for operation in (BACKENDS, BACKENDS.cuda.matmul, BACKENDS.mkldnn.matmul) if HAS_NEWER else ():
        operation.fp32_precision = "none"


def test_a_head_is_always_called_at_full_precision(low_precision):
    seen, before = set(), settings()

    class Watched(torch.nn.Sequential):
        def forward(self, rows):
            seen.add((torch.get_float32_matmul_precision(), BACKENDS.cuda.matmul.allow_tf32))
            return super().forward(rows)

    for module in MODULE, make_deep_module("gelu"), make_deep_module("mish"):
        cp = sf.ConformalPredictor(Watched(module), label_rule="radius").calibrate(
            ROWS, labels=LABELS
        )
        cp.predict(ROWS[:3]).explain(0)
    assert seen == {("highest", False)}
    assert settings() == before


def test_the_last_thread_to_leave_restores_the_settings(low_precision):
    before, entered, may_leave = settings(), threading.Event(), threading.Event()

    def stay():
        with FULL_PRODUCTS, FULL_CUDNN:
            entered.set()
            may_leave.wait(60)

    with FULL_PRODUCTS, FULL_CUDNN:
        (other := threading.Thread(target=stay)).start()
        entered.wait(60)
    inside = BACKENDS.cuda.matmul.allow_tf32, BACKENDS.cudnn.allow_tf32
    may_leave.set()
    other.join()
    assert inside == (False, False)
    assert settings() == before


@pytest.mark.parametrize(
    ("head", "options"),
    [
        (MODULE, {}),
        (MODULE, {"backend": "reference", "label_rule": sf.rules.Radius("greedy")}),
        (make_deep_module("gelu"), {}),
        (make_deep_module("mish"), {}),
        (make_deep_module("mish"), {"label_rule": "aps", "random_state": 0}),
        (sf.Head.from_module(MODULE).__call__, {}),
        (lambda rows: np.tanh(np.asarray(rows))[:, :5], {}),
    ],
)
def test_the_default_device_changes_nothing(head, options):
    """A tensor on the meta device has no values, so any that is made there by mistake fails."""
    rows = torch.tensor(ROWS)

    def results():
        cp = sf.ConformalPredictor(head, 0.3, **{"label_rule": "radius"} | options)
        sets = cp.calibrate(rows, concepts=CONCEPTS, labels=LABELS).predict(rows[:5])
        return repr(cp), sets.radius, sets.labels.tolist(), sets.concepts.tolist(), sets.explain(0)

    expected = results()
    torch.set_default_device("meta")
    try:
        assert results() == expected
    finally:
        torch.set_default_device(None)
