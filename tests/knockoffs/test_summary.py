"""What a selector calls its concepts, and what it says of its seed."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import senn_fast as sf
from tests.regressions import make_columns, make_numbers

X = make_columns(300, 6)
Y = make_numbers(X, 2)
NAMES = ["fur", "hooves", "wings", "scales", "beak", "fins"]
SELECTORS = sf.KnockoffSelector, sf.RandomizationSelector


def fit(kind=sf.KnockoffSelector, x=X, y=Y, **options):
    return kind(statistic="linear", random_state=0, **options).fit(x, y)


@pytest.mark.parametrize("kind", SELECTORS)
def test_concept_names_name_a_sparse_matrix(kind):
    x = scipy.sparse.csr_array(X * (np.arange(6) != 4))
    with pytest.warns(UserWarning, match="never be selected: beak"):
        selector = fit(kind, x, concept_names=NAMES)
    assert selector.get_feature_names_out()[:2].tolist() == NAMES[:2]
    assert selector.table().columns[:2].tolist() == NAMES[:2]
    assert "hooves" in selector.summary()
    assert selector.transform(x).shape == (300, selector.get_support().sum())


@pytest.mark.parametrize("kind", SELECTORS)
def test_wrong_concept_names_are_refused(kind):
    with pytest.raises(ValueError, match="concept_names has 5 names, and X has 6 columns"):
        fit(kind, concept_names=NAMES[:5])
    with pytest.raises(TypeError, match="must be a list of names"):
        fit(kind, concept_names="abcdef")
    with pytest.raises(ValueError, match="concept_names"):
        fit(kind, pd.DataFrame(X, columns=NAMES), concept_names=NAMES[::-1])


def test_a_selector_that_was_pickled_before_it_had_names():
    selector = fit()
    expected = selector.summary()
    del selector.concept_names, selector._concept_names, selector.diagnostics_["passed"]
    assert pickle.loads(pickle.dumps(selector)).select(0.1).summary() == expected


@pytest.mark.parametrize(
    ("statistics", "expected"),
    [([9, 8, -1, 0, 0, 0], (0, 2)), ([9, 8, 7, 6, -5, 4], (4, 5)), ([9, -8, 0, 0, 0, 0], (0, 1))],
)
def test_the_summary_says_what_one_knockoff_would_change(statistics, expected):
    selector = fit()
    selector.statistics_ = np.array(statistics, float)
    text = " ".join(selector.summary().split())
    found = re.search(r"scored high, (\d+) would be selected; had one fewer, up to (\d+)", text)
    assert tuple(map(int, found.groups())) == expected


def test_more_draws_take_no_more_copies():
    one, three = fit(), fit(n_draws=3)
    assert one.n_copies_ == three.n_copies_ == 5
    assert three.get_support()[:2].all()
    assert "pools 3 random draws" in three.summary()
