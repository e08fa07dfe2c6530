"""Groups that overlap, against MAPIE. Only ``test_coverage`` is not timed.

A group is the rows in which a concept is among its highest fifth or, as ``"present"``, above 0.
"""

import warnings

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin

import senn_fast as sf
from benchmarks.models import N_CALIBRATION
from benchmarks.timing import side_by_side
from senn_fast._kernels.table import Backend
from senn_fast.conformal.calibrators.quantile_program import QuantileProgram, as_patterns

N_FOR_MAPIE, SCALE = 50, 1e4


def groups_of(model, n_groups, kind="highest fifth"):
    rows = model.activations.numpy()
    rows = rows[:, :: rows.shape[1] // n_groups][:, :n_groups]
    return rows > (0 if kind == "present" else np.quantile(rows, 0.8, axis=0))


class FirstColumns(ClassifierMixin, BaseEstimator):
    """Its rows are probabilities, and then groups."""

    def fit(self, rows, labels):
        self.classes_ = np.unique(labels)
        return self

    def predict_proba(self, rows):
        return rows[:, : len(self.classes_)]

    def predict(self, rows):
        return self.predict_proba(rows).argmax(1)


def test_against_mapie(benchmark, report, one_model):
    """Both sides have made their fit of the calibration rows. Ours keeps no row's threshold."""
    library = pytest.importorskip("mapie.conditional_conformal_prediction")
    groups, labels = groups_of(one_model, 20), one_model.labels.numpy()
    probabilities = softmax(one_model.head(one_model.activations).double().numpy(), axis=1)
    rows, held = np.column_stack([probabilities, groups]), slice(N_CALIBRATION)
    new = slice(N_CALIBRATION, N_CALIBRATION + 4000)
    with warnings.catch_warnings(action="ignore"):
        peer = library.ConditionalSplitConformalClassifier(
            lambda x: np.column_stack([np.ones(len(x)), x[:, -20:]]),
            FirstColumns().fit(rows, labels),
        ).conformalize(rows[held], labels[held])
    # MAPIE skips any step under 1e-5, which on scores below 1 puts some of its thresholds off.
    peer._conformalize_conditional(rows[held], SCALE * peer.scores_calib)
    program = QuantileProgram.of(as_patterns(groups[held]), 20, peer.scores_calib, 0.1)

    def ours():
        return program.thresholds(as_patterns(groups[new]), Backend("native"))

    def theirs():
        return [peer._predict_conditional_cutoff(0.9, row[None]) for row in rows[new][:N_FOR_MAPIE]]

    expected, found = np.array(theirs()), ours()
    report("largest difference", np.abs(found[:N_FOR_MAPIE] - expected).max() / SCALE, at_most=1e-6)
    our_time, their_time = side_by_side(benchmark, ours, theirs, rounds=5)
    report("microseconds a row", 1e6 * our_time / len(found))
    report("times MAPIE", their_time / N_FOR_MAPIE / (our_time / len(found)), at_least=1000)


@pytest.mark.parametrize("n_groups", [5, 20, 100])
def test_predict(benchmark, report, one_model, n_groups):
    """Each round has a new calibration, which knows no row's threshold."""
    rows, labels = one_model.activations.numpy(), one_model.labels.numpy()
    groups, held = groups_of(one_model, n_groups), slice(N_CALIBRATION)
    new = slice(N_CALIBRATION, N_CALIBRATION + 4000)
    cp = sf.ConformalPredictor(one_model.head, label_rule="nonempty_lac")
    predicting, calibrating = side_by_side(
        benchmark,
        lambda: cp.predict(rows[new], groups=groups[new]),
        lambda: cp.calibrate(rows[held], labels=labels[held], groups=groups[held]),
        rounds=5,
    )
    report("microseconds a row", 1e6 * predicting / len(rows[new]), at_most=300)
    report("milliseconds to calibrate", 1e3 * calibrating)


@pytest.mark.parametrize(
    ("n_groups", "kind"), [(20, "highest fifth"), (100, "highest fifth"), (100, "present")]
)
def test_coverage(report, model, n_groups, kind):
    """A small group's coverage varies from one calibration to the next, whatever the method."""
    rows, labels = model.activations.numpy(), model.labels.numpy()
    groups, rng = groups_of(model, n_groups, kind), np.random.default_rng(0)
    cp, coverages, sizes = sf.ConformalPredictor(model.head), [], []
    for _ in range(5):
        held, new = np.split(rng.permutation(len(rows)), [N_CALIBRATION])
        for own in None, groups[held]:
            with warnings.catch_warnings(action="ignore"):
                cp.calibrate(rows[held], labels=labels[held], groups=own)
                result = cp.evaluate(rows[new], labels=labels[new], groups=groups[new])
            coverages.append([part.labels.coverage for part in result.groups.values()])
            sizes.append(result.labels.mean_size)
    for first, name in enumerate(["one threshold", "groups"]):
        own = np.array(coverages[first::2])
        target = 0.02 if first and kind != "present" else None
        report(f"{name}: mean distance", np.abs(own - 0.9).mean(), at_most=target)
        report(f"{name}: worst group's mean", own.mean(axis=0).min())
        report(f"{name}: mean size", np.mean(sizes[first::2]))
