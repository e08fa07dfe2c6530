"""The default label rule, and the LAC that is never empty."""

import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn.tree import DecisionTreeClassifier

import senn_fast as sf
from tests.support import logits_of, make_module, make_rows, make_task, noisy_labels

HEAD, ROWS, _, LABELS = make_task(600, "sigmoid_linear")


def hiding_its_sigmoid(module):
    return lambda rows: module(rows)


def on_numpy(module):
    return lambda rows: logits_of(module, np.float32(rows))


@pytest.mark.parametrize(
    ("kind", "shape", "wrap", "ball", "picked"),
    [
        ("sigmoid_mlp", (32, 10), None, None, "radius"),
        ("sigmoid_mlp", (32, 10), hiding_its_sigmoid, None, "radius"),
        ("sigmoid_mlp", (32, 10), on_numpy, None, "nonempty_lac"),
        ("sigmoid_mlp", (31, 10), None, None, "nonempty_lac"),
        ("sigmoid_mlp", (32, 9), None, None, "nonempty_lac"),
        ("mlp", (32, 10), None, sf.Ball(), "nonempty_lac"),
        ("mlp", (32, 10), hiding_its_sigmoid, None, "nonempty_lac"),
        ("linear", (4, 3), None, sf.Ball(max_changes=2), "radius"),
    ],
)
def test_the_default_picks_by_the_head_and_the_ball(kind, shape, wrap, ball, picked, tmp_path):
    module, rows = make_module(kind, *shape), make_rows(40, shape[0])
    head, labels = wrap(module) if wrap else module, logits_of(module, rows).argmax(1)
    predictor = sf.ConformalPredictor(head, ball=ball)
    assert "label_rule=Auto()" in repr(predictor)
    predictor.calibrate(rows, labels=labels).save(tmp_path / "saved")
    loaded = sf.ConformalPredictor.load(tmp_path / "saved", head, label_rule=sf.rules.Auto())
    for own in predictor, loaded:
        assert own.evaluate(rows, labels=labels).labels.rule == picked
        assert ("label_rule=Radius(" if picked == "radius" else "NonEmptyLAC()") in repr(own)


def test_a_job_an_update_and_a_merge_give_the_default_of_one_calibration(tmp_path):
    def calibrated(rows):
        return sf.ConformalPredictor(HEAD).calibrate(ROWS[rows], labels=LABELS[rows])

    np.save(tmp_path / "rows.npy", ROWS)
    np.save(tmp_path / "labels.npy", LABELS)
    paths = {"labels": tmp_path / "labels.npy", "out": tmp_path / "saved"}
    sf.jobs.calibrate(tmp_path / "rows.npy", **paths, head=HEAD, workers=1)
    expected = calibrated(slice(None)).p_values(ROWS)
    for predictor in (
        sf.ConformalPredictor.load(tmp_path / "saved"),
        calibrated(slice(99)).update(ROWS[99:], labels=LABELS[99:]),
        calibrated(slice(99)).merge(calibrated(slice(99, None))),
    ):
        assert (predictor.p_values(ROWS) == expected).all()


@pytest.mark.parametrize("backend", ["native", "reference"])
@pytest.mark.parametrize("by_class", [False, True])
def test_sets_hold_the_heads_choice_however_they_are_built(backend, by_class):
    predictor = sf.ConformalPredictor(HEAD, class_conditional=by_class, backend=backend)
    predictor.calibrate(ROWS[:400], labels=LABELS[:400])
    rows = ROWS[400:]
    for alpha in 0.2, 0.45, 0.9:
        sets = predictor.predict(rows, alpha=alpha).labels
        assert sets[np.arange(200), logits_of(HEAD, rows).argmax(1)].all()
        assert (sets == (predictor.p_values(rows) > alpha)).all()
        assert (sets == predictor.as_module(alpha)(torch.tensor(rows)).numpy()).all()
        assert (sets[0] == predictor.predict(rows[:1], alpha=alpha).labels).all()


def test_other_labels_score_as_under_lac_and_coverage_is_not_wasted():
    rows = make_rows(8000, seed=1)
    logits = logits_of(HEAD, rows)
    labels = noisy_labels(logits)
    predictor = sf.ConformalPredictor(HEAD, 0.35).calibrate(rows[:4000], labels=labels[:4000])
    scores = np.where(logits == logits.max(1, keepdims=True), 0, 1 - softmax(logits, axis=1))
    threshold = np.sort(scores[np.arange(4000), labels[:4000]])[2600]
    assert predictor.thresholds()["labels"][0] == pytest.approx(threshold)
    figures = predictor.evaluate(rows[4000:], labels=labels[4000:]).labels
    assert figures.coverage == pytest.approx(0.65, abs=0.03)
    assert figures.empty_rate == 0


def test_online_calibration_counts_no_miss_for_the_heads_choice():
    predictor = sf.ConformalPredictor(HEAD, 0.6).calibrate(ROWS, labels=LABELS)
    online = sf.OnlinePredictor(predictor)
    assert (online.predict(ROWS).labels.argmax(1) == logits_of(HEAD, ROWS).argmax(1)).all()


def test_a_tree_is_asked_once_for_each_row(monkeypatch):
    tree = DecisionTreeClassifier(max_depth=3, random_state=0).fit(ROWS, LABELS)
    predictor = sf.ConformalPredictor(tree).calibrate(ROWS, labels=LABELS)
    sizes, predict_proba = [], DecisionTreeClassifier.predict_proba

    def counted(own, rows):
        sizes.append(len(rows))
        return predict_proba(own, rows)

    monkeypatch.setattr(DecisionTreeClassifier, "predict_proba", counted)
    predictor.predict(ROWS)
    assert len(ROWS) <= sum(sizes) <= 2 * len(ROWS)


def test_a_score_of_your_own_may_build_on_the_default():
    class Halved(sf.rules.Auto):
        def scores(self, batch):
            return super().scores(batch) / 2

    own, default = (
        sf.ConformalPredictor(HEAD, label_rule=rule).calibrate(ROWS, labels=LABELS).thresholds()
        for rule in (Halved(), "auto")
    )
    assert own["labels"] == pytest.approx(default["labels"] / 2)


@pytest.mark.parametrize(("weight", "picked"), [(9, "Radius("), (0.5, "NonEmptyLAC(")])
def test_a_linear_head_gets_the_radius_only_if_one_concept_makes_a_label_likely(weight, picked):
    head = sf.Head([weight * np.tile(np.eye(16), 2)], [None], link="sigmoid")
    rows = make_rows(40, 32)
    assert picked in repr(sf.ConformalPredictor(head).calibrate(rows, labels=head(rows).argmax(1)))
