"""Our first label is the one that a classifier's own ``predict`` gives."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier, StackingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import senn_fast as sf
from senn_fast._heads import sklearn
from tests.support import make_rows, noisy_labels

pytestmark = pytest.mark.filterwarnings("ignore:.*probability.*deprecated:FutureWarning")

X = make_rows(900, 4)
THREE = noisy_labels(X[:, :3])
TWO = np.where(THREE == 0, "sick", "well")
TRAIN, HELD, NEW = slice(150), slice(150, 300), slice(300, None)


class Cautious(LogisticRegression):
    def predict(self, rows):
        return self.classes_[(self.predict_proba(rows) * [4, 1]).argmax(1)]


def thresholded(estimator=None, threshold=0.8, **options):
    estimator = LogisticRegression() if estimator is None else estimator
    return FixedThresholdClassifier(estimator, threshold=threshold, **options)


FUSED = {
    "fixed": thresholded(),
    "first_is_positive": thresholded(pos_label="sick"),
    "by_decision": thresholded(
        threshold=0.7, response_method="decision_function", pos_label="sick"
    ),
    "tuned": TunedThresholdClassifierCV(LogisticRegression(), cv=2),
    "in_pipeline": make_pipeline(StandardScaler(), thresholded()),
    "around_pipeline": thresholded(make_pipeline(StandardScaler(), LogisticRegression())),
    "in_search": GridSearchCV(thresholded(), {"threshold": [0.8, 0.9]}, cv=2),
    "nested": thresholded(thresholded(), 0.3),
}
ASKED = {
    "forest_with_ties": thresholded(RandomForestClassifier(5, random_state=0)),
    "platt": SVC(probability=True, random_state=0),
    "subclass": Cautious(),
    "frozen_subclass": FrozenEstimator(Cautious().fit(X[TRAIN], TWO[TRAIN])),
    "stacked": StackingClassifier([("only", LogisticRegression())], thresholded(), cv=2),
    "votes": SVC(kernel="linear"),
}


def fitted(name):
    labels = THREE if name == "votes" else TWO
    return (FUSED | ASKED)[name].fit(X[TRAIN], labels[TRAIN]), labels


@pytest.mark.parametrize("name", FUSED | ASKED)
def test_the_first_label_and_every_witness_follow_predict(name, tmp_path):
    model, labels = fitted(name)
    scores = getattr(model, "predict_proba", None) or model.decision_function
    own = model.predict(X[NEW])
    assert (model.classes_[scores(X[NEW]).argmax(1)] != own).any()

    predictor = sf.ConformalPredictor(model, label_rule="radius").calibrate(
        X[HELD], labels=labels[HELD]
    )
    assert ("head=fused" in repr(predictor)) == (name in FUSED)
    predictor.save(tmp_path / "saved")
    loaded = sf.ConformalPredictor.load(tmp_path / "saved", model)
    sets = loaded.predict(X[NEW][:40])
    assert (sets.labels == predictor.predict(X[NEW][:40]).labels).all()
    for row, label in np.argwhere(sets.labels)[:8]:
        assert model.predict(sets.witness(row, label)[None]) == model.classes_[label]

    gate = sf.SelectivePredictor(model, 0.6).calibrate(X[HELD], labels=labels[HELD])
    chosen = np.asarray(gate.predict(X[NEW]).label)
    assert ((model.classes_[chosen] if chosen.dtype.kind == "i" else chosen) == own).all()


@pytest.mark.parametrize("name", ["fixed", "platt"])
def test_logits_are_checked_against_the_classifiers_own_scores(name):
    model, labels = fitted(name)
    predictor = sf.ConformalPredictor(model, label_rule="lac")
    predictor.calibrate(X, labels=labels, logits=model.predict_proba(X))
    with pytest.raises(ValueError, match="does not reproduce logits"):
        predictor.calibrate(X, labels=labels, logits=model.predict_proba(X[::-1]))


def test_a_calibration_that_was_saved_on_the_scores_alone_stays_on_them(monkeypatch, tmp_path):
    model, labels = fitted("subclass")
    with monkeypatch.context() as patch:
        patch.setattr(sklearn, "as_predicted", sklearn.as_black_box)
        earlier = sf.ConformalPredictor(model, label_rule="lac").calibrate(X, labels=labels)
    earlier.save(tmp_path / "saved")
    loaded = sf.ConformalPredictor.load(tmp_path / "saved", model)
    assert (loaded.p_values(X) == earlier.p_values(X)).all()


def test_a_threshold_on_a_fitted_classifier_keeps_its_column_names():
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = thresholded(LogisticRegression().fit(frame, TWO))
    assert not sf.label_radius(model, frame, model.predict(frame)).any()
    with pytest.raises(ValueError, match="'e'"):
        sf.label_radius(model, frame.rename(columns={"a": "e"}))


def test_scores_for_pairs_of_classes_are_not_fused_as_classes():
    model = SVC(kernel="linear", decision_function_shape="ovo").fit(X[TRAIN], THREE[TRAIN])
    with pytest.raises(ValueError, match="decision_function_shape='ovr'"):
        sf.label_radius(model, X[:3])


def test_a_prediction_that_is_no_class_is_refused():
    class Abstains(LogisticRegression):
        def predict(self, rows):
            return np.where(rows[:, 0] > 0, super().predict(rows), -1)

    with pytest.raises(ValueError, match="gives -1, which is not among its classes_"):
        sf.label_radius(Abstains().fit(X, THREE), X[:20])
