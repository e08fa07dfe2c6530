"""``predict`` on a row or two, again and again, as a server calls it."""

import numpy as np
import pytest
import torch

import senn_fast as sf
from tests.support import make_rows, make_task

HEAD, ROWS, CONCEPTS, LABELS = make_task(200)
NEW = make_rows(40, seed=1)


def warmed_up(**options):
    predictor = sf.ConformalPredictor(HEAD, **{"label_rule": "radius"} | options)
    predictor.calibrate(ROWS, concepts=CONCEPTS, labels=LABELS)
    return predictor, predictor.predict(NEW)


@pytest.mark.parametrize("kind", [np.array, torch.tensor])
@pytest.mark.parametrize(
    "options", [{}, {"label_rule": "aps"}, {"class_conditional": True, "alpha": 0.4}], ids=str
)
def test_single_rows_get_the_sets_and_the_reasons_that_a_batch_gives(kind, options):
    predictor, whole = warmed_up(**options)
    for row in range(10):
        given = kind(NEW[row : row + 1])
        sets = predictor.predict(given)
        given[:] = 0
        assert type(sets.labels) is type(sets.concepts) is type(given)
        assert sets.labels.tolist() == [whole.labels[row].tolist()]
        assert sets.concepts.tolist() == [whole.concepts[row].tolist()]
        assert sets.explain(0) == whole.explain(row)


def test_bad_rows_get_the_usual_errors_and_warnings():
    predictor, _ = warmed_up()
    with pytest.raises(ValueError, match="nan in row 0"):
        predictor.predict(NEW[:1] * np.nan)
    with pytest.raises(ValueError, match="has 10 concepts"):
        predictor.predict(NEW[:1, 1:])
    with pytest.raises(ValueError, match="had no groups"):
        predictor.predict(NEW[:1], groups=[0])
    with pytest.raises(ValueError, match="like probabilities"):
        predictor.predict(1 / (1 + np.exp(-NEW[:2])))
    for _ in range(2):
        with pytest.warns(UserWarning, match="are full"):
            predictor.predict(NEW[:1], alpha=1e-4)


def test_a_new_alpha_backend_or_calibration_is_heeded():
    predictor, whole = warmed_up()
    assert predictor.predict(NEW[:1], alpha=0.3).radius < whole.radius
    before = predictor.predict(NEW[:1]).radius
    predictor.update(NEW, concepts=NEW > 0, labels=np.zeros(40, int))
    assert predictor.predict(NEW[:1]).radius > before == whole.radius
    predictor.backend = "reference"
    with pytest.warns(UserWarning, match="rounds differently"):
        assert predictor.predict(NEW[:1]).backend == "reference"
