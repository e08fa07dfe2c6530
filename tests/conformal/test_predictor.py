import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from torch import nn

import senn_fast as sf
from tests.support import C, M, make_module, make_rows, make_task, randomise

HEAD, ROWS, CONCEPTS, LABELS = make_task(100)
CONCEPT_NAMES, LABEL_NAMES = list("abcdefghijk"), ["ant", "bee", "cat", "dog", "eel"]


def calibrated(head=HEAD, rows=ROWS, **options):
    return sf.ConformalPredictor(head, **options).calibrate(rows, concepts=CONCEPTS, labels=LABELS)


def test_either_truth_may_be_left_out():
    both = calibrated().predict(ROWS)
    concepts = sf.ConformalPredictor().calibrate(ROWS, concepts=CONCEPTS).predict(ROWS)
    labels = calibrated().calibrate(ROWS, labels=LABELS).predict(ROWS)
    assert (concepts.labels, labels.concepts) == (None, None)
    assert (concepts.concepts == both.concepts).all()
    assert (labels.labels == both.labels).all()


@pytest.mark.parametrize("n_rows", [0, 1])
@pytest.mark.parametrize("rule", ["radius", "aps"])
def test_no_rows_or_one(n_rows, rule):
    predictor = calibrated(label_rule=rule)
    sets = predictor.predict(torch.tensor(ROWS[:n_rows]))
    assert (sets.concepts.shape, sets.labels.shape) == ((n_rows, C), (n_rows, M))
    assert sets.labels.dtype == torch.bool
    assert predictor.p_values(ROWS[:n_rows]).shape == (n_rows, M)


@pytest.mark.parametrize("concept_rule", ["recall", "joint", "per_concept", "weighted_l1"])
@pytest.mark.parametrize("label_rule", ["radius", "lac", "transfer"])
def test_too_few_rows_give_full_sets_and_say_how_many_are_needed(concept_rule, label_rule):
    predictor = sf.ConformalPredictor(HEAD, concept_rule=concept_rule, label_rule=label_rule)
    with pytest.warns(UserWarning, match="at least 9 calibration rows"):
        predictor.calibrate(ROWS[:5], concepts=CONCEPTS[:5], labels=LABELS[:5])
    with pytest.warns(UserWarning, match="at least 9 calibration rows"):
        sets = predictor.predict(ROWS)
    assert sets.concepts.all()
    assert sets.labels.all()
    if label_rule == "lac":  # whose witnesses come from a search of their own
        assert HEAD(torch.tensor(sets.witness(0, 0))).argmax() == 0
        return
    with pytest.raises(ValueError, match="radius is inf"):
        sets.witness(0, 0)


def test_unreachable_true_labels_give_full_sets_and_say_why():
    with pytest.warns(UserWarning, match="no change was found that gives the true label"):
        sets = calibrated(ball=sf.Ball(cost=[np.inf] * C)).predict(ROWS)
    assert sets.labels.all()
    assert sets.explain(0) == "every label: the calibrated radius is inf"


@pytest.mark.parametrize("form", [list, np.array, pd.Series, pd.Categorical])
def test_names_give_the_same_sets_as_indices(form):
    predictor = sf.ConformalPredictor(HEAD, concept_names=CONCEPT_NAMES, label_names=LABEL_NAMES)
    expected = predictor.calibrate(ROWS, concepts=LABELS, labels=LABELS).predict(ROWS)
    concepts, labels = (form([names[m] for m in LABELS]) for names in (CONCEPT_NAMES, LABEL_NAMES))
    sets = predictor.calibrate(ROWS, concepts=concepts, labels=labels).predict(ROWS)
    assert (sets.concepts == expected.concepts).all()
    assert (sets.labels == expected.labels).all()
    with pytest.raises(ValueError, match="'fox' in row 0, which is not one of label_names"):
        predictor.calibrate(ROWS, labels=form(["fox"] * 100))


def test_a_class_that_calibration_never_saw():
    predictor = sf.ConformalPredictor(HEAD).calibrate(ROWS[LABELS < 4], labels=LABELS[LABELS < 4])
    assert predictor.predict(ROWS).labels[:, 4].any()


@pytest.mark.parametrize("rule", ["radius", "lac"])
@pytest.mark.parametrize("flat", [False, True])
def test_one_logit_gives_two_labels(rule, flat):
    layer = randomise(nn.Linear(C, 1))
    head = (lambda rows: layer(rows)[:, 0]) if flat else layer
    labels = (head(torch.tensor(ROWS)) > 0).ravel()
    sets = sf.ConformalPredictor(head, label_rule=rule).calibrate(ROWS, labels=labels).predict(ROWS)
    assert sets.labels.shape == (100, 2)
    assert not sets.labels[range(100), 1 - labels.int()].any()


def test_data_frames_name_the_concepts_in_any_order():
    frame = pd.DataFrame(ROWS, columns=CONCEPT_NAMES, index=range(500, 600))
    predictor = calibrated(rows=frame, label_names=LABEL_NAMES)
    sets = predictor.predict(frame)
    assert (list(sets.concepts), list(sets.labels)) == (CONCEPT_NAMES, LABEL_NAMES)
    assert sets.labels.index.equals(frame.index)
    swapped = frame[["b", "a", *CONCEPT_NAMES[2:]]]
    for same in predictor, calibrated(rows=swapped, concept_names=CONCEPT_NAMES):
        assert same.predict(swapped).concepts.equals(sets.concepts)


def test_a_function_whose_weights_change_is_an_error():
    module = make_module("sigmoid_mlp")
    predictor = calibrated(lambda rows: module(rows), label_rule="lac")
    module[-1].bias[0] += 0.01
    with pytest.raises(ValueError, match="not the one that was calibrated"):
        predictor.predict(ROWS)


def test_a_failed_calibration_leaves_the_old_one():
    predictor = calibrated()
    before = predictor.predict(ROWS).concepts
    with pytest.raises(ValueError, match="labels has 5 in row 0"):
        predictor.calibrate(ROWS + 9, concepts=CONCEPTS, labels=[M] * 100)
    assert (predictor.predict(ROWS).concepts == before).all()


@pytest.mark.parametrize("concept_rule", ["recall", "joint", "per_concept", "weighted_l1"])
def test_batches_and_threads_change_nothing(concept_rule, monkeypatch, set_threads):
    def report():
        predictor = calibrated(alpha=0.2, concept_rule=concept_rule)
        return str(predictor.evaluate(ROWS + 0.1, concepts=CONCEPTS, labels=LABELS))

    whole = report()
    set_threads(3)
    monkeypatch.setattr("senn_fast._core.batches._VALUES_PER_BATCH", 7 * C)
    assert report() == whole


def test_probabilities_get_no_second_sigmoid():
    with pytest.raises(ValueError, match="a sigmoid will be applied"):
        calibrated(rows=expit(ROWS))
    with pytest.raises(ValueError, match="the calibration's were logits"):
        calibrated().predict(expit(ROWS))


def test_repr_says_whether_the_head_is_fused():
    assert "head=fused, backend='auto', not calibrated" in repr(sf.ConformalPredictor(HEAD))
    assert "head=fused, backend='native', coverage=0.836 to 0.951, calibrated" in repr(calibrated())
    assert "head=autograd" in repr(sf.ConformalPredictor(torch.tanh))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sf.ConformalPredictor(HEAD).predict(ROWS), "call calibrate first"),
        (lambda: sf.ConformalPredictor(HEAD, 90), "alpha must"),
        (lambda: sf.ConformalPredictor(0.1), "head must be"),
        (lambda: sf.ConformalPredictor(label_rule="top"), "label_rule must be one of"),
        (lambda: sf.ConformalPredictor(concept_rule=sf.rules.LAC()), "concept_rule must be one of"),
        (lambda: sf.ConformalPredictor(random_state=0.5), "random_state"),
        (lambda: sf.ConformalPredictor(label_names="abcde"), "list of names"),
        (lambda: calibrated(label_names=["a"]), "1 names, but there are 5 labels"),
        (lambda: calibrated(concept_names=["a"]), "1 names, but there are 11 concepts"),
        (lambda: calibrated(None), "label sets need the head"),
        (lambda: calibrated(rows=ROWS[:0]), "no rows"),
        (lambda: calibrated(rows=ROWS[:50]), "100 rows, but activations has 50"),
        (lambda: calibrated(rows=np.where(ROWS > 5, np.nan, ROWS)), "nan in row"),
        (lambda: calibrated().calibrate(ROWS), "concepts=, labels= or both"),
        (lambda: calibrated().calibrate(ROWS, concepts=0 * CONCEPTS), "no true concept"),
        (lambda: calibrated().predict(make_rows(3, 10)), "10 concepts, but .* calibrated on 11"),
        (lambda: calibrated().predict(ROWS, alpha=1), "alpha must"),
        (lambda: calibrated().predict(np.full((2, C), np.inf)), "inf in row 0"),
        (lambda: calibrated().calibrate(ROWS, concepts=LABELS).p_values(ROWS), "labels were not"),
    ],
)
def test_errors(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()
