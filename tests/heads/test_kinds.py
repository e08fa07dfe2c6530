"""Each kind of head under every rule, and the heads that cannot be searched."""

import functools
import re
import time
import warnings

import numpy as np
import pytest
import torch
from scipy.special import softmax
from torch import nn

import senn_fast as sf
from tests.support import (
    C,
    M,
    logits_of,
    make_deep_module,
    make_rows,
    noisy_labels,
    randomise,
    without_levels,
)

MODULE, ROWS, NEW = make_deep_module("mish"), make_rows(80), make_rows(10, seed=1)
LABELS = noisy_labels(logits_of(MODULE, ROWS))
LAYER = randomise(nn.Linear(C, M))


def compiled(how, *arguments, **options):
    with warnings.catch_warnings(action="ignore"):  # torch has deprecated TorchScript
        return how(make_deep_module("mish").requires_grad_(), *arguments, **options)


HEADS = {
    "script": lambda: compiled(torch.jit.script),
    "trace": lambda: compiled(torch.jit.trace, torch.tensor(ROWS)),
    "export": lambda: compiled(
        torch.export.export, (torch.tensor(ROWS),), dynamic_shapes=[{0: torch.export.Dim("rows")}]
    ),
    "arrays": lambda: lambda rows: logits_of(MODULE, rows.astype(np.float32)),
    "probabilities": lambda: lambda rows: softmax(logits_of(MODULE, rows).astype(float), axis=1),
}


def sets_by(head, rule):
    predictor = sf.ConformalPredictor(head, 0.3, label_rule=rule, random_state=0)
    return predictor.calibrate(ROWS, concepts=ROWS > 0, labels=LABELS).predict(NEW).labels


@functools.cache
def own_sets(rule):
    return sets_by(MODULE, rule)


@pytest.mark.parametrize("kind", HEADS)
def test_every_rule_gives_the_modules_own_sets(kind):
    head, has_gradient = HEADS[kind](), kind in ("script", "trace", "export")
    for rule in "lac", "aps", "raps", "saps", "naive":
        assert (sets_by(head, rule) == own_sets(rule)).all()
    assert (sets_by(head, "radius") == own_sets("radius")).mean() >= (1 if has_gradient else 0.9)
    for rule in sf.rules.Transfer(steps=3), sf.rules.Prototype(steps=3):
        if has_gradient:
            assert (sets_by(head, rule) == own_sets(rule)).all()
        else:
            with pytest.raises(ValueError, match="needs gradients"):
                sets_by(head, rule)


@pytest.mark.parametrize("kind", HEADS)
def test_it_comes_back_to_a_saved_calibration(kind, tmp_path):
    predictor = sf.ConformalPredictor(HEADS[kind](), 0.3, label_rule="radius").calibrate(
        ROWS, labels=LABELS
    )
    predictor.save(tmp_path / "file")
    loaded = sf.ConformalPredictor.load(tmp_path / "file", HEADS[kind]())
    assert (loaded.p_values(NEW) == predictor.p_values(NEW)).all()
    obstacle = r" \(it [^)]*\)"  # a loaded head keeps its form, and is not traced again
    assert repr(loaded) == re.sub(obstacle, "", repr(predictor))


def test_torchscript_is_left_as_found():
    head = HEADS["script"]().train()
    sf.label_radius(head, NEW)
    assert head.training
    assert all(p.requires_grad and p.grad is None for p in head.parameters())


def test_a_function_on_arrays_gets_its_context_and_may_write_into_both():
    def head(rows, shift):
        rows += shift
        shift[:] = 0
        return np.asarray(rows)[:, :2]

    rows, shift = np.array([[0.0, 1.0], [5.0, 0.0]]), np.array([[0.0, 2.0], [0.0, 1.0]])
    radii = sf.label_radius(head, rows, context=(shift,))
    np.testing.assert_allclose(radii, [[3, 0], [0, 4]], rtol=2e-3)
    assert (rows.sum(), shift.sum()) == (6, 3)


def test_a_module_may_write_into_its_context():
    def head(rows, shift):
        return shift.mul_(2) + rows

    shift = np.array([[0.0, 1.0]])
    np.testing.assert_allclose(
        sf.label_radius(head, [[0.0, 1.0]], context=(shift,)), [[3, 0]], 2e-3
    )
    assert shift.sum() == 1


@pytest.mark.parametrize("harden", [lambda a: (a > 0).float(), lambda a: a.sigmoid().round()])
def test_a_head_on_hard_concepts_is_searched_without_gradients(harden):
    def head(rows):
        return LAYER(harden(rows))

    result = sf.label_search(head, NEW, 3.0)
    assert result.found.sum() > 2 * len(NEW)
    for row, label in np.argwhere(result.found):
        assert head(torch.tensor(result.witness(row, label))).argmax() == label


def test_a_module_that_starts_with_a_sigmoid_is_explained_in_probabilities(tmp_path):
    head = make_deep_module("sigmoid_mish")
    predictor = sf.ConformalPredictor(head, 0.3, label_rule="radius")
    predictor.calibrate(ROWS, labels=noisy_labels(logits_of(head, ROWS)))
    sets = without_levels(predictor).predict(NEW)
    words = " ".join(map(sets.explain, range(10))).split()
    values = [
        float(words[i + side].rstrip(".;"))
        for i, x in enumerate(words)
        if x == "->"
        for side in (-1, 1)
    ]
    assert 0 <= min(values) < max(values) <= 1
    predictor.save(tmp_path / "file")
    with pytest.raises(ValueError, match="starts with a sigmoid"):
        sf.ConformalPredictor.load(tmp_path / "file", lambda rows: head(rows))


def nan_once_changed(rows):
    is_known = torch.isin(rows, torch.tensor(ROWS)).all(1, keepdim=True)
    return torch.where(is_known, LAYER(rows), torch.nan)


@pytest.mark.parametrize(
    ("head", "context", "message"),
    [
        (lambda a: 0 * a[:, :M] + torch.arange(M), (), "no change of the activations moves"),
        (lambda a: np.tile(np.arange(5.0), (len(a), 1)), (), "no change of the activations moves"),
        (lambda a, other: LAYER(other), (ROWS,), "no change of the activations moves"),
        (sf.Head([np.zeros((M, C))], [np.arange(M)]), (), "no change of the activations moves"),
        (lambda a: LAYER(a) * torch.nan, (), "logits are NaN or infinite in row 0"),
        (lambda a: np.full((len(a), M), np.nan), (), "logits are NaN or infinite in row 0"),
        (nan_once_changed, (), "returns NaN, or fails, as soon as the activations change"),
        (lambda a: LAYER(a).detach(), (), "no gradient"),
        (lambda a, shift: LAYER(a) + shift, (ROWS[1:, :M],), "but activations has 80 rows"),
        (lambda a, shift: LAYER(a) + shift, (ROWS[:, :4],), r"rows have shapes \(4,\)"),
        (lambda a, shift: LAYER(a) + shift, (), "0 side inputs.*missing 1 required"),
    ],
)
def test_a_head_that_cannot_be_searched_says_why(head, context, message):
    with pytest.raises(ValueError, match=message):
        sf.ConformalPredictor(head, label_rule="radius").calibrate(
            ROWS, labels=LABELS, context=context
        )
    with pytest.raises(ValueError, match=message):
        sf.label_radius(head, ROWS, context=context)


def test_a_program_exported_for_one_batch_size_says_so():
    with pytest.raises(ValueError, match="dynamic_shapes"):
        sf.label_radius(compiled(torch.export.export, (torch.tensor(ROWS),)), ROWS)


@pytest.mark.filterwarnings("error")
def test_a_calibration_that_will_be_slow_says_so_with_the_rate(monkeypatch):
    """The clock is the head's own: each row that it is given takes it 3 ms."""
    clock = [0.0]

    def head(rows):
        clock[0] += 3e-3 * len(rows)
        return MODULE(rows)

    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    predictor = sf.ConformalPredictor(head, 0.3, label_rule="radius")
    with pytest.warns(UserWarning, match=r"will be slow: about \d+ ms a row") as caught:
        predictor.calibrate(ROWS, labels=LABELS)
    clock[0] = 0
    predictor.predict(ROWS)
    told = float(str(caught[0].message).split("about ")[1].split()[0])
    assert told == pytest.approx(1e3 * clock[0] / len(ROWS), rel=0.3)
    sf.ConformalPredictor(head, label_rule="lac").calibrate(ROWS, labels=LABELS)
    sf.ConformalPredictor(MODULE, 0.3, label_rule="radius").calibrate(ROWS, labels=LABELS)
