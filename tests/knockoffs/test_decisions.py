import math
from fractions import Fraction

import numpy as np
import pytest
import torch

import senn_fast as sf
from senn_fast.knockoffs import _decisions
from senn_fast.knockoffs._evidence import Evidence
from tests.regressions import make_columns, make_numbers


@pytest.mark.parametrize(
    ("statistics", "fdr", "n_copies", "expected"),
    [
        ([3, -1], 0.1, 1, math.inf),
        ([1] * 10 + [-1] * 5, 0.1, 1, math.inf),
        ([1] * 10 + [0] * 5, 0.1, 1, 1),
        ([1] * 9 + [0] * 5, 0.1, 1, math.inf),
        ([1] * 10, 1 - 0.9, 1, 1),
        ([1] * 100 + [-1] * 28, 0.29, 1, 1),  # 0.29 * 100 is below 29 in floating point
        ([5, 4, 0.5, -1], 0.1, 5, 4),
        ([0, 0], 0.5, 1, math.inf),
        ([], 0.1, 1, math.inf),
    ],
)
def test_known_thresholds(statistics, fdr, n_copies, expected):
    assert sf.knockoff_threshold(statistics, fdr, n_copies) == expected
    assert sf.knockoff_threshold(torch.tensor(statistics), fdr, n_copies) == expected


@pytest.mark.parametrize("seed", range(30))
def test_the_threshold_is_its_definition(seed):
    rng = np.random.default_rng(seed)
    w, percent, m = rng.integers(-4, 12, 40), int(rng.integers(3, 40)), int(rng.integers(1, 4))
    passing = [
        t
        for t in set(np.abs(w)) - {0}
        if 100 * (1 + (w <= -t).sum()) <= percent * m * max(1, (w >= t).sum()) and (w >= t).any()
    ]
    assert sf.knockoff_threshold(w, percent / 100, m) == min(passing, default=math.inf)


def evidence_of(importances, groups=None):
    """Wrap ``(draws, 1 + copies, columns)`` importances of one output."""
    groups = range(np.shape(importances)[-1]) if groups is None else groups
    return Evidence(np.array(importances, float)[:, :, None], np.array(groups))


def test_w_is_the_gap_between_the_two_largest_importances():
    importances = [[[5, 1, 2, 0], [3, 4, 2, 0], [1, 2, 0, 0]]]
    assert evidence_of(importances).w_statistics().tolist() == [[2, -2, 0, 0]]
    assert evidence_of(importances, [0, 0, 1, 1]).w_statistics().tolist() == [[-1, 0]]


def test_each_output_is_decided_by_its_own_importances():
    evidence = Evidence(np.array([[[[3.0, 2], [0, 0]], [[0, 0], [1, 4]]]]), np.arange(2))
    first, second = (_decisions.decide(evidence, Fraction(1, 2), output) for output in (0, 1))
    np.testing.assert_equal(first, ([3, 2], 2))
    np.testing.assert_equal(second, ([-1, -4], math.inf))


def simulated_fdr(n_copies, n_draws):
    """Nulls are exchangeable and signals are strong, which makes the bound nearly tight."""
    rng, proportions, power = np.random.default_rng(0), [], []
    for _ in range(1500):
        importances = rng.random((n_draws, 1 + n_copies, 200))
        importances[:, 0, :20] += 10
        statistics, threshold = _decisions.decide(evidence_of(importances), Fraction(1, 5))
        selected = statistics >= threshold
        proportions.append(selected[20:].sum() / max(1, selected.sum()))
        power.append(selected[:20].mean())
    assert np.mean(power) == 1
    return np.mean(proportions), np.std(proportions) / len(proportions) ** 0.5


@pytest.mark.parametrize("n_copies", [1, 3])
def test_the_fdr_is_controlled_and_nearly_reached(n_copies):
    fdr, error = simulated_fdr(n_copies, 1)
    assert 0.17 < fdr <= 0.2 + 2 * error


def test_e_values_control_the_fdr():
    assert simulated_fdr(2, 2)[0] <= 0.2


def test_e_values_by_hand():
    draws = np.array([[3.0, 2, 1, 0.5, -0.1], [3.0, 2, -0.3, 0.5, 0.4]])
    evidence = evidence_of(np.stack([draws.clip(0), (-draws).clip(0)], 1))
    e_values, threshold = _decisions.decide(evidence, Fraction(1, 2))
    assert (e_values.tolist(), threshold) == ([5, 5, 2.5, 5, 2.5], 2.5)


@pytest.mark.parametrize("n_draws", [1, 2])
def test_a_fits_evidence_gives_the_selection_at_another_fdr(n_draws):
    x = make_columns(200, 20)
    options = {"statistic": "lasso", "n_copies": 2, "n_draws": n_draws, "random_state": 0}
    strict, loose = (
        sf.KnockoffSelector(fdr, **options).fit(x, make_numbers(x)) for fdr in (0.01, 0.3)
    )
    assert strict._evidence_.importances.shape == (n_draws, 3, 1, 20)
    assert strict.get_support().sum() == 0 < loose.get_support().sum()
    decision = _decisions.decide(strict._evidence_, Fraction(3, 10))
    np.testing.assert_equal(decision, (loose.statistics_, loose.threshold_))


@pytest.mark.parametrize(
    ("n_groups", "n_draws", "expected"),
    [(5, 1, 5), (30, 1, 4), (100, 1, 1), (5, 2, 10), (100, 3, 2)],
)
def test_fewer_concepts_get_more_copies(n_groups, n_draws, expected):
    assert _decisions.auto_n_copies(n_groups, Fraction(1, 10), n_draws) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, np.nan], 0.1), "W has nan for column 1"),
        (([[1]], 0.1), "W must have shape"),
        (([1], 10), "for 10% pass fdr=0.1"),
        (([1], 0.1, 0), "n_copies must be at least 1"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        sf.knockoff_threshold(*arguments)
