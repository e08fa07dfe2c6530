"""The concept half of a calibration."""

from dataclasses import dataclass, field

import numpy as np

from senn_fast._core.devices import Values, beside
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._inputs.population import Population
from senn_fast._inputs.targets import Concepts, Names
from senn_fast.conformal._concept_rules import ConceptRule, WeightedL1
from senn_fast.conformal._scores import Scores
from senn_fast.conformal._strata import Strata


@dataclass(frozen=True)
class ConceptCalibration:
    """A concept rule and its scores. ``one_per_row`` tells how the true concepts were given."""

    noun = "concept"
    rule: ConceptRule
    strata: Strata = field(default_factory=Strata)
    one_per_row: bool = True

    def on(
        self, rows: Activations, truth: Concepts, population: Population
    ) -> "ConceptCalibration":
        """Return the rule's calibration on these rows alone."""
        self.check_mask(truth)
        parts: list[Strata] = []

        def score(batch: Batch) -> None:
            entries = self.rule._scores(batch.values, truth.matrix(batch))
            parts.append(Strata.of(entries, population, batch.rows, self.rule._gather))

        rows.run(score, "calibrate concepts")
        return ConceptCalibration(self.rule, Strata.merge(parts), truth.one_per_row)

    def check_mask(self, truth: Concepts) -> None:
        if truth.is_masked and isinstance(self.rule, WeightedL1):
            raise ValueError(
                "the 'weighted_l1' score, which label_rule='transfer' uses too, sums over all of a "
                "row's concepts, so it takes no concept_mask. Use another rule"
            )

    @property
    def applies_sigmoid(self) -> bool:
        return isinstance(self.rule, WeightedL1)

    def thresholds(self, scores: Scores, alpha: float) -> np.ndarray:
        return self.rule._thresholds(scores, alpha)

    def why_infinite(self, scores: Scores, alpha: float, names: Names) -> str:
        return self.rule._why_infinite(scores, alpha, names)

    def sets(self, activations: Values, thresholds: np.ndarray) -> Values:
        return self.rule._sets(activations, beside(thresholds, activations), self.one_per_row)

    def contains(self, activations: Values, truth: Values, thresholds: np.ndarray) -> Values:
        return self.rule._contains(activations, truth, beside(thresholds, activations))
