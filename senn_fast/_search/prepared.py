"""A head and a ball, made ready for a backend."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from senn_fast import _kernels
from senn_fast._ball import Ball, per_concept, top_k_mask
from senn_fast._core.batches import batch_size
from senn_fast._core.devices import (
    Device,
    Values,
    converted,
    device_of,
    namespace,
    positions,
    to_device,
    to_device_of,
    to_numpy,
)
from senn_fast._core.lazy import torch
from senn_fast._core.rows import RowError
from senn_fast._core.sparse import CompressedRows
from senn_fast._core.tiles import as_tensor, default_modes, repeatable, tiles
from senn_fast._heads.base import BaseHead
from senn_fast._heads.mlp import MlpHead
from senn_fast._heads.module import NO_GRADIENT
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._kernels.fingerprint import fingerprints
from senn_fast._kernels.problem import LayeredProblem, Problem
from senn_fast._kernels.reading import are_finite
from senn_fast._kernels.table import Backend
from senn_fast._search.region import Region
from senn_fast._search.self_check import SelfCheck, Trial

_LOGITS = Trial("logits", lambda head, region, *_: head.distinct_logits(region), 1e-4, 1)


class PreparedHead:
    """Turns batches into what the backend takes, and gives their logits.

    Labels whose last-layer weights are equal tie everywhere. Ties count, so searches see such
    duplicates as one label. A batch may be on the host or on a GPU: it is moved to where the
    backend wants it, and the results come back on its device.

    Args:
        dtype: that of the activations.
        tiled: whether torch computes logits in tiles, so that they are the same in any batch.

    Attributes:
        given: the head, with all its labels.
        distinct: the head that searches see.
        duplicate_labels: each label's output of ``distinct``, if any labels were merged.
    """

    def __init__(
        self,
        head: BaseHead,
        ball: Ball,
        backend: Backend,
        dtype: np.dtype,
        *,
        tiled: bool = True,
        merge_duplicates: bool = True,
    ) -> None:
        self.given, self.ball, self.backend = head, ball, backend
        self.dtype = backend.dtype_for(dtype) if head.dtype is None else head.dtype
        self.distinct, self.duplicate_labels = head.astype(self.dtype), None
        if merge_duplicates:
            self.distinct, self.duplicate_labels = self.distinct.without_duplicates()
        cost, self._low, self._high = per_concept(ball, head.n_concepts, self.dtype)
        self._cost, self._probability = cost[None], ball.space == "probability"
        self._tiled = tiled and head.is_tiled
        self._is_identity = self.duplicate_labels is None and self.distinct.is_identity
        self._model: Any = None
        self._costs: dict[Device, Values] = {}
        self.n_labels, self._operations = head.n_labels, head.operations
        self._width = max(head.n_concepts, head.n_labels)
        if self._is_identity and backend.name == "native":  # the logits take no room of their own
            self._width = (self._width + 1) // 2

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_model": None, "_costs": {}}

    def of_own_scores(self) -> PreparedHead:
        """Return the head that gives a classifier's own scores, whatever its ``predict`` does."""
        if self.given.scorer is None:
            return self
        return PreparedHead(self.given.scorer, self.ball, self.backend, self.dtype)

    def region(self, batch: Batch) -> Region:
        (values, _, context), cost = batch, self._cost
        if self.backend.on_gpu or not isinstance(values, np.ndarray):
            values = to_device(values, self.backend.device_for(device_of(values)))
            cost = self._cost_on(device_of(values))
            context = context if device_of(values) else tuple(map(to_numpy, context))
        values = values if values.dtype is self.dtype else converted(values, self.dtype)
        if self.ball.k is not None:
            tail = cost * self.ball.tail_weight
            cost = namespace(values).where(top_k_mask(values, self.ball.k), cost, tail)
        return Region(values, context, cost, self._low, self._high, self._probability)

    def _cost_on(self, device: Device) -> Values:
        if device not in self._costs:
            self._costs[device] = to_device(self._cost, device)
        return self._costs[device]

    def kernel(self, trial: Trial, region: Region) -> Callable[..., Any] | None:
        """Return the backend's kernel for an operation, unless it has none that may run."""
        if self.backend.is_checked and self.backend.has(trial.operation):
            head = self.distinct
            units = map(len, head.layers.biases[:-1]) if isinstance(head, MlpHead) else ()
            sizes = head.n_concepts, *units, head.n_labels
            check = SelfCheck(trial, PreparedHead, sizes, head.link, self.ball.space)
            if not _kernels.passes(check, region.activations.device, trial.operation):
                return None
        return self.backend.kernel(trial.operation)

    def model(self, region: Region) -> Any:
        """Return the first argument of the backend's kernels."""
        head, model = self.distinct, self._model
        if model is None:
            model = self._kernel_named(head.prepare_kernel)(self._problem(region))
            if not (head.is_fused and region.context):  # else its weights come with the rows
                self._model = model
        if head.is_fused or not model.problem.program.context:
            return model
        sides = head.side_inputs(region.activations, region.context)
        return self._kernel_named("with_context")(model, [*map(to_numpy, sides)])

    def _problem(self, region: Region) -> Problem | LayeredProblem:
        head = self.distinct
        settings = bool(head.link), self._probability, self._low, self._high, head.skips_masked
        if (layers := head.as_mlp(region.context)) is not None:
            return Problem(layers.weights, layers.biases, *settings)
        program = head.as_program()
        assert program is not None
        return LayeredProblem(program, head.may_hide_sigmoid, *settings)

    def _kernel_named(self, operation: str | None) -> Callable[..., Any]:
        kernel = self.backend.kernel(operation or "")
        assert kernel is not None
        return kernel

    def device(self, region: Region) -> torch.device:
        """Return where torch computes."""
        return self.given.device_for(region.activations, region.context) or torch.device("cpu")

    def logits(self, batch: Batch) -> Values:
        """Return the checked ``(N, M)`` logits."""
        if isinstance(batch.values, CompressedRows):
            return self._logits_of_compressed(batch)
        region = self.region(batch)
        if self._is_identity:
            return to_device_of(region.activations, batch.values)
        logits = self.distinct_logits(region)
        check_finite(logits, batch)
        return self.for_all_labels(logits, batch)

    @cached_property
    def takes_sparse(self) -> bool:
        """Whether ``logits`` takes ``CompressedRows``. Behind a link, zeros are zeros no more."""
        is_fused_stack = isinstance(self.given, MlpHead) and self.given.is_fused
        return is_fused_stack and not self.given.link and self.backend.has("sparse_logits")

    def _logits_of_compressed(self, batch: Batch) -> np.ndarray:
        rows = batch.values.with_entries(converted(batch.values.entries, self.dtype))
        region = Region(rows, (), self._cost, self._low, self._high, self._probability)
        logits = self._kernel_named("sparse_logits")(self.model(region), rows)
        check_finite(logits, batch)
        return self.for_all_labels(logits, batch)

    def distinct_logits(self, region: Region, *, are_moves: bool = False) -> Values:
        """If the rows are a search's moves, those that the head refuses get NaN."""
        if kernel := self.kernel(_LOGITS, region):
            return kernel(self.model(region), region.activations)
        device, head = self.device(region), self.distinct
        arrays = region.activations, *region.context
        logits_of = head.logits_of_moves if are_moves else head.logits
        if not self._tiled and len(region.activations):
            with default_modes(device), torch.no_grad():
                values, *context = (as_tensor(x, self.dtype, device, copy=False) for x in arrays)
                return to_device_of(logits_of(values, context), region.activations)
        logits = np.empty((len(region.activations), head.n_labels), self.dtype)
        with repeatable(device), torch.no_grad():
            for tile in tiles(fingerprints(region.activations)):
                values, *context = (as_tensor(x[tile.items], self.dtype, device) for x in arrays)
                tile.store(logits, logits_of(values, context))
        return to_device_of(logits, region.activations)

    def gradient(self, batch: Batch, weights: Values) -> Values:
        """Return the ``(N, C)`` gradient of ``(weights * logits).sum()`` by the features.

        The features are the activations, or their sigmoid if the head has that link.
        """
        region, head = self.region(batch), self.distinct
        weights = converted(to_device_of(weights, region.activations), self.dtype)
        if self.duplicate_labels is not None:
            is_same = self.duplicate_labels[:, None] == np.arange(head.n_labels)
            weights = weights @ to_device_of(is_same.astype(self.dtype), weights)
        if kernel := self.backend.kernel("gradient"):
            gradient = kernel(self.model(region), region.activations, weights)
        elif isinstance(head, MlpHead) and head.is_fused:
            gradient = head.gradient_without_torch(
                region.activations, converted(weights, np.float32)
            )
        else:
            with default_modes(device := self.device(region)):
                arrays = region.activations, weights, *region.context
                values, by_logit, *context = (as_tensor(x, self.dtype, device) for x in arrays)
                features = head.features(values).detach().requires_grad_()
                gradient = gradient_of(head.after_link(features, context) * by_logit, features)
        return to_device_of(gradient, batch.values)

    def distinct_labels(self, labels: Values) -> Values:
        duplicates = self.duplicate_labels
        return labels if duplicates is None else to_device_of(duplicates, labels)[labels]

    @property
    def first_labels(self) -> np.ndarray | slice:
        """One label for each output of ``distinct``."""
        if self.duplicate_labels is None:
            return slice(None)
        return np.unique(self.duplicate_labels, return_index=True)[1]

    def for_all_labels(self, table: Values, batch: Batch) -> Values:
        """Give a table of the distinct labels a column for every label, on the batch's device."""
        table = to_device_of(table, batch.values)
        if self.duplicate_labels is None:
            return table
        return table[positions(table)[:, None], to_device_of(self.duplicate_labels, table)]

    def for_each_batch(
        self,
        work: Callable[[Batch], None],
        rows: Activations,
        passes: int,
        title: str,
        *,
        threaded: bool = True,
    ) -> None:
        """Call ``work`` on every batch, given the most passes through the head that a row takes."""
        # A GPU's kernels hold a batch's context in copies of their own.
        width = self._width + rows.context.width // (1 if self.backend.on_gpu else 32)
        if rows.compressed_width:
            width = max(rows.compressed_width, self.n_labels)
        size = batch_size(width, passes * self._operations, on_gpu=self.backend.on_gpu)
        threaded = threaded and self.backend.is_threaded and not self.given.is_opaque
        rows.for_each_batch(work, title, size, threaded=threaded)


def gradient_of(values: torch.Tensor, features: torch.Tensor) -> torch.Tensor:
    """Return the gradient of each row's sum of values by that row's features."""
    gradient = None
    if values.requires_grad:
        (gradient,) = torch.autograd.grad(values.sum(), features, allow_unused=True)
    if gradient is None:
        raise ValueError(NO_GRADIENT)
    return gradient.nan_to_num(0.0)


def check_finite(logits: Values, batch: Batch) -> None:
    if not are_finite(logits):
        row = batch.rows.start + np.isfinite(to_numpy(logits)).all(axis=1).argmin()
        found = "the head's logits are NaN or infinite in row "
        raise RowError("activations", found, row, "; check its weights and that row")
