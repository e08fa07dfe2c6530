"""Each rule's sets against its definition."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
from scipy.special import softmax

import senn_fast as sf
from tests.support import C, logits_of, make_rows, make_task

HEAD, ROWS, CONCEPTS, LABELS = make_task(200)
NEW = make_rows(40, seed=1)


def concept_sets(rule, rows, concepts, new, alpha):
    predictor = sf.ConformalPredictor(alpha=alpha, concept_rule=rule)
    return predictor.calibrate(rows, concepts=concepts).predict(new)


def calibrated(rule, **options):
    predictor = sf.ConformalPredictor(HEAD, 0.2, label_rule=rule, **options)
    return predictor.calibrate(ROWS, concepts=CONCEPTS, labels=LABELS)


@pytest.mark.parametrize("percent", range(5, 100, 5))
def test_recall_takes_the_largest_threshold_that_controls_the_risk(percent):
    rows, truth = ROWS[CONCEPTS.any(1)][:19].round(1), CONCEPTS[CONCEPTS.any(1)][:19]

    def risk(threshold):
        missed = (truth & (rows < threshold)).sum(1).tolist()
        return (sum(map(Fraction, missed, truth.sum(1).tolist())) + 1) / 20

    best = max(t for t in rows.ravel() if risk(t) <= Fraction(percent, 100))
    sets = concept_sets("recall", rows, truth, rows, percent / 100)
    assert (sets.concepts == (rows >= best)).all()


def test_per_concept_calibrates_each_on_the_rows_that_have_it():
    thresholds = [-sf.conformal_quantile(-ROWS[CONCEPTS[:, j], j], 0.1) for j in range(C)]
    assert (
        concept_sets("per_concept", ROWS, CONCEPTS, NEW, 0.1).concepts == (thresholds <= NEW)
    ).all()


def test_a_rare_concept_is_in_every_set_and_is_named():
    concepts = CONCEPTS.copy()
    concepts[:, 3] = np.arange(200) < 2
    with pytest.warns(UserWarning, match=r"1 rare concepts \(3\).*at least 9.*there are 2"):
        sets = concept_sets("per_concept", ROWS, concepts, NEW, 0.1)
    assert sets.concepts.all(axis=0).tolist() == [j == 3 for j in range(C)]


@pytest.mark.parametrize(("k", "tail_weight"), [(None, 0), (None, 0.4), (1, 0), (2, 0.3)])
@pytest.mark.parametrize("one_per_row", [True, False])
def test_weighted_l1_is_the_union_of_the_vectors_within_the_threshold(k, tail_weight, one_per_row):
    rows, new = ROWS[:, :5].astype(float), NEW[:, :5].astype(float)
    truth = rows.argmax(1) if one_per_row else rows + NEW[0, :5] / 4 > 0
    vectors = np.eye(5) if one_per_row else np.array(list(itertools.product([0, 1], repeat=5)))
    options = {"k": k, "tail_weight": tail_weight, "backend": "reference"}
    threshold = sf.conformal_quantile(sf.topk_score(rows, truth, **options), 0.3)
    sets = concept_sets(sf.rules.WeightedL1(k, tail_weight), rows, truth, new, 0.3)
    union = np.zeros(new.shape, bool)
    for vector in vectors:
        tiled = np.tile(vector, (len(new), 1))
        inside = sf.topk_score(new, tiled, **options) <= threshold
        assert (sets.contains(tiled) == inside).all()
        union |= inside[:, None] & (tiled == 1)
    assert 0 < union.mean() < 1
    assert (sets.concepts == union).all()


def test_weighted_l1_keeps_a_row_that_ties_with_the_threshold():
    for row in ROWS:
        sets = concept_sets(sf.rules.WeightedL1(None, 0.3), [row] * 9, [4] * 9, [row], 0.1)
        assert sets.concepts[0, 4]


@pytest.mark.parametrize("kind", ["linear", "sigmoid_mlp"])
def test_radius_sets_are_the_radii_within_their_quantile(backend, kind):
    head, rows, _, labels = make_task(60, kind)
    threshold = sf.conformal_quantile(sf.label_radius(head, rows, labels, backend=backend), 0.2)
    predictor = sf.ConformalPredictor(head, 0.2, backend=backend).calibrate(rows, labels=labels)
    sets = predictor.predict(rows)
    assert (sets.radius, sets.backend, sets.guaranteed) == (threshold, backend, True)
    assert (sets.labels == (sf.label_radius(head, rows, backend=backend) <= threshold)).all()


def test_lac_thresholds_the_softmax(backend):
    scores = 1 - softmax(logits_of(HEAD, ROWS), axis=1)[range(200), LABELS]
    expected = 1 - softmax(logits_of(HEAD, NEW), axis=1) <= sf.conformal_quantile(scores, 0.2)
    assert (calibrated("lac", backend=backend).predict(NEW).labels == expected).all()


def test_naive_adds_labels_until_their_mass_is_enough():
    head = sf.Head([np.eye(4)], [None])
    rows = np.log([[0.05, 0.6, 0.1, 0.25], [0.97, 0.01, 0.01, 0.01]])
    predictor = sf.ConformalPredictor(head, label_rule="naive").calibrate(rows, labels=[0, 0])
    sets = predictor.predict(rows)
    assert sets.labels.astype(int).tolist() == [[0, 1, 1, 1], [1, 0, 0, 0]]
    assert not sets.guaranteed


def test_aps_depends_on_the_seed_and_the_row_alone():
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    first, again, other = (calibrated("aps", random_state=seed) for seed in (1, 1, 2))
    labels = first.predict(ROWS).labels
    assert (again.predict(ROWS[::-1]).labels == labels[::-1]).all()
    assert (other.predict(ROWS).labels != labels).any()
    assert (np.diff(np.take_along_axis(labels, logits_of(HEAD, ROWS).argsort(1), 1) * 1) >= 0).all()
    calibrated("aps")
    assert (np.random.get_state()[1] == state).all()  # noqa: NPY002


def test_unsenn_is_algorithm_1():
    search = {"steps": 20, "step_size": 0.01}
    concepts = ROWS.argmax(1)
    threshold = sf.conformal_quantile(sf.topk_score(ROWS, concepts, k=1, tail_weight=0.01), 0.1)
    expected = sf.pgd_search(HEAD, NEW, threshold, **search, ball=sf.Ball("probability")).found
    predictor = sf.UnSENN(HEAD, k=1, tail_weight=0.01, **search).calibrate(ROWS, concepts=concepts)
    sets = predictor.predict(NEW)
    assert 1 < sets.labels.sum(1).mean() < 5
    assert (sets.labels == expected).all()
    assert not sets.guaranteed


def test_transfer_takes_the_papers_score_beside_any_concept_rule():
    expected = sf.UnSENN(HEAD, 0.2).calibrate(ROWS, concepts=CONCEPTS).predict(NEW)
    sets = calibrated("transfer").predict(NEW)
    assert sets.radius == expected.radius
    assert (sets.labels == expected.labels).all()
    with pytest.raises(ValueError, match="calibrated on concepts"):
        sf.UnSENN(HEAD).calibrate(ROWS, labels=LABELS)


def test_prototype_searches_at_the_threshold_of_its_score():
    search = {"steps": 10, "step_size": 0.05}
    scores = sf.prototype_score(HEAD, ROWS, LABELS, max_loss=0.3, **search)
    expected = sf.pgd_search(HEAD, NEW, sf.conformal_quantile(scores, 0.2), **search).found
    sets = calibrated(sf.rules.Prototype(max_loss=0.3, **search)).predict(NEW)
    assert (sets.labels == expected).all()
    assert not sets.guaranteed


@pytest.mark.parametrize("rule", ["radius", "lac", "aps"])
def test_sets_are_nested_and_are_the_p_values_above_alpha(rule):
    predictor, rows = calibrated(rule), np.vstack([ROWS, NEW])
    p_values, larger = predictor.p_values(rows), True
    assert (predictor.p_values(ROWS, LABELS) == p_values[range(200), LABELS]).all()
    for alpha in 0.05, 0.1, 0.18, 0.5, 0.9:
        labels = predictor.predict(rows, alpha=alpha).labels
        assert (labels == (p_values > alpha)).all()
        assert (labels <= larger).all()
        assert rule != "radius" or labels.any(axis=1).all()
        larger = labels


def test_p_values_of_known_scores():
    head = sf.Head([[[1.0]]], [None])  # label 0 has radius max(a, 0)
    predictor = sf.ConformalPredictor(head).calibrate(np.arange(1, 10)[:, None], labels=[0] * 9)
    assert predictor.p_values([[0], [5], [10]], [0, 0, 0]).tolist() == [1, 0.6, 0.1]


@pytest.mark.parametrize("rule", ["transfer", "prototype", "naive"])
def test_rules_without_a_guarantee_have_no_p_values(rule):
    with pytest.raises(ValueError, match="not conformal"):
        calibrated(rule).p_values(NEW)
