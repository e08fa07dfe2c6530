"""Label sets that no graph can compute, as a torch custom op.

An op takes tensors and plain values. So a calibration goes in as a hash of its settings, which is
the same in every process, and is looked up at each call.
"""

from typing import Any

import torch
from torch import Tensor

from senn_fast._core.devices import to_numpy
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._ops.compiled import custom_op, on_a_fresh_thread
from senn_fast.conformal import _storage
from senn_fast.conformal._label_calibration import LabelCalibration

_TARGETS: dict[str, tuple[LabelCalibration, str]] = {}
"""An exported program outlives its module, so these are kept, without their scores."""


class LabelSetsOp(torch.nn.Module):
    """Builds the sets just as ``predict`` does."""

    thresholds: Tensor

    def __init__(self, target: LabelCalibration, thresholds: Tensor, backend: str) -> None:
        super().__init__()
        self._target, self._backend = target.with_calibrator(target.empty_calibrator()), backend
        self.key = f"{_storage.digest_of_labels(self._target)[:32]}:{target.backend_for(backend)}"
        self.register_buffer("thresholds", thresholds)
        _TARGETS[self.key] = self._target, backend

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        _TARGETS[self.key] = self._target, self._backend

    def forward(self, activations: Tensor, context: tuple[Tensor, ...]) -> Tensor:
        return _label_sets(activations, list(context), self.thresholds, self.key)


@custom_op("label_sets")
def _label_sets(activations: Tensor, context: list[Tensor], thresholds: Tensor, key: str) -> Tensor:
    if key not in _TARGETS:
        raise ValueError(
            "this program's label sets come from a calibration that is not loaded. First call "
            "senn_fast.ConformalPredictor.load(path).as_module()"
        )
    (target, backend), limits = _TARGETS[key], to_numpy(thresholds)[None]
    limits = limits if target.class_conditional else limits[:, :1]

    def run() -> Tensor:
        rows, head = Activations(activations, tuple(context)), target.prepared(backend)
        sets = rows.new(head.n_labels, bool)

        def build(batch: Batch) -> None:
            sets[batch.rows] = target.sets(head, batch, limits)

        head.for_each_batch(build, rows, target.passes(head), "predict", threaded=not target.custom)
        return rows.kind.rows(sets)

    return on_a_fresh_thread(run, activations.device)


@_label_sets.register_fake  # type: ignore[untyped-decorator]
def _(activations: Tensor, context: list[Tensor], thresholds: Tensor, key: str) -> Tensor:
    return activations.new_empty(activations.shape[0], thresholds.shape[0], dtype=torch.bool)
