import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from scipy.stats import false_discovery_control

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


def test_w_is_the_largest_importance_less_the_mean_of_the_others():
    importances = [[[5, 1, 2, 0], [3, 4, 2, 0], [1, 2, 0, 0]]]
    assert evidence_of(importances).w_statistics().tolist() == [[3, -2.5, 0, 0]]
    assert evidence_of(importances, [0, 0, 1, 1]).w_statistics().tolist() == [[-2.5, 0]]


@pytest.mark.parametrize(
    ("ranked", "expected"),
    [
        ([9, 6, 4, 3, 2, 0], [8, 2.5, -2.5, -2.5, -8, -8]),
        ([9, 6, 0, 0, 0, 0], [9, 6, -6, -6, -9, -9]),
    ],
)
def test_by_halves_the_original_meets_only_its_own_half(ranked, expected):
    """Each column has the same six importances, and another of them as its original."""
    turns = np.array([np.roll(np.arange(6), -turn) for turn in range(6)]).T[None]
    evidence = evidence_of(np.take(ranked, turns))._replace(tie_breaks=turns)
    assert evidence.w_statistics(by_halves=True).tolist() == [expected]
    assert evidence.candidates(0).tolist() == [0, 1]


@pytest.mark.parametrize(("n_signals", "n_compared", "least_power"), [(3, 5, 0.6), (30, 2, 0.85)])
def test_choosing_halves_blindly_controls_the_fdr(n_signals, n_compared, least_power):
    """All copies of a signal are important, as if collinear, and most nulls' are tied at 0."""
    rng, rates, choices = np.random.default_rng(0), [], []
    for _ in range(400):
        importances = (rng.standard_normal((1, 6, 100)) - 1).clip(0)
        importances[..., :n_signals] = 2 * rng.standard_normal((6, n_signals)) + 8
        importances[:, 0, :n_signals] += 5
        evidence = evidence_of(importances)._replace(tie_breaks=rng.random((1, 6, 100)))
        statistics, threshold = _decisions.decide(evidence, Fraction(1, 10))
        selected = statistics >= threshold
        rates.append(
            [selected[n_signals:].sum() / max(1, selected.sum()), selected[:n_signals].mean()]
        )
        choices += _decisions.copies_compared(evidence, Fraction(1, 10)).tolist()
    (fdr, power), errors = np.mean(rates, 0), np.std(rates, 0) / len(rates) ** 0.5
    assert choices.count(n_compared) > 390
    assert 0.04 < fdr <= 0.1 + 2 * errors[0]
    assert power >= least_power


@pytest.mark.parametrize("seed", range(5))
def test_benjamini_hochberg_is_scipys(seed):
    pvalues = np.random.default_rng(seed).random(50) ** (1 + seed)
    selected = pvalues <= _decisions.bh_threshold(pvalues, Fraction(1, 10))
    np.testing.assert_array_equal(selected, false_discovery_control(pvalues) <= 0.1)


def test_each_output_is_decided_by_its_own_importances():
    evidence = Evidence(np.array([[[[3.0, 2], [0, 0]], [[0, 0], [1, 4]]]]), np.arange(2))
    first, second = (_decisions.decide(evidence, Fraction(1, 2), output) for output in (0, 1))
    np.testing.assert_equal(first, ([3, 2], 2))
    np.testing.assert_equal(second, ([-1, -4], math.inf))


def simulated_fdr(n_copies, n_draws):
    """Nulls are exchangeable and signals are strong, which makes the bound nearly tight."""
    rng, proportions, power = np.random.default_rng(0), [], []
    for _ in range(500):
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


def test_e_values_can_select_two_concepts_with_five_copies():
    rng, selections = np.random.default_rng(0), []
    for _ in range(300):
        importances = rng.random((3, 6, 50))
        importances[:, 0, :2] += 10
        statistics, threshold = _decisions.decide(evidence_of(importances), Fraction(1, 10))
        selections.append(statistics >= threshold)
    selections = np.array(selections)
    assert selections[:, :2].all()
    assert (selections[:, 2:].sum(1) / selections.sum(1)).mean() <= 0.1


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
    again = strict.select(0.3)
    np.testing.assert_equal(vars(again), vars(loose))
    assert again.summary() == loose.summary()
    assert (strict.fdr, strict.diagnostics_.fdr, strict.get_support().sum()) == (0.01, 0.01, 0)


@pytest.mark.parametrize(
    ("n_groups", "affordable", "expected"),
    [(5, 99, 5), (1000, 99, 5), (100, 4, 3), (100, 0, 1), (100, -1, 1), (30, 0, 4)],
)
def test_auto_takes_the_copies_for_two_concepts_if_they_fit(n_groups, affordable, expected):
    assert _decisions.auto_n_copies(n_groups, Fraction(1, 10), affordable) == expected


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
