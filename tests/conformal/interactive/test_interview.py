"""Calibration on just the answers that it reads."""

import numpy as np
import pytest

import senn_fast as sf
from tests.dialogues import HEAD, LEVELS, calibrated, finished, make_task
from tests.support import make_module

HELD, NEW = make_task(300, fallible=True), make_task(200, 1, fallible=True)


def asker(head=HEAD, **options):
    return sf.InteractivePredictor(head, 0.2, **{"max_questions": 4, **LEVELS, **options})


def figures(predictor):
    return predictor.simulate(NEW.rows, **NEW.truth)


@pytest.mark.parametrize(
    "options",
    [
        {"policy": "random"},
        {"policy": "margin", "stop": "any", "class_conditional": True},
        {"policy": lambda batch: -batch.activations.abs(), "label_rule": "radius"},
    ],
)
def test_it_gives_the_calibration_of_all_answers(options):
    predictor = asker(**options)
    interview = finished(predictor.interview(HELD.rows), HELD.concepts)
    assert (interview.asked.sum(1) == 4).all()
    assert interview.labels.all()
    predictor.calibrate(HELD.rows, concepts=interview, labels=HELD.labels)
    assert figures(predictor) == figures(calibrated(HELD, **LEVELS, **options))


def test_it_asks_as_an_earlier_calibration_learnt_to():
    predictor = calibrated(make_task(400, 2, fallible=True))
    learnt = predictor._calibration
    interview = finished(predictor.interview(HELD.rows), HELD.concepts)
    predictor.calibrate(HELD.rows, concepts=interview, labels=HELD.labels)
    given = {"present": learnt.questions.present, "absent": learnt.questions.absent}
    assert figures(predictor) == figures(calibrated(HELD, policy=learnt.policy, **given))
    with pytest.raises(ValueError, match="depends on present= and absent="):
        sf.InteractivePredictor(HEAD).interview(HELD.rows)


def test_it_goes_on_after_a_restart(tmp_path):
    options = {"policy": "random", "random_state": None}
    first = asker(**options).interview(HELD.rows)
    first.answer(HELD.concepts)
    first.save(tmp_path / "file")
    later = asker(**options)
    resumed = finished(later.resume(tmp_path / "file", HELD.rows), HELD.concepts)
    assert np.array_equal(resumed.asked, finished(first, HELD.concepts).asked)
    later.calibrate(HELD.rows, concepts=resumed, labels=HELD.labels)
    seed = first._calibration.base.label_scorer().seed
    assert figures(later) == figures(calibrated(HELD, policy="random", random_state=seed, **LEVELS))
    with pytest.raises(ValueError, match="pass the activations"):
        later.resume(tmp_path / "file")
    with pytest.raises(ValueError, match="started by another"):
        asker(max_questions=5, **options).resume(tmp_path / "file", HELD.rows)


def test_answers_that_a_replay_would_misread_are_refused():
    def calibrate(concepts, predictor=None, rows=HELD.rows):
        (predictor or asker()).calibrate(rows, concepts=concepts, labels=HELD.labels)

    interview = asker().interview(HELD.rows)
    with pytest.raises(ValueError, match="300 rows of the interview still have questions"):
        calibrate(interview)
    finished(interview, HELD.concepts)
    with pytest.raises(ValueError, match="no row of concepts has more than 4 answers"):
        calibrate(interview.answers)
    with pytest.raises(ValueError, match="other activations"):
        calibrate(interview, rows=HELD.rows[::-1])
    for other in asker(make_module("sigmoid_mlp", seed=1)), asker(label_rule="radius"):
        with pytest.raises(ValueError, match="another head or label_rule"):
            calibrate(interview, other)
    with pytest.raises(ValueError, match="a dialogue from start"):
        calibrate(finished(calibrated(NEW).start(HELD.rows), HELD.concepts))


def test_a_table_with_few_annotated_concepts_is_not_taken_for_those():
    concepts = np.where(np.arange(11) < 3, HELD.concepts, np.nan)
    assert figures(calibrated(HELD._replace(concepts=concepts))).coverage > 0.7
