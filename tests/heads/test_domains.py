"""Black boxes whose columns have limits, offsets or scales of their own."""

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    PowerTransformer,
    StandardScaler,
)
from sklearn.svm import SVC

import senn_fast as sf
from tests.support import make_rows, noisy_labels

NORMAL = make_rows(400, 4, scale=1).astype(np.float64)
Y = noisy_labels(3 * NORMAL[:, 1:])
X = np.column_stack([1 + np.arange(400) % 3, np.exp(NORMAL[:, 1:])])
TRAIN, HELD, NEW = slice(200), slice(200, 340), slice(340, None)
STEPS = {
    "one_hot": [make_column_transformer((OneHotEncoder(), [0]), remainder="passthrough")],
    "log1p": [FunctionTransformer(np.log1p)],
    "box_cox": [PowerTransformer("box-cox")],
    "scaled_log1p": [MinMaxScaler(), FunctionTransformer(np.log1p)],
}


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("ball", [None, sf.Ball(max_changes=1)], ids=["free", "one_change"])
def test_a_search_stays_where_the_pipeline_answers(name, ball, tmp_path):
    model = make_pipeline(*STEPS[name], LogisticRegression()).fit(X[TRAIN], Y[TRAIN])
    predictor = sf.ConformalPredictor(model, ball=ball, label_rule="radius").calibrate(
        X[HELD], labels=Y[HELD]
    )
    predictor.save(tmp_path / "saved")
    sets = sf.ConformalPredictor.load(tmp_path / "saved", model).predict(X[NEW])
    assert (sets.labels == predictor.predict(X[NEW]).labels).all()
    assert 1 < sets.labels.sum(1).mean() < 2.5
    for row, label in np.argwhere(sets.labels)[:12]:
        assert model.predict(sets.witness(row, label)[None]) == label


def test_categories_alone_take_a_rule_without_a_search():
    rows = (NORMAL > 0) + 1.0
    model = make_pipeline(OneHotEncoder(), LogisticRegression()).fit(rows, Y)
    predictor = sf.ConformalPredictor(model, label_rule="lac").calibrate(rows, labels=Y)
    assert predictor.predict(rows).labels[range(400), Y].mean() >= 0.9
    with pytest.raises(ValueError, match="unknown categories"):
        predictor.predict(rows + 5)
    with pytest.raises(ValueError, match="label_rule='lac'"):
        sf.label_radius(model, rows)


@pytest.mark.parametrize(
    ("scale", "offset"),
    [(1, [2020, 0, 0, 0]), (1, [2020, 1013, 170, 500]), ([1e4, 1, 1, 1], [5e4, 0, 0, 0])],
)
def test_the_units_of_a_column_leave_the_radii_of_a_scaled_pipeline_alone(scale, offset):
    def radii(rows, ball=None):
        model = make_pipeline(StandardScaler(), SVC()).fit(rows[TRAIN], Y[TRAIN])
        return sf.label_radius(model, rows[NEW], ball=ball)

    plain = radii(NORMAL, sf.Ball(cost=np.ones(4) * scale))
    moved = radii(NORMAL * scale + offset)
    is_found = (plain > 0) & (plain < np.inf)
    assert np.mean(moved[is_found] < 1.3 * plain[is_found]) > 0.8
