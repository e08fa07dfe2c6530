"""The calibration of concept sets."""

from dataclasses import dataclass, replace

import numpy as np

from senn_fast._core.arrays import Array
from senn_fast._core.devices import Values, namespace, to_device_of
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._inputs.context import check_same_shapes
from senn_fast._inputs.grades import Grades
from senn_fast._inputs.groups_and_weights import GroupsAndWeights
from senn_fast._inputs.targets import Concepts, Names
from senn_fast.conformal._probe import made_up_rows
from senn_fast.conformal._target import TargetCalibration
from senn_fast.conformal.calibrators._base import Calibrator
from senn_fast.conformal.calibrators._sorted_scores import SortedScores
from senn_fast.conformal.scores._base import ConceptScore
from senn_fast.conformal.scores._batch import ScoreBatch
from senn_fast.conformal.scores._concepts import WHOLE_VECTORS, ConceptRule, Recall, WeightedL1
from senn_fast.conformal.scores._custom import CustomScore, is_custom
from senn_fast.conformal.scores._interval import Interval
from senn_fast.conformal.scores._three_way import ThreeWay


@dataclass(eq=False)
class ConceptCalibration(TargetCalibration):
    """A concept rule and its scores.

    Attributes:
        one_per_row: how the true concepts were given.
        custom: a user's score, which takes the place of the rule's.
        probe, seed: made-up rows to recognise that by, and the source of its randomness.
    """

    noun = "concept"
    rule: ConceptRule
    one_per_row: bool = True
    custom: CustomScore | None = None
    probe: Batch | None = None
    seed: int = 0

    @classmethod
    def unfitted(
        cls, kind: type[Calibrator], rule: ConceptScore, seed: int, sample: Batch
    ) -> "ConceptCalibration":
        """Return one that has its settings, and no scores yet."""
        guarantee = rule if isinstance(rule, ConceptRule) else Recall()
        if not is_custom(rule):
            return cls(kind(guarantee), guarantee)
        if isinstance(rule, WeightedL1):
            raise TypeError(WHOLE_VECTORS)
        if isinstance(rule, Interval):
            raise TypeError(
                "Interval scores a concept's true value, so it has no scores to override"
            )
        probe = made_up_rows(sample)
        custom = CustomScore(rule, cls.noun).probed(probe, lambda x: ScoreBatch(x, None, seed))
        return cls(kind(guarantee), guarantee, custom=custom, probe=probe, seed=seed)

    @property
    def public_rule(self) -> ConceptScore:
        return self.custom.rule if self.custom else self.rule  # type: ignore[return-value]

    @property
    def is_interval(self) -> bool:
        return isinstance(self.rule, Interval)

    def truth(
        self, concepts: Array, rows: Activations, names: Names, mask: Array | None = None
    ) -> Concepts:
        """Return the user's true concepts, as the rule reads them."""
        return (Grades if self.is_interval else Concepts)(concepts, rows, names, mask)

    def fit(
        self, rows: Activations, truth: Concepts, given: GroupsAndWeights
    ) -> "ConceptCalibration":
        """Return the rule's calibration on these rows alone."""
        self.check_mask(truth)
        parts, empty = dict[int, Calibrator](), self.empty_calibrator()

        def score(batch: Batch) -> None:
            custom = self.custom
            scores = (
                custom.scores(self._batch(batch)) if custom else self.rule._scores(batch.values)
            )
            if self.is_three_way and (known := truth.known(batch.rows)) is not None:
                scores = namespace(scores).where(to_device_of(known, scores), scores, np.inf)
            binned = self.rule._binned(scores, truth.matrix(batch))
            parts[batch.rows.start] = empty.update(binned, given, batch.rows)

        rows.for_each_batch(score, "calibrate concepts", threaded=not self.custom)
        return replace(self._with_batches(parts), one_per_row=truth.one_per_row)

    def check_custom(self, rows: Activations) -> None:
        """Raise unless a user's score, and the context that it may read, are as they were."""
        if self.probe is not None:
            check_same_shapes(rows.context.shapes, self.probe.context)
            self.check_same_score(self)

    def check_same_score(self, other: "ConceptCalibration") -> None:
        if self.custom and self.probe and other.custom:
            other.custom.check_same(self._batch(self.probe), self.custom.probe_scores)

    def check_mask(self, truth: Concepts) -> None:
        if truth.is_masked and isinstance(self.rule, WeightedL1):
            raise ValueError(
                "the 'weighted_l1' score, which label_rule='transfer' uses too, sums over all of a "
                "row's concepts, so it takes no concept_mask. Use another rule"
            )

    @property
    def applies_sigmoid(self) -> bool:
        return isinstance(self.rule, WeightedL1)

    def _why_infinite(self, scores: SortedScores, alpha: float, names: Names) -> str:
        return self.rule._why_infinite(scores, alpha, names)

    def sets(self, batch: Batch, thresholds: np.ndarray) -> Values:
        thresholds = to_device_of(thresholds, batch.values)
        if self.custom is None:
            thresholds = self.rule._for_precision(thresholds, batch.values)
            return self.rule._sets(batch.values, thresholds, self.one_per_row)
        by_concept = self.rule._by_concept(thresholds, batch.values.shape[1])
        return self.custom.within(self._batch(batch), by_concept)

    @property
    def is_three_way(self) -> bool:
        return isinstance(self.rule, ThreeWay)

    def present(self, batch: Batch, thresholds: np.ndarray) -> Values | None:
        """Return the part of the sets that is not unsure, if the rule has one."""
        rule = self.rule
        return (
            self.sets(batch, rule._of_present(thresholds)) if isinstance(rule, ThreeWay) else None
        )

    def contains(self, batch: Batch, truth: Values, thresholds: np.ndarray) -> Values:
        if isinstance(self.rule, WeightedL1):
            return self.rule._contains(batch.values, truth, to_device_of(thresholds, batch.values))
        if isinstance(self.rule, Interval):
            return ~self.rule._misses(batch.values, truth, thresholds).any(axis=1)
        return ~(truth & ~self.sets(batch, thresholds)).any(axis=1)

    def _batch(self, batch: Batch) -> ScoreBatch:
        return ScoreBatch(batch, None, self.seed)
