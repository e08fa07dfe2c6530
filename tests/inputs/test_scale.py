"""Rows in another scale or precision than the calibration's."""

import numpy as np
import pytest
from scipy.special import expit

import senn_fast as sf
from tests.support import logits_of, make_task

HEAD, ROWS, CONCEPTS, LABELS = make_task(300, "linear")


def test_logits_and_probabilities_are_not_taken_for_each_other(tmp_path):
    for held, new, message in (ROWS, expit(ROWS), "were logits"), (expit(ROWS), ROWS, "sigmoid"):
        sf.ConformalPredictor(HEAD).calibrate(held, labels=LABELS).save(tmp_path / "saved")
        predictor = sf.ConformalPredictor.load(tmp_path / "saved")
        predictor.predict(np.zeros_like(held))
        for row in range(0, 300, 2):
            predictor.predict(held[row : row + 2])
        with pytest.raises(ValueError, match=message):
            predictor.predict(new[:2])


def test_the_models_logits_show_that_a_sigmoid_of_small_values_is_meant():
    head, rows = make_task(300)[0], expit(ROWS)
    predictor = sf.ConformalPredictor(head)
    predictor.calibrate(rows, labels=LABELS, logits=logits_of(head, rows))
    assert predictor.predict(rows).labels.any(axis=1).all()


@pytest.mark.parametrize("rule", ["recall", "joint", "per_concept", "exclusive", "three_way"])
@pytest.mark.parametrize("levels", [(0.7, 0.9), (0.8, 0.9), (0.3, 1.1)])
def test_ties_stay_in_their_sets_in_either_precision(rule, levels):
    rng = np.random.default_rng(0)
    rows = np.where(CONCEPTS, rng.choice(levels, ROWS.shape), rng.choice([0.1, 0.2], ROWS.shape))
    found = [
        sf.ConformalPredictor(concept_rule=rule)
        .calibrate(rows.astype(held), concepts=CONCEPTS)
        .predict(rows.astype(new))
        .concepts
        for held in ("f8", "f4")
        for new in ("f8", "f4")
    ]
    for sets in found[1:]:
        np.testing.assert_array_equal(sets, found[0])
