import copy
import subprocess
import sys
import warnings

import pytest
import torch
from torch import nn

import senn_fast as sf
from tests.support import BALLS, make_task

HEAD, *ARRAYS = make_task(600)
ROWS, _, LABELS = map(torch.tensor, ARRAYS)
LOADER = list(zip(ROWS[:500].split(128), LABELS[:500].split(128), strict=True))
pytestmark = pytest.mark.filterwarnings("ignore:The 'temperature' parameter is deprecated")


@pytest.fixture(scope="module")
def torchcp():
    with warnings.catch_warnings(action="ignore"):  # of its own imports
        import torchcp
    return torchcp.classification


def expected(**options):
    predictor = sf.ConformalPredictor(HEAD, 0.25, ball=BALLS["costs"], **options)
    return predictor.calibrate(ROWS[:500], labels=LABELS[:500]).predict(ROWS[500:]).labels


def test_its_predictors_give_our_sets(torchcp):
    score = sf.integrations.torchcp.RadiusScore(HEAD, ball=BALLS["costs"])
    predictor = torchcp.SplitPredictor(score, nn.Identity(), alpha=0.25, device="cpu")
    predictor.calibrate(LOADER)
    assert torch.equal(predictor.predict(ROWS[500:]).bool(), expected())

    model = sf.integrations.torchcp.RadiusLogits(HEAD, ball=BALLS["costs"])
    score = torchcp.LAC(score_type="identity")
    predictor = torchcp.ClassConditionalPredictor(score, model, alpha=0.25, device="cpu")
    predictor.calibrate(LOADER)
    assert torch.equal(predictor.predict(ROWS[500:]).bool(), expected(class_conditional=True))


def test_predictors_that_would_misread_the_activations_are_refused(torchcp):
    parts = sf.integrations.torchcp.RadiusScore(HEAD), nn.Identity()
    for predictor, cause in (
        (torchcp.ClassConditionalPredictor(*parts, device="cpu"), "activations for the classes"),
        (torchcp.RC3PPredictor(*parts, device="cpu"), "activations for the classes"),
        (torchcp.SplitPredictor(*parts, temperature=2, device="cpu"), "temperature at 1"),
    ):
        with pytest.raises(ValueError, match=cause):
            predictor.calibrate(LOADER)


@pytest.mark.usefixtures("torchcp")
def test_a_score_follows_a_head_that_is_trained_after_it_was_made():
    head = copy.deepcopy(HEAD)
    score = sf.integrations.torchcp.RadiusScore(head)
    head[-1].weight.data.neg_()
    assert torch.equal(score(ROWS[:20]), sf.label_radius(head, ROWS[:20]))


def test_a_missing_extra_is_named():
    code = "import sys, senn_fast; sys.modules['matplotlib'] = None; senn_fast.plots"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install 'senn_fast[plots]'" in done.stderr
