"""A whole calibration: its settings, and the scores of the rows that it has seen."""

import hashlib
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from senn_fast._core.arrays import Array, flattened, unless_positions
from senn_fast._core.columns import check_columns
from senn_fast._core.devices import Values, to_numpy
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._inputs.context import check_same_shapes
from senn_fast._inputs.groups_and_weights import GroupsAndWeights
from senn_fast._inputs.label_numbers import LabelNumbers, label_numbers, numbers_in
from senn_fast._inputs.targets import Concepts, Names, label_indices
from senn_fast._search.prepared import PreparedHead
from senn_fast._search.witnesses import KeptRows
from senn_fast.conformal._concept_calibration import ConceptCalibration
from senn_fast.conformal._label_calibration import LabelCalibration
from senn_fast.conformal._mean_row import MeanRow, RowSums
from senn_fast.conformal._target import TargetCalibration
from senn_fast.conformal.calibrators._base import Calibrator, Thresholds
from senn_fast.conformal.scores._concepts import WeightedL1
from senn_fast.conformal.scores._unsenn import Transfer

_EARLIER = "those at calibrate"
_LEAST_ROWS_SIGNED = 16
"""Fewer rows may be the same as others by chance."""


class BothThresholds(NamedTuple):
    concepts: Thresholds | None
    labels: Thresholds | None


@dataclass(frozen=True)
class Calibration:
    """What ``calibrate`` learned.

    Attributes:
        columns: the names in its data frame, if it had one.
        signatures: one for each batch of rows, by which a batch that comes twice is known. That
            of a batch which only one of two targets has ends in that target's name.
        context_columns: the names in each data frame of its context, if any was one.
        label_numbers: what numbers in ``labels=`` stand for, once labels have shown it.
        mean_row: that of the rows behind its label sets. Older saved files have none.
        unit_share: that of its first rows, which tells logits from probabilities.
    """

    n_concepts: int
    columns: Names
    concept_names: Names
    label_names: Names
    concepts: ConceptCalibration | None
    labels: LabelCalibration | None
    signatures: tuple[str, ...] = ()
    context_columns: tuple[Names, ...] = ()
    label_numbers: LabelNumbers = None
    mean_row: MeanRow | None = None
    unit_share: float | None = None

    @property
    def targets(self) -> dict[str, TargetCalibration]:
        """Those that are calibrated, by the name of their field."""
        both = {"concepts": self.concepts, "labels": self.labels}
        return {name: target for name, target in both.items() if target}

    @property
    def calibrator(self) -> Calibrator:
        """That of either target: both have groups or not, and weights or not."""
        return (self.concepts or self.label_target()).calibrator

    @property
    def names(self) -> dict[str, Names]:
        return {"concepts": self.concept_names, "labels": self.label_names}

    def concept_target(self) -> ConceptCalibration:
        if self.concepts is None:
            raise ValueError("concepts were not calibrated; pass concepts= to calibrate")
        return self.concepts

    def label_target(self) -> LabelCalibration:
        if self.labels is None:
            raise ValueError("labels were not calibrated; pass labels= to calibrate")
        return self.labels

    def with_calibrators(self, calibrators: Mapping[str, Calibrator], one_per_row: bool) -> Self:
        """Return the same settings with other scores, by the names of ``targets``."""
        changed: dict[str, Any] = {
            name: target.with_calibrator(calibrators[name]) for name, target in self.targets.items()
        }
        if self.concepts:
            changed["concepts"] = replace(changed["concepts"], one_per_row=one_per_row)
        return replace(self, **changed)

    def only(self, *, concepts: bool, labels: bool) -> Self:
        """Return it without a target that new rows have no truth for."""
        if self.labels and isinstance(self.labels.rule, Transfer):
            return self  # concepts calibrate both
        own = self.concepts if concepts else None, self.labels if labels else None
        return replace(self, concepts=own[0], labels=own[1])

    def without_scores(self) -> Self:
        empty = {name: target.empty_calibrator() for name, target in self.targets.items()}
        return self.with_calibrators(empty, self.one_per_row)

    @property
    def one_per_row(self) -> bool:
        return bool(self.concepts and self.concepts.one_per_row)

    def fit(
        self,
        rows: Activations,
        concepts: Concepts | None,
        labels: Array | None,
        given: GroupsAndWeights,
        backend: str,
    ) -> Self:
        """Return the calibration that the same settings give on these rows alone."""
        of_concepts = of_labels = mean_row = None
        if self.concepts or concepts:
            of_concepts = self.concept_target().fit(rows, _needed(concepts, "concepts"), given)
        if self.labels or labels is not None:
            target = self.label_target()
            target.check_allows(given)
            truth = None if labels is None else self.label_indices(labels, rows)
            if not isinstance(target.rule, Transfer):
                sums = RowSums(rows.n_concepts)
                of_labels = target.fit(rows, _needed(truth, "labels"), given, backend, sums.add)
                mean_row = sums.mean_row()
            elif of_concepts is None or concepts is None:
                raise ValueError("label_rule='transfer' is calibrated on concepts; pass concepts=")
            else:
                summed = of_concepts
                if not isinstance(summed.rule, WeightedL1):
                    kind, rule = type(summed.calibrator), WeightedL1()
                    summed = ConceptCalibration(kind(rule), rule).fit(rows, concepts, given)
                of_labels, mean_row = target.with_calibrator(summed.calibrator), MeanRow.of(rows)
        signatures = signatures_of(rows.sample(), rows.n_rows)
        fitted = replace(self, concepts=of_concepts, labels=of_labels, signatures=signatures)
        return replace(fitted, mean_row=mean_row)

    def check_has_scores(self) -> None:
        if self.concepts and not self.concepts.calibrator.n_scores:
            raise ValueError(
                "concepts has no true concept in any row, so nothing can be calibrated"
            )

    def rows(self, activations: Array, context: Array | None) -> Activations:
        """Return new rows, unchecked. Of a frame, these are the columns that it has names for."""
        return Activations(
            activations, context, unless_positions(self.columns) or self.concept_names
        )

    def check_input(self, rows: Activations, *, for_head: bool = True) -> Activations:
        """Return new rows, once they are checked against those of the calibration."""
        if rows.n_concepts != self.n_concepts:
            check_columns(rows.columns, self.columns, "activations", _EARLIER, same_input=True)
            raise ValueError(
                f"activations has {rows.n_concepts} concepts, but the predictor was calibrated "
                f"on {self.n_concepts}"
            )
        if header := rows.header:
            check_columns(header, self.columns, "activations", _EARLIER, same_input=True)
            if not unless_positions(self.columns):
                check_columns(header, self.concept_names, "activations", "concept_names")
        for i, names in enumerate(self.context_columns[: len(rows.context.headers)]):
            check_columns(rows.context.headers[i], names, f"context[{i}]", _EARLIER)
        concepts, labels = self.concepts, self.labels
        if labels and for_head:
            check_same_shapes(rows.context.shapes, labels.probe.context)
        if concepts and concepts.custom:
            concepts.check_custom(rows)
        if self.unit_share is None:
            self.check_not_probabilities(rows)
        else:
            rows.check_scale(self.unit_share)
        return rows

    def check_not_probabilities(self, rows: Activations) -> None:
        concepts, labels = self.concepts, self.labels
        if (labels and labels.applies_sigmoid) or (concepts and concepts.applies_sigmoid):
            rows.check_not_probabilities()

    warn_if_probabilities = check_not_probabilities

    def check_given(self, groups: object, weights: object) -> None:
        """Raise unless new rows have groups and weights just where the calibration's had them."""
        calibrator = self.calibrator
        if groups is weights is None and not (calibrator.is_grouped or calibrator.is_weighted):
            return
        for name, given, had in (
            ("groups", groups, calibrator.is_grouped),
            ("weights", weights, calibrator.is_weighted),
        ):
            if had and given is None:
                raise ValueError(f"the calibration rows had {name}, so pass {name}= for these too")
            if given is not None and not had:
                raise ValueError(f"the calibration rows had no {name}; pass {name}= to calibrate")

    def groups_and_weights(
        self, rows: Activations, groups: Array | None, weights: Array | None
    ) -> GroupsAndWeights:
        self.check_given(groups, weights)
        return GroupsAndWeights(rows, groups, weights)

    def label_indices(self, labels: Array, rows: Activations) -> Values:
        head = self.label_target().head
        classes = self.label_numbers or head.classes
        return label_indices(labels, rows, head.n_labels, self.label_names, classes)

    def reading(self, labels: Array | None, *, is_first: bool = False) -> Self:
        """Return it with ``label_numbers`` settled by these labels, unless they are settled.

        Give it all the labels of a call, or their distinct values, and never a batch at a time.
        Only the first that it sees can show that they count from 1.
        """
        if labels is None or self.labels is None or self.label_numbers:
            return self
        n_labels, names = self.labels.head.n_labels, self.label_names
        has_classes = self.labels.head.classes not in (None, tuple(range(n_labels)))
        if has_classes or not (is_first or numbers_in(names)):
            return self
        numbers = label_numbers(to_numpy(flattened(labels, "labels")), n_labels, names)
        if numbers and not names:
            names = tuple(map(str, numbers))
        return replace(self, label_numbers=numbers, label_names=names)

    def thresholds(self, alpha: float, given: GroupsAndWeights) -> BothThresholds:
        """Return those of each target, with a warning if any is infinite."""
        concepts, labels = self.concepts, self.labels
        return BothThresholds(
            concepts.thresholds(alpha, given, self.concept_names) if concepts else None,
            labels.thresholds(alpha, given, self.label_names) if labels else None,
        )

    def sets(
        self,
        rows: Activations,
        head: PreparedHead | None,
        thresholds: BothThresholds,
        kept: KeptRows | None = None,
    ) -> tuple[Values, Values]:
        """Return the concept sets and the label sets. Those not calibrated have no columns."""
        concepts, labels, (of_concepts, of_labels) = self.concepts, self.labels, thresholds
        concepts = None if concepts and concepts.is_interval else concepts
        widths = rows.n_concepts if concepts else 0, head.n_labels if head else 0
        sets = [rows.new(width, bool) for width in widths]

        def store(target: int, batch: Batch, found: Values) -> None:
            if rows.device and found.shape == sets[target].shape:
                sets[target] = found  # saves the launch of a copy
            else:
                sets[target][batch.rows] = found

        def build(batch: Batch) -> None:
            own = batch.rows
            if concepts and of_concepts:
                store(0, batch, concepts.sets(batch, of_concepts.at(own)))
            if labels and of_labels and head:
                store(1, batch, labels.sets(head, batch, of_labels.at(own)))
            if kept:
                kept.record(batch)

        self.for_each_batch(build, rows, head, "predict")
        return sets[0], sets[1]

    def for_each_batch(
        self,
        work: Callable[[Batch], None],
        rows: Activations,
        head: PreparedHead | None,
        title: str,
    ) -> None:
        """Call ``work`` on batches that suit building sets: label sets too, given a head."""
        if rows.n_rows == 1:  # working out the batches would take a tenth of its time
            return work(rows.read(slice(0, 1)))
        concepts, labels = self.concepts, self.labels
        # Users' own scores stay on their thread.
        threaded = not ((concepts and concepts.custom) or (labels and labels.custom))
        if head and labels:
            return head.for_each_batch(work, rows, labels.passes(head), title, threaded=threaded)
        return rows.for_each_batch(work, title, threaded=threaded)

    def facts(self) -> dict[str, str]:
        """Return what it holds, in words."""
        facts = {"concepts": str(self.n_concepts)}
        if self.concepts:
            facts["concept scores"] = str(self.concepts.calibrator.n_scores)
        if self.labels:
            facts["labels"] = str(self.labels.head.n_labels)
            facts["label scores"] = str(self.labels.calibrator.n_scores)
        if self.calibrator.is_grouped:
            facts["groups"] = textwrap.shorten(", ".join(map(str, self.calibrator.groups)), 200)
        return facts | ({"weighted": "yes"} if self.calibrator.is_weighted else {})


def signatures_of(sample: Batch, n_rows: int) -> tuple[str, ...]:
    if n_rows < _LEAST_ROWS_SIGNED:
        return ()
    parts = (x.astype("<f8").tobytes() for x in (sample.values, *sample.context))
    return (f"{n_rows}:{hashlib.sha256(b''.join(parts)).hexdigest()[:16]}",)


def _needed(truth: Values | None, name: str) -> Values:
    if truth is None:
        raise ValueError(f"{name} were calibrated, so pass {name}= for these rows too")
    return truth
