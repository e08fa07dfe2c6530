"""Every kind of predictor, and the way from a file to its own."""

import os
from pathlib import Path
from typing import Any

from senn_fast._core import files
from senn_fast.conformal import storage
from senn_fast.conformal.drift.monitor import PREDICTORS, DriftMonitor, Predictor
from senn_fast.conformal.interactive.answers import replayed_truth
from senn_fast.conformal.interactive.calibration import Asking
from senn_fast.conformal.interactive.dialogue import Dialogue
from senn_fast.conformal.interactive.predictor import InteractivePredictor
from senn_fast.conformal.interactive.simulation import Replay
from senn_fast.conformal.online import OnlinePredictor
from senn_fast.conformal.predictor import ConformalPredictor
from senn_fast.conformal.selective import SelectivePredictor

__all__ = [
    "PREDICTORS",
    "Asking",
    "ConformalPredictor",
    "Dialogue",
    "DriftMonitor",
    "InteractivePredictor",
    "OnlinePredictor",
    "Predictor",
    "Replay",
    "SelectivePredictor",
    "load",
    "replayed_truth",
]


def load(path: str | os.PathLike[str], head: Any = None, **options: Any) -> Any:
    """Open any saved predictor or monitor, as its own class.

    Args:
        head: needed if it was not stored.
        options: those of that class's ``load``, such as ``label_rule`` or ``backend``.
    """
    kind = files.kind_of(Path(path))
    if kind == "dialogue":
        raise ValueError(f"{path} is a dialogue in progress. Pass it to its predictor's resume")
    if kind == storage.GATE and "label_rule" in options:
        options["score"] = options.pop("label_rule")
    classes = PREDICTORS | {storage.MONITOR: DriftMonitor}
    return classes.get(kind or "", ConformalPredictor).load(path, head, **options)
