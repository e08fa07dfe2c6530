"""A head or rows on a device other than CUDA's work by way of the host. MPS stands for them all."""

import numpy as np
import pytest
import torch
from torch import nn

import senn_fast as sf
from tests.gpu.pretend_torch import PretendMps
from tests.regressions import make_columns, make_numbers
from tests.support import C, M, make_deep_module, make_module, make_rows, make_task, make_theta

_, ROWS, CONCEPTS, LABELS = make_task(40)


@pytest.fixture(autouse=True)
def mps(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: PretendMps.device)
    with PretendMps():
        yield


def up(values):
    return torch.tensor(values, device="mps")


def down(values):
    assert values.device.type == "mps"
    return values.numpy(force=True)


class Scaled(nn.Module):
    """Holds a tensor that is no buffer, so that ``cpu()`` leaves it where it is."""

    def __init__(self, device):
        super().__init__()
        self.layer = make_module("linear").to(device)
        self.scale = torch.linspace(1, 2, C, device=device)

    def forward(self, rows):
        return self.layer(rows.tanh() * self.scale)


def function_on(device):
    weight = torch.tensor(make_rows(C, M), device=device)
    return lambda rows: rows.tanh() @ weight


HEADS = {
    "fused": lambda device: make_module("sigmoid_mlp").to(device),
    "half precision": lambda device: make_module("linear").half().to(device),
    "deep": lambda device: make_deep_module("deep").to(device),
    "autograd": lambda device: make_deep_module("gelu").to(device),
    "attribute": Scaled,
    "function": function_on,
}


@pytest.mark.parametrize("kind", HEADS)
def test_a_head_and_its_rows_give_the_hosts_sets(kind):
    ours = sf.ConformalPredictor(head := HEADS[kind]("mps"), 0.3, label_rule="radius")
    ours.calibrate(up(ROWS), concepts=up(CONCEPTS), labels=up(LABELS))
    hosts = sf.ConformalPredictor(HEADS[kind]("cpu"), 0.3, label_rule="radius")
    hosts.calibrate(ROWS, concepts=CONCEPTS, labels=LABELS)
    sets, expected = ours.predict(up(ROWS[:9])), hosts.predict(ROWS[:9])
    assert repr(ours) == repr(hosts)
    np.testing.assert_array_equal(down(sets.labels), expected.labels)
    np.testing.assert_array_equal(down(sets.concepts), expected.concepts)
    np.testing.assert_array_equal(ours.predict(ROWS[:9]).labels, expected.labels)
    assert sets.explain(0) == expected.explain(0)
    if isinstance(head, nn.Module):
        assert {parameter.device.type for parameter in head.parameters()} == {"mps"}


def test_float64_results_stay_on_the_host():
    predictor = sf.ConformalPredictor(make_module("mlp"), label_rule="lac")
    p_values = predictor.calibrate(ROWS, labels=LABELS).p_values(up(ROWS))
    assert p_values.is_cpu
    np.testing.assert_array_equal(p_values, predictor.p_values(ROWS))


def test_the_operations():
    theta, head = make_theta(len(ROWS))[0], sf.PerRowHead()
    radii = sf.label_radius(head, up(ROWS), up(LABELS), context=up(theta))
    np.testing.assert_array_equal(down(radii), sf.label_radius(head, ROWS, LABELS, context=theta))
    scores = sf.topk_score(up(ROWS).bfloat16(), up(CONCEPTS), k=2)
    assert (
        down(scores) == sf.topk_score(torch.tensor(ROWS).bfloat16(), CONCEPTS, k=2).numpy()
    ).all()


def test_selection():
    x = make_columns(300, 8).astype(np.float32)
    y = make_numbers(x).astype(np.float32)
    coefs = sf.lasso_path(up(x), up(y), alphas=3).coefs
    np.testing.assert_array_equal(down(coefs), sf.lasso_path(x, y, alphas=3).coefs)
    for kind in sf.KnockoffSelector, sf.RandomizationSelector:
        selector = kind(0.3, statistic="linear", random_state=0)
        expected = selector.fit_transform(x, y)
        np.testing.assert_array_equal(down(selector.fit_transform(up(x), up(y))), expected)
        assert selector.summary().startswith("Selected")
