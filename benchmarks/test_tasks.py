"""Regression, multi-label and ordinal heads, against MAPIE and against plain LAC."""

import time

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multioutput import MultiOutputClassifier

import senn_fast as sf
from benchmarks.timing import side_by_side

N_ROWS, N_CONCEPTS = 200_000, 100
HELD, NEW = slice(N_ROWS // 2), slice(N_ROWS // 2, None)


def task(n_outputs):
    """Return float32 rows, their noisy values, and 5,000 more of each to fit a head on."""
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((N_ROWS + 5000, N_CONCEPTS), np.float32)
    values = rows @ rng.standard_normal((N_CONCEPTS, n_outputs)) / 5
    values += rng.logistic(size=values.shape)
    return rows[:N_ROWS], values[:N_ROWS], (rows[N_ROWS:], values[N_ROWS:])


def regression():
    rows, values, (x, y) = task(1)
    return Ridge().fit(x, y[:, 0]), rows, values[:, 0]


def multilabel():
    rows, values, (x, y) = task(14)
    labels = values > 1
    labels[~labels.any(1), 0] = True  # MAPIE needs a true label in each row
    return MultiOutputClassifier(LogisticRegression()).fit(x, y > 1), rows, labels


def test_regression_against_mapie(benchmark, report):
    from mapie.regression import SplitConformalRegressor

    model, rows, values = regression()

    def ours():
        predictor = sf.ConformalPredictor(model, task="regression")
        return (
            predictor.calibrate(rows[HELD], labels=values[HELD]).predict(rows[NEW]).label_intervals
        )

    def theirs():
        peer = SplitConformalRegressor(model, confidence_level=0.9, prefit=True)
        return peer.conformalize(rows[HELD], values[HELD]).predict_interval(rows[NEW])[1][..., 0]

    report("width over MAPIE's", np.diff(ours()).mean() / np.diff(theirs()).mean(), at_most=1.02)
    seconds, peer = side_by_side(benchmark, ours, theirs)
    report("times MAPIE", peer / seconds, at_least=5)


@pytest.mark.filterwarnings("ignore")
def test_multilabel_against_mapie(benchmark, report):
    from mapie.risk_control import MultiLabelClassificationController

    model, rows, labels = multilabel()

    def ours():
        predictor = sf.ConformalPredictor(model, task="multilabel")
        return predictor.calibrate(rows[HELD], labels=labels[HELD]).predict(rows[NEW]).labels

    def theirs():
        peer = MultiLabelClassificationController(
            model.predict_proba, "recall", "crc", target_level=0.9
        )
        return peer.calibrate(rows[HELD], labels[HELD].astype(int)).predict(rows[NEW])

    start = time.perf_counter()
    size, peer = theirs().sum(), time.perf_counter() - start  # once, since it takes so long
    report("size over MAPIE's", benchmark(ours).sum() / size, at_most=1.02)
    report("times MAPIE", peer / benchmark.stats["median"], at_least=5)


@pytest.mark.parametrize("kind", ["regression", "multilabel"])
def test_predict_against_a_forward_pass(benchmark, report, kind):
    model, rows, labels = regression() if kind == "regression" else multilabel()
    predictor = sf.ConformalPredictor(model, task=kind)
    predictor.calibrate(rows[HELD], labels=labels[HELD])
    weights = np.vstack([x.coef_ for x in getattr(model, "estimators_", [model])]).astype("f4")
    seconds, forward = side_by_side(
        benchmark, lambda: predictor.predict(rows), lambda: rows @ weights.T
    )
    report("forward passes", seconds / forward, at_most=2)


@pytest.mark.parametrize("alpha", [0.1, 0.02])
@pytest.mark.parametrize("is_cumulative", [False, True])
def test_ordinal_sizes(report, alpha, is_cumulative):
    """The cumulative head is the model that drew the grades, and LAC gets its probabilities."""
    rows, values, (x, y) = task(1)
    cuts = np.array([-3.0, -1.0, 1.0, 3.0])
    grades = cuts.searchsorted(values[:, 0])
    if is_cumulative:
        slopes = Ridge().fit(x, y[:, 0]).coef_
        head = sf.Head([np.tile(slopes, (4, 1))], [-cuts])
        probabilities = -np.diff(expit(head(rows)), prepend=1, append=0)
    else:
        head = LogisticRegression().fit(x[:500], cuts.searchsorted(y[:500, 0]))
        probabilities = head.predict_proba(rows)
    ordinal = sf.ConformalPredictor(head, alpha, task="ordinal")
    sets = ordinal.calibrate(rows[HELD], labels=grades[HELD]).predict(rows[NEW]).labels
    scores = 1 - probabilities
    threshold = sf.conformal_quantile(scores[np.arange(N_ROWS), grades][HELD], alpha)
    report("size over LAC's", sets.sum() / (scores[NEW] <= threshold).sum(), at_most=1.03)
