"""An operation traces a module once, and again after any change to it."""

import numpy as np
import pytest
import torch
from torch import nn

import senn_fast as sf
from senn_fast._heads import tracing
from senn_fast._search import latest_head
from tests.support import C, M, make_module, make_rows, randomise

ROWS = make_rows(6)
SETTINGS = {"shift": 0.0}


class Own(nn.Module):
    scale = 1.0

    def __init__(self):
        super().__init__()
        self.first, self.last, self.slope = nn.Linear(C, 9), nn.Linear(9, M), 0.1

    def forward(self, activations):
        hidden = self.first(self.scale * activations + SETTINGS["shift"])
        return self.last(nn.functional.leaky_relu(hidden, self.slope))


@pytest.fixture(autouse=True)
def traces(monkeypatch):
    calls, trace = [], tracing.trace
    monkeypatch.setattr(latest_head, "_latest", None)
    monkeypatch.setattr(tracing, "trace", lambda *given: calls.append(given) or trace(*given))
    return calls


@pytest.mark.parametrize("module", [make_module("sigmoid_mlp"), randomise(Own())])
def test_it_is_traced_once(module, traces):
    radii = [sf.label_radius(module, row[None])[0] for row in ROWS]
    assert np.array_equal(radii, sf.label_radius(module, ROWS))
    assert len(traces) == 1


CHANGES = {
    "a write through data": lambda module, _: module.last.weight.data.mul_(2),
    "a write through NumPy": lambda module, _: module.first.bias.numpy().fill(3),
    "an attribute": lambda module, _: setattr(module, "slope", 0.5),
    "another layer": lambda module, _: setattr(module, "last", randomise(nn.Linear(9, M), 1)),
    "a hook": lambda module, _: module.first.register_forward_hook(lambda _, __, out: 2 * out),
    "an attribute of the class": lambda _, patch: patch.setattr(Own, "scale", 2.0),
    "a global": lambda _, patch: patch.setitem(SETTINGS, "shift", 1.0),
}


@pytest.mark.parametrize("change", CHANGES)
def test_no_change_is_missed(change, monkeypatch):
    module = randomise(Own())
    before = sf.label_radius(module, ROWS)
    CHANGES[change](module, monkeypatch)
    after = sf.label_radius(module, ROWS)
    monkeypatch.setattr(latest_head, "_latest", None)
    assert np.array_equal(after, sf.label_radius(module, ROWS))
    assert not np.allclose(after, before)


def test_other_options_and_rows_are_not_taken_for_the_last_ones():
    module = make_module("linear")
    plain, dear = (sf.label_radius(module, ROWS, ball=sf.Ball(cost=[x] * C)) for x in (1, 2))
    assert dear == pytest.approx(2 * plain, rel=1e-5)
    with pytest.raises(ValueError, match="concepts"):
        sf.label_radius(module, torch.zeros(2, C + 1))
