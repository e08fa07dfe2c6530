"""A whole calibration: its settings, and the scores of the rows that it has seen."""

import hashlib
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, replace

from senn_fast._core.arrays import Array
from senn_fast._core.devices import Values
from senn_fast._inputs.activations import Activations, Batch, check_column_order, check_same_columns
from senn_fast._inputs.context import check_same_shapes
from senn_fast._inputs.groups_and_weights import GroupsAndWeights
from senn_fast._inputs.targets import Concepts, Names, label_indices
from senn_fast._search.prepared import PreparedHead
from senn_fast.conformal._concept_calibration import ConceptCalibration
from senn_fast.conformal._label_calibration import LabelCalibration
from senn_fast.conformal._strata import Strata, Thresholds
from senn_fast.conformal.scores._concepts import WeightedL1
from senn_fast.conformal.scores._unsenn import Transfer

_LEAST_ROWS_SIGNED = 16
"""Fewer rows may be the same as others by chance."""


@dataclass(frozen=True)
class Calibration:
    """What ``calibrate`` learned.

    Attributes:
        columns: the names in its data frame, if it had one.
        signatures: one for each batch of rows, by which a batch that comes twice is known.
    """

    n_concepts: int
    columns: Names
    concept_names: Names
    label_names: Names
    concepts: ConceptCalibration | None
    labels: LabelCalibration | None
    signatures: tuple[str, ...] = ()

    def on(
        self,
        rows: Activations,
        concepts: Concepts | None,
        labels: Array | None,
        groups_and_weights: GroupsAndWeights,
        backend: str,
    ) -> "Calibration":
        """Return the calibration that the same settings give on these rows alone."""
        of_concepts = of_labels = None
        if self.concepts or concepts:
            of_concepts = self.concept_half().on(
                rows, _needed(concepts, "concepts"), groups_and_weights
            )
        if self.labels or labels is not None:
            half = self.label_half()
            half.check_allows(groups_and_weights)
            truth = None if labels is None else self.label_indices(labels, rows)
            if not isinstance(half.rule, Transfer):
                of_labels = half.on(
                    half.prepared(backend), rows, _needed(truth, "labels"), groups_and_weights
                )
            elif of_concepts is None or concepts is None:
                raise ValueError("label_rule='transfer' is calibrated on concepts; pass concepts=")
            elif isinstance(of_concepts.rule, WeightedL1):
                of_labels = replace(half, strata=of_concepts.strata)
            else:
                summed = ConceptCalibration(WeightedL1()).on(rows, concepts, groups_and_weights)
                of_labels = replace(half, strata=summed.strata)
        signatures = signatures_of(rows.sample(), rows.n_rows)
        return replace(self, concepts=of_concepts, labels=of_labels, signatures=signatures)

    @property
    def strata(self) -> Strata:
        """Those of either half: both have groups or not, and weights or not."""
        return (self.concepts or self.label_half()).strata

    @property
    def names(self) -> dict[str, Names]:
        return {"concepts": self.concept_names, "labels": self.label_names}

    def facts(self) -> dict[str, str]:
        """Return what it holds, in words."""
        facts = {"concepts": str(self.n_concepts)}
        if self.concepts:
            facts["concept scores"] = str(self.concepts.strata.n_scores)
        if self.labels:
            facts["labels"] = str(self.labels.head.n_labels)
            facts["label scores"] = str(self.labels.strata.n_scores)
        if self.strata.is_grouped:
            facts["groups"] = textwrap.shorten(", ".join(map(str, self.strata.scores)), 200)
        return facts | ({"weighted": "yes"} if self.strata.is_weighted else {})

    def thresholds(
        self, alpha: float, groups_and_weights: GroupsAndWeights
    ) -> tuple[Thresholds | None, Thresholds | None]:
        """Return those of each half, with a warning if any is infinite."""
        concepts, labels = self.concepts, self.labels
        return (
            Thresholds(concepts, alpha, groups_and_weights, self.concept_names)
            if concepts
            else None,
            Thresholds(labels, alpha, groups_and_weights, self.label_names) if labels else None,
        )

    def accept(self, activations: Array, context: Array | None, *, for_head: bool) -> Activations:
        """Return new activations, checked against those of the calibration."""
        rows = Activations(activations, context)
        self.check_rows(rows, for_head=for_head)
        return rows

    def check_rows(self, rows: Activations, *, for_head: bool) -> None:
        if rows.n_concepts != self.n_concepts:
            raise ValueError(
                f"activations has {rows.n_concepts} concepts, but the predictor was calibrated "
                f"on {self.n_concepts}"
            )
        check_same_columns(rows.columns, self.columns, "activations", "those at calibrate")
        check_column_order(rows.columns, self.concept_names, "activations", "concept_names")
        if self.labels and for_head:
            check_same_shapes(rows.context.shapes, self.labels.probe.context)
        if self.concepts:
            self.concepts.check_custom(rows)
        self.warn_if_probabilities(rows)

    def check_has_scores(self) -> None:
        if self.concepts and not self.concepts.strata.n_scores:
            raise ValueError(
                "concepts has no true concept in any row, so nothing can be calibrated"
            )

    def groups_and_weights(
        self, rows: Activations, groups: Array | None, weights: Array | None
    ) -> GroupsAndWeights:
        """Return new rows' groups and weights, which they have if the calibration's had."""
        strata = self.strata
        for name, given, had in (
            ("groups", groups, strata.is_grouped),
            ("weights", weights, strata.is_weighted),
        ):
            if had and given is None:
                raise ValueError(f"the calibration rows had {name}, so pass {name}= for these too")
            if given is not None and not had:
                raise ValueError(f"the calibration rows had no {name}; pass {name}= to calibrate")
        return GroupsAndWeights(rows, groups, weights)

    @property
    def applies_sigmoid(self) -> bool:
        return any(half and half.applies_sigmoid for half in (self.concepts, self.labels))

    def warn_if_probabilities(self, rows: Activations) -> None:
        if self.applies_sigmoid:
            rows.warn_if_probabilities()

    def concept_half(self) -> ConceptCalibration:
        if self.concepts is None:
            raise ValueError("concepts were not calibrated; pass concepts= to calibrate")
        return self.concepts

    def label_half(self) -> LabelCalibration:
        if self.labels is None:
            raise ValueError("labels were not calibrated; pass labels= to calibrate")
        return self.labels

    def label_indices(self, labels: Array, rows: Activations) -> Values:
        head = self.label_half().head
        return label_indices(labels, rows.n_rows, head.n_labels, self.label_names, head.classes)

    @property
    def has_custom_score(self) -> bool:
        return any(half and half.custom for half in (self.concepts, self.labels))

    def run(
        self,
        work: Callable[[Batch], None],
        rows: Activations,
        head: PreparedHead | None,
        title: str,
    ) -> None:
        """Call ``work`` on batches that suit building sets: label sets too, given a head."""
        threaded = not self.has_custom_score  # users' code stays on their thread
        if head is not None and self.labels is not None:
            head.for_each_batch(work, rows, self.labels.passes(head), title, threaded=threaded)
        else:
            rows.run(work, title, threaded=threaded)


def signatures_of(sample: Batch, n_rows: int) -> tuple[str, ...]:
    if n_rows < _LEAST_ROWS_SIGNED:
        return ()
    parts = (x.astype("<f8").tobytes() for x in (sample.values, *sample.context))
    return (f"{n_rows}:{hashlib.sha256(b''.join(parts)).hexdigest()[:16]}",)


def _needed(truth: Values | None, name: str) -> Values:
    if truth is None:
        raise ValueError(f"{name} were calibrated, so pass {name}= for these rows too")
    return truth
