"""The interval of a mean size, against SciPy's from the sets themselves."""

import numpy as np
import pytest
from scipy import stats

import senn_fast as sf
from tests.support import make_task

HEAD, ROWS, CONCEPTS, LABELS = make_task(400, "sigmoid_mlp")
TRUTH, GROUPS = {"concepts": CONCEPTS, "labels": LABELS}, np.arange(400) % 3


def check(figures, sets):
    expected = stats.ttest_1samp(sets.sum(1), 0).confidence_interval()
    assert figures.size_interval == pytest.approx(tuple(expected))


def test_of_sets():
    predictor = sf.ConformalPredictor(HEAD).calibrate(ROWS, **TRUTH)
    found, sets = predictor.evaluate(ROWS, **TRUTH, groups=GROUPS), predictor.predict(ROWS)
    check(found.labels, sets.labels)
    check(found.groups[1].labels, sets.labels[GROUPS == 1])
    check(found.labels.by_class[LABELS[0]], sets.labels[LABELS[0] == LABELS])
    check(found.concepts.by_class[2], sets.concepts[CONCEPTS[:, 2]])
    assert predictor.evaluate(ROWS[:1], labels=LABELS[:1]).labels.size_interval is None


def test_of_dialogues():
    asker = sf.InteractivePredictor(HEAD, max_questions=2).calibrate(ROWS, **TRUTH)
    found, dialogue = asker.simulate(ROWS, **TRUTH), asker.start(ROWS)
    while not dialogue.done.all():
        dialogue.answer(CONCEPTS)
    check(found, dialogue.labels)
    check(found.by_class[LABELS[0]], dialogue.labels[LABELS[0] == LABELS])
