"""Levels by label, confidence and max_miss. Each simulation has a plainer recipe that fails it."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from scipy.stats import beta, binom
from sklearn.linear_model import LogisticRegression

import senn_fast as sf
from senn_fast.conformal.calibrators.level import Level
from tests import dialogues
from tests.support import make_task

NAMES = ["nevus", "melanoma", "keratosis"]
PRIORS = np.array([0.6, 0.15, 0.25])
HEAD = sf.Head([1.5 * np.eye(3)], [np.log(PRIORS)])
OWN = {"melanoma": 0.05}


def lesions(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, n_rows, p=PRIORS)
    return (1.5 * np.eye(3)[labels] + rng.standard_normal((n_rows, 3))).astype("f4"), labels


ROWS, LABELS = lesions(600)
NEW, TRUE = lesions(20_000, seed=1)


def calibrated(rows=ROWS, labels=LABELS, extras=None, **options):
    options = {"label_rule": "lac", "label_names": NAMES, "random_state": 0, **options}
    predictor = sf.ConformalPredictor(HEAD, 0.2, **options)
    return predictor.calibrate(rows, labels=labels, **extras or {})


def covered(sets):
    return sets.labels[np.arange(len(TRUE)), TRUE]


def test_a_named_label_has_its_own_level_and_the_others_share_alpha():
    def coverages(**options):
        hits = [covered(calibrated(*lesions(400, x), **options).predict(NEW)) for x in range(2, 82)]
        return np.mean(hits, 0)[TRUE == 1].mean(), np.mean(hits, 0)[TRUE != 1].mean()

    assert coverages(alpha_by_label=OWN) == pytest.approx((0.958, 0.8), abs=0.012)
    assert coverages()[0] < 0.7


@pytest.mark.parametrize("others", [False, True, ["a", "a", "a"], "clustered"])
def test_its_threshold_is_that_of_its_rows_alone(others):
    rows, labels = lesions(3000)
    predictor = calibrated(rows, labels, alpha_by_label=OWN, class_conditional=others)
    alone = calibrated(rows[labels == 1], labels[labels == 1]).thresholds(0.05)["labels"][0]
    thresholds = predictor.thresholds()["labels"]
    assert thresholds[1] == alone == predictor.thresholds(0.5)["labels"][1]
    if others != "clustered":
        own = labels == 0 if others is True else labels != 1
        assert thresholds[0] == calibrated(rows[own], labels[own]).thresholds()["labels"][0]


@pytest.mark.parametrize("confidence", [None, 0.9])
def test_sets_p_values_files_updates_and_the_module_agree(confidence, tmp_path):
    options = {"alpha_by_label": OWN, "confidence": confidence}
    predictor = calibrated(**options)
    sets = predictor.predict(NEW).labels
    assert np.array_equal(predictor.p_values(NEW) > [0.2, 0.05, 0.2], sets)
    assert (predictor.as_module()(torch.tensor(NEW)).numpy() != sets).mean() < 1e-4
    grown = calibrated(ROWS[:500], LABELS[:500], **options).update(ROWS[500:], labels=LABELS[500:])
    grown.save(tmp_path / "file")
    loaded = sf.load(tmp_path / "file")
    assert (loaded.alpha_by_label, loaded.confidence) == (OWN, confidence)
    assert np.array_equal(loaded.predict(NEW).labels, sets)
    with pytest.raises(ValueError, match="differ in alpha_by_label"):
        loaded.merge(calibrated(*lesions(600, 5), class_conditional=False))


def test_equal_weights_and_groups_keep_each_labels_level():
    sets = calibrated(alpha_by_label=OWN).predict(NEW).labels
    for name in "weights", "groups":
        predictor = calibrated(extras={name: np.ones(600, int)}, alpha_by_label=OWN)
        assert np.array_equal(predictor.predict(NEW, **{name: np.ones(len(NEW), int)}).labels, sets)


def test_keys_are_names_or_labels_as_they_are_given():
    expected = calibrated(alpha_by_label=OWN).thresholds()["labels"]
    for labels, key in (LABELS, 1), (LABELS, "1"), (LABELS + 1, 2), (LABELS + 1, np.int64(2)):
        predictor = calibrated(labels=labels, label_names=None, alpha_by_label={key: 0.05})
        assert np.array_equal(predictor.thresholds()["labels"], expected)
    series = calibrated(alpha_by_label=pd.Series(OWN))
    assert np.array_equal(series.thresholds()["labels"], expected)
    classes = np.array([10, 30, 20])[LABELS]
    model = LogisticRegression().fit(ROWS, classes)
    predictor = sf.ConformalPredictor(model, 0.3, alpha_by_label={30: 0.05})
    by_class = (
        predictor.calibrate(ROWS, labels=classes).evaluate(ROWS, labels=classes).labels.by_class
    )
    assert by_class["30"].coverage >= 0.95 > by_class["20"].coverage


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha_by_label": {"melanomma": 0.1}}, r"'melanomma', which is not .* \['nevus', "),
        ({"alpha_by_label": {3: 0.1}}, "has 3, which is not"),
        ({"alpha_by_label": {1: 0.1, "melanoma": 0.2}}, "one label twice"),
        ({"alpha_by_label": {1: 5}}, r"alpha_by_label\[1\] must lie strictly between"),
        ({"alpha_by_label": [0.1, 0.2, 0.1]}, "must be a dict"),
        ({"alpha_by_label": OWN, "label_rule": "naive"}, "takes no alpha_by_label"),
        ({"confidence": 0.9, "label_rule": "naive"}, "takes no confidence"),
        ({"confidence": 95}, "confidence must lie strictly between"),
        ({"confidence": 0.9, "extras": {"weights": np.ones(600)}}, "only on average"),
    ],
)
def test_bad_levels(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        calibrated(**options)


def test_too_few_rows_give_full_sets_and_say_how_many_are_needed():
    n_rows = (LABELS == 1).sum()
    with pytest.warns(UserWarning, match=rf"\(melanoma\).* at least 199 .* are {n_rows} "):
        predictor = calibrated(alpha_by_label={"melanoma": 0.005})
    with pytest.warns(UserWarning, match="melanoma"):
        assert predictor.predict(NEW).labels.all(0).tolist() == [False, True, False]
    with pytest.warns(UserWarning, match=r"alpha=0.02 at confidence=0.95 needs at least 149 "):
        calibrated(alpha_by_label={"melanoma": 0.02}, confidence=0.95)


@pytest.mark.parametrize("n_rows", [0, 1, 28, 29, 100, 5000])
def test_the_rank_is_the_lowest_that_a_binomial_test_passes(n_rows):
    passing = [k for k in range(n_rows) if binom.cdf(k, n_rows, 0.1) <= 0.05]
    assert Level(0.1, 0.95).rank(n_rows) == n_rows - max(passing, default=-1)


def test_confidence_holds_over_calibrations_and_the_printout_gives_the_range():
    def coverages(**options):
        runs = (calibrated(*lesions(100, seed), **options) for seed in range(2, 202))
        return np.array([covered(predictor.predict(NEW)).mean() for predictor in runs])

    sure, on_average = coverages(confidence=0.9), coverages()
    assert 0.03 < (sure < 0.8).mean() < 0.13
    assert (on_average < 0.8).mean() > 0.35
    low, high = beta.ppf([0.025, 0.975], 81, 20)
    assert f"coverage={low:.3f} to {high:.3f}" in repr(calibrated(*lesions(100)))
    assert ((low < on_average) & (on_average < high)).mean() == pytest.approx(0.95, abs=0.04)
    assert "coverage of melanoma=0.9" in repr(calibrated(alpha_by_label=OWN))


@pytest.mark.parametrize("rule", ["recall", "joint", "three_way", "interval"])
def test_confidence_holds_for_concepts(rule):
    _, rows, concepts, _ = make_task(20_000)
    truth = expit(rows) if rule == "interval" else concepts

    def failures(confidence):
        predictor = sf.ConformalPredictor(alpha=0.2, concept_rule=rule, confidence=confidence)
        found = []
        for own in np.arange(3000, 15_000).reshape(60, -1):
            predictor.calibrate(rows[own], concepts=truth[own])
            found.append(predictor.evaluate(rows[:3000], concepts=truth[:3000]).concepts.coverage)
        return np.mean(np.array(found) < 0.8)

    assert failures(0.9) < 0.17
    assert failures(None) > 0.25


def test_a_stream_keeps_each_labels_own_rate_through_a_shift(tmp_path):
    def miss_rates(**options):
        online, hits = sf.OnlinePredictor(calibrated(**options), step_size=0.005), []
        rows = NEW - np.float32([0, 1, 0]) * (TRUE == 1)[:, None]
        for number, own in enumerate(np.arange(len(NEW)).reshape(-1, 100)):
            hits.append(online.predict(rows[own]).labels[range(100), TRUE[own]])
            online.update(rows[own], labels=TRUE[own])
            if number == 10:
                online.save(tmp_path / "file")
                online = sf.load(tmp_path / "file")
        missed = ~np.concatenate(hits)
        return missed[TRUE == 1].mean(), missed[TRUE != 1].mean()

    assert miss_rates(alpha_by_label=OWN) == pytest.approx((0.05, 0.2), abs=0.008)
    assert miss_rates()[0] > 0.4
    with pytest.raises(ValueError, match="confidence to None"):
        sf.OnlinePredictor(calibrated(confidence=0.9))
    with pytest.raises(ValueError, match=r"window is too small: alpha=0\.05"):
        sf.OnlinePredictor(calibrated(alpha_by_label=OWN), window=10)


def gate(rows, labels, **options):
    predictor = sf.SelectivePredictor(HEAD, 0.2, 0.8, label_names=NAMES, **options)
    return predictor.calibrate(rows, labels=labels)


def test_max_miss_holds_beside_max_error():
    def failures(**options):
        runs = (gate(*lesions(1000, seed), **options) for seed in range(2, 62))
        found = [x.evaluate(NEW, labels=TRUE) for x in runs]
        assert np.mean([x.accepted_rate for x in found]) > 0.3
        return np.mean([x.error > 0.2 or x.by_class["melanoma"].miss_rate > 0.1 for x in found])

    assert failures(max_miss={"melanoma": 0.1}) < 0.2
    assert failures() > 0.9


def test_max_miss_is_saved_and_counted(tmp_path):
    gate(*lesions(1000), max_miss={1: 0.1, "keratosis": 0.3}).save(tmp_path / "file")
    loaded = sf.load(tmp_path / "file")
    assert loaded.max_miss == {"melanoma": 0.1, "keratosis": 0.3}
    assert loaded.threshold == gate(*lesions(1000), max_miss={1: 0.1}).threshold
    assert "max_miss={'melanoma': 0.1" in loaded.summary()
    decisions, own = loaded.predict(NEW), loaded.evaluate(NEW, labels=TRUE).by_class["melanoma"]
    assert own.accepted_rate == decisions.accepted[TRUE == 1].mean()
    assert own.miss_rate == (decisions.accepted & (decisions.label != 1))[TRUE == 1].mean()


def test_max_miss_says_why_it_accepts_nothing():
    with pytest.warns(UserWarning, match="needs at least 230 calibration rows of 'melanoma', and"):
        assert not gate(ROWS, LABELS, max_miss={"melanoma": 0.01}).threshold < np.inf
    labels = np.where(ROWS[:, 0] > np.quantile(ROWS[:, 0], 0.98), 1, LABELS)
    with pytest.warns(UserWarning, match="sure of another label in too many rows of 'melanoma'"):
        gate(ROWS, labels, max_miss={"melanoma": 0.03})
    with pytest.raises(ValueError, match="max_miss has 'mole'"):
        gate(ROWS, LABELS, max_miss={"mole": 0.1})


@pytest.mark.parametrize("stop", ["single", "any"])
def test_dialogues_cover_each_class(stop):
    new = dialogues.make_task(4000, fallible=True)

    def coverages(**options):
        options |= {"stop": stop, "policy": "uncertain", **dialogues.LEVELS}
        tasks = (dialogues.make_task(900, seed, fallible=True) for seed in range(1, 21))
        runs = [dialogues.calibrated(x, **options).simulate(new.rows, **new.truth) for x in tasks]
        return np.array([[x.by_class[label].coverage for label in range(5)] for x in runs])

    plain = coverages().mean(0)
    assert plain.min() < 0.75
    assert coverages(class_conditional=True).mean(0).min() > 0.79
    worst = int(plain.argmin())
    assert coverages(alpha_by_label={worst: 0.1}).mean(0)[worst] > 0.885
    assert (coverages(alpha_by_label={worst: 0.1}, confidence=0.9)[:, worst] < 0.9).mean() <= 0.15


def test_a_class_wise_dialogue_is_saved_and_ends_as_it_is_simulated(tmp_path):
    held, new = dialogues.make_task(900), dialogues.make_task(300, 1)
    dialogues.calibrated(held, alpha_by_label={2: 0.05}, confidence=0.7).save(tmp_path / "file")
    asker = sf.load(tmp_path / "file")
    assert (asker.alpha_by_label, asker.confidence) == ({2: 0.05}, 0.7)
    asker.start(new.rows).save(tmp_path / "dialogue")
    sets = dialogues.finished(asker.resume(tmp_path / "dialogue"), new.concepts).sets
    own, rows = asker.simulate(new.rows, **new.truth).by_class[2], sets.labels[new.labels == 2]
    assert (own.n_rows, own.coverage) == (len(rows), rows[:, 2].mean())
    assert own.mean_size == pytest.approx(rows.sum(1).mean())
    assert len(sets.to_frame()) == sets.labels.sum()
