"""The concept half of a calibration."""

from dataclasses import dataclass

import numpy as np

from senn_fast._devices import Values, beside
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._inputs.targets import Concepts
from senn_fast.conformal._concept_rules import ConceptRule, WeightedL1
from senn_fast.conformal._scores import Scores


@dataclass(frozen=True)
class ConceptCalibration:
    """A concept rule and its scores. ``one_per_row`` tells how the true concepts were given."""

    rule: ConceptRule
    scores: Scores
    one_per_row: bool

    @classmethod
    def fit(cls, rule: ConceptRule, rows: Activations, truth: Concepts) -> "ConceptCalibration":
        parts: list[Scores] = []

        def score(batch: Batch) -> None:
            parts.append(rule._scores(batch.values, truth.matrix(batch)))

        rows.run(score, "calibrate concepts")
        scores = Scores.merge(parts)
        if not len(scores.values):
            raise ValueError(
                "concepts has no true concept in any row, so nothing can be calibrated"
            )
        return cls(rule, scores, truth.one_per_row)

    @property
    def applies_sigmoid(self) -> bool:
        return isinstance(self.rule, WeightedL1)

    def sets(self, activations: Values, threshold: np.ndarray) -> Values:
        return self.rule._sets(activations, beside(threshold, activations), self.one_per_row)

    def contains(self, activations: Values, truth: Values, threshold: np.ndarray) -> Values:
        return self.rule._contains(activations, truth, beside(threshold, activations))
