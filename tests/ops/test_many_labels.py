"""The CPU kernels' short cuts for large heads, against the same weights given with each row.

Those take no short cut: every sum is dense, and every move has the whole gradient.
"""

import numpy as np
import pytest

import senn_fast as sf
from senn_fast._kernels import native
from senn_fast._kernels.problem import Pairs, Problem
from tests.support import BALLS, assert_valid_witness, make_module, make_rows

N_ROWS, N_CONCEPTS, N_LABELS = 70, 45, 203


@pytest.fixture(autouse=True, params=native.INSTRUCTION_SETS)
def instruction_set(request):
    with native.forced(request.param):
        yield


def both_models(density, sigmoid=False, probability=False, limit=np.inf):
    rng = np.random.default_rng(0)
    weight = make_rows(N_LABELS, N_CONCEPTS, seed=1, scale=0.5) + np.float32(0.2)
    weight *= rng.random(weight.shape) < density
    bias = rng.standard_normal(N_LABELS, np.float32) / 20
    rest = sigmoid, probability, *np.full((2, N_CONCEPTS), [[-limit], [limit]], np.float32)
    by_row = [(np.broadcast_to(x, (N_ROWS, *x.shape)),) for x in (weight, bias)]
    shared = native.prepare(Problem((weight,), (bias,), *rest))
    return shared, native.prepare_per_row(Problem(*by_row, *rest))


@pytest.mark.parametrize("sigmoid", [False, True])
@pytest.mark.parametrize("density", [0, 0.05, 1])
def test_skipping_zero_weights_changes_no_bit_of_the_logits(density, sigmoid):
    rows = make_rows(N_ROWS, N_CONCEPTS)
    ours, expected = (native.logits(model, rows) for model in both_models(density, sigmoid))
    np.testing.assert_array_equal(ours, expected)


@pytest.mark.parametrize("density", [0.05, 1])
@pytest.mark.parametrize(
    ("sigmoid", "probability", "limit"),
    [(0, 0, np.inf), (0, 0, 3), (1, 0, np.inf), (1, 1, 13), (0, 1, 13)],
)
def test_bounds_on_the_gradient_change_no_radius(density, sigmoid, probability, limit):
    rows, cost = make_rows(N_ROWS, N_CONCEPTS), np.linspace(0.5, 2, N_CONCEPTS, dtype="f")[None]
    cost[0, 3] = np.inf
    models = both_models(density, bool(sigmoid), bool(probability), limit)
    places = np.arange(0, N_ROWS, 2).repeat(3)
    labels = native.logits(models[0], rows).argsort()[places, np.resize([-2, -5, -30], len(places))]
    pairs = Pairs(rows, cost, places, labels)
    ours, expected = (native.greedy(model, pairs, 0, np.inf, None) for model in models)
    assert np.isfinite(expected).mean() > 0.5
    np.testing.assert_array_equal(ours, expected)


@pytest.mark.parametrize("ball", ["plain", "all"])
def test_sets_are_the_scores_within_the_threshold_and_have_witnesses(ball):
    module, rows = make_module("linear", n_labels=130), make_rows(12)
    labels = module[0].weight.numpy().dot(rows.T).argsort(0)[-3]
    predictor = sf.ConformalPredictor(module, 0.5, ball=BALLS[ball], label_rule="radius").calibrate(
        rows, labels=labels
    )
    sets, radius = predictor.predict(rows[:3]), predictor.thresholds()["labels"][0]
    np.testing.assert_array_equal(sets.labels, predictor.p_values(rows[:3]) > 0.5)
    for row, label in np.argwhere(sets.labels):
        witness = np.asarray(sets.witness(row, label))
        assert_valid_witness(module, BALLS[ball], rows[row], label, witness, radius)
