"""Real scikit-learn classifiers as heads."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, SGDClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, PolynomialFeatures, StandardScaler
from sklearn.svm import SVC, LinearSVC

import senn_fast as sf
from tests.support import lp_radius, make_rows, noisy_labels

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = make_rows(700, 4)
Y = noisy_labels(3 * X[:, :3])
TRAIN, HELD, NEW = slice(400), slice(400, 680), slice(680, None)
FUSED = {
    "logistic": LogisticRegression(),
    "linear_svc": LinearSVC(),
    "lda": LinearDiscriminantAnalysis(),
    "scaled": make_pipeline(StandardScaler(), "passthrough", MinMaxScaler(), LogisticRegression()),
    "mlp": make_pipeline(StandardScaler(), MLPClassifier((8,), max_iter=60, random_state=0)),
    "searched": GridSearchCV(LogisticRegression(), {"C": [0.1, 1]}, cv=2),
}
OTHERS = {
    "deep_mlp": MLPClassifier((8, 8), learning_rate_init=0.02, max_iter=30, random_state=0),
    "tanh_mlp": MLPClassifier((8,), "tanh", learning_rate_init=0.02, max_iter=30, random_state=0),
    "boosting": HistGradientBoostingClassifier(max_iter=8, max_depth=3),
    "forest": RandomForestClassifier(15, min_samples_leaf=5, random_state=0),
    "polynomial": make_pipeline(PolynomialFeatures(), LogisticRegression()),
    "clipped": make_pipeline(MinMaxScaler(clip=True), LogisticRegression()),
    "one_against_rest": SGDClassifier("log_loss", alpha=0.1, random_state=0),
    "one_against_one": SVC(kernel="linear"),
}


@pytest.mark.parametrize("name", FUSED | OTHERS)
def test_every_label_of_a_set_has_a_witness_that_the_classifier_prefers(name):
    model = (FUSED | OTHERS)[name].fit(X[TRAIN], Y[TRAIN])
    predictor = sf.ConformalPredictor(model, label_rule="radius").calibrate(X[HELD], labels=Y[HELD])
    sets = predictor.predict(X[NEW])
    assert sets.backend == ("native" if name in (*FUSED, "deep_mlp") else "reference")
    assert 1 < sets.labels.sum(1).mean() < 2.7
    for row, label in np.argwhere(sets.labels):
        witness = sets.witness(row, label)
        assert model.predict(witness[None]) == label
        assert np.abs(witness - X[NEW][row]).sum() <= sets.radius * 1.001 + 1e-3


@pytest.mark.parametrize("name", ["logistic", "mlp", "boosting", "one_against_rest"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_lac_is_one_minus_predict_proba(name, n_classes):
    labels = Y % n_classes
    model = (FUSED | OTHERS)[name].fit(X[TRAIN], labels[TRAIN])
    scores = 1 - model.predict_proba(X)
    threshold = sf.conformal_quantile(scores[range(700), labels][HELD], 0.2)
    predictor = sf.ConformalPredictor(model, 0.2, label_rule="lac")
    predictor.calibrate(X[HELD], labels=labels[HELD], logits=model.predict_proba(X[HELD]))
    assert (predictor.predict(X[NEW]).labels == (scores[NEW] <= threshold)).all()


def test_a_scaler_is_folded_so_that_radii_are_in_the_users_units():
    rows = X * [1, 10, 100, 0.1] + 5
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(rows, Y)
    weight = model[1].coef_ / model[0].scale_
    bias = model[1].intercept_ - weight @ model[0].mean_
    expected = [[lp_radius(weight, bias, row, label) for label in range(3)] for row in rows[:9]]
    np.testing.assert_allclose(sf.label_radius(model, rows[:9]), expected, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("classes", [["cat", "dog", "eel"], [1, 2, 3], [-1.0, 0.0, 7.0]], ids=str)
@pytest.mark.parametrize("name", ["logistic", "boosting"])
def test_classes_name_the_labels_and_are_never_read_as_indices(name, classes, tmp_path):
    def calibrated(labels):
        model = (FUSED | OTHERS)[name].fit(X[TRAIN], labels[TRAIN])
        return sf.ConformalPredictor(model, label_rule="radius").calibrate(
            X[HELD], labels=labels[HELD]
        )

    expected, labels = calibrated(Y).p_values(X[NEW], Y[NEW]), np.array(classes)[Y]
    predictor = calibrated(labels)
    predictor.save(tmp_path / "file")
    loaded = sf.ConformalPredictor.load(
        tmp_path / "file", None if name in FUSED else predictor.head
    )
    again = sf.ConformalPredictor(loaded.head, label_rule="radius").calibrate(
        X[HELD], labels=labels[HELD]
    )
    for own in predictor, loaded, again:
        assert (own.p_values(X[NEW], labels[NEW]) == expected).all()
        assert own.predict(pd.DataFrame(X[NEW])).labels.columns.tolist() == list(map(str, classes))
    radii = sf.label_radius(predictor.head, X[NEW])
    assert (sf.label_radius(predictor.head, X[NEW], labels[NEW]) == radii[range(20), Y[NEW]]).all()
    with pytest.raises(ValueError, match="has 9 in row 0, which is not among the head's classes_"):
        predictor.evaluate(X[:1], labels=[9])


def test_a_bound_method_keeps_the_classes_and_a_later_fit_changes_nothing():
    model = RandomForestClassifier(5, random_state=0).fit(X[TRAIN], Y[TRAIN] + 1)
    predictor = sf.ConformalPredictor(model.predict_proba, label_rule="lac")
    before = predictor.calibrate(X[HELD], labels=Y[HELD] + 1).p_values(X[NEW])
    model.fit(X[HELD], Y[HELD])
    assert (predictor.p_values(X[NEW]) == before).all()


@pytest.mark.parametrize(
    "first", [StandardScaler(), make_column_transformer(("passthrough", ["b", "a", "c"]))]
)
def test_the_columns_that_fitted_it_are_checked_and_name_the_concepts(first):
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = make_pipeline(first, LogisticRegression()).fit(frame[TRAIN], Y[TRAIN])
    predictor = sf.ConformalPredictor(model, label_rule="radius").calibrate(X[HELD], labels=Y[HELD])
    assert "concept " not in " ".join(map(predictor.predict(frame[NEW]).explain, range(20)))
    reversed_columns = frame[NEW].iloc[:, ::-1]
    assert predictor.predict(reversed_columns).labels.equals(predictor.predict(frame[NEW]).labels)
    with pytest.raises(ValueError, match="'d' in place of 'a'"):
        sf.label_radius(model, reversed_columns)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (LogisticRegression, "fit it first"),
        (lambda: LinearRegression().fit(X, Y), "predict_proba or decision_function"),
        (lambda: LogisticRegression().fit(X[:, :3], Y), "takes 3 concepts"),
        (lambda: LogisticRegression().fit(X, Y).predict, "look like labels"),
        (lambda: RandomForestClassifier(2).fit(X, np.c_[Y, Y]), "one of two or more classes"),
        (lambda: MLPClassifier(3, max_iter=1).fit(X, X > 0), "one of two or more classes"),
        (lambda: SVC(decision_function_shape="ovo").fit(X, Y), "one score for each"),
    ],
)
def test_what_is_no_classifier_of_these_rows_is_refused(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sf.label_radius(make(), X[:3])


def test_label_names_in_another_order_than_the_classes_are_refused():
    labels = np.array(["cat", "dog", "eel"])[Y]
    predictor = sf.ConformalPredictor(
        LogisticRegression().fit(X, labels), label_names=["dog", "cat", "eel"], label_rule="radius"
    )
    with pytest.raises(ValueError, match="'dog' in place of 'cat'"):
        predictor.calibrate(X, labels=labels)
