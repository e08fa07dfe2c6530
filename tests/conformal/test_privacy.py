"""A saved predictor gives none of its calibration rows away."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import senn_fast as sf
from senn_fast._inputs.activations import Batch
from senn_fast.conformal.probe import made_up_rows
from tests.support import make_deep_module, make_task, make_theta

HEAD, ROWS, CONCEPTS, LABELS = make_task(400)
THETA, _ = make_theta(400)
TRUTH = {"concepts": CONCEPTS, "labels": LABELS}


class Own(sf.rules.ConceptScore):
    def scores(self, batch):
        return -batch.activations


def with_context(activations, theta):
    return torch.einsum("nc,ncm->nm", activations, theta)


def calibrated(head=HEAD, context=None, **options):
    predictor = sf.ConformalPredictor(head, label_rule="lac", **options)
    return predictor.calibrate(ROWS, **TRUTH, context=context)


def asking(**options):
    return sf.InteractivePredictor(make_deep_module("gelu"), **options).calibrate(ROWS, **TRUTH)


PREDICTORS = {
    "stored": calibrated,
    "module": lambda: calibrated(make_deep_module("gelu")),
    "per row": lambda: calibrated(sf.PerRowHead(), THETA),
    "context": lambda: calibrated(with_context, THETA),
    "own score": lambda: calibrated(concept_rule=Own()),
    "online": lambda: sf.OnlinePredictor(calibrated(make_deep_module("gelu"))),
    "selective": lambda: sf.SelectivePredictor(HEAD, 0.5).calibrate(ROWS, labels=LABELS),
    "own policy": lambda: asking(policy=lambda batch: batch.activations),
}


@pytest.mark.parametrize("make", PREDICTORS.values(), ids=PREDICTORS)
def test_a_file_has_no_value_of_any_row_but_its_scores(make, tmp_path):
    make().save(tmp_path / "saved")
    for name, values in load_file(tmp_path / "saved").items():
        if not name.endswith((".scores", ".steering")):
            assert np.isin(values, np.append(ROWS[:16], THETA[:16])).sum() <= 1, name


def test_made_up_rows_keep_to_each_columns_categories_and_range():
    rng = np.random.default_rng(0)
    columns = rng.integers(1, 40, 16), rng.choice([0.1, 0.3], 16), 2020 + rng.random(16)
    values, ids = np.stack(columns, 1), rng.integers(1000, size=16)
    made, _, (made_ids,) = made_up_rows(Batch(values, slice(0, 16), (ids,)))
    assert np.isin(made[:, :2], values[:, :2]).all()
    assert np.isin(made_ids, ids).all()
    assert not np.isin(made[:, 2], values).any()
    assert ((made >= values.min(0)) & (made <= values.max(0))).all()


def test_a_head_that_takes_only_categories_is_recognised(tmp_path):
    rows = np.sign(ROWS) / 10
    head, other = (
        make_pipeline(OneHotEncoder(), LogisticRegression(C=c)).fit(rows, LABELS) for c in (1, 0.1)
    )
    sf.ConformalPredictor(head, label_rule="lac").calibrate(rows, labels=LABELS).save(
        tmp_path / "a"
    )
    sf.ConformalPredictor.load(tmp_path / "a", head)
    with pytest.raises(ValueError, match="not the one that was calibrated"):
        sf.ConformalPredictor.load(tmp_path / "a", other)
