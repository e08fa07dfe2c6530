"""Radii and witnesses of heads whose logits are masked, shifted, badly scaled or saturated."""

import numpy as np
import pytest
import torch
from torch import nn

import senn_fast as sf
from tests.support import cost_of, logits_of, make_deep_module, make_module, make_rows

ROWS = make_rows(20)
SEARCHES = [("linear", "exact"), ("mlp", "adaptive"), ("sigmoid_mlp", "greedy"), ("gelu", "greedy")]


def masked(kind, value):
    module = make_deep_module(kind) if kind == "gelu" else make_module(kind)
    module[-1].bias[-1] = value
    return module


def witnesses(module, rows, radius, **options):
    result = sf.label_search(module, rows, radius, **options)
    pairs = np.argwhere(result.found)
    return *pairs.T, np.array([result.witness(*pair) for pair in pairs])


@pytest.mark.parametrize(("kind", "method"), [*SEARCHES, ("gelu", "adaptive")])
def test_a_mask_changes_no_other_labels_radius(kind, method):
    labels = np.arange(len(ROWS)) % 4
    found, expected = (
        sf.label_radius(masked(kind, value), ROWS, labels, method=method) for value in (-1e9, -500)
    )
    assert np.isclose(found, expected, rtol=0.02, atol=0.01).mean() >= 0.9
    _, labels, changed = witnesses(module := masked(kind, -1e9), ROWS[:4], 3.0, method=method)
    assert (logits_of(module, changed).argmax(1) == labels).all()


def test_a_calibration_that_counted_masked_labels_keeps_its_sets(monkeypatch, tmp_path):
    module, path = masked("mlp", -1e9), tmp_path / "before.safetensors"
    labels = np.arange(len(ROWS)) % 4
    with monkeypatch.context() as patch:
        patch.setattr("senn_fast._heads.base.BaseHead.skips_masked", False)
        before = sf.ConformalPredictor(module, 0.4, label_rule="radius").calibrate(
            ROWS, labels=labels
        )
        expected = before.p_values(ROWS + 1)
        before.save(path)
    loaded = sf.ConformalPredictor.load(path)
    assert (loaded.p_values(ROWS + 1) == expected).all()
    today = sf.ConformalPredictor(module, 0.4, label_rule="radius").calibrate(
        ROWS + 1, labels=labels
    )
    assert today.predict(ROWS).radius < loaded.predict(ROWS).radius / 10
    with pytest.raises(ValueError, match="differ in the room for masked labels"):
        loaded.merge(today)


@pytest.mark.parametrize("seed", range(3))
def test_every_exact_witness_wins_whatever_the_columns_scales(seed):
    module, rows = make_module("linear", 8, 20, seed=seed), make_rows(15, 8)
    module[0].weight *= torch.tensor(10 ** np.random.default_rng(seed).uniform(-3, 3, 8))
    places, labels, changed = witnesses(module, rows, 1e9)
    assert (logits_of(module, changed).argmax(1) == labels).all()
    costs = [cost_of(sf.Ball(), *pair) for pair in zip(rows[places], changed, strict=True)]
    np.testing.assert_allclose(costs, sf.label_radius(module, rows)[places, labels], 0.01, 0.01)


def test_behind_a_saturated_sigmoid_a_witness_wins_the_logits_and_at_least_ties():
    linear = make_module("linear")
    linear[0].bias += 20
    module = nn.Sequential(linear, nn.Sigmoid())
    _, labels, changed = witnesses(module, ROWS, 3.0)
    assert (logits_of(linear, changed).argmax(1) == labels).all()
    outputs = logits_of(module, changed)
    assert (outputs[np.arange(len(labels)), labels] == outputs.max(1)).all()
