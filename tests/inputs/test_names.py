"""Columns and rows keep their identity."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import senn_fast as sf
from senn_fast._core.columns import check_columns
from tests.support import C, M, make_task

MODULE, ROWS, CONCEPTS, LABELS = make_task(200, "linear")
HEAD, NAMES = sf.Head.from_module(MODULE), list("abcdefghijk")
IDS = pd.Index([f"{row}.jpg" for row in range(200)])
LIBRARIES = {
    "pandas": pd.DataFrame,
    "polars": pl.DataFrame,
    "arrow": pa.table,
    "record batch": pa.record_batch,
}


@pytest.fixture(params=LIBRARIES.values(), ids=LIBRARIES)
def frame(request):
    def make(values, order=slice(None), names=NAMES):
        return request.param(dict(list(zip(names, values.T, strict=True))[order]))

    return make


BACKWARDS = slice(None, None, -1)


def calibrated(rows=ROWS, head=HEAD, **options):
    return sf.ConformalPredictor(head, **options).calibrate(rows, concepts=CONCEPTS, labels=LABELS)


def test_a_frame_gives_the_arrays_sets_and_names_the_concepts(frame):
    sets, expected = calibrated(frame(ROWS)).predict(frame(ROWS)), calibrated().predict(ROWS)
    np.testing.assert_array_equal(sets.labels, expected.labels)
    np.testing.assert_array_equal(sets.concepts, expected.concepts)
    assert isinstance(sets.labels, pd.DataFrame if hasattr(frame(ROWS), "iloc") else np.ndarray)
    assert sets.explain(0) == calibrated(concept_names=NAMES).predict(ROWS).explain(0)


@pytest.mark.parametrize("names", [NAMES, [f" {name.upper()}" for name in NAMES]])
def test_names_choose_the_columns_in_any_order_and_case(frame, names):
    rows, truth = (frame(x, BACKWARDS, names) for x in (ROWS, CONCEPTS))
    known = np.random.default_rng(0).random(ROWS.shape) < 0.8
    expected = sf.ConformalPredictor(HEAD, concept_rule="per_concept")
    expected.calibrate(ROWS, concepts=CONCEPTS, labels=LABELS, concept_mask=known)
    predictor = sf.ConformalPredictor(HEAD, concept_rule="per_concept", concept_names=NAMES)
    mask = frame(known, BACKWARDS, names)
    predictor.calibrate(rows, concepts=truth, labels=LABELS, concept_mask=mask)
    wider = frame(np.hstack([ROWS, ROWS[:, :1]]), BACKWARDS, [*names, "age"])
    for given in rows, wider:
        sets = predictor.predict(given)
        np.testing.assert_array_equal(sets.concepts, expected.predict(ROWS).concepts)
        np.testing.assert_array_equal(predictor.p_values(given), expected.p_values(ROWS))
    np.testing.assert_array_equal(sets.contains(truth), expected.predict(ROWS).contains(CONCEPTS))


def test_another_variable_is_not_read_as_a_concept(frame):
    other = frame(ROWS, names=[*NAMES[:-1], "age"])
    for call in (
        lambda: calibrated(concept_names=NAMES).predict(other),
        lambda: calibrated(frame(ROWS)).predict(other),
        lambda: sf.ConformalPredictor().calibrate(other, concepts=frame(CONCEPTS)),
    ):
        with pytest.raises(ValueError, match="'age'"):
            call()
    assert calibrated(other, concept_names=NAMES).predict(other).explain(0)  # renamed on purpose


def test_columns_in_another_order_are_refused_where_they_are_matched_by_position(frame):
    rows, wrong, known = frame(ROWS), frame(ROWS, BACKWARDS), np.ones_like(CONCEPTS)
    new, mask = sf.ConformalPredictor(), frame(known, BACKWARDS)
    series = pd.Series(np.arange(1.0, C + 1), NAMES)[::-1]
    classifier = LogisticRegression().fit(pd.DataFrame(ROWS, columns=NAMES), LABELS)
    weights = sf.Head([frame(HEAD.weights[0])], [None])
    for call in (
        lambda: new.calibrate(ROWS, concepts=frame(CONCEPTS), concept_mask=mask),
        lambda: calibrated(rows, ball=sf.Ball(cost=series)),
        lambda: calibrated(concept_names=NAMES, ball=sf.Ball(bounds=(None, series))),
        lambda: calibrated(rows, concept_rule=sf.rules.Exclusive(series // 4)),
        lambda: sf.label_radius(HEAD, rows, ball=sf.Ball(cost=series)),
        lambda: sf.label_radius(classifier, wrong),
        lambda: sf.label_radius(weights, wrong),
        lambda: weights(wrong),
        lambda: sf.lasso_path(rows, LABELS, groups=series // 4),
    ):
        with pytest.raises(ValueError, match="'k' in place of 'a'"):
            call()


def test_a_context_keeps_its_columns_in_a_saved_file(frame, tmp_path):
    def head(activations, side):
        return MODULE(activations + side)

    predictor = sf.ConformalPredictor(head, label_rule="lac")
    predictor.calibrate(ROWS, labels=LABELS, context=frame(ROWS)).save(tmp_path / "cal")
    loaded = sf.ConformalPredictor.load(tmp_path / "cal", head)
    assert loaded.predict(ROWS, context=frame(ROWS)).labels.any()
    with pytest.raises(ValueError, match=r"context\[0\].*'k' in place of 'a'"):
        loaded.predict(ROWS, context=frame(ROWS, BACKWARDS))


def test_numbered_columns_name_nothing_but_show_another_order():
    for numbered in pd.DataFrame(ROWS), pl.DataFrame(ROWS):
        predictor = calibrated(numbered)
        assert predictor.predict(numbered).explain(0) == calibrated().predict(ROWS).explain(0)
        predictor.predict(pd.DataFrame(ROWS, columns=NAMES))
        with pytest.raises(ValueError, match="in place of"):
            predictor.predict(numbered[list(numbered.columns)[::-1]])


@pytest.mark.parametrize(
    ("given", "expected", "is_refused"),
    [
        ("fur fins", "pelt flippers", False),
        ("fur fins", "logit_fur logit_fins", False),
        ("c1 c2 c3", "c0 c1 c2", False),
        ("2 7 9", "0 1 2", False),
        ("fur fur fins", "fur fur.1 fins", False),
        ("FUR Fins", "fur fins", False),
        ("fur fins age", "fur fins tail", True),
        ("p_fur p_fins p_age", "fur fins tail", True),
        ("fins fur", "fur fins", True),
        ("fins legs", "fur fins", True),
        ("true_Fins true_Fur", "fur.logit fins.logit", True),
        ("c1 c10 c2", "c1 c2 c10", True),
    ],
)
def test_the_rule(given, expected, is_refused):
    for pair in (given.split(), expected.split()), (expected.split(), given.split()):
        if is_refused:
            with pytest.raises(ValueError, match="in place of"):
                check_columns(*pair, "one", "another")
        else:
            check_columns(*pair, "one", "another")


def test_what_is_wrong_with_a_frame_is_named(frame):
    predictor = calibrated(frame(ROWS))
    with pytest.raises(ValueError, match="It lacks 'a'"):
        predictor.predict(frame(ROWS, slice(1, None)))
    with pytest.raises(TypeError, match="column 'a'"):
        predictor.predict(frame(ROWS.astype(str)))


def test_nulls_and_lazy_frames():
    nulls = pl.DataFrame({"fur": [2.0, 3], "fins": [True, None]})
    for table in nulls, nulls.to_arrow():
        with pytest.raises(ValueError, match="row 1, concept fins"):
            sf.topk_score(table, k=1)
    with pytest.raises(TypeError, match="collect"):
        sf.topk_score(nulls.lazy(), k=1)


def test_rows_in_another_order_are_refused_in_every_input():
    rows, labels = pd.DataFrame(ROWS, IDS), pd.Series(LABELS, IDS)[::-1]
    concepts, predictor = pd.DataFrame(CONCEPTS, IDS)[::-1], calibrated()
    for call in (
        lambda: sf.ConformalPredictor(HEAD).calibrate(rows, labels=labels),
        lambda: predictor.update(rows, concepts=concepts),
        lambda: predictor.evaluate(rows, labels=labels.to_frame()),
        lambda: predictor.evaluate(rows, concepts=CONCEPTS, concept_mask=concepts),
        lambda: predictor.evaluate(ROWS, concepts=concepts[::-1], concept_mask=concepts),
        lambda: predictor.evaluate(rows, labels=LABELS, groups=labels),
        lambda: predictor.p_values(rows, labels),
        lambda: predictor.predict(rows).contains(concepts),
        lambda: sf.topk_score(rows, concepts),
        lambda: sf.label_radius(HEAD, rows, labels),
        lambda: sf.prototype_score(HEAD, rows, labels, max_loss=1, step_size=1, steps=1),
        lambda: sf.lasso_path(rows, labels),
        lambda: sf.logistic_path(rows, labels),
    ):
        with pytest.raises(ValueError, match=r"in another order.*\.loc\["):
            call()


@pytest.mark.parametrize(
    ("ours", "theirs", "outcome"),
    [
        ([0, 1, 2], [7, 2, 5], None),  # a new frame, beside the labels of a split
        ([7, 2, 5], ["7", "2", "5"], None),
        ([0, 1, 0], [0, 1, 2], None),
        ([0, 1, 2], [2, 0, 1], ValueError),
        ([3, 4, 5], [4, 5, 6], ValueError),
        (["a", "b", "c"], ["a.jpg", "b.jpg", "c.jpg"], ValueError),
        ([7, 2, 5], [2, 5, 7], ValueError),
        ([7, 2, 5], ["2", "5", "7"], ValueError),
        (["a", "b", "c"], ["b", "c", "d"], ValueError),
        ([("a", 1), ("a", 2), ("b", 1)], [("a", 2), ("a", 1), ("b", 1)], ValueError),
    ],
)
def test_indexes_that_differ(ours, theirs, outcome):
    given = pd.DataFrame(ROWS[:3], pd.Index(ours)), pd.Series(LABELS[:3], pd.Index(theirs))
    if outcome is None:
        assert sf.label_radius(HEAD, *given).index.equals(given[0].index)
        return
    with pytest.raises(outcome, match="matched by position"):
        sf.label_radius(HEAD, *given)


def test_a_rows_id_reaches_the_result():
    sets = calibrated().predict(pd.DataFrame(ROWS, IDS))
    label = int(sets.labels.iloc[7].to_numpy().argmax())
    assert sets.labels.index.equals(IDS)
    assert sets.labels.shape == (200, M)
    assert sets.explain("7.jpg") == sets.explain(7)
    assert sets.witness("7.jpg", label).equals(sets.witness(7, label))
    assert "7.jpg" in sets._repr_html_()
    with pytest.raises(ValueError, match="no rows are named 'x'"):
        sets.explain("x")
    with pytest.raises(ValueError, match="2 rows are named 'x'"):
        calibrated().predict(pd.DataFrame(ROWS[:2], ["x", "x"])).explain("x")


def test_the_names_of_labels_and_units_are_checked_in_weights_and_logits():
    labels = list("vwxyz")
    weight = pd.DataFrame(HEAD.weights[0], index=labels, columns=NAMES)
    bias = pd.Series(HEAD.biases[0], index=labels)
    cp = sf.ConformalPredictor(sf.Head([weight], [bias]), label_names=labels)
    logits = pd.DataFrame(HEAD(ROWS), columns=labels)
    cp.calibrate(ROWS, labels=LABELS, logits=logits)
    with pytest.raises(ValueError, match="columns of logits differ from label_names"):
        cp.calibrate(ROWS, labels=LABELS, logits=logits.iloc[:, ::-1])
    with pytest.raises(ValueError, match="label_names differ from the rows of the head's weights"):
        sf.ConformalPredictor(cp.head, label_names=labels[::-1]).calibrate(ROWS, labels=LABELS)
    with pytest.raises(ValueError, match=r"biases\[0\] has the index of weights\[0\] in another"):
        sf.Head([weight], [bias[::-1]])
    with pytest.raises(ValueError, match="differ from the rows of the layer before"):
        sf.Head([weight, logits.iloc[:2, ::-1]], [bias, None])


def test_collect_checks_the_names_of_each_batchs_concepts(frame):
    model, inputs = torch.nn.Sequential(MODULE), torch.tensor(ROWS)
    batch, reordered = ((inputs, frame(CONCEPTS, slice(None, None, s)), LABELS) for s in (1, -1))
    assert (sf.collect(model, [batch, batch], head=MODULE).concepts[200:] == CONCEPTS).all()
    with pytest.raises(ValueError, match="concepts differ from those of the first batch"):
        sf.collect(model, [batch, reordered], head=MODULE)


@pytest.mark.filterwarnings("ignore:.* selected no concept")
def test_a_selector_follows_the_same_rules():
    selector = sf.KnockoffSelector(statistic="linear", n_draws=1, random_state=0)
    numbered, table = pd.DataFrame(ROWS, IDS), pa.table(dict(zip(NAMES, ROWS.T, strict=True)))
    with pytest.raises(ValueError, match="differ from those at fit"):
        selector.fit(numbered, LABELS).transform(numbered.iloc[:, ::-1])
    expected = selector.fit(table, LABELS).transform(table)
    np.testing.assert_array_equal(selector.transform(table.select(NAMES[::-1])), expected)
    named = pd.DataFrame(ROWS, IDS, NAMES)
    with pytest.raises(ValueError, match="y has the index of X in another order"):
        sf.RandomizationSelector().fit(named, pd.Series(LABELS, IDS)[::-1])
    with pytest.raises(ValueError, match="the columns of groups differ from X"):
        sf.RandomizationSelector(groups=pd.Series(range(C), NAMES[::-1])).fit(named, LABELS)
    with pytest.raises(ValueError, match="the columns of covariance differ from X"):
        sf.KnockoffSelector(covariance=named.iloc[:, ::-1].cov()).fit(named, LABELS)
