"""What the public predictors do alike: they take levels, come back from a file, and print."""

import functools
from typing import Any, TypeVar

from senn_fast._core import options, tables
from senn_fast._core.text import printable_name
from senn_fast._inputs.tasks import CLASSIFICATION
from senn_fast.conformal.calibration import Calibration
from senn_fast.conformal.calibrators.base import Rank
from senn_fast.conformal.calibrators.level import Level

_Fitted = TypeVar("_Fitted")


def calibrated(calibration: _Fitted | None) -> _Fitted:
    if calibration is None:
        raise ValueError("this predictor is not calibrated; call calibrate first")
    return calibration


def level_of(predictor: Any, alpha: Any) -> Level:
    """Return a predictor's level as it is now, with another ``alpha`` if one is given."""
    alpha, confidence = predictor.alpha if alpha is None else alpha, predictor.confidence
    are_floats = type(alpha) is float and (confidence is None or type(confidence) is float)
    return (_level_of_floats if are_floats else _checked_level)(alpha, confidence)


def _checked_level(alpha: Any, confidence: Any) -> Level:
    confidence = None if confidence is None else options.confidence(confidence)
    return Level(options.miscoverage(alpha), confidence)


_level_of_floats = functools.lru_cache(64)(_checked_level)


def risk_arguments_of(calibration: Calibration, level: Level) -> dict[str, Any]:
    """Return the arguments by which sets and dialogues state their task and their risk."""
    arguments: dict[str, Any] = level._asdict()
    if calibration.schema.n_labels:
        scorer, label_at = calibration.label_scorer(), calibration.schema.label_at
        alphas = {label_at(index): alpha for index, alpha in scorer.alpha_by_label.items()}
        arguments["task"] = calibration.schema.task
        arguments["class_conditional"] = scorer.class_conditional
        arguments["alpha_by_label"] = alphas or None
    return arguments


def described_risk(predictor: Any) -> dict[str, str]:
    """Return those arguments in words, where they are set."""
    names = "alpha", "confidence", "alpha_by_label", "class_conditional"
    task = {} if predictor.task == CLASSIFICATION else {"task": repr(predictor.task)}
    return {name: f"{x!r:.80}" for name in names if (x := getattr(predictor, name))} | task


def coverage_ranges(calibration: Calibration, level: Level) -> dict[str, tuple[float, float]]:
    """Return where the coverage of label sets lies in 95% of calibrations of this size.

    Each label with an ``alpha`` of its own has a range. The rest have that of their fewest rows.
    """
    if not (calibration.schema.n_labels and calibration.label_scorer().rule._guaranteed):
        return {}
    named, fewest = calibration.label_scorer().alpha_by_label, dict[str, Rank]()
    for rank in calibration.targets["labels"].calibrator.ranks(level):
        title = "coverage"
        if rank.first_bin in named:
            title += f" of {printable_name(str(calibration.schema.label_at(rank.first_bin)))}"
        is_finite = rank.place <= rank.n_scores
        if is_finite and rank.n_scores <= fewest.get(title, rank).n_scores:
            fewest[title] = rank
    return {title: (x.coverage(0.025), x.coverage(0.975)) for title, x in sorted(fewest.items())}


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
