"""Each setting gets its own sentence, and the figures that ``evaluate`` gives."""

import numpy as np
import pytest
from scipy import sparse

import senn_fast as sf
from senn_fast._report.promises import OF_CONCEPT_RULES
from senn_fast.conformal.rules import CONCEPT_RULES
from tests.support import logits_of, make_task

HEAD, ROWS, CONCEPTS, LABELS = make_task(1500)
HELD, TEST = slice(1000), slice(1000, None)
NAMES = list("abcde")
VALUES = logits_of(HEAD, ROWS) + np.random.default_rng(0).normal(size=(1500, 5))
TRUTH = {"ordinal": LABELS, "multilabel": np.median(VALUES, 0) < VALUES, "regression": VALUES}
SITES, WEIGHTS = np.array(["x", "y"])[np.arange(1500) % 2], 1 + np.arange(1500) % 3


def part(inputs, rows):
    return {name: values[rows] for name, values in inputs.items()}


def report_on(words_of, predictor, **inputs):
    predictor.calibrate(ROWS[HELD], **part(inputs, HELD))
    return words_of(predictor, ROWS[TEST], **part(inputs, TEST))


@pytest.mark.parametrize(
    ("options", "inputs", "said", "guaranteed"),
    [
        ({}, {}, "at least 90%, a new row's label set holds its true label. ", ""),
        ({"alpha": 0.0015}, {}, "at least 99.85%,", ""),
        ({"confidence": 0.9}, {}, "true label. This holds with 90% confidence.", ""),
        ({"class_conditional": True}, {}, "among the rows of each true label", "abcde"),
        ({"class_conditional": [0, 0, 1, 1, 2]}, {}, "each of the groups into which the", "e"),
        ({"class_conditional": "clustered"}, {}, "within each cluster", ""),
        ({"alpha_by_label": {"b": 0.05}}, {}, "its own: 95% for “b”. The 90% holds for the", "b"),
        ({}, {"groups": SITES}, "within each of the 2 groups of rows", "xy"),
        ({}, {"groups": ROWS[:, :3] > 0}, "3 groups, which may overlap", "012"),
        ({}, {"weights": WEIGHTS}, "The weights are right", ""),
        ({"task": "ordinal"}, {}, "set of adjacent grades holds its true grade", ""),
        ({"task": "multilabel"}, {}, "On average, a new row's label set holds at least 90%", ""),
        ({"task": "multilabel", "alpha_by_label": {"a": 0.2}}, {}, "Each label that", "abcde"),
        ({"task": "regression"}, {}, "For each output, a new row's interval", "abcde"),
        ({"label_rule": "naive"}, {}, "have no guarantee", ""),
    ],
)
def test_label_sets(words_of, options, inputs, said, guaranteed):
    predictor = sf.ConformalPredictor(HEAD, label_names=NAMES, **options)
    inputs = inputs | {"labels": TRUTH.get(predictor.task, LABELS)}
    page = report_on(words_of, predictor, **inputs)
    assert said in page.text
    assert "".join(line[0][-1] for line in page.lines if line[-1].startswith("≥")) == guaranteed
    assert ["Calibrated on", "1,000 rows"] in page.lines
    assert ["Tested on", "500 rows"] in page.lines
    figures = predictor.evaluate(ROWS[TEST], **part(inputs, TEST)).labels
    assert f"the coverage was {figures.coverage:.1%}" in page.text
    for name, own in figures.by_class.items():
        interval = "{:.1%} to {:.1%}".format(*own.interval)
        size = f"{own.mean_size:.2f}"
        if not figures.gives_intervals:
            size += " ({:.2f} to {:.2f})".format(*own.size_interval)
        cells = [name, str(own.n_rows), f"{own.coverage:.1%}", interval, size]
        assert cells in [[x.replace(">99.9", "100.0") for x in line[:5]] for line in page.lines]


@pytest.mark.parametrize(
    ("rule", "said"),
    [
        ("recall", "On average, a new row's concept set holds at least 90% of its true"),
        ("joint", "that has true concepts holds them all"),
        ("per_concept", "Each concept that is present"),
        ("exclusive", "For each group of alternative concepts"),
        ("weighted_l1", "true combination of concepts"),
        ("three_way", "at most 10% of that list is false"),
        ("interval", "For each concept, a new row's interval"),
        (sf.rules.Interval(joint=True), "all of a new row's concept intervals"),
    ],
)
def test_concept_sets_without_a_head(words_of, rule, said):
    predictor = sf.ConformalPredictor(concept_rule=rule)
    page = report_on(words_of, predictor, concepts=CONCEPTS * 1.0)
    assert said in page.text
    true = ", ".join(f"concept {j}" for j in np.flatnonzero(CONCEPTS[1000]))
    assert (["True concepts", true] in page.lines) == ("Concept set " in page.text)


def test_every_concept_rule_has_a_sentence():
    assert set(OF_CONCEPT_RULES) == set(CONCEPT_RULES)


def test_unsenn_guarantees_its_concept_sets_alone(words_of):
    page = report_on(words_of, sf.UnSENN(HEAD), concepts=CONCEPTS)
    assert "Label sets These label sets have no guarantee." in page.text
    assert "not measured, since no true labels were given" in page.text
    assert "Concept sets With probability at least 90%" in page.text


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({}, "once its dialogue with the expert has ended"),
        ({"stop": "any"}, "at every step of its dialogue"),
        ({"task": "regression"}, "Mean width"),
    ],
)
def test_dialogues(words_of, options, said):
    asker = sf.InteractivePredictor(HEAD, max_questions=2, policy="margin", **options)
    page = report_on(words_of, asker, concepts=CONCEPTS, labels=TRUTH.get(asker.task, LABELS))
    assert said in page.text
    assert ("taken to its end" in page.text) == (asker.stop == "single")
    assert "The expert answers as the one at calibration did" in page.text
    first = int(asker.start(ROWS[TEST]).questions[0])
    answer = "present" if CONCEPTS[1000, first] else "absent"
    assert ["Question 1", f"concept {first}: {answer}"] in page.lines


def test_a_gate(words_of):
    gate = sf.SelectivePredictor(HEAD, 0.45, 0.9, max_miss={"a": 0.4}, label_names=NAMES)
    page = report_on(words_of, gate, labels=LABELS)
    assert (
        "With 90% confidence, at most 45% of the new rows that it accepts get a wrong label and at "
        "most 40% of the rows of “a” are accepted as another."
    ) in page.text
    assert f"wrong in {gate.evaluate(ROWS[TEST], labels=LABELS[TEST]).error:.1%}" in page.text
    with pytest.raises(ValueError, match="leave out alpha"):
        words_of(gate, ROWS[TEST], labels=LABELS[TEST], alpha=0.1)


def test_an_online_predictor_promises_nothing_of_the_test_rows(words_of):
    online = sf.OnlinePredictor(
        sf.ConformalPredictor(HEAD).calibrate(ROWS[:700], labels=LABELS[:700])
    )
    online.update(ROWS[700:1000], labels=LABELS[700:1000])
    page = words_of(online, ROWS[TEST], labels=LABELS[TEST])
    assert "In the long run, over the rows whose truth is fed back" in page.text
    assert f"300 rows, with a coverage of {online.coverage['labels']:.1%}" in page.text
    assert "With probability" not in page.text
    assert "exchangeable" not in page.text


@pytest.mark.filterwarnings("ignore:.*(infinite intervals|no row is accepted)")
def test_infinite_thresholds_are_owned_up_to(words_of):
    page = report_on(words_of, sf.ConformalPredictor(HEAD, 1e-4, task="regression"), labels=VALUES)
    assert "kept only by ruling nothing out" in page.text
    assert ["Mean width", "infinite"] in page.lines
    page = report_on(words_of, sf.SelectivePredictor(HEAD, 1e-4), labels=LABELS, groups=SITES)
    assert "kept only by accepting nothing. In group “x”, no row is accepted" in page.text


def test_a_shortfall_is_said(words_of):
    predictor = sf.ConformalPredictor(HEAD).calibrate(ROWS[HELD], labels=LABELS[HELD])
    page = words_of(predictor, ROWS[TEST], labels=LABELS[:500], alpha=0.2)
    assert "The whole 95% interval is below the target of 80%." in page.text


def test_the_calibrations_settings_count_and_not_later_ones(words_of):
    predictor = sf.ConformalPredictor(HEAD).calibrate(ROWS[HELD], labels=LABELS[HELD])
    predictor.class_conditional = True
    assert "each true label" not in words_of(predictor, ROWS[TEST], labels=LABELS[TEST]).text


def test_sparse_rows_a_mask_and_many_groups(words_of):
    rows, mask = sparse.csr_array(ROWS * (ROWS > 1)), ROWS.max(1, keepdims=True) != ROWS
    inputs = {"concepts": CONCEPTS, "labels": LABELS, "concept_mask": mask}
    predictor = sf.ConformalPredictor(HEAD).calibrate(rows[HELD], **part(inputs, HELD))
    page = words_of(predictor, rows[TEST], **part(inputs, TEST), groups=np.arange(500) // 2)
    assert "No group has a guarantee of its own" in page.text
    assert {f"group {x}" for x in range(250)} <= {line[0] for line in page.lines}


def test_a_head_with_context(words_of):
    def head(activations, shift):
        return HEAD(activations) + shift

    predictor, shift = sf.ConformalPredictor(head), VALUES.astype(np.float32)
    predictor.calibrate(ROWS[HELD], labels=LABELS[HELD], context=(shift[HELD],))
    page = words_of(
        predictor, ROWS[TEST], labels=LABELS[TEST], context=(shift[TEST],), explain_rows=[7]
    )
    assert ["Why", predictor.predict(ROWS[TEST], context=(shift[TEST],)).explain(7)] in page.lines
