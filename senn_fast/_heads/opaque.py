"""A head that is known only by calling it, and what a few trial calls show of it."""

from __future__ import annotations

import functools
import itertools
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from senn_fast._core.devices import to_numpy
from senn_fast._core.lazy import torch
from senn_fast._core.tiles import TILE, as_tensor, repeatable
from senn_fast._heads.base import CONSTANT, BaseHead
from senn_fast._heads.cumulative import Cumulative
from senn_fast._heads.domain import BEYOND_THE_EDGES, REFUSALS, Domain, answers_or_nan, find_domain
from senn_fast._heads.shared_modules import SharedModules, TrainModeError
from senn_fast._inputs.activations import Batch

_KEPT = slice(TILE // 3, 2 * TILE // 3)
"""The rows of a tile whose answers are watched, while those before and after them change."""

_ROOM_FOR_BATCH_SIZE = 0.05
"""A batch of another size rounds differently, perhaps in half precision."""


class CallError(ValueError):
    """A head fails on the kind of array that it was tried on. It may take another kind."""


class OpaqueHead(BaseHead):
    """A function, checked to give each row one answer of its own.

    Probabilities are read as their logits, and a single logit z becomes ``[0, z]``. If it refuses a
    row, ``logits`` raises. ``after_link``, through which searches try their moves, gives NaN there.
    """

    is_opaque = True
    dtype: np.dtype
    _function: Callable[..., Any]
    _tolerance = 0.0
    """How far two answers for one input may differ."""

    def __init__(
        self,
        sample: Batch,
        devices: Sequence[torch.device],
        gives_probabilities: bool | None = None,
    ) -> None:
        self.n_concepts = sample.values.shape[1]
        tile = _tile_of(sample)
        self.dtype, self.device = self._find_input_type(tile, devices)
        with repeatable(self.device), torch.no_grad():
            inputs, *context = (as_tensor(x, self.dtype, self.device) for x in tile)
            own = self._outputs_at(inputs, context)
            if not self._are_equal(self._outputs_at(inputs, context), own):
                raise ValueError(
                    "the head gives two answers for one input, so no set built on it could keep "
                    "its guarantee. Pass the module itself, or call .eval() on what the function "
                    "uses"
                )
            self.domain = self._find_domain(inputs[:2], [x[:2] for x in context])
            near, far = self._outputs_around(inputs, context, own.shape[1])
            if gives_probabilities is None:
                gives_probabilities = are_probabilities(torch.cat([own, far]))
            self.gives_probabilities = gives_probabilities
            self.n_outputs, self.n_labels = own.shape[1], max(2, own.shape[1])
            if len(sample.values):
                self.unsearchable = self._why_unsearchable(own, near, far)

    @abstractmethod
    def _call(self, features: torch.Tensor, context: Sequence[torch.Tensor]) -> torch.Tensor:
        """Return what the user's function does, as a tensor of floats."""

    def _try(self, features: torch.Tensor, context: Sequence[torch.Tensor]) -> None:
        """Raise unless the function takes these inputs."""
        with torch.no_grad():
            self._outputs(features, context)

    def logits(self, activations: torch.Tensor, context: Sequence[torch.Tensor]) -> torch.Tensor:
        return self._logits_of_features(self.features(activations), context)

    def after_link(self, features: torch.Tensor, context: Sequence[torch.Tensor]) -> torch.Tensor:
        if self.has_gradient:  # which a row of NaN would not have
            return self._logits_of_features(features, context)
        return answers_or_nan(self._logits_of_features, features, context, self.n_labels)

    def _logits_of_features(
        self, features: torch.Tensor, context: Sequence[torch.Tensor]
    ) -> torch.Tensor:
        return self.as_logits(self._outputs(features, context), features.dtype)

    def as_logits(self, outputs: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        logits = outputs
        if self.cumulative:
            if self.cumulative.are_probabilities:
                logits = logits.logit(torch.finfo(logits.dtype).eps)
            sums = self.cumulative.sign * logits.cumsum(1)
            return torch.nn.functional.pad(sums, (1, 0)).to(dtype)
        if self.gives_probabilities:
            limits = torch.finfo(logits.dtype)
            logits = logits.clamp_min(limits.tiny)
            logits = (
                logits.log() if logits.shape[1] > 1 else logits.clamp_max(1 - limits.eps).logit()
            )
        logits = logits.to(dtype)
        return torch.nn.functional.pad(logits, (1, 0)) if logits.shape[1] == 1 else logits

    def read_as_it_is(self) -> None:
        """Take its outputs for numbers, even if they look like probabilities."""
        self.gives_probabilities, self.is_read_as_it_is = False, True

    def read_as(self, cumulative: Cumulative) -> None:
        self.cumulative = cumulative
        self.n_outputs = self.n_labels = self.n_outputs + 1

    def check_rows_are_independent(self, sample: Batch) -> None:
        """Raise if a row's answer depends on its batch."""
        assert self.device is not None
        with repeatable(self.device), torch.no_grad():
            tile = [as_tensor(x, self.dtype, self.device) for x in _tile_of(sample)]
            if self._depends_on_batch(tile) or self._depends_on_batch_size(tile):
                raise ValueError(
                    "the head's answer for a row depends on the other rows of its batch, as batch "
                    "statistics and the scales of quantize_dynamic do, so its sets would too. Pass "
                    "the module before it was quantized, or call .eval() on what the function uses"
                )

    def _depends_on_batch(self, tile: list[torch.Tensor]) -> bool:
        """Change what surrounds some rows. Each trial counts only if the head takes its rows."""
        copies = [x[:1].expand_as(x).clone() for x in tile]
        alike = [0.25 + 1e-3 * x if x.is_floating_point() else x for x in tile]
        distant = [_far_from(x) if x.is_floating_point() else x for x in tile]
        for rows, others in (tile, distant), (copies, tile), (alike, distant):
            mixed = [x.clone() for x in others]
            for values, kept in zip(mixed, rows, strict=True):
                values[_KEPT] = kept[_KEPT]
            before = self._outputs_if_taken(rows[0], rows[1:])
            after = self._outputs_if_taken(mixed[0], mixed[1:])
            if before is None or after is None:
                continue
            if not self._are_equal(before[_KEPT], after[_KEPT]):
                return True
        return False

    def _depends_on_batch_size(self, tile: list[torch.Tensor]) -> bool:
        among = self._outputs_at(tile[0], tile[1:])[_KEPT]
        alone = self._outputs_if_taken(tile[0][_KEPT], [x[_KEPT] for x in tile[1:]])
        room = _ROOM_FOR_BATCH_SIZE * among.abs().amax(1).mean()
        return alone is not None and bool(((alone - among).abs() > room).any())

    def _are_equal(self, first: torch.Tensor, second: torch.Tensor) -> bool:
        return torch.allclose(first, second, self._tolerance, self._tolerance, equal_nan=True)

    @functools.cached_property
    def _shared_modules(self) -> SharedModules:
        return SharedModules(self._function)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_shared_modules"}

    def _outputs(self, features: torch.Tensor, context: Sequence[torch.Tensor]) -> torch.Tensor:
        with self._shared_modules.left_as_found():
            outputs = self._call(features, context)
        if outputs.ndim not in (1, 2) or len(outputs) != len(features) or not outputs.numel():
            raise ValueError(
                f"the head must return (rows, labels) logits, but for {len(features)} rows "
                f"it returned shape {tuple(outputs.shape)}"
            )
        return outputs if outputs.ndim == 2 else outputs[:, None]

    def _outputs_at(self, inputs: torch.Tensor, context: Sequence[torch.Tensor]) -> torch.Tensor:
        return self._outputs(self.features(inputs), context)

    def _outputs_if_taken(
        self, inputs: torch.Tensor, context: Sequence[torch.Tensor]
    ) -> torch.Tensor | None:
        try:
            return self._outputs_at(inputs, context)
        except (*REFUSALS, RuntimeError):  # torch's own checks raise the last
            return None

    def _outputs_around(
        self, inputs: torch.Tensor, context: list[torch.Tensor], width: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the outputs near the rows and far from them, within the domain."""
        rows = [_near(inputs), _far_from(inputs)]
        if self.domain:
            rows = [self.domain.clamp(x, inputs) for x in rows]
        near, far = (answers_or_nan(self._outputs_at, x, context, width) for x in rows)
        return near, far

    def _find_domain(self, inputs: torch.Tensor, context: list[torch.Tensor]) -> Domain | None:
        """Look for limits, if it refuses rows that are beyond the usual ones on either side."""

        def takes(concept: int, value: float) -> bool:
            changed = inputs.clone()
            changed[0, concept] = value
            return self._outputs_if_taken(changed, context) is not None

        beyond = inputs.new_tensor(BEYOND_THE_EDGES)[:, None].expand_as(inputs)
        if self._outputs_if_taken(beyond, context) is not None:
            return None
        if self._outputs_if_taken(inputs, context) is None:  # it takes no batch of this size
            return None
        return find_domain(takes, to_numpy(inputs[0]))

    def _find_input_type(
        self, tile: list[np.ndarray], devices: Sequence[torch.device]
    ) -> tuple[np.dtype, torch.device]:
        """On each device, try the activations' precision and then the other."""
        other = np.dtype(np.float64 if tile[0].dtype == np.float32 else np.float32)
        failures = []
        for device, dtype in itertools.product(devices, (tile[0].dtype, other)):
            try:
                with repeatable(device):
                    inputs, *context = (as_tensor(x, dtype, device) for x in tile)
                    self._try(self.features(inputs), context)
                return dtype, device
            except TrainModeError:
                raise
            except Exception as error:  # a user's function can fail in any way
                failures.append(error)
        raise CallError(failures[0]) from failures[0]

    def _why_unsearchable(
        self, own: torch.Tensor, near: torch.Tensor, far: torch.Tensor
    ) -> str | None:
        if not own.isfinite().all():
            return None  # the error that names the row is more use
        if any(((other - own).abs() > self._tolerance).any() for other in (near, far)):
            return None
        takes_categories = self.domain is not None and (self.domain.low > self.domain.high).all()
        if takes_categories or near.isnan().any(1).all():
            return (
                "the head returns NaN, or fails, as soon as the activations change a little. Use a "
                "rule without a search, such as label_rule='lac'"
            )
        return None if own.shape[1] > 1 and (own == own[:, :1]).all() else CONSTANT


def _tile_of(sample: Batch) -> list[np.ndarray]:
    """Repeat the sample's rows and their context. Without any rows, this gives zeros."""
    return [np.resize(x, (TILE, *x.shape[1:])) for x in (sample.values, *sample.context)]


def _near(rows: torch.Tensor) -> torch.Tensor:
    """Return rows that differ from these by about 0.01%."""
    noise = np.random.default_rng(0).standard_normal(rows.shape)
    return rows * rows.new_tensor(1 + 1e-4 * noise)


def _far_from(rows: torch.Tensor) -> torch.Tensor:
    """Return rows that are ever more distant from these."""
    noise = np.random.default_rng(0).standard_normal(rows.shape)
    return rows + rows.new_tensor((noise.T * np.geomspace(0.1, 1e4, len(rows))).T)


def are_probabilities(outputs: torch.Tensor) -> bool:
    """Logits leave [0, 1] somewhere, if not on the sample then on rows far from it."""
    outputs = outputs[~outputs.isnan().any(1)]
    sum_to_one = outputs.shape[1] == 1 or ((outputs.sum(1) - 1).abs() < 1e-3).all()
    return bool(sum_to_one and ((outputs >= 0) & (outputs <= 1)).all())
