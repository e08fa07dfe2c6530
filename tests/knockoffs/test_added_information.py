"""``added_information`` on planted nulls and leaks. The long simulations are in benchmarks/."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from scipy.special import expit, xlogy

import senn_fast as sf
from tests.regressions import make_classes, make_columns, make_numbers

X = make_columns(300, 6)
FIRST, SECOND = X[:, :2], X[:, 2:]
Y = make_classes(X)


def test_a_table_that_only_spells_out_the_first_adds_nothing():
    """A linear model of the first table would gain a great deal from the second."""
    shapes = np.square, lambda x: np.sin(2 * x), lambda x: x * np.roll(x, 1, 1)
    pvalues = []
    for seed in range(18):
        rng, first = np.random.default_rng(seed), make_columns(800, 3, seed=seed)
        spelt = shapes[seed % 3](first)
        labels = 3 * (spelt[:, 0] - spelt[:, 0].mean()) + rng.logistic(size=800) > 0
        second = spelt + 0.2 * rng.standard_normal(spelt.shape)
        pvalues.append(sf.added_information(first, second, labels, random_state=seed).pvalue)
    assert (np.array(pvalues) <= 0.05).sum() <= 1


def test_the_gain_for_classes_is_the_conditional_mutual_information():
    rng = np.random.default_rng(0)
    concepts, leak = rng.random((4000, 3)) < 0.5, rng.choice([-1.0, 1.0], (4000, 1))
    chances = expit(2 * concepts[:, :1] - 1 + [-1.5, 1.5])
    labels = rng.random(4000) < np.where(leak[:, 0] > 0, chances[:, 1], chances[:, 0])

    def entropy(p):
        return -(xlogy(p, p) + xlogy(1 - p, 1 - p)).mean()

    found = sf.added_information(concepts, leak, labels, random_state=0)
    assert found.interval[0] < entropy(chances.mean(1)) - entropy(chances) < found.interval[1]
    assert found.interval[1] - found.interval[0] < 0.07
    assert found.pvalue < 1e-10
    assert found.gain == pytest.approx(found.first_loss - found.joint_loss)


def test_the_gain_for_a_quantity_is_in_its_squared_units():
    x = make_columns(3000, 2, rho=0)
    y = 100 + 5 * x[:, 0] + 3 * x[:, 1] + np.random.default_rng(0).standard_normal(3000)
    wide, narrow = (
        sf.added_information(x[:, :1], x[:, 1:], y, confidence=level, random_state=0)
        for level in (0.99, 0.8)
    )
    assert wide.interval[0] < 9 < wide.interval[1]
    assert (
        wide.interval[0] < narrow.interval[0] < narrow.gain < narrow.interval[1] < wide.interval[1]
    )
    assert wide.joint_loss == pytest.approx(1, abs=0.15)


def test_many_classes_on_one_fold_with_a_class_of_one_row(monkeypatch):
    monkeypatch.setattr("senn_fast.knockoffs.statistics._cross_validation._TARGETS_FOR_ONE_FOLD", 0)
    x = make_columns(1000, 4)
    labels = np.append(9, make_classes(x, 4)[1:])
    assert sf.added_information(x[:, :2], x[:, 2:], labels, random_state=0).pvalue < 1e-3


def test_every_form_of_the_tables_gives_one_result():
    expected = sf.added_information(FIRST, SECOND, Y, random_state=0)
    with_constant = scipy.sparse.csr_array(np.c_[SECOND, np.ones(300)])
    names = pd.Series(np.array(["no", "yes"])[Y])
    for given in (pd.DataFrame(FIRST), with_constant, names), map(torch.tensor, (FIRST, SECOND, Y)):
        found = sf.added_information(*given, random_state=0)
        assert found.gain == pytest.approx(expected.gain, abs=1e-3)


@pytest.mark.slow
def test_tables_on_a_gpu(gpu):
    given = (torch.tensor(part, device="cuda") for part in (FIRST, SECOND, Y))
    assert sf.added_information(*given, random_state=0, backend="reference").pvalue < 0.05


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"second": SECOND[1:]}, "first has 300 rows, and second has 299"),
        ({"labels": Y[1:]}, r"labels must have shape \(300,\)"),
        ({"first": np.where(X[4, 1] == X, np.nan, X)}, "first has NaN in row 4, column 1"),
        ({"first": FIRST[:, 0]}, "first must have shape"),
        ({"second": 0 * SECOND}, "every column of second is constant"),
        ({"first": FIRST[:50], "second": SECOND[:50], "labels": make_numbers(X)[:50]}, "needs 100"),
        ({"confidence": 95}, "confidence must lie strictly between 0 and 1"),
        ({"first": pd.DataFrame(FIRST), "second": pd.DataFrame(SECOND)[::-1]}, "index"),
    ],
)
def test_bad_input_is_refused(given, message):
    with pytest.raises(ValueError, match=message):
        sf.added_information(**{"first": FIRST, "second": SECOND, "labels": Y} | given)
