"""No answer is lost, taken twice or misread, and no calibration row is given away."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import senn_fast as sf
from tests.dialogues import calibrated, finished, make_task

HELD, NEW = make_task(300, fallible=True), make_task(200, seed=1, fallible=True)


@pytest.fixture(scope="module")
def asker():
    return calibrated(HELD)


def test_threads_that_answer_different_rows_lose_no_answer(asker):
    dialogue, in_turn = asker.start(NEW.rows), asker.start(NEW.rows)
    rows = np.flatnonzero(~dialogue.done)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda row: dialogue.answer([1], rows=[row]), rows))
    in_turn.answer(np.ones(len(rows)), rows=rows)
    assert dialogue.n_questions.sum() == len(rows) > 50
    assert (dialogue.activations == in_turn.activations).all()


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_goes_on_by_itself(asker, duplicate):
    dialogue = asker.start(NEW.rows)
    dialogue.answer(NEW.concepts)
    other = finished(duplicate(dialogue), NEW.concepts)
    assert dialogue.n_questions.max() == 1
    assert (other.labels == finished(dialogue, NEW.concepts).labels).all()


@pytest.mark.parametrize("convert", [np.asarray, torch.as_tensor])
def test_a_repeated_request_does_not_answer_the_next_question(asker, convert):
    dialogue = asker.start(convert(NEW.rows))
    while not dialogue.done.all():
        questions = dialogue.questions
        dialogue.answer(NEW.concepts, questions=questions)
        n_questions = dialogue.n_questions
        with pytest.raises(ValueError, match="may have been sent twice"):
            dialogue.answer(NEW.concepts, questions=questions)
        assert (dialogue.n_questions == n_questions).all()
    assert (
        np.asarray(dialogue.labels) == finished(asker.start(NEW.rows), NEW.concepts).labels
    ).all()


def test_of_one_request_on_several_threads_one_is_taken(asker):
    dialogue = asker.start(NEW.rows)
    rows = np.flatnonzero(~dialogue.done)[:2]
    request = {"rows": rows, "questions": dialogue.questions[rows].tolist()}
    with ThreadPoolExecutor(4) as pool:
        sent = [pool.submit(dialogue.answer, [np.nan, 1], **request) for _ in range(4)]
    assert sum(x.exception() is None for x in sent) == 1
    assert dialogue.n_questions.sum() == 2
    with pytest.raises(ValueError, match="questions must be 2 concept indices"):
        dialogue.answer([1, 1], rows=rows, questions=dialogue.questions)


def test_minus_1_is_absent_where_there_is_no_0(asker):
    signed = calibrated(HELD._replace(concepts=2 * HELD.concepts - 1))
    dialogue = finished(signed.start(NEW.rows), 2 * NEW.concepts - 1)
    expected = finished(asker.start(NEW.rows), NEW.concepts)
    np.testing.assert_array_equal(dialogue.answers, expected.answers)
    assert (dialogue.labels == expected.labels).all()


@pytest.mark.parametrize(("first", "second"), [(0, -1), (-1, 0)])
def test_0_and_minus_1_together_are_refused(asker, first, second):
    dialogue = asker.start(NEW.rows)
    rows = np.flatnonzero(~dialogue.done)
    dialogue.answer([first], rows=rows[:1])
    with pytest.raises(ValueError, match="0 and -1 cannot both be used"):
        dialogue.answer([second], rows=rows[1:2])
    concepts = np.where(HELD.concepts == 0, first, HELD.concepts)
    concepts[-1, -1] = second
    with pytest.raises(ValueError, match="0 and -1 cannot both be used"):
        calibrated(HELD._replace(concepts=concepts))


def test_learnt_activations_are_no_row_s_own(tmp_path):
    """Each row is above the last in every concept, so a plain quantile would be one whole row."""
    rows = np.sort(HELD.rows, axis=0)
    concepts = np.broadcast_to(np.arange(300)[:, None] >= 150, rows.shape)
    calibrated(HELD._replace(rows=rows, concepts=concepts)).save(tmp_path / "asker")
    loaded = sf.InteractivePredictor.load(tmp_path / "asker")
    assert not np.isin([loaded.present, loaded.absent], rows).any()
    assert (loaded.present > loaded.absent).all()
