"""Users' own statistics and samplers."""

import functools
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

import senn_fast as sf
from tests.knockoffs.test_fdr import assert_fdr_controlled
from tests.regressions import correlation_of, make_columns, make_numbers

X = make_columns(300, 10)
Y = make_numbers(X)


def covariances(x, y):
    return np.abs((x - x.mean(0)).T @ np.asarray(y, float))


def coin_flips(x, n_copies, random_state):
    """Exact knockoffs of independent 0/1 columns with a mean of 0.3."""
    return np.random.default_rng(random_state).random((n_copies, *x.shape)) < 0.3


def make_flips(n_rows, n_columns, seed=0):
    return 1.0 * (np.random.default_rng([seed, 5]).random((n_rows, n_columns)) < 0.3)


def fit(x=X, y=Y, **options):
    defaults = {"sampler": sf.gaussian_knockoffs, "statistic": covariances, "random_state": 0}
    return sf.KnockoffSelector(**defaults | options).fit(x, y)


@pytest.mark.filterwarnings("ignore::UserWarning")  # their data has constant columns and the like
def test_scikit_learns_checks():
    """In one test, since their names would hold the functions' addresses."""
    options = {"sampler": sf.gaussian_knockoffs, "statistic": covariances, "random_state": 0}
    results = check_estimator(sf.KnockoffSelector(**options), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("options", [{}, {"n_copies": 3}, {"n_copies": 2, "n_draws": 2}], ids=str)
def test_an_exact_sampler_controls_the_fdr(options):
    def trial(seed):
        x = make_flips(600, 40, seed)
        y = make_numbers(2 * x, 12, seed=seed)
        return fit(x, y, sampler=coin_flips, random_state=seed, **options).get_support()

    assert_fdr_controlled(trial, 60, 12, 0.8)


def test_a_statistic_that_favours_the_first_columns_controls_the_fdr():
    def biased(x, y):
        """Were the originals first, this would select every concept."""
        coefs = np.abs(np.linalg.lstsq(x, y)[0])
        return coefs + 0.3 * (np.arange(80) < 40)

    def trial(seed):
        x = make_columns(400, 40, seed=seed)
        sampler = functools.partial(sf.gaussian_knockoffs, covariance=correlation_of(40))
        y = make_numbers(x, 12, seed=seed)
        return fit(x, y, sampler=sampler, statistic=biased, random_state=seed).get_support()

    assert_fdr_controlled(trial, 100, 12, 0.8)


def test_rounding_does_not_tell_a_statistic_which_columns_are_knockoffs():
    seen = []

    def record(x, y):
        seen.extend(len(np.unique(x[:, j::10])) for j in range(10))
        return covariances(x, y)

    fit(make_flips(300, 10), sampler=coin_flips, statistic=record, n_copies=2)
    assert seen == [2] * 10


def test_a_sampler_gets_all_of_x_and_a_new_seed_for_each_draw():
    frame, calls = pd.DataFrame(np.c_[7 * X + 3, np.ones(300)]), []

    def sampler(x, **options):
        calls.append(options)
        np.testing.assert_array_equal(x, frame)
        return np.c_[sf.gaussian_knockoffs(x[:, :10], **options)[0], x[:, 10]]

    with pytest.warns(UserWarning, match="Constant"):
        selector = fit(frame, sampler=sampler, n_draws=2)
    assert [call["n_copies"] for call in calls] == [1, 1]
    assert calls[0]["random_state"] != calls[1]["random_state"]
    assert "custom knockoffs, 1 of each concept" in " ".join(selector.summary().split())


def test_a_sampler_may_return_a_tensor_or_one_plain_copy():
    expected = fit().statistics_
    for convert in torch.tensor, lambda copies: pd.DataFrame(copies[0]):
        selector = fit(sampler=lambda x, f=convert, **kw: f(sf.gaussian_knockoffs(x, **kw)))
        np.testing.assert_allclose(selector.statistics_, expected)


def test_a_clone_and_a_pickle_repeat_the_fit():
    selector = fit(n_copies=5, statistic="lasso")
    assert selector.get_support()[:4].all()
    for other in clone(selector).fit(X, Y), pickle.loads(pickle.dumps(selector)):
        np.testing.assert_array_equal(other.statistics_, selector.statistics_)


def test_a_statistic_may_overwrite_its_input_and_reuse_its_result():
    buffer = np.zeros(20)

    def careless(x, y):
        buffer[:] = covariances(x, y)
        x[:], y[:] = 0, 0
        return buffer

    x, y = X.copy(), Y.copy()
    selector = fit(x, y, statistic=careless, n_draws=2)
    np.testing.assert_equal(selector._evidence_, fit(n_draws=2)._evidence_)
    np.testing.assert_equal((x, y), (X, Y))


@pytest.mark.parametrize(
    "sampler",
    [
        lambda x, random_state, **_: np.random.default_rng(random_state).permutation(x),
        lambda x, **options: sf.gaussian_knockoffs(x, **options) + np.eye(10)[3],
        lambda x, **options: sf.gaussian_knockoffs(x, **options) * (1 + np.eye(10)[3]),
    ],
    ids=["permuted rows", "a wrong mean", "a wrong scale"],
)
def test_invalid_knockoffs_are_refused(sampler):
    with pytest.raises(ValueError, match=r"FDR would not be controlled. See columns.* 3"):
        fit(sampler=sampler)


def centre_in_place(x, **options):
    x -= x.mean(0)
    return sf.gaussian_knockoffs(x, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": lambda x, **_: x.T}, r"\(n_copies, n, p\) = \(1, 300, 10\), got \(10, 300\)"),
        ({"sampler": lambda x, **_: x, "n_copies": 2}, r"\(2, 300, 10\), got \(300, 10\)"),
        ({"sampler": lambda x, **_: None}, r"sampler\(X\) must be \(n_copies, n, p\)"),
        ({"sampler": lambda x, **_: x * np.nan}, r"sampler\(X\) has NaN in row 0, column 0"),
        ({"sampler": centre_in_place}, "sampler changed X in place"),
        ({"sampler": object()}, "sampler, unless it is a function, must be one of"),
        ({"covariance": np.eye(10)}, "covariance is of no use"),
        ({"s_method": "sdp"}, "s_method is of no use"),
        ({"statistic": lambda x, _: x[0] * np.nan}, r"statistic\(X, y\) has NaN"),
        ({"statistic": lambda x, _: x[0, :10]}, r"statistic\(X, y\) must have shape \(20,\)"),
    ],
)
def test_bad_functions_are_named(options, message):
    x = X.copy()
    with pytest.raises(ValueError, match=message):
        fit(x, **options)
    np.testing.assert_array_equal(x, X)
