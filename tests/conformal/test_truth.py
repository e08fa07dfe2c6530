"""The forms that labels and concepts come in, and rows that have only one of them."""

import functools

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

import senn_fast as sf
from tests.support import C, M, make_task

MODULE, ROWS, CONCEPTS, LABELS = make_task(300, "linear")
HEAD, NAMES = sf.Head.from_module(MODULE), np.array(["ant", "bee", "cat", "dog", "eel"])
NOT_LAST = LABELS < M - 1


def calibrated(labels=LABELS, rows=ROWS, **options):
    return sf.ConformalPredictor(HEAD, **options).calibrate(rows, labels=labels)


@functools.cache
def expected():
    return calibrated().p_values(ROWS)


@pytest.mark.parametrize(
    ("labels", "names"),
    [
        (LABELS + 1, [1, 2, 3, 4, 5]),
        (LABELS + 1, torch.arange(1, 6)),
        (LABELS + 1.0, np.arange(1.0, 6)),
        (torch.tensor(LABELS + 1), None),
        ((LABELS + 1).astype(object), NAMES),
        (np.take([30, -1, 10, 7, 2], LABELS), [30, -1, 10, 7, 2]),
        (LABELS, [1, 2, 3, 4, 5]),
        ((LABELS + 1).astype(str), [1, 2, 3, 4, 5]),
        (LABELS[:, None], None),
        (torch.tensor(LABELS)[:, None], None),
        (pd.DataFrame({"label": LABELS + 1}), None),
        (pd.DataFrame({"label": NAMES[LABELS]}), NAMES),
        (pl.DataFrame({"label": NAMES[LABELS]}), pl.Series(NAMES)),
        (pa.table({"label": NAMES[LABELS]}), pa.array(NAMES)),
        (LABELS, ["ant", "missile", "cat", "missile", "eel"]),
    ],
)
def test_every_form_of_labels(labels, names):
    predictor = calibrated(labels, label_names=names)
    np.testing.assert_array_equal(predictor.p_values(ROWS), expected())
    np.testing.assert_array_equal(predictor.p_values(ROWS, labels), expected()[range(300), LABELS])


@pytest.mark.parametrize("names", [None, NAMES, range(1, M + 1)])
def test_later_labels_are_read_as_the_calibrations_were(names, tmp_path):
    calibrated(LABELS + 1, label_names=names).save(tmp_path / "cal")
    predictor = sf.ConformalPredictor.load(tmp_path / "cal")
    own = predictor.p_values(ROWS[NOT_LAST], LABELS[NOT_LAST] + 1)
    np.testing.assert_array_equal(own, expected()[range(300), LABELS][NOT_LAST])
    with pytest.raises(ValueError, match="labels has 0 in row"):
        predictor.evaluate(ROWS, labels=LABELS)
    with pytest.raises(ValueError, match="If they count from 1, subtract 1"):
        calibrated(label_names=names).evaluate(ROWS, labels=LABELS + 1)


def test_labels_that_can_be_read_both_ways_are_refused_and_strings_say_which():
    rows, labels, names = ROWS[NOT_LAST], LABELS[NOT_LAST] + 1, range(1, M + 1)
    with pytest.raises(ValueError, match=r"both.*1 is the label named '2'.*astype\(str\)"):
        calibrated(labels, rows, label_names=names)
    as_names = calibrated(labels.astype(str), rows, label_names=names)
    np.testing.assert_array_equal(
        as_names.p_values(ROWS), calibrated(labels - 1, rows).p_values(ROWS)
    )
    with pytest.raises(ValueError, match="both"):
        as_names.evaluate(rows, labels=labels)


def test_labels_from_1_without_the_last_class_are_told_by_the_heads_accuracy():
    predictor = calibrated(LABELS[LABELS > 0], ROWS[LABELS > 0])
    for call in sf.ConformalPredictor(HEAD).calibrate, predictor.update, predictor.evaluate:
        with pytest.raises(ValueError, match="seems to count from 1"):
            call(ROWS[NOT_LAST], labels=LABELS[NOT_LAST] + 1)


@pytest.mark.filterwarnings("error")
def test_a_head_that_never_chooses_a_rare_label_is_not_near_chance():
    rng = np.random.default_rng(0)
    rows, head = rng.standard_normal((3000, 2)), sf.Head([np.eye(2) / 2], [np.array([5.0, 0])])
    labels = (rows[:, 1] - rows[:, 0] > 3.4).astype(int)
    assert sf.ConformalPredictor(head).calibrate(rows, labels=labels).predict(rows).labels.any()
    with pytest.warns(UserWarning, match="near chance"):
        sf.ConformalPredictor(head).calibrate(rows, labels=rng.integers(2, size=3000))


def test_only_looking_up_a_name_that_two_classes_have_is_an_error(tmp_path):
    names = ["ant", "missile", "cat", "missile", "eel"]
    calibrated(label_names=names).save(tmp_path / "cal")
    predictor = sf.ConformalPredictor.load(tmp_path / "cal")
    sets = predictor.predict(pd.DataFrame(ROWS))
    assert sets.labels.columns.tolist() == names
    assert predictor.p_values(ROWS[:2], np.array(["eel", 3], object)).tolist() == [
        expected()[0, 4],
        expected()[1, 3],
    ]
    for call in (
        lambda: sets.witness(0, "missile"),
        lambda: predictor.p_values(ROWS[:1], names[1:2]),
    ):
        with pytest.raises(ValueError, match="name of labels 1 and 3"):
            call()


def test_minus_one_is_absent_where_no_row_has_a_zero(monkeypatch):
    monkeypatch.setattr("senn_fast._core.batches._VALUES_PER_BATCH", 10 * C)
    signs = np.where(CONCEPTS, 1, -1)
    for given in signs, signs.astype(np.int8), torch.tensor(signs).half():
        np.testing.assert_array_equal(sf.topk_score(ROWS, given), sf.topk_score(ROWS, CONCEPTS))
    signs[-1, 0] = 0
    with pytest.raises(ValueError, match=r"-1 in row 0.*concept_mask"):
        sf.topk_score(ROWS, signs)
    masked, plain = (
        sf.ConformalPredictor().calibrate(ROWS, concepts=x, concept_mask=signs != 0).predict(ROWS)
        for x in (signs, CONCEPTS)
    )
    np.testing.assert_array_equal(masked.concepts, plain.concepts)


def test_one_column_of_concepts_groups_or_weights():
    vectors = {"concepts": CONCEPTS.argmax(1), "groups": NAMES[LABELS % 2], "weights": LABELS + 1.0}
    results = []
    for given in vectors, {name: pd.DataFrame({name: x}) for name, x in vectors.items()}:
        results.append(sf.ConformalPredictor().calibrate(ROWS, **given).evaluate(ROWS, **given))
    assert results[0] == results[1]


@pytest.mark.parametrize("form", [list, tuple, np.array])
def test_a_list_of_alphas_gives_the_sets_of_each(form):
    predictor = sf.ConformalPredictor(HEAD).calibrate(ROWS, concepts=CONCEPTS, labels=LABELS)
    for alpha, sets in zip(
        [0.2, 0.05], predictor.predict(ROWS, alpha=form([0.2, 0.05])), strict=True
    ):
        alone = predictor.predict(ROWS, alpha=alpha)
        np.testing.assert_array_equal(sets.labels, alone.labels)
        np.testing.assert_array_equal(sets.concepts, alone.concepts)
        assert sets.explain(3) == alone.explain(3)
    with pytest.raises(ValueError, match="empty"):
        predictor.predict(ROWS, alpha=form([]))


def test_rows_with_one_truth_grow_that_calibration_alone(tmp_path):
    first, rest = slice(100), slice(100, None)
    predictor = sf.ConformalPredictor(HEAD)
    predictor.calibrate(ROWS[first], concepts=CONCEPTS[first], labels=LABELS[first])
    before = predictor.predict(ROWS).concepts
    predictor.update(ROWS[rest], labels=LABELS[rest]).save(tmp_path / "cal")
    predictor = sf.ConformalPredictor.load(tmp_path / "cal")
    np.testing.assert_array_equal(predictor.p_values(ROWS), expected())
    np.testing.assert_array_equal(predictor.predict(ROWS).concepts, before)
    for rows in first, rest:
        with pytest.raises(ValueError, match="twice"):
            predictor.update(ROWS[rows], labels=LABELS[rows])
    predictor.update(ROWS[rest], concepts=CONCEPTS[rest])  # the same rows, for the other target
    whole = sf.ConformalPredictor().calibrate(ROWS, concepts=CONCEPTS)
    np.testing.assert_array_equal(predictor.predict(ROWS).concepts, whole.predict(ROWS).concepts)
    with pytest.raises(ValueError, match="concepts were not calibrated"):
        calibrated().update(ROWS[rest], concepts=CONCEPTS[rest])
