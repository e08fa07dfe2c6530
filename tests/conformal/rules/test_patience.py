"""Patience against its definition, and the guarantee of the greedy searches."""

import functools

import numpy as np
import pytest

import senn_fast as sf
from senn_fast._search.patience import ranks_of
from tests.support import (
    C,
    assert_valid_witness,
    logits_of,
    make_deep_module,
    make_module,
    make_rows,
    noisy_labels,
)

N_LABELS = 9
MODULE, ROWS = make_module("mlp", n_labels=N_LABELS), make_rows(260)
LOGITS = logits_of(MODULE, ROWS)
LABELS, HELD, NEW = noisy_labels(LOGITS), slice(200), slice(200, None)


@functools.cache
def radii_by(method):
    return sf.label_radius(MODULE, ROWS, method=method)


def by_definition(radii, logits, patience):
    scores = radii.copy()
    for row, order in enumerate(np.argsort(-logits, axis=1)):
        for place, label in enumerate(order):
            windows = [order[i : i + patience] for i in range(place - patience + 1)]
            scores[row, label] = max([radii[row, label], *(radii[row, w].min() for w in windows)])
    return scores


@pytest.mark.parametrize("patience", [1, 2, 3, 20, None])
@pytest.mark.parametrize("method", ["greedy", "adaptive"])
def test_scores_and_sets_follow_the_definition(method, patience):
    radii = radii_by(method)
    scores = by_definition(radii, LOGITS, patience or N_LABELS)
    assert (scores > radii).any() == (patience in (1, 2, 3))
    predictor = sf.ConformalPredictor(MODULE, label_rule=sf.rules.Radius(method, patience))
    predictor.calibrate(ROWS[HELD], labels=LABELS[HELD])
    for alpha in 0.05, 0.3:
        sets = predictor.predict(ROWS[NEW], alpha=alpha)
        assert sets.radius == sf.conformal_quantile(scores[range(260), LABELS][HELD], alpha)
        assert (sets.labels == (scores[NEW] <= sets.radius)).all()


@pytest.mark.filterwarnings("ignore:.*(rare labels|sets are full|thresholds are inf)")
@pytest.mark.parametrize("method", ["greedy", "adaptive"])
@pytest.mark.parametrize("option", ["plain", "class_conditional", "groups", "weights"])
def test_p_values_above_alpha_are_the_set_and_its_labels_have_witnesses(method, option):
    extras = {"groups": np.arange(260) % 3, "weights": 0.5 + np.arange(260) % 4}
    held, new = ({option: extras[option][x]} if option in extras else {} for x in (HELD, NEW))
    predictor = sf.ConformalPredictor(
        MODULE,
        label_rule=sf.rules.Radius(method, patience=2),
        class_conditional=option == "class_conditional",
    ).calibrate(ROWS[HELD], labels=LABELS[HELD], **held)
    p_values = predictor.p_values(ROWS[NEW], **new)
    given = predictor.p_values(ROWS[NEW], LABELS[NEW], **new)
    assert (given == p_values[range(60), LABELS[NEW]]).all()
    for alpha in 0.1, 0.3:
        sets = predictor.predict(ROWS[NEW], alpha=alpha, **new)
        assert (sets.labels == (p_values > alpha)).all()
    radii = np.broadcast_to(sets.radius, sets.labels.shape)
    for row, label in np.argwhere(sets.labels & np.isfinite(radii)):
        witness, radius = sets.witness(row, label), radii[row, label]
        assert_valid_witness(MODULE, sf.Ball(), ROWS[NEW][row], label, witness, radius)


def test_duplicate_labels_count_as_one_and_come_together():
    weight = np.random.default_rng(0).standard_normal((4, C))
    rule, labels = sf.rules.Radius(patience=1), LABELS % 4
    plain, doubled = (
        sf.ConformalPredictor(sf.Head([w], [None]), 0.5, label_rule=rule)
        .calibrate(ROWS[HELD], labels=labels[HELD])
        .predict(ROWS[NEW])
        for w in (weight, np.vstack([weight, weight]))
    )
    assert (doubled.labels == np.tile(plain.labels, 2)).all()


@pytest.mark.parametrize("on_arrays", [False, True])
def test_coverage_is_exact(on_arrays):
    """With 16 rows at alpha 0.2 it is 14/17."""
    module, rows = make_deep_module("gelu"), make_rows(3000)
    labels = noisy_labels(logits_of(module, rows))
    head = (lambda a: logits_of(module, np.asarray(a))) if on_arrays else module
    predictor, covered = sf.ConformalPredictor(head, 0.2, label_rule="radius"), []
    for first in range(0, 3000, 75):
        held, new = slice(first, first + 16), slice(first + 16, first + 75)
        predictor.calibrate(rows[held], labels=labels[held])
        covered.append(predictor.evaluate(rows[new], labels=labels[new]).labels.coverage)
    assert np.mean(covered) == pytest.approx(14 / 17, abs=3 * np.std(covered) / 40**0.5)


@pytest.mark.parametrize(
    ("n_concepts", "wrapped", "options", "chosen"),
    [
        (31, False, {}, "'adaptive', patience=None"),
        (31, True, {}, "'greedy', patience=3"),
        (32, False, {}, "'greedy', patience=3"),
        (32, False, {"backend": "reference"}, "'greedy', patience=3"),
        (32, False, {"backend": "numba"}, "'adaptive', patience=None"),
        (32, False, {"ball": sf.Ball(bounds=(-9, 9), cost=[1, 2] * 16)}, "'greedy', patience=3"),
        (32, False, {"ball": sf.Ball(cost=[np.inf] + [1] * 31)}, "'adaptive', patience=None"),
        (64, False, {"ball": sf.Ball(cost=[np.inf, 1] * 32)}, "'greedy', patience=3"),
        (96, False, {"ball": sf.Ball(cost=[np.inf, np.inf, 1] * 32)}, "'adaptive', patience=None"),
        (32, False, {"ball": sf.Ball(k=5)}, "'adaptive', patience=None"),
    ],
)
def test_a_calibration_keeps_what_auto_chose(n_concepts, wrapped, options, chosen):
    module = make_module("mlp", n_concepts, N_LABELS)
    head = (lambda rows: module(rows)) if wrapped else module
    predictor = sf.ConformalPredictor(head, label_rule="radius", **options)
    predictor.calibrate(make_rows(20, n_concepts), labels=LABELS[:20])
    assert f"Radius(method={chosen})" in repr(predictor)


@pytest.mark.parametrize(("high", "method"), [(1, "greedy"), (-1, "adaptive")])
def test_behind_a_sigmoid_greedy_needs_bounds_that_let_concepts_turn_on(high, method):
    module, ball = make_module("sigmoid_mlp", 32, N_LABELS), sf.Ball(bounds=(-9, high))
    predictor = sf.ConformalPredictor(module, 0.5, ball=ball)
    predictor.calibrate(make_rows(20, 32), labels=LABELS[:20])
    assert f"Radius(method={method!r}" in repr(predictor)


@pytest.mark.parametrize(
    ("n_concepts", "n_labels", "chosen"),
    [(512, 127, "exact"), (511, 128, "exact"), (512, 128, "greedy")],
)
def test_a_linear_head_keeps_the_exact_search_unless_it_is_large(n_concepts, n_labels, chosen):
    predictor = sf.ConformalPredictor(
        make_module("linear", n_concepts, n_labels), label_rule="radius"
    )
    predictor.calibrate(make_rows(20, n_concepts), labels=LABELS[:20])
    assert f"Radius(method={chosen!r}" in repr(predictor)


def test_a_greedy_calibration_runs_in_torch_where_there_is_no_compiler(tmp_path):
    module, rows = make_module("mlp", 32, N_LABELS), make_rows(60, 32)
    predictor = sf.ConformalPredictor(module, 0.5, label_rule="radius").calibrate(
        rows[:30], labels=LABELS[:30]
    )
    predictor.save(tmp_path / "file")
    with pytest.warns(UserWarning, match="its search has no kernel there"):
        sets = sf.ConformalPredictor.load(tmp_path / "file", backend="numba").predict(rows[30:])
    assert (sets.labels == predictor.predict(rows[30:]).labels).mean() > 0.99


@pytest.mark.parametrize("patience", [0, -1, 1.5, True, "3"])
def test_bad_patience(patience):
    with pytest.raises((ValueError, TypeError), match="patience"):
        sf.rules.Radius(patience=patience)


def test_ties_in_long_rows_go_to_the_lower_index():
    logits = make_rows(6, 300)
    logits[::2] = logits[::2].round()
    order = [sorted(range(300), key=lambda label, row=row: -row[label]) for row in logits]
    np.testing.assert_array_equal(ranks_of(logits), np.argsort(order))
