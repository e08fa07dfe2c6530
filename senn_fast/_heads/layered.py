"""A head that is a list of layers, which the native kernels take."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from senn_fast._core.devices import Device
from senn_fast._core.lazy import torch
from senn_fast._heads.base import CONSTANT, BaseHead
from senn_fast._heads.stack import LayerList
from senn_fast._kernels.program import Program


class LayeredHead(BaseHead):
    """A ``LayerList``, on tensors of any dtype and device. A single logit z becomes ``[0, z]``."""

    kind, description, prepare_kernel = "layered", "layered", "prepare_layered"

    def __init__(self, layers: LayerList, device: Device = None) -> None:
        self.layers, self.device, self.link = layers, device, layers.link
        self.n_concepts, self.n_labels = layers.n_concepts, layers.n_labels
        self.n_outputs = layers.program.n_outputs
        if not self.link and layers.program.may_hide_sigmoid:
            self.saturates = None
        if _is_cut_off(layers.program):
            self.unsearchable = CONSTANT

    def after_link(self, features: torch.Tensor, context: Sequence[torch.Tensor]) -> torch.Tensor:
        logits = self.layers.after_link(features, context)
        return torch.nn.functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits

    def as_program(self) -> Program:
        program = self.layers.program
        if program.n_outputs > 1:
            return program
        return program.then("linear", 2, weight=np.array([[0.0], [1.0]]), bias=np.zeros(2))

    @property
    def may_hide_sigmoid(self) -> bool:
        return self.saturates is None

    @property
    def operations(self) -> int:
        return self.layers.program.operations

    def public(self) -> LayerList | None:
        return self.layers


def _is_cut_off(program: Program) -> bool:
    """Whether every path from the features to the logits passes weights that are all 0."""
    reached = {0}
    for value, step in enumerate(program.steps, program.first_result):
        is_zero = step.weight is not None and not step.weight.any()
        if not reached.isdisjoint([step.addend] if is_zero else step.operands):
            reached.add(value)
    return value not in reached
