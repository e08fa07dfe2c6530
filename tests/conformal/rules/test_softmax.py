"""The softmax rules' kernel, which sorts nothing, against their definition."""

import numpy as np
import pytest
from scipy.special import softmax

import senn_fast as sf
from senn_fast._kernels import native
from senn_fast._kernels.table import REFERENCE, Backend
from senn_fast.conformal.rules.softmax import SoftmaxScore
from tests.support import make_rows

NATIVE = Backend("native")
SCORES = {
    "lac": SoftmaxScore(False),
    "aps": SoftmaxScore(True),
    "raps": SoftmaxScore(True, penalty=0.1, free_ranks=2),
    "saps": SoftmaxScore(True, rank_weight=0.3),
}


@pytest.mark.parametrize("instruction_set", native.INSTRUCTION_SETS)
@pytest.mark.parametrize("n_labels", [2, 16, 17, 300])
@pytest.mark.parametrize("rule", SCORES)
def test_scores_match_and_sets_are_exactly_the_scores_within_a_threshold(
    rule, n_labels, instruction_set
):
    rng, score, rows = np.random.default_rng(0), SCORES[rule], np.arange(120)
    logits = (rng.standard_normal((120, n_labels)) * np.geomspace(0.01, 60, 120)[:, None]).astype(
        "f"
    )
    logits[::3] = logits[::3].round()  # ties
    uniform, labels = rng.random(120), rng.integers(n_labels, size=120)
    uniform[::5], uniform[1::5] = 0, 1
    with native.forced(instruction_set):
        scores = score.scores(NATIVE, logits, uniform, None)
        own = score.scores(NATIVE, logits, uniform, labels)
        assert (own == scores[rows, labels]).all()
        near = [1 - (1 - own) * (1 + shift) for shift in (-1e-3, -1e-4, 1e-4, 1e-3)]
        far = rng.random(120), own + np.inf, own - np.inf
        for thresholds in own, np.nextafter(own, -1), *near, *far:
            sets = score.sets(NATIVE, logits, uniform, thresholds[:, None])
            assert (sets == (scores <= thresholds[:, None])).all()
    expected = score.scores(REFERENCE, logits, uniform, None)
    np.testing.assert_allclose(scores, expected, atol=1e-6)


@pytest.mark.parametrize("rule", ["lac", "aps"])
def test_scores_near_their_limits_keep_their_digits(rule):
    """In plain float32 these would tie, and a confident model's sets would be too large."""
    logits = np.array([[0, -20, -22, -25, -28]], np.float32)
    scores, expected = (
        SCORES[rule].scores(backend, logits, np.array([0.5]), None)
        for backend in (NATIVE, REFERENCE)
    )
    np.testing.assert_allclose(1 - scores, 1 - expected, rtol=1e-2)
    np.testing.assert_allclose(scores, expected, rtol=1e-5)


@pytest.mark.parametrize("weight", [np.eye(3), np.eye(3)[::-1], np.diag([1, 1, 2]), np.tri(3)])
def test_only_the_identity_hands_its_rows_on_as_logits(weight):
    rows, labels = make_rows(100, 3), np.arange(100) % 3
    scores = 1 - softmax(rows @ weight.T, axis=1)
    predictor = sf.ConformalPredictor(sf.Head([weight], [None]), 0.5, label_rule="lac")
    sets = predictor.calibrate(rows[:50], labels=labels[:50]).predict(rows[50:]).labels
    assert (
        sets == (scores[50:] <= sf.conformal_quantile(scores[range(50), labels[:50]], 0.5))
    ).all()
