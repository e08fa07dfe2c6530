"""The predictor that a report is about, as it stood when the report began."""

from dataclasses import dataclass
from typing import Self

from senn_fast.conformal.calibration import Calibration
from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.predictors import (
    ConformalPredictor,
    InteractivePredictor,
    OnlinePredictor,
    Predictor,
    SelectivePredictor,
)
from senn_fast.conformal.rules.base import Rule


@dataclass(frozen=True)
class Subject:
    """Settings are read from the calibration, since a user may have changed the predictor's."""

    predictor: Predictor
    calibration: Calibration
    level: Level

    @classmethod
    def of(cls, predictor: Predictor, alpha: float | None = None) -> Self:
        if not isinstance(predictor, Predictor):
            raise TypeError(f"a report is about a predictor, got {type(predictor).__name__}")
        if isinstance(predictor, ConformalPredictor | InteractivePredictor):
            return cls(predictor, predictor._calibrated(), predictor._level(alpha))
        if alpha is not None:
            raise ValueError(f"this {type(predictor).__name__} keeps its level; leave out alpha")
        return cls(predictor, predictor._calibrated(), predictor._level())

    @property
    def gate(self) -> SelectivePredictor | None:
        return self.predictor if isinstance(self.predictor, SelectivePredictor) else None

    @property
    def asker(self) -> InteractivePredictor | None:
        return self.predictor if isinstance(self.predictor, InteractivePredictor) else None

    @property
    def online(self) -> OnlinePredictor | None:
        return self.predictor if isinstance(self.predictor, OnlinePredictor) else None

    @property
    def targets(self) -> list[str]:
        """Those that it calibrated, labels first."""
        return [name for name in ("labels", "concepts") if name in self.calibration.targets]

    def rule(self, target: str) -> Rule:
        return self.calibration.targets[target].scorer.rule
