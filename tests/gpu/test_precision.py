"""On a real GPU, TF32 and the default device cost no module its kernels, and change no result."""

import contextlib

import pytest
import torch
from torch import nn

import senn_fast as sf
from tests.support import logits_of, make_module, make_rows, noisy_labels, randomise

pytestmark = pytest.mark.usefixtures("real_gpu", "repeatable_convolutions")

WIDTH, N_LABELS = 128, 16  # sizes that cuBLAS gives to the tensor cores
MODULES = {
    "linear": lambda: make_module("linear", WIDTH, N_LABELS),
    "mlp": lambda: make_module("sigmoid_mlp", WIDTH, N_LABELS, 64),
    "deep": lambda: stack(nn.Linear(WIDTH, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU()),
    "gelu": lambda: stack(nn.Linear(WIDTH, 64), nn.GELU()),
    "convolution": lambda: stack(nn.Unflatten(1, (32, 4)), nn.Conv1d(32, 32, 3), nn.Flatten()),
}


@pytest.fixture
def repeatable_convolutions(monkeypatch):
    """cuDNN may otherwise sum a gradient in another order each time."""
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)


def stack(*layers):
    return randomise(nn.Sequential(*layers, nn.Linear(64, N_LABELS)))


@contextlib.contextmanager
def tf32(is_on):
    before = torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32
    torch.set_float32_matmul_precision("high" if is_on else "highest")
    torch.backends.cudnn.allow_tf32 = is_on
    try:
        yield
        assert torch.backends.cuda.matmul.allow_tf32 == torch.backends.cudnn.allow_tf32 == is_on
    finally:
        torch.set_float32_matmul_precision(before[0])
        torch.backends.cudnn.allow_tf32 = before[1]


@contextlib.contextmanager
def default_device(name):
    torch.set_default_device(name)
    try:
        yield
    finally:
        torch.set_default_device(None)


def task(kind, device):
    module, rows = MODULES[kind](), make_rows(300, WIDTH)
    labels = noisy_labels(logits_of(module, rows))
    return module.to(device), torch.tensor(rows, device=device), labels


def results(module, rows, labels):
    cp = sf.ConformalPredictor(module, 0.3, label_rule="radius").calibrate(
        rows[:200], labels=labels[:200]
    )
    sets = cp.predict(rows[200:])
    assert sets.labels.device == rows.device
    return repr(cp), sets.radius, sets.labels.tolist(), sets.explain(0)


def test_tf32_does_change_a_modules_own_logits():
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this GPU has no TF32")
    module, rows, _ = task("linear", "cuda")
    with tf32(False):
        expected = module(rows)
    with tf32(True):
        assert (module(rows) - expected).abs().max() > 1e-3


@pytest.mark.parametrize("kind", MODULES)
def test_tf32_changes_nothing(kind):
    module, rows, labels = task(kind, "cuda")
    with tf32(False):
        expected = results(module, rows, labels)
    with tf32(True):
        assert results(module, rows, labels) == expected
        cp = sf.ConformalPredictor(module, label_rule="lac")
        cp.calibrate(rows, labels=labels, logits=module(rows))
    assert ("head=fused" in expected[0]) == (kind in ("linear", "mlp"))


@pytest.mark.parametrize("device", ["cuda", "cpu"])
@pytest.mark.parametrize("kind", ["linear", "mlp", "deep", "gelu"])
def test_the_default_device_changes_nothing(kind, device):
    arguments = task(kind, device)
    expected = results(*arguments)
    with default_device("cuda"):
        assert results(*arguments) == expected
    assert ("head=fused" in expected[0]) == (kind in ("linear", "mlp"))


def test_a_module_may_rely_on_the_default_device():
    class Reordered(nn.Linear):
        def forward(self, rows):
            return super().forward(rows.index_select(1, torch.arange(WIDTH).flip(0)))

    with default_device("cuda"), tf32(True):
        assert sf.label_search(Reordered(WIDTH, 4), torch.randn(9, WIDTH), 1).backend == "cuda"
