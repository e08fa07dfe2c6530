"""What the public predictors do alike: they come back from a file, and they print."""

from typing import Any, TypeVar

from senn_fast._core import tables
from senn_fast.conformal.calibration import Calibration

_Fitted = TypeVar("_Fitted")


def calibrated(calibration: _Fitted | None) -> _Fitted:
    if calibration is None:
        raise ValueError("this predictor is not calibrated; call calibrate first")
    return calibration


def arguments_of(calibration: Calibration, head: Any, backend: str) -> dict[str, Any]:
    """Return the arguments that all predictors share, as a loaded calibration had them."""
    schema = calibration.schema
    names = {"concept_names": schema.concept_names, "label_names": schema.label_names}
    if not schema.n_labels:
        return {"head": head, "backend": backend, **names}
    scorer = calibration.label_scorer(backend)
    scorer.check()
    stored = scorer.prepared.given.public()  # which warns now of another backend
    head = stored if head is None else head
    return {
        "head": head,
        "backend": backend,
        "ball": scorer.ball,
        "random_state": scorer.seed,
        **names,
    }


def as_call(predictor: object, settings: dict[str, str], calibration: object) -> str:
    parts = [f"{name}={value}" for name, value in settings.items()]
    parts.append("calibrated" if calibration else "not calibrated")
    return f"{type(predictor).__name__}({', '.join(parts)})"


def as_table(predictor: object, settings: dict[str, str], calibration: Calibration | None) -> str:
    facts = calibration.facts() if calibration else {"state": "not calibrated"}
    lines = [("setting", "value"), *settings.items(), *facts.items()]
    return tables.as_html(lines, type(predictor).__name__)
