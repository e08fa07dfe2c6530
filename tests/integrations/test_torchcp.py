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

    # It takes the 11 activations for 11 classes, which must not pass in silence.
    predictor = torchcp.ClassConditionalPredictor(score, nn.Identity(), alpha=0.25, device="cpu")
    with pytest.warns(UserWarning, match="number of scores is 0"):
        predictor.calibrate(LOADER)
    with pytest.raises(RuntimeError, match="must match"):
        predictor.predict(ROWS[500:])

    model = sf.integrations.torchcp.RadiusLogits(HEAD, ball=BALLS["costs"])
    score = torchcp.LAC(score_type="identity")
    predictor = torchcp.ClassConditionalPredictor(score, model, alpha=0.25, device="cpu")
    predictor.calibrate(LOADER)
    assert torch.equal(predictor.predict(ROWS[500:]).bool(), expected(class_conditional=True))


def test_a_missing_extra_is_named():
    code = "import sys, senn_fast; sys.modules['matplotlib'] = None; senn_fast.plots"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install 'senn_fast[plots]'" in done.stderr
