"""Labels and frames as users bring them, in memory and in the job, and what a selection keeps."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

import senn_fast as sf
from senn_fast import jobs
from senn_fast.knockoffs._response import Response
from tests.regressions import make_classes, make_columns, make_numbers

X = make_columns(300, 6)
FRAME = pd.DataFrame(X, columns=["fur", "tail", "wing", "beak", "fin", "horn"])
NAMES = np.take(["cod", "owl", "sea lion"], make_classes(X, 3)).astype(object)


def fit(x=FRAME, y=NAMES, **options):
    return sf.KnockoffSelector(statistic="linear", random_state=0, **options).fit(x, y)


def classes_of(y, y_type="auto"):
    classes = Response.of(y, y_type, len(y), torch.device("cpu")).classes
    return None if classes is None else classes.tolist()


def select(folder, labels, **options):
    table = folder / "table.csv"
    FRAME.assign(label=labels).to_csv(table, index=False)
    return jobs.select(table, labels=table, out=folder / "out.json", statistic="linear", **options)


def misspelt():
    names = NAMES.copy()
    names[::7] = [name.title() for name in names[::7]]
    names[1::9] = [f" {name.upper()} " for name in names[1::9]]
    return names


@pytest.fixture(scope="module")
def selector():
    return fit()


def test_spellings_of_a_name_are_one_class(selector):
    other = fit(y=pd.DataFrame({"label": misspelt()}))
    assert other.classes_.tolist() == ["cod", "owl", "sea lion"]
    assert (other.statistics_ == selector.statistics_).all()


@pytest.mark.parametrize("per_class", [False, True])
def test_the_job_joins_spellings_beyond_its_sample_too(tmp_path, per_class):
    options = {"sample_rows": 120, "per_class": per_class}
    result = select(tmp_path, misspelt(), **options)
    assert result["n_rows_fitted"] == 300
    assert result == select(tmp_path, NAMES, **options)


@pytest.mark.parametrize("mark", ["NA", "nan", "#N/A", "NULL", "", " "])
def test_a_missing_label_is_no_class(tmp_path, mark):
    names = NAMES.copy()
    names[211] = mark
    with pytest.raises(ValueError, match=r"y has .* in row 211.*drop or repair"):
        fit(y=names)
    with pytest.raises(ValueError, match=r"table\.csv: labels has .* in row 211"):
        select(tmp_path, names, sample_rows=20)


def test_names_that_may_be_classes_of_their_own_need_y_type():
    assert classes_of(["none", "mild", "-", "+"]) == ["+", "-", "mild", "none"]
    for names in ["EU", "NA"], ["AA", "Aa", "aa"]:
        with pytest.raises(ValueError, match="y_type='classes'"):
            classes_of(names)
        assert classes_of(names, "classes") == names


@pytest.mark.parametrize("values", [["a", "b"], [0, 1]])
@pytest.mark.parametrize("form", [pa.chunked_array, lambda parts: pa.table({"y": parts[0]})])
def test_a_null_in_an_arrow_dictionary_is_no_category(values, form):
    column = form([pa.array([*values * 149, None, values[0]]).dictionary_encode()])
    predictor = sf.ConformalPredictor(
        sf.Head([np.eye(2, 6)], [np.zeros(2)]), label_names=["a", "b"]
    )
    with pytest.raises(ValueError, match=r"y has .* 298"):
        fit(y=column)
    with pytest.raises(ValueError, match=r"labels has .* 298"):
        predictor.calibrate(X, labels=column)
    with pytest.raises(ValueError, match=r"groups has .* 298"):
        predictor.calibrate(X, labels=np.arange(300) % 2, groups=column)


def test_many_whole_numbers_are_classes_only_if_they_count():
    rng = np.random.default_rng(0)
    assert len(classes_of(rng.integers(0, 100, 1000))) == 100
    assert len(classes_of(np.delete(np.arange(1, 201), [5, 50]).repeat(6))) == 198
    prices, years = rng.normal(2000, 250, 5000).round(), rng.integers(1950, 2020, 5000)
    for y in prices, years, rng.geometric(0.02, 5000), rng.integers(0, 1500, 5000):
        with pytest.raises(ValueError, match="may be a quantity or classes"):
            classes_of(y)
        assert classes_of(y, "numbers") is None


def test_the_job_takes_the_flag_that_it_asked_for(tmp_path):
    years = (2000 + 5 * make_numbers(X)).astype(int)
    with pytest.raises(ValueError, match="--y-type"):
        select(tmp_path, years)
    assert [path.name for path in tmp_path.iterdir()] == ["table.csv"]
    assert select(tmp_path, years, y_type="numbers")["selected"][:4] == [0, 1, 2, 3]


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.from_pandas, pa.table])
def test_transform_finds_columns_by_name(selector, kind):
    expected = X[:, selector.get_support()]
    assert 0 < expected.shape[1] < 6
    shuffled = FRAME.iloc[:, [2, 0, 1, 5, 3, 4]].rename(columns=str.upper)
    for frame in shuffled, FRAME.assign(age=1.0).iloc[:, ::-1]:
        assert (np.asarray(selector.transform(kind(frame))) == expected).all()
    with pytest.raises(ValueError, match="age"):
        selector.transform(kind(FRAME.rename(columns={"beak": "age"})))


def test_a_selector_at_another_rate_shares_no_setting_or_result():
    first = fit().set_output(transform="default")
    second = first.select(0.2).set_output(transform="pandas")
    second.classes_[0] = second.feature_names_in_[0] = "eel"
    assert isinstance(first.transform(pl.from_pandas(FRAME)), np.ndarray)
    assert (first.classes_[0], first.feature_names_in_[0]) == ("cod", "fur")


def test_names_reach_a_terminal_as_text():
    frame = FRAME.assign(dead=0.0).add_prefix("\x1b[2J\n")
    with pytest.warns(UserWarning, match=r"selected: \\x1b\[2J\\ndead"):
        summary = fit(frame, "\x1b]0;" + NAMES, per_class=True).summary()
    assert "\x1b" not in summary
    assert r"\x1b[2J\nfur" in summary


@pytest.mark.parametrize("kind", [sf.KnockoffSelector, sf.RandomizationSelector])
def test_a_pickled_selector_holds_no_rows(kind):
    x = make_columns(3000, 6)
    saved = pickle.dumps(kind(statistic="linear", random_state=0).fit(x, make_numbers(x)))
    assert len(saved) < 2 * len(x)
    assert not any(value.tobytes() in saved for value in x[:, 0].astype(np.float64))
