import pickle
import random
import re

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import senn_fast as sf
from tests.regressions import make_classes, make_columns, make_numbers

X = make_columns(300, 10)
NUMBERS, BINARY, CLASSES = make_numbers(X), make_classes(X), make_classes(X, 3)
FRAME = pd.DataFrame(X, columns=[f"concept {letter}" for letter in "abcdefghij"])


def fit(x=X, y=NUMBERS, **options):
    return sf.KnockoffSelector(**{"random_state": 0, **options}).fit(x, y)


def assert_same(first, second):
    assert first.get_support()[:4].all()
    np.testing.assert_array_equal(first.get_support(), second.get_support())
    np.testing.assert_allclose(first.statistics_, second.statistics_, atol=1e-3)


@pytest.mark.filterwarnings("ignore::UserWarning")  # their data has constant columns and the like
@parametrize_with_checks(
    [sf.KnockoffSelector(random_state=0), sf.RandomizationSelector(random_state=0)]
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("selector", [sf.KnockoffSelector, sf.RandomizationSelector])
@pytest.mark.parametrize("x", [X[:10], FRAME[:10]], ids=["array", "frame"])
def test_a_pipeline_hears_from_us_that_nothing_was_selected(selector, x):
    pipeline = make_pipeline(selector(1e-9, random_state=0), LogisticRegression())
    warning = pytest.warns(UserWarning, match=f"{selector.__name__} selected no concept.*summary")
    with warning, pytest.raises(ValueError, match=r"0 feature|at least one array"):
        pipeline.fit(x, np.arange(10) % 2)
    assert pipeline[0].summary().startswith("Selected 0 of 10")


def test_a_pipeline_keeps_the_columns_names():
    pipeline = make_pipeline(sf.KnockoffSelector(random_state=0), LogisticRegression())
    pipeline.set_output(transform="pandas").fit(FRAME, pd.Series(BINARY))
    selected = FRAME.columns[pipeline[0].get_support()].tolist()
    assert selected[:4] == FRAME.columns[:4].tolist()
    assert pipeline[1].feature_names_in_.tolist() == selected
    assert pipeline[0].get_feature_names_out().tolist() == selected
    assert pipeline.score(FRAME, BINARY) > 0.75
    assert (
        pipeline[0].transform(FRAME.iloc[:, ::-1].rename(columns=str.upper)).equals(FRAME[selected])
    )


@pytest.mark.parametrize("sampler", ["copula", "gaussian"])
@pytest.mark.parametrize(
    ("x", "y"),
    [
        (X + 100, NUMBERS),
        (X * np.where(np.arange(10) == 1, 1e6, 1), NUMBERS),
        (X, NUMBERS * 1e-5),
        (X, -NUMBERS),
        (FRAME, pd.Series(NUMBERS)),
    ],
    ids=["X + 100", "a column x 1e6", "y x 1e-5", "-y", "pandas"],
)
def test_units_do_not_change_the_selection(x, y, sampler):
    assert_same(fit(x, y, sampler=sampler), fit(sampler=sampler))


@pytest.mark.parametrize("names", [[7, -2, 100], [2.0, 1.0, 0.0], ["cat", "ant", "bee"]], ids=str)
@pytest.mark.parametrize("codes", [BINARY, CLASSES], ids=["two", "three"])
@pytest.mark.parametrize("statistic", ["auto", "lasso"])
def test_the_names_of_classes_do_not_change_the_selection(statistic, codes, names):
    renamed = fit(y=np.array(names)[codes], statistic=statistic)
    np.testing.assert_array_equal(
        renamed.statistics_, fit(y=codes, statistic=statistic).statistics_
    )
    assert renamed.classes_.tolist() == sorted(names[: codes.max() + 1])


def test_tensors_go_in_and_come_out_whatever_the_grad_mode():
    x, y = torch.tensor(X, requires_grad=True), torch.tensor(BINARY)
    with torch.inference_mode(), torch.autocast("cpu"):
        selector = fit(x, y)
    assert_same(selector, fit(y=BINARY))
    torch.testing.assert_close(selector.transform(x), x[:, selector.get_support()])


def test_a_concept_that_lowers_y_has_a_sign_of_minus_one():
    for y, sign in (NUMBERS, 1), (-NUMBERS, -1), (BINARY, 1), (1 - BINARY, -1):
        selector = fit(y=y, statistic="linear")
        assert (sign * selector.signs_[:4]).tolist() == [1, -1, 1, -1]
        assert not selector.signs_[~selector.get_support()].any()
    assert (fit(y=X[:, :3].argmax(1)).signs_[:, :3] == 2 * np.eye(3) - 1).all()


def test_a_y_whose_index_is_in_another_order_is_refused():
    with pytest.raises(ValueError, match="y has the index of X in another order"):
        fit(FRAME, pd.Series(NUMBERS)[::-1], statistic="lasso")


def test_a_constant_column_is_named_and_harms_no_other():
    with pytest.warns(UserWarning, match="Constant columns can never be selected: dead"):
        selector = fit(FRAME.assign(dead=0.1))
    assert selector.statistics_.tolist() == pytest.approx([*fit().statistics_, 0])
    assert not selector.get_support()[-1]


def test_duplicates_are_named_and_selected_together():
    with pytest.warns(UserWarning, match="one group.*: concept a = twin = mirror"):
        selector = fit(FRAME.assign(twin=X[:, 0], mirror=1 - 3 * X[:, 0]))
    assert selector.signs_[[0, 10, 11]].tolist() == [1, 1, -1]
    assert selector.statistics_[:10] == pytest.approx(fit().statistics_)


def test_other_linear_dependence_is_named_unless_it_lies_within_a_group():
    x = np.c_[X, X[:, 7] + X[:, 8]]
    with pytest.warns(UserWarning, match="cannot be told apart: 7, 8, 10"):
        assert fit(x).get_support()[:4].all()
    assert fit(x, groups=[*range(8), 7, 9, 7]).diagnostics_.dependent == []


@pytest.mark.parametrize("kind", [sf.KnockoffSelector, sf.RandomizationSelector])
def test_dependent_columns_are_selected_whole_since_each_alone_is_null(kind):
    x = np.c_[X, X[:, 0] + X[:, 8]]
    with pytest.warns(UserWarning, match="0, 8, 10. Unless groups are given"):
        selector = kind(statistic="linear", random_state=0).fit(x, NUMBERS)
    grouped = kind(statistic="linear", groups=[*range(8), 0, 9, 0], random_state=0).fit(x, NUMBERS)
    assert selector.get_support()[[0, 8, 10]].all()
    assert (selector.signs_ == grouped.signs_).all()
    assert "of the groups selected" in " ".join(selector.summary().split())


def test_more_columns_than_rows_are_shrunk():
    x = make_columns(80, 120)
    selector = fit(x, x[:, ::40].sum(1) + 0.1 * NUMBERS[:80], n_copies=5, statistic="linear")
    assert selector.get_support()[::40].all()
    assert "few rows for so many concepts" in selector.summary()


def test_a_nearly_singular_covariance_is_shrunk():
    x = np.c_[X, X[:, 9] + 1e-4 * make_columns(300, 1, seed=5)[:, 0]]
    for options in {}, {"covariance": np.cov(x.T)}:
        selector = fit(x, **options)
        assert selector.diagnostics_.shrinkage > 0
        assert selector.get_support()[:4].all()
        assert "they matter: 9, 10" in " ".join(selector.summary().split())


def test_a_binary_column_runs_and_is_called_approximate():
    selector = fit(FRAME.assign(**{"concept c": X[:, 2] > 0}))
    assert selector.get_support()[2]
    assert selector.diagnostics_.discrete == ["concept c"]
    assert "approximate for concepts with many equal values" in selector.summary()


@pytest.mark.parametrize("sampler", ["copula", "factor"])
def test_only_binary_columns_need_no_additive_model(sampler):
    for x, expected in (X > 0, False), (np.c_[X > 0, X[:, 9]], True):
        assert ("additive" in fit(x, sampler=sampler).diagnostics_.held_out_loss) == expected


@pytest.mark.parametrize("n_rare", [1, 2, 3])
def test_a_class_that_a_fold_lacks(n_rare):
    selector = fit(y=np.where(np.arange(300) < n_rare, 2, BINARY))
    assert selector.get_support()[:4].all()
    assert np.isfinite(list(selector.diagnostics_.held_out_loss.values())).all()
    assert np.isfinite(fit(y=np.arange(300) < n_rare).statistics_).all()


def test_whole_numbers_are_classes_unless_told_or_nearly_all_distinct():
    counts = NUMBERS.round().astype(int)
    assert len(fit(y=counts, statistic="lasso").classes_) == len(set(counts))
    assert fit(y=counts, statistic="lasso", y_type="numbers").classes_ is None
    assert fit(y=(1000 * NUMBERS).astype(int), statistic="lasso").classes_ is None


def test_a_second_fit_leaves_nothing_of_the_first():
    selector = fit(FRAME, CLASSES).fit(X[:, :6], NUMBERS)
    fresh = fit(X[:, :6])
    np.testing.assert_equal(vars(selector), vars(fresh))
    with pytest.raises(ValueError, match="NaN"):
        selector.fit(X * np.nan, NUMBERS)
    with pytest.raises(NotFittedError):
        selector.get_support()


def test_a_seed_repeats_and_no_global_generator_is_touched(set_threads):
    def states():
        legacy = np.random.get_state()  # noqa: NPY002
        return pickle.dumps((random.getstate(), legacy, torch.get_rng_state().tolist()))

    set_threads(2)
    before, first = states(), fit(y=CLASSES)
    assert fit(y=CLASSES, random_state=None).statistics_.tolist() != first.statistics_.tolist()
    assert states() == before
    torch.manual_seed(5)
    assert fit(y=CLASSES).statistics_.tolist() == first.statistics_.tolist()
    assert_same(*(fit(random_state=np.random.default_rng(1)) for _ in range(2)))


def test_a_function_gets_columns_in_their_own_units():
    def importances(x, y):
        assert x.shape == (300, 60)
        assert x.mean() == pytest.approx(50, abs=0.1)
        return np.abs(np.linalg.lstsq(x - 50, y)[0])

    assert fit(X + 50, statistic=importances).get_support()[:4].all()


def test_the_summary_names_each_concept_and_its_effect():
    lines = fit(FRAME, np.array(["healthy", "ill"])[BINARY]).summary().splitlines()
    assert lines[0].endswith("of 10 concepts at a false discovery rate of 10%.")
    effects = {line.split()[1]: line.split()[-1] for line in lines if line.startswith("  concept ")}
    assert [effects[letter] for letter in "abcd"] == ["ill", "healthy", "ill", "healthy"]
    assert any("statistic linear (held-out loss" in line for line in lines)
    assert "favours 1 most" in fit(y=X[:, :3].argmax(1)).summary()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"n_copies": 1}, "no fewer than 10 can be selected.*more n_copies"),
        ({"statistic": lambda x, _: np.zeros(x.shape[1])}, "No concept predicted y.*more rows"),
    ],
)
def test_the_summary_says_why_nothing_was_selected(options, words):
    selector = fit(**options)
    assert selector.threshold_ == np.inf
    assert re.search(words, " ".join(selector.summary().split()))


def test_the_summary_warns_of_knockoffs_that_can_be_told_apart():
    assert "can be told from" not in fit().summary()
    assert "can be told from" in fit(np.c_[X[:, :3], X[:, :3] ** 2], statistic="lasso").summary()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": FRAME.mask(X[5, 2] == X)}, "NaN in row 5, column 'concept c'"),
        ({"x": FRAME.assign(note="text")}, "column 'note'"),
        ({"x": 0 * X}, "every column of X is constant"),
        ({"x": X[:5], "y": NUMBERS[:5]}, "selection needs 10"),
        ({"x": np.zeros((10, 10_001)), "sampler": "copula"}, "at most 10000.*sampler='factor'"),
        ({"x": np.zeros((10, 131_073), bool)}, "at most 131072"),
        ({"sampler": "factor", "s_method": "sdp"}, "s_method is of no use"),
        ({"y": ["cat"] * 300}, "only one class or value, 'cat'"),
        ({"y": NUMBERS[1:]}, "one for each row"),
        ({"y": np.where(np.arange(300) == 8, np.nan, BINARY)}, "y has NaN in row 8"),
        ({"y": NUMBERS.astype(str)}, "too many to be classes"),
        ({"y": BINARY.astype(str), "y_type": "numbers"}, "y holds strings"),
        ({"fdr": 10}, "pass fdr=0.1"),
        ({"statistic": "forest"}, "statistic"),
        ({"statistic": lambda *_: [1.0]}, r"statistic\(X, y\) must have shape \(60,\)"),
        ({"n_copies": "many"}, "n_copies"),
        ({"groups": [0, 1]}, "one for each column"),
        ({"sampler": "copula", "covariance": np.eye(10)}, "pass sampler='gaussian'"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(**change)
