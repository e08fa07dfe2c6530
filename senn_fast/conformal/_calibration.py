"""A whole calibration, and its thresholds at one ``alpha``."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from senn_fast._devices import Values
from senn_fast._inputs.activations import Activations, Batch, check_column_order, check_same_columns
from senn_fast._inputs.arrays import Array
from senn_fast._inputs.targets import Names, indices
from senn_fast._ops.engine import Engine
from senn_fast._warn import warn
from senn_fast.conformal._concept_calibration import ConceptCalibration
from senn_fast.conformal._label_calibration import LabelCalibration, passes


class Thresholds(NamedTuple):
    """Each half's threshold, which is NaN if that half is not calibrated."""

    concepts: np.ndarray
    labels: float
    warnings: list[str]


@dataclass(frozen=True)
class Calibration:
    """What ``calibrate`` learned. ``columns`` are the names in its data frame, if it had one."""

    n_concepts: int
    columns: Names
    concept_names: Names
    label_names: Names
    concepts: ConceptCalibration | None
    labels: LabelCalibration | None
    _latest: dict[float, Thresholds] = field(default_factory=dict, repr=False, compare=False)

    def thresholds(self, alpha: float) -> Thresholds:
        """Return the thresholds at a checked ``alpha``, with a warning for each infinite one."""
        thresholds = self._latest.get(alpha)
        if thresholds is None:
            self._latest.clear()
            thresholds = self._latest[alpha] = self._find_thresholds(alpha)
        for message in thresholds.warnings:
            warn(message)
        return thresholds

    def _find_thresholds(self, alpha: float) -> Thresholds:
        of_concepts, of_labels, warnings = np.array([math.nan]), math.nan, []
        if self.concepts is not None:
            rule, scores = self.concepts.rule, self.concepts.scores
            of_concepts = rule._threshold(scores, alpha)
            if np.isinf(of_concepts).any():
                warnings.append(rule._why_infinite(scores, alpha, self.concept_names))
        if self.labels is not None:
            of_labels = self.labels.rule._threshold(self.labels.scores, alpha)
            if of_labels == math.inf:
                warnings.append(self.labels.why_infinite(alpha))
        return Thresholds(of_concepts, of_labels, warnings)

    def accept(self, activations: Array) -> Activations:
        """Return new activations, checked against those of the calibration."""
        rows = Activations(activations)
        if rows.n_concepts != self.n_concepts:
            raise ValueError(
                f"activations has {rows.n_concepts} concepts, but the predictor was calibrated "
                f"on {self.n_concepts}"
            )
        check_same_columns(rows.columns, self.columns, "activations", "those at calibrate")
        check_column_order(rows.columns, self.concept_names, "activations", "concept_names")
        self.warn_if_probabilities(rows)
        return rows

    def warn_if_probabilities(self, rows: Activations) -> None:
        if any(half and half.applies_sigmoid for half in (self.concepts, self.labels)):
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
        n_labels = self.label_half().head.n_labels
        return indices(labels, "label", rows.n_rows, n_labels, self.label_names)

    def run(
        self, work: Callable[[Batch], None], rows: Activations, engine: Engine | None, title: str
    ) -> None:
        """Call ``work`` on batches that suit building sets: label sets too, given an engine."""
        if engine is not None and self.labels is not None:
            engine.run(work, rows, passes(self.labels.rule, engine, all_labels=True), title)
        else:
            rows.run(work, title)
