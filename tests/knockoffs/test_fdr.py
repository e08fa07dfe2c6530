"""Seeded simulations of the false discovery rate. The long ones are in benchmarks/."""

import numpy as np
import pytest

import senn_fast as sf
from senn_fast.knockoffs import statistics
from senn_fast.knockoffs.statistics import _cross_validation
from tests.regressions import correlation_of, make_classes, make_columns, make_numbers


def assert_fdr_controlled(trial, n_seeds, n_signals, least_power, fdr=0.1):
    """The first ``n_signals`` entries of what ``trial(seed)`` selects are the true ones."""
    selected = np.array([trial(seed) for seed in range(n_seeds)])
    false = selected[:, n_signals:].sum(1) / selected.sum(1).clip(1)
    assert false.mean() <= fdr + 2 * false.std(ddof=1) / n_seeds**0.5
    assert selected[:, :n_signals].mean() >= least_power


def test_the_defaults_find_four_signals_among_eighteen_correlated_concepts():
    def trial(seed):
        x = make_columns(500, 18, seed=seed)
        selector = sf.KnockoffSelector(random_state=seed)
        return selector.fit(x, make_classes(x, seed=seed)).get_support()

    assert_fdr_controlled(trial, 30, 4, 0.9)


@pytest.mark.parametrize(
    "options",
    [
        {"statistic": "lasso", "sampler": "gaussian", "n_copies": 1},
        {"statistic": "lasso", "covariance": correlation_of(40), "s_method": "sdp"},
        {"statistic": "path_entry", "s_method": "maxent", "n_copies": 2},
        {"statistic": "linear", "n_draws": 3},
    ],
    ids=["the paper's", "known covariance", "path entry", "e-values"],
)
def test_other_options_control_the_fdr(options):
    def trial(seed):
        x = make_columns(300, 40, seed=seed)
        selector = sf.KnockoffSelector(random_state=seed, **options)
        return selector.fit(x, make_numbers(x, 12, seed=seed)).get_support()

    assert_fdr_controlled(trial, 40, 12, 0.8)


def test_a_penalty_that_one_fold_chose_controls_the_fdr(monkeypatch):
    """The label is not linear in the concepts, so the additive model must not give up."""
    monkeypatch.setattr(_cross_validation, "_TARGETS_FOR_ONE_FOLD", 0)
    monkeypatch.setattr(statistics, "_AUTO", ("linear", "additive"))
    models = []

    def trial(seed):
        x = make_columns(1000, 16, seed=seed)
        y = make_classes(2 * x.clip(0), 4, seed=seed)
        selector = sf.KnockoffSelector(random_state=seed).fit(x, y)
        models.extend(selector.diagnostics_.models)
        return selector.get_support()

    assert_fdr_controlled(trial, 30, 4, 0.95)
    assert models.count("additive") >= 27


def test_one_fold_finds_weak_concepts_beside_a_strong_one():
    x = make_columns(60_000, 12, rho=0)
    scores = 6 * x[:, 0] + 0.12 * x[:, 1:5].sum(1)
    y = scores + np.random.default_rng(0).logistic(size=len(x)) > 0
    assert sf.KnockoffSelector(statistic="linear", random_state=0).fit(x, y).get_support()[:5].all()


def test_labels_that_depend_on_nothing_seldom_select_anything():
    def trial(seed):
        x, y = make_columns(100, 10, seed=seed), np.random.default_rng(seed).standard_normal(100)
        selector = sf.KnockoffSelector(0.2, statistic="path_entry", n_copies=5, random_state=seed)
        return selector.fit(x, y).get_support().any()

    assert np.mean([trial(seed) for seed in range(150)]) <= 0.2 + 2 * (0.16 / 150) ** 0.5


def test_near_copies_are_found_as_groups():
    def trial(seed):
        base = make_columns(300, 20, seed=seed)
        x = np.hstack([base, base + 0.02 * make_columns(300, 20, seed=seed + 99)])
        selector = sf.KnockoffSelector(
            statistic="lasso", groups=list(range(20)) * 2, random_state=seed
        )
        support = selector.fit(x, make_numbers(base, 6, seed=seed)).get_support()
        np.testing.assert_array_equal(support[:20], support[20:])
        return support[:20]

    assert_fdr_controlled(trial, 25, 6, 0.95)


@pytest.mark.parametrize(
    ("model", "effect"),
    [
        ("additive", lambda x: 2 * (x[:, :4] - 1.3).clip(0).sum(1)),
        ("network", lambda x: x[:, 0] * x[:, 1] + x[:, 2] * x[:, 3]),
    ],
)
def test_the_default_picks_the_model_that_fits(model, effect):
    x = make_columns(2000, 10, rho=0.2)
    y = effect(x) + 0.3 * np.random.default_rng(0).standard_normal(2000)
    selector = sf.KnockoffSelector(random_state=0).fit(x, y)
    assert selector.diagnostics_.models == [model]
    assert selector.get_support()[:4].all()
