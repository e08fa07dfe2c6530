"""The concept half of a calibration."""

from dataclasses import dataclass

import numpy as np

from senn_fast._batches import batch_size, for_each_batch
from senn_fast._inputs.activations import Activations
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

        def score(batch: slice) -> None:
            parts.append(rule._scores(rows.read(batch).values, truth.matrix(batch)))

        size = batch_size(rows.n_concepts)
        for_each_batch(score, rows.n_rows, size, title="calibrate concepts", threaded=rows.on_host)
        scores = Scores.merge(parts)
        if not len(scores.values):
            raise ValueError(
                "concepts has no true concept in any row, so nothing can be calibrated"
            )
        return cls(rule, scores, truth.one_per_row)

    @property
    def applies_sigmoid(self) -> bool:
        return isinstance(self.rule, WeightedL1)

    def sets(self, activations: np.ndarray, threshold: np.ndarray) -> np.ndarray:
        return self.rule._sets(activations, threshold, self.one_per_row)
