"""What ``predict`` works out before it reads a row, and the two ways in which it then goes on."""

import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from senn_fast._core.arrays import Array
from senn_fast._inputs.activations import LARGEST_ACTIVATION, Activations, Batch
from senn_fast._kernels.reading import largest_size
from senn_fast._search.prepared import PreparedHead
from senn_fast._search.witnesses import KeptRows
from senn_fast.conformal._calibration import Calibration
from senn_fast.conformal._sets import PredictionSets
from senn_fast.conformal._strata import Thresholds

_FEW_ROWS = 16


@dataclass(frozen=True)
class Plan:
    calibration: Calibration
    head: PreparedHead | None
    thresholds: tuple[Thresholds | None, Thresholds | None]

    def masks(self, rows: Activations, kept: KeptRows | None = None) -> tuple[Any, Any]:
        """Return the concept sets and the label sets. Those not calibrated have no columns."""
        calibration, head = self.calibration, self.head
        concepts = rows.new(rows.n_concepts if calibration.concepts else 0, bool)
        labels = rows.new(head.n_labels if head else 0, bool)

        def build(batch: Batch) -> None:
            concepts[batch.rows], labels[batch.rows] = self._masks_of(batch)
            if kept:
                kept.record(batch)

        calibration.run(build, rows, head, "predict")
        return concepts, labels

    def sets(self, rows: Activations) -> PredictionSets:
        kept = KeptRows(rows)
        parts = self.calibration, self.head, self.thresholds
        return PredictionSets(*parts, kept, *self.masks(rows, kept), rows.kind.rows)

    @property
    def is_reusable(self) -> bool:
        """Whether it serves other rows too, with nothing to check again or to warn of."""
        head, strata = self.head, self.calibration.strata
        has_context = self.calibration.labels and self.calibration.labels.probe.context
        if (
            strata.is_grouped
            or strata.is_weighted
            or has_context
            or self.calibration.has_custom_score
        ):
            return False
        is_compiled = not head or head.backend.is_threaded
        return is_compiled and all(np.isfinite(t.at(slice(1))).all() for t in self.thresholds if t)

    def sets_of_few(self, array: Array) -> PredictionSets | None:
        """Serve a few rows of float32 at a fraction of the overhead; ``None`` for anything else.

        That includes rows that might call for an error or a warning.
        """
        torch: Any = sys.modules.get("torch")
        if type(array) is np.ndarray and array.dtype == np.float32:
            values, as_given = array, np.asarray
        elif type(array) is getattr(torch, "Tensor", None) and _is_plain(array, torch):
            values, as_given = array.numpy(force=True), torch.from_numpy
        else:
            return None
        if values.shape[1:] != (self.calibration.n_concepts,) or len(values) > _FEW_ROWS:
            return None
        values = values.copy()
        size = largest_size(values)
        if not 0 < size <= LARGEST_ACTIVATION or (size <= 1 and self.calibration.applies_sigmoid):
            return None
        masks = self._masks_of(Batch(values, slice(0, len(values))))
        parts = self.calibration, self.head, self.thresholds
        return PredictionSets(*parts, as_given(values), *masks, lambda mask, _: as_given(mask))

    def _masks_of(self, batch: Batch) -> tuple[Any, Any]:
        concepts, labels = self.calibration.concepts, self.calibration.labels
        of_concepts, of_labels = self.thresholds
        return (
            concepts.sets(batch, of_concepts.at(batch.rows))
            if concepts and of_concepts
            else batch.values[:, :0] > 0,
            labels.sets(self.head, batch, of_labels.at(batch.rows))
            if labels and of_labels and self.head
            else batch.values[:, :0] > 0,
        )


def _is_plain(tensor: Any, torch: Any) -> bool:
    return tensor.dtype is torch.float32 and tensor.is_cpu and tensor.layout is torch.strided
