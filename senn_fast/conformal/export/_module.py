"""A calibration as a torch module."""

import contextlib
import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from senn_fast._core.precision import FULL_CUDNN, FULL_PRODUCTS
from senn_fast._heads.black_box import BlackBoxHead
from senn_fast._inputs.activations import LARGEST_ACTIVATION
from senn_fast.conformal._calibration import Calibration
from senn_fast.conformal._concept_calibration import ConceptCalibration
from senn_fast.conformal._label_calibration import LabelCalibration
from senn_fast.conformal.export import _graphs
from senn_fast.conformal.export._op import LabelSetsOp
from senn_fast.conformal.export._uniform import Uniform
from senn_fast.conformal.scores._base import BuiltIn
from senn_fast.conformal.scores._concepts import Exclusive, WeightedL1
from senn_fast.conformal.scores._interval import Interval
from senn_fast.conformal.scores._logit_gap import LogitGap
from senn_fast.conformal.scores._softmax import SoftmaxRule

_SLACK = 3e-5
"""A graph rounds logits differently. Rows that tie with a threshold must stay inside it."""


class SetsModule(nn.Module):
    """What ``ConformalPredictor.as_module`` returns."""

    def __init__(self, calibration: Calibration, thresholds: dict[str, Any], backend: str) -> None:
        super().__init__()
        concepts, labels = calibration.concepts, calibration.labels
        self.n_concepts = calibration.n_concepts
        probe = labels.probe if labels else concepts and concepts.probe
        self.context_shapes = [x.shape[1:] for x in probe.context] if probe else []
        self.concepts = _ConceptSets(concepts, thresholds["concepts"]) if concepts else None
        self.labels = _label_sets(labels, thresholds["labels"], backend) if labels else None
        self.training = False

    def train(self, mode: bool = True) -> "SetsModule":
        """Leave the head in the mode in which it was calibrated."""
        self.training = mode
        return self

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        """Follow a move to another device, but no cast: the thresholds hold for one precision."""

        def without_cast(tensor: Tensor) -> Tensor:
            changed = fn(tensor)
            return changed if changed.dtype == tensor.dtype else tensor.to(changed.device)

        return super()._apply(without_cast, recurse)  # type: ignore[no-untyped-call]

    def forward(self, activations: Tensor, *context: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        with torch.autocast(activations.device.type, enabled=False):
            if torch.compiler.is_compiling():  # no graph can hold a setting of the process
                return self._sets(activations, context)
            with FULL_PRODUCTS, FULL_CUDNN if activations.is_cuda else contextlib.nullcontext():
                return self._sets(activations, context)

    def _sets(
        self, activations: Tensor, context: tuple[Tensor, ...]
    ) -> Tensor | tuple[Tensor, Tensor]:
        shapes = [tuple(x.shape[1:]) for x in context]
        if activations.shape[1:] != (self.n_concepts,) or shapes != self.context_shapes:
            raise ValueError(
                f"the module takes activations of shape (rows, {self.n_concepts}), and context "
                f"with rows of shapes {self.context_shapes}; got {activations.shape} and {shapes}"
            )
        if activations.dtype != torch.float64:
            activations = activations.float()
        # A graph cannot raise on a bad row, so that row's sets are full.
        is_bad = _has_any(~(activations.abs() <= LARGEST_ACTIVATION))
        for values in context:
            is_bad = is_bad | _has_any(~values.isfinite())
        activations, *cleaned = (_zeroed(x.detach(), is_bad) for x in (activations, *context))
        if self.labels is None:
            assert self.concepts is not None
            return self.concepts(activations, tuple(cleaned), is_bad)
        labels = self.labels(activations, tuple(cleaned)) | is_bad[:, None]
        if self.concepts is None:
            return labels
        return self.concepts(activations, tuple(cleaned), is_bad), labels


def _has_any(marks: Tensor) -> Tensor:
    return marks if marks.ndim == 1 else marks.flatten(1).any(1)


def _zeroed(values: Tensor, rows: Tensor) -> Tensor:
    return values.masked_fill(rows[(slice(None), *[None] * (values.ndim - 1))], 0)


def _label_sets(target: LabelCalibration, thresholds: np.ndarray, backend: str) -> nn.Module:
    """A user's subclass of one of our rules may call that rule, which no graph can follow."""
    kernels = target.prepared(backend).backend
    rule = target.public_rule
    is_plain = (
        not isinstance(rule, BuiltIn) if target.custom else isinstance(rule, SoftmaxRule | LogitGap)
    )
    if is_plain and not isinstance(target.head, BlackBoxHead):
        return _LabelSets(target, thresholds, by_logits=kernels.has("softmax_scores"))
    return LabelSetsOp(target, torch.tensor(thresholds), backend)


class _LabelSets(nn.Module):
    thresholds: Tensor

    def __init__(self, target: LabelCalibration, thresholds: np.ndarray, by_logits: bool) -> None:
        super().__init__()
        self.by_logits = by_logits
        self.rule = rule = copy.deepcopy(target.public_rule)
        self.logits, self.score = _graphs.Logits(target.head, target.dtype), None
        self.uniform = (
            Uniform(target.head.n_concepts, target.seed) if target.rule._is_random else None
        )
        if isinstance(rule, SoftmaxRule):
            self.score = rule._score()
        else:
            thresholds = thresholds + _SLACK * np.nan_to_num(np.abs(thresholds))
        self.register_buffer("thresholds", torch.tensor(thresholds))

    def forward(self, activations: Tensor, context: tuple[Tensor, ...]) -> Tensor:
        logits = self.logits(activations, context)
        if self.score is not None:
            uniform = (
                torch.zeros_like(logits[:, 0]).double()
                if self.uniform is None
                else self.uniform(activations)
            )
            rounding = _SLACK + self.logits.rounding(activations, logits)
            scores = _graphs.least_softmax_scores(
                self.score, logits, uniform, rounding, self.by_logits
            )
        elif isinstance(self.rule, LogitGap):
            gaps = logits.amax(1, keepdim=True) - logits
            scores = gaps.double() - self.logits.rounding(activations, logits)
        else:
            assert self.uniform is not None
            batch: Any = _graphs.TensorBatch(activations, context, logits.clone(), self.uniform)
            scores = self.rule.scores(batch)
        return ~(scores.double() > self.thresholds) | _has_any(~logits.isfinite())[:, None]


class _ConceptSets(nn.Module):
    thresholds: Tensor
    members: Tensor
    codes: Tensor

    def __init__(self, target: ConceptCalibration, thresholds: np.ndarray) -> None:
        super().__init__()
        self.rule, self.one_per_row = copy.deepcopy(target.public_rule), target.one_per_row
        self.uniform = Uniform(len(thresholds), target.seed) if target.custom else None
        if target.custom or isinstance(self.rule, WeightedL1):
            slack = _SLACK if target.custom else 1e-12
            thresholds = thresholds + slack * np.nan_to_num(np.abs(thresholds))
        self.register_buffer("thresholds", torch.tensor(thresholds))
        if isinstance(self.rule, Exclusive):
            codes = self.rule._codes(len(thresholds))
            sizes, groups = np.bincount(codes), self.rule._members(thresholds[None])
            members = np.array([np.resize(own, sizes.max()) for own in groups])
            self.register_buffer("members", torch.tensor(members))
            self.register_buffer(
                "codes", torch.tensor(np.where(sizes[codes] > 1, codes, len(sizes)))
            )

    def forward(self, activations: Tensor, context: tuple[Tensor, ...], is_bad: Tensor) -> Tensor:
        rule = self.rule
        if isinstance(rule, Interval):
            half = torch.where(is_bad[:, None], torch.inf, self.thresholds)
            return torch.stack([activations.double() - half, activations.double() + half], 2)
        if self.uniform is not None:
            batch: Any = _graphs.TensorBatch(activations, context, None, self.uniform)
            scores = rule.scores(batch)
        elif isinstance(rule, WeightedL1):
            scores = _graphs.best_vector_scores(rule, activations, self.one_per_row)
        elif isinstance(rule, Exclusive):
            scores = _graphs.lags(activations, self.members, self.codes)
        else:
            scores = -activations
        return ~(scores.double() > self.thresholds) | is_bad[:, None]
