"""What users read: explanations, witnesses and the evaluation's table."""

import numpy as np
import pytest
from scipy.special import logit
from scipy.stats import binomtest

import senn_fast as sf
from tests.support import assert_valid_witness, make_task, without_levels

NAMES = {"concept_names": ["trout", "dolphin"], "label_names": ["fish", "mammal"]}


def aquarium(link="sigmoid", **options):
    """Each label follows one concept, and the calibrated radius is about 2. It has no levels."""
    predictor = sf.ConformalPredictor(
        sf.Head([np.eye(2)], [None], link=link), **{"label_rule": "radius"} | options
    )
    return without_levels(predictor.calibrate([[1.0, -1.0]] * 9, concepts=[0] * 9, labels=[1] * 9))


def test_explain_gives_probabilities_behind_a_sigmoid():
    ball = sf.Ball(cost=[np.inf, 1])
    sets = aquarium(ball=ball, **NAMES).predict(logit([[0.58, 0.21], [0.01, 0.99]]))
    assert sets.explain(0) == (
        "fish: predicted from low dolphin. mammal: if dolphin 0.21 -> 0.59; suggested by low trout"
    )
    assert sets.explain(1) == "mammal: predicted from high dolphin and low trout"


def test_explain_gives_activations_with_the_largest_change_first():
    sets = aquarium(None, ball=sf.Ball(cost=[1, 1.1], bounds=(2.999, None))).predict([[3.0, 2.0]])
    assert ": if concept 1 2.00 -> 3.00 and concept 0 3.000 -> 2.999; " in sets.explain(0)


def test_explain_without_a_search_or_without_labels():
    sets = aquarium(None, label_rule="lac", **NAMES).predict(np.log([[0.3, 0.7]]))
    assert sets.explain(0) == (
        "mammal: predicted from high dolphin and low trout. fish: if trout -1.20 -> -0.35"
    )
    predictor = aquarium(**NAMES).calibrate([[1.0, -1.0]] * 9, concepts=[0] * 9)
    sets = predictor.predict([[2, 2], [-5, -5]])
    assert [sets.explain(0), sets.explain(1)] == ["concepts: trout, dolphin", "concepts: none"]


def test_witness_by_name_and_outside_the_set():
    sets = aquarium(None, **NAMES).predict([[1, 0], [9, 0]])
    assert sets.witness(0, "mammal").argmax() == 1
    with pytest.raises(ValueError, match="'mammal' is not in the set of row 1"):
        sets.witness(1, "mammal")
    with pytest.raises(ValueError, match="no label is named 'bird'"):
        sets.witness(0, "bird")


@pytest.mark.parametrize("rule", ["radius", "transfer", "prototype"])
def test_witnesses_of_half_precision_rows_win(rule):
    head, rows, concepts, labels = make_task(60)
    rows, ball = (
        rows.astype(np.float16),
        sf.Ball("probability" if rule == "transfer" else "activation"),
    )
    predictor = sf.ConformalPredictor(head, label_rule=rule)
    sets = predictor.calibrate(rows, concepts=concepts, labels=labels).predict(rows)
    assert sets.labels.sum() > 60
    for row, label in np.argwhere(sets.labels):
        assert_valid_witness(head, ball, rows[row], label, sets.witness(row, label), sets.radius)


def test_evaluate_counts_what_predict_returns():
    head, rows, concepts, labels = make_task(500)
    predictor = sf.ConformalPredictor(head, 0.4, label_rule="lac", label_names=list("vwxyz"))
    sets = predictor.calibrate(rows, concepts=concepts, labels=labels).predict(rows, alpha=0.5)
    result = predictor.evaluate(rows, concepts=concepts, labels=labels, alpha=0.5)

    hits, sizes = sets.labels[range(500), labels], sets.labels.sum(1)
    by_class = [hits[labels == m].mean() for m in range(5)]
    assert result.labels.coverage == hits.mean()
    assert result.labels.interval == pytest.approx(binomtest(hits.sum(), 500).proportion_ci())
    assert result.labels.mean_size == sizes.mean()
    assert result.labels.empty_rate == (sizes == 0).mean() > 0
    assert result.labels.singleton_hit_rate == (hits & (sizes == 1)).mean()
    assert result.labels.worst_class == "vwxyz"[np.argmin(by_class)]
    assert result.labels.worst_class_coverage == min(by_class)
    for label, own in enumerate(result.labels.by_class.values()):
        is_own = labels == label
        assert (own.n_rows, own.coverage) == (is_own.sum(), by_class[label])
        assert own.mean_size == pytest.approx(sizes[is_own].mean())
        expected = binomtest(hits[is_own].sum(), is_own.sum()).proportion_ci()
        assert own.interval == pytest.approx(expected)

    some = concepts.any(1)
    recall = (sets.concepts & concepts)[some].sum(1) / concepts[some].sum(1)
    assert result.concepts.coverage == pytest.approx(recall.mean())


def test_an_evaluation_prints_as_a_table():
    result = aquarium(None, **NAMES).evaluate([[1, 0], [9, 0]], labels=["mammal", "mammal"])
    assert result.concepts is None
    assert str(result).splitlines() == [
        "2 rows, alpha=0.1   labels",
        "rule                radius",
        "guaranteed          yes",
        "coverage            0.500",
        "95% interval        0.013 to 0.987",
        "mean size           1.50",
        "empty sets          0.000",
        "singleton hits      0.000",
        "worst class         0.500 (mammal)",
        "",
        "label    rows   coverage                 set size",
        "mammal   2      0.500 (0.013 to 0.987)   1.50",
    ]
