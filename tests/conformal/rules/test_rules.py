"""Each rule's sets against its definition."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
import torch
from scipy.special import softmax

import senn_fast as sf
from senn_fast._kernels.fingerprint import fingerprints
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
@pytest.mark.slow
def test_radius_sets_are_the_radii_within_their_quantile(backend, kind):
    head, rows, _, labels = make_task(60, kind)
    threshold = sf.conformal_quantile(sf.label_radius(head, rows, labels, backend=backend), 0.2)
    predictor = sf.ConformalPredictor(head, 0.2, backend=backend, label_rule="radius").calibrate(
        rows, labels=labels
    )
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
    predictor = sf.ConformalPredictor(head, label_rule="radius").calibrate(
        np.arange(1, 10)[:, None], labels=[0] * 9
    )
    assert predictor.p_values([[0], [5], [10]], [0, 0, 0]).tolist() == [1, 0.6, 0.1]


@pytest.mark.parametrize("rule", ["transfer", "prototype", "naive"])
def test_rules_without_a_guarantee_have_no_p_values(rule):
    with pytest.raises(ValueError, match="not conformal"):
        calibrated(rule).p_values(NEW)


@pytest.mark.parametrize("rule", [sf.rules.RAPS(penalty=0.3, k=2), sf.rules.SAPS(weight=0.3)])
def test_raps_and_saps_by_their_papers_formulas(rule):
    """Their random part is that of APS, which gives it away."""
    module, rows, _, labels = make_task(200)
    probabilities = torch.tensor(logits_of(module, rows)).double().softmax(1).numpy()
    uniform = fingerprints(rows, 7)[:, None] * 2.0**-64
    is_ahead = probabilities[:, None] > probabilities[..., None]
    ranks, top = 1 + is_ahead.sum(2), probabilities.max(1, keepdims=True)
    if isinstance(rule, sf.rules.RAPS):
        scores = (is_ahead * probabilities[:, None]).sum(2) + uniform * probabilities
        scores += 0.3 * np.maximum(ranks - 2, 0)
    else:
        scores = np.where(ranks == 1, uniform * top, top + (ranks - 2 + uniform) * 0.3)
    predictor = sf.ConformalPredictor(module, label_rule=rule, random_state=7)
    sets = predictor.calibrate(rows[:100], labels=labels[:100]).predict(rows[100:])
    threshold = sf.conformal_quantile(scores[range(100), labels[:100]], 0.1)
    assert (sets.labels == (scores[100:] <= threshold)).all()


def test_exclusive_groups_are_each_covered_with_smaller_sets():
    rng, groups = np.random.default_rng(0), ["wing"] * 4 + ["tail"] + ["beak"] * 3
    wing, beak = np.eye(4)[rng.choice(4, 8000)], np.eye(3)[rng.choice(3, 8000)]
    truth = np.column_stack([wing, rng.random(8000) < 0.5, beak])
    rows = truth * [3, 3, 3, 3, 2, 1, 1, 1] + rng.standard_normal(truth.shape)
    rows[:, :4] += 3 * rng.standard_normal((8000, 1))  # how much of the wing is in view
    predictor, plain = (
        sf.ConformalPredictor(concept_rule=rule).calibrate(rows[:4000], concepts=truth[:4000])
        for rule in (sf.rules.Exclusive(groups), "per_concept")
    )
    sets, truth = predictor.predict(rows[4000:]).concepts, truth[4000:] > 0
    hits = [sets[:, part][truth[:, part]].mean() for part in (slice(4), slice(4, 5), slice(5, 8))]
    leads = (rows[4000:, :4].argmax(1) == wing[4000:].argmax(1)).mean()  # it is always in the set
    np.testing.assert_allclose(hits, [max(leads, 0.9), 0.9, 0.9], atol=0.025)
    assert sets[:, :4].sum(1).min() == 1
    assert sets[:, :4].mean() < 0.5 * plain.predict(rows[4000:]).concepts[:, :4].mean()
    report = predictor.evaluate(rows[4000:], concepts=truth).concepts
    assert report.coverage == pytest.approx(sets[truth].mean())
    with pytest.raises(ValueError, match="groups name 8 concepts, but there are 7"):
        predictor.calibrate(rows[:4000, 1:], concepts=truth[:, 1:])


@pytest.mark.parametrize("rule", ["recall", "joint", "per_concept", "exclusive"])
def test_unknown_concepts_count_for_nothing_whatever_stands_in_their_place(rule):
    _, rows, concepts, _ = make_task(3000)
    known = np.random.default_rng(0).random(rows.shape) < 0.7
    filled, predictor = np.where(known, concepts, np.nan), sf.ConformalPredictor(concept_rule=rule)
    expected = predictor.calibrate(rows[:1500], concepts=(concepts & known)[:1500]).predict(rows)
    predictor.calibrate(rows[:1500], concepts=filled[:1500], concept_mask=known[:1500])
    assert (predictor.predict(rows).concepts == expected.concepts).all()
    report = predictor.evaluate(rows[1500:], concepts=filled[1500:], concept_mask=known[1500:] * 1)
    assert report.concepts.coverage == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({"concept_rule": "weighted_l1"}, {}, "takes no concept_mask"),
        ({}, {"concept_mask": np.full((30, 11), 0.5)}, "concept_mask has 0.5 in row 0"),
        ({}, {"concept_mask": np.ones(11)}, r"must both have shape \(30, 11\)"),
        ({}, {"concepts": np.full((30, 11), 0.7)}, r"concepts has 0.7 .* absent and present"),
    ],
)
def test_bad_masks(options, change, message):
    _, rows, concepts, _ = make_task(30)
    truth = {"concepts": concepts, "concept_mask": np.ones((30, 11), bool)} | change
    with pytest.raises(ValueError, match=message):
        sf.ConformalPredictor(**options).calibrate(rows, **truth)
