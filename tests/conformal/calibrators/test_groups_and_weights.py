"""Groups, classes and weights: their guarantees, and what they mean exactly."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import senn_fast as sf
from tests.support import BALLS, C, M, logits_of, make_task

MODULE, ROWS, CONCEPTS, LABELS = make_task(6000)
HEAD = sf.Head.from_module(MODULE)
RNG = np.random.default_rng(0)
GROUPS = np.array(["b", "a", "c"])[RNG.choice(3, len(ROWS), p=[0.5, 0.3, 0.2])]
WEIGHTS = RNG.uniform(0.2, 3, len(ROWS))
HELD, NEW = slice(0, 600), slice(600, 700)
RULES = "radius", "lac", "aps", "raps", "saps"
CONCEPT_RULES = (
    "recall",
    "joint",
    "per_concept",
    "weighted_l1",
    sf.rules.Exclusive(np.arange(C) // 5),
)


def calibrated(rows=HELD, *, groups=None, weights=None, head=HEAD, **options):
    extras = {"groups": groups, "weights": weights}
    extras = {name: values[rows] for name, values in extras.items() if values is not None}
    predictor = sf.ConformalPredictor(head, random_state=0, **{"label_rule": "radius"} | options)
    return predictor.calibrate(ROWS[rows], concepts=CONCEPTS[rows], labels=LABELS[rows], **extras)


def assert_covers(coverages, alpha):
    """Each column is one guarantee, and each row one calibration."""
    mean, error = np.mean(coverages, 0), np.std(coverages, 0) / len(coverages) ** 0.5
    assert (mean + 3 * error >= 1 - alpha).all(), mean


@pytest.mark.parametrize(
    ("concept_rule", "label_rule"), list(zip(CONCEPT_RULES, RULES, strict=True))
)
def test_each_group_gets_the_sets_of_its_own_calibration(concept_rule, label_rule):
    rules = {"concept_rule": concept_rule, "label_rule": label_rule, "alpha": 0.2}
    sets = calibrated(groups=GROUPS, **rules).predict(ROWS[NEW], groups=pd.Series(GROUPS[NEW]))
    for group in "abc":
        own = GROUPS[NEW] == group
        alone = calibrated(np.flatnonzero(GROUPS[HELD] == group), **rules).predict(ROWS[NEW][own])
        assert (sets.labels[own] == alone.labels).all()
        assert (sets.concepts[own] == alone.concepts).all()
        assert (sets.contains(CONCEPTS[NEW])[own] == alone.contains(CONCEPTS[NEW][own])).all()


@pytest.mark.parametrize("kind", ["sigmoid_mlp", "linear"])
@pytest.mark.slow
def test_radii_that_differ_by_row_and_label_give_exactly_their_sets(backend, kind):
    module, rows, _, labels = make_task(46, kind)
    weights, new = np.geomspace(0.01, 3, 6), rows[40:]
    predictor = sf.ConformalPredictor(
        module,
        0.4,
        class_conditional=True,
        ball=BALLS["top_k"],
        backend=backend,
        label_rule="radius",
    )
    with pytest.warns(UserWarning, match="thresholds are inf"):
        predictor.calibrate(rows[:40], labels=labels[:40], weights=np.geomspace(0.1, 3, 40))
    with pytest.warns(UserWarning, match="thresholds are inf"):
        sets = predictor.predict(new, weights=weights)
    radii = sf.label_radius(module, new, ball=BALLS["top_k"], backend=backend)
    assert len(np.unique(sets.radius)) > 3
    assert (sets.labels == (radii <= sets.radius)).all()


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("by_class", [False, True])
@pytest.mark.parametrize(
    "extras", [{}, {"weights": WEIGHTS}, {"groups": GROUPS, "weights": WEIGHTS}]
)
def test_sets_are_the_labels_whose_p_value_is_above_alpha(rule, by_class, extras):
    predictor = calibrated(
        slice(0, 3000), alpha=0.3, label_rule=rule, class_conditional=by_class, **extras
    )
    rows, extras = ROWS[-50:], {name: values[-50:] for name, values in extras.items()}
    p_values = predictor.p_values(rows, **extras)
    for alpha in 0.3, 0.55:
        assert (predictor.predict(rows, alpha=alpha, **extras).labels == (p_values > alpha)).all()
    assert (
        predictor.p_values(rows, LABELS[-50:], **extras) == p_values[np.arange(50), LABELS[-50:]]
    ).all()


def test_weighted_p_values_by_their_definition():
    held, new = (sf.label_radius(HEAD, ROWS[p], LABELS[p]) for p in (HELD, NEW))
    expected = ((held >= new[:, None]) @ WEIGHTS[HELD] + WEIGHTS[NEW]) / (
        WEIGHTS[HELD].sum() + WEIGHTS[NEW]
    )
    found = calibrated(weights=WEIGHTS).p_values(ROWS[NEW], LABELS[NEW], weights=WEIGHTS[NEW])
    np.testing.assert_allclose(found, expected, atol=1e-11)


@pytest.mark.parametrize("rule", CONCEPT_RULES)
@pytest.mark.parametrize("n_rows", [199, 200])
def test_equal_weights_change_nothing(rule, n_rows):
    equal, options = np.full(len(ROWS), 0.1), {"concept_rule": rule, "label_rule": "lac"}
    plain = calibrated(slice(0, n_rows), **options).predict(ROWS)
    sets = calibrated(slice(0, n_rows), weights=equal, **options).predict(ROWS, weights=equal)
    assert (sets.labels == plain.labels).all()
    assert (sets.concepts == plain.concepts).all()


@pytest.mark.parametrize("rule", ["radius", "lac"])
def test_each_class_and_each_group_is_covered_where_the_plain_sets_fail_one(rule):
    is_hard = (LABELS == 0) | (GROUPS == "c")
    rows = np.where(is_hard[:, None], 0.3 * ROWS + np.roll(ROWS, 1, 0), ROWS)
    results = {"plain": [], "classes": [], "groups": []}
    for seed in range(60):
        held, new = np.random.default_rng(seed).permutation(len(rows))[:1600].reshape(2, -1)
        for name, found in results.items():
            predictor = sf.ConformalPredictor(
                HEAD, 0.2, label_rule=rule, class_conditional=name == "classes"
            )
            first, second = ({"groups": GROUPS[p]} if name == "groups" else {} for p in (held, new))
            sets = predictor.calibrate(rows[held], labels=LABELS[held], **first).predict(
                rows[new], **second
            )
            hits = pd.Series(sets.labels[np.arange(len(new)), LABELS[new]])
            found.append([*hits.groupby(LABELS[new]).mean(), *hits.groupby(GROUPS[new]).mean()])
    assert_covers(np.array(results["classes"])[:, :M], 0.2)
    assert_covers(np.array(results["groups"])[:, M:], 0.2)
    assert (np.mean(results["plain"], 0)[[0, -1]] < 0.77).all()


def test_weights_restore_the_guarantees_under_covariate_shift():
    logits = np.sort(logits_of(MODULE, ROWS))
    ratio = 0.05 + expit(3 - 3 * (logits[:, -1] - logits[:, -2])) * expit(-2 * ROWS.sum(1))
    ratio, plain, weighted = ratio**1.5, [], []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        held, new = rng.choice(len(ROWS), 800), rng.choice(len(ROWS), 400, p=ratio / ratio.sum())
        for found, weights in (plain, None), (weighted, ratio):
            report = calibrated(held, weights=weights, alpha=0.2).evaluate(
                ROWS[new],
                concepts=CONCEPTS[new],
                labels=LABELS[new],
                weights=None if weights is None else weights[new],
            )
            found.append([report.concepts.coverage, report.labels.coverage])
    assert_covers(weighted, 0.2)
    assert np.mean(weighted, 0)[0] < 0.83
    assert np.mean(plain, 0)[0] < 0.77


def test_evaluate_by_group_needs_no_groups_in_the_calibration():
    predictor, truth = calibrated(), {"concepts": CONCEPTS[NEW], "labels": LABELS[NEW]}
    report = predictor.evaluate(ROWS[NEW], **truth, groups=GROUPS[NEW])
    assert list(report.groups) == ["a", "b", "c"]
    assert report.concepts == predictor.evaluate(ROWS[NEW], **truth).concepts
    for group, part in report.groups.items():
        own = GROUPS[NEW] == group
        assert part == predictor.evaluate(ROWS[NEW][own], **{k: v[own] for k, v in truth.items()})
        assert f"{part.labels.coverage:.3f} (" in repr(report)


def test_what_the_calibration_never_saw_is_in_every_set():
    predictor = calibrated(groups=GROUPS)
    with pytest.warns(UserWarning, match="in group 'A', .* sets are full: .* there are 0"):
        sets = predictor.predict(ROWS[:2], groups=["A", "a"])
    assert sets.labels.all(1).tolist() == sets.concepts.all(1).tolist() == [True, False]
    assert predictor.p_values(ROWS[:1], groups=["A"]).tolist() == [[1] * M]

    names = {"label_names": list("vwxyz"), "class_conditional": True, "alpha": 0.3}
    with pytest.warns(UserWarning, match=r"1 rare labels \(x\) are in every set"):
        predictor = calibrated(np.flatnonzero(LABELS != 2)[:600], **names)
    with pytest.warns(UserWarning, match="1 rare labels"):
        sets = predictor.predict(ROWS[NEW])
    row = logits_of(MODULE, ROWS[NEW])[:, 2].argmin()
    assert sets.labels[:, 2].all()
    assert "x: its calibrated radius is inf" in sets.explain(row)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: calibrated(groups=GROUPS).predict(ROWS), "had groups, so pass groups="),
        (lambda: calibrated(weights=WEIGHTS).p_values(ROWS), "had weights, so pass weights="),
        (lambda: calibrated().predict(ROWS, groups=GROUPS), "had no groups"),
        (lambda: calibrated().evaluate(ROWS, labels=LABELS, weights=WEIGHTS), "had no weights"),
        (lambda: calibrated(groups=WEIGHTS), "Put them in bins"),
        (lambda: calibrated(groups=np.where(GROUPS == "a", None, GROUPS)), "none missing"),
        (lambda: calibrated(groups=GROUPS).predict(ROWS, groups=["a"]), r"shape \(6000,\)"),
        (lambda: calibrated(weights=-WEIGHTS), "weights has -.* in row 0"),
        (lambda: calibrated(weights=WEIGHTS * np.nan), "weights has nan in row 0"),
        (lambda: calibrated(weights=ROWS), "weights must have shape"),
        (lambda: calibrated(groups=GROUPS, label_rule="naive"), "not conformal"),
        (lambda: calibrated(class_conditional=True, label_rule="transfer"), "not conformal"),
        (lambda: calibrated(class_conditional="yes"), "True or False"),
    ],
)
def test_errors(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
