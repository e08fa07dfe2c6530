"""A calibration as a torch module."""

import contextlib
import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from senn_fast._core.arrays import as_plain
from senn_fast._core.batches import batch_size, thread_count
from senn_fast._core.precision import FULL_CUDNN, FULL_PRODUCTS
from senn_fast._heads.black_box import BlackBoxHead
from senn_fast._inputs.activations import LARGEST_ACTIVATION, Batch
from senn_fast._inputs.schema import Schema
from senn_fast.conformal.export.graphs import Logits
from senn_fast.conformal.export.op import HeadByOps
from senn_fast.conformal.export.uniform import Uniform
from senn_fast.conformal.rules.batch import GraphBatch
from senn_fast.conformal.scorer import LabelScorer, Scorer


class SetsModule(nn.Module):
    """What ``as_module`` returns. ``thresholds`` are those of each target's columns."""

    def __init__(
        self, schema: Schema, scorers: Mapping[str, Scorer], thresholds: Mapping[str, np.ndarray]
    ) -> None:
        super().__init__()
        self.n_concepts = schema.n_concepts
        self.context_shapes = [form.shape for form in schema.context_forms]
        self.targets = nn.ModuleDict(
            {
                name: _RuleGraph(x, thresholds[name], schema.n_concepts)
                for name, x in scorers.items()
            }
        )
        self._needs_good_rows = any(graph.needs_good_rows for graph in self.targets.values())
        self._width = max(schema.n_concepts, schema.n_labels)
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

    def forward(self, activations: Tensor, *context: Tensor) -> Tensor | tuple[Tensor, ...]:
        with torch.autocast(activations.device.type, enabled=False):
            if torch.compiler.is_compiling():  # no graph can hold a setting of the process
                outputs = self._sets(activations, context)
            else:
                with FULL_PRODUCTS, FULL_CUDNN if activations.is_cuda else contextlib.nullcontext():
                    outputs = self._in_batches(activations, context)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _in_batches(self, activations: Tensor, context: tuple[Tensor, ...]) -> list[Tensor]:
        """Each step of a graph passes over all its rows, so it pays to keep them in the cache."""
        size = thread_count() * batch_size(self._width)
        is_plain = as_plain(activations) is not None and activations.ndim == 2
        if not is_plain or len(activations) <= size:
            return self._sets(activations, context)
        wholes: list[Tensor] = []
        for rows in (slice(first, first + size) for first in range(0, len(activations), size)):
            parts = self._sets(activations[rows], tuple(x[rows] for x in context))
            wholes = wholes or [x.new_empty(len(activations), *x.shape[1:]) for x in parts]
            for whole, part in zip(wholes, parts, strict=True):
                whole[rows] = part
        return wholes

    def _sets(self, activations: Tensor, context: tuple[Tensor, ...]) -> list[Tensor]:
        shapes = [tuple(x.shape[1:]) for x in context]
        if activations.shape[1:] != (self.n_concepts,) or shapes != self.context_shapes:
            raise ValueError(
                f"the module takes activations of shape (rows, {self.n_concepts}), and context "
                f"with rows of shapes {self.context_shapes}; got {activations.shape} and {shapes}"
            )
        if activations.dtype != torch.float64:
            activations = activations.float()
        # A graph cannot raise on a bad row, so that row's sets are full, and it is not accepted.
        # ONNX Runtime's largest value may pass over a NaN, but no sum does.
        sizes = activations.abs()
        is_bad = ~(sizes.amax(1) <= LARGEST_ACTIVATION) | sizes.sum(1).isnan()
        for values in context:
            is_bad = is_bad | _has_any(~values.isfinite())
        activations, *cleaned = (x.detach() for x in (activations, *context))
        if self._needs_good_rows:
            activations, *cleaned = (_zeroed(x, is_bad) for x in (activations, *cleaned))
        rows, outputs = Batch(activations, slice(None), tuple(cleaned)), []
        for graph in self.targets.values():
            outputs += graph(rows, is_bad)
        return outputs


def _has_any(marks: Tensor) -> Tensor:
    return marks if marks.ndim == 1 else marks.flatten(1).any(1)


def _zeroed(values: Tensor, rows: Tensor) -> Tensor:
    return values.masked_fill(rows[(slice(None), *[None] * (values.ndim - 1))], 0)


class _RuleGraph(nn.Module):
    """One rule's graph, with its constants as buffers."""

    def __init__(self, scorer: Scorer, thresholds: np.ndarray, n_concepts: int) -> None:
        super().__init__()
        scorer.check()
        self.rule = rule = copy.deepcopy(scorer.rule)
        self.kinds = [output.kind for output in rule._outputs]
        self.names = list(constants := rule._constants(thresholds))
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values))
        self.uniform = Uniform(n_concepts, scorer.seed) if rule._is_random else None
        self.head: Logits | None = None
        self.ops: HeadByOps | None = None
        self.ranks_by_logits = False
        if isinstance(scorer, LabelScorer):
            self.ranks_by_logits = scorer.prepared.backend.has("softmax_scores")
            if rule._has_graph and not isinstance(scorer.head, BlackBoxHead):
                self.head = Logits(scorer.head, scorer.dtype)
            else:
                self.ops = HeadByOps(scorer)
        # Our own arithmetic gives a bad row nonsense, which is overwritten. Others' may raise.
        indexes = rule._is_random or "label" in self.kinds
        self.needs_good_rows = scorer.may_change or self.ops is not None or indexes

    def forward(self, rows: Batch, is_bad: Tensor) -> list[Tensor]:
        if self.ops is not None:
            batch = GraphBatch(rows, self.uniform, self.ops.logits, self.ops.sets)
        elif self.head is not None:
            batch = GraphBatch(rows, self.uniform, self._logits, None, self.ranks_by_logits)
        else:
            batch = GraphBatch(rows, self.uniform)
        outputs = self.rule._graph(batch, {name: getattr(self, name) for name in self.names})
        return [_if_bad(x, kind, is_bad) for x, kind in zip(outputs, self.kinds, strict=False)]

    def _logits(self, rows: Batch) -> tuple[Tensor, Tensor]:
        assert self.head is not None
        logits = self.head(rows.values, rows.context)
        return logits, self.head.rounding(rows.values, logits)


def _if_bad(output: Tensor, kind: str, is_bad: Tensor) -> Tensor:
    if kind == "set":
        return output | is_bad[:, None]
    if kind == "intervals":
        low, high = output.unbind(2)
        ends = (
            low.masked_fill(is_bad[:, None], -torch.inf),
            high.masked_fill(is_bad[:, None], torch.inf),
        )
        return torch.stack(ends, 2)
    return output & ~is_bad if kind == "flag" else output
