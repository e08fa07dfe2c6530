import math
from fractions import Fraction

import numpy as np
import pytest
import torch

import senn_fast as sf
from senn_fast.knockoffs import _filter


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


def test_a_lead_is_over_the_runner_up_and_a_tie_is_zero():
    importances = np.array([[5.0, 1, 2, 0], [3, 4, 2, 0], [1, 2, 0, 0]])
    assert _filter.leads(importances).tolist() == [2, -2, 0, 0]


def false_share(select, n_copies, n_draws):
    """Nulls win by lot, and signals by a wide margin, which makes the bound nearly tight."""
    rng, shares, found = np.random.default_rng(0), [], []
    for _ in range(1500):
        importances = rng.random((n_draws, 1 + n_copies, 200))
        importances[:, 0, :20] += 10
        selected = select([_filter.leads(draw) for draw in importances])
        shares.append(selected[20:].sum() / max(1, selected.sum()))
        found.append(selected[:20].mean())
    assert np.mean(found) == 1
    return np.mean(shares), np.std(shares) / len(shares) ** 0.5


@pytest.mark.parametrize("n_copies", [1, 3])
def test_the_rate_is_held_and_nearly_reached(n_copies):
    share, error = false_share(
        lambda draws: draws[0] >= sf.knockoff_threshold(draws[0], 0.2, n_copies), n_copies, 1
    )
    assert 0.17 < share <= 0.2 + 2 * error


def test_pooled_draws_hold_the_rate():
    def select(draws):
        e_values, threshold = _filter.pooled(draws, Fraction(1, 5), 2)
        return e_values >= threshold

    assert false_share(select, 2, 2)[0] <= 0.2


def test_e_values_by_hand():
    draws = [np.array([3.0, 2, 1, 0.5, -0.1]), np.array([3.0, 2, -0.3, 0.5, 0.4])]
    e_values, threshold = _filter.pooled(draws, Fraction(1, 2), 1)
    assert (e_values.tolist(), threshold) == ([5, 5, 2.5, 5, 2.5], 2.5)


@pytest.mark.parametrize(
    ("n_groups", "n_draws", "expected"),
    [(5, 1, 5), (30, 1, 4), (100, 1, 1), (5, 2, 10), (100, 3, 2)],
)
def test_fewer_concepts_get_more_copies(n_groups, n_draws, expected):
    assert _filter.auto_copies(n_groups, Fraction(1, 10), n_draws) == expected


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
