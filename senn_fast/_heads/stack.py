"""The heads that users hold: a plain stack of layers as arrays, or any list of layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from senn_fast._core import options
from senn_fast._core.arrays import Array, Kind, header, real_array, sliceable
from senn_fast._core.batches import batch_size
from senn_fast._core.columns import Names, check_columns
from senn_fast._core.devices import Values, converted, namespace, to_numpy
from senn_fast._core.lazy import torch
from senn_fast._core.row_ids import check_same_rows
from senn_fast._core.sparse import by_rows, is_sparse
from senn_fast._heads.graph import as_relu_stack
from senn_fast._heads.snapshot import module_of
from senn_fast._kernels.program import Program

if TYPE_CHECKING:
    from torch import nn

    from senn_fast._heads.tracing import Trace


class Head:
    """Linear layers with ReLU between them, after an optional sigmoid.

    A head is immutable, and holds copies of the arrays. Call it on activations for its logits.

    Args:
        weights: a list of ``(out, in)`` matrices.
        biases: a list of ``(out,)`` vectors; ``None`` stands for zeros.
        link: ``"sigmoid"`` applies a sigmoid to the activations first.
    """

    _columns: Names = None
    _rows: Names = None

    def __init__(
        self, weights: Sequence[Array], biases: Sequence[Array | None], *, link: str | None = None
    ) -> None:
        self._link = options.link(link)
        if not isinstance(weights, list | tuple) or not isinstance(biases, list | tuple):
            raise TypeError("weights and biases must be lists with one entry a layer: [W], [b]")
        if not weights or len(weights) != len(biases):
            raise ValueError(
                f"got {len(weights)} weights and {len(biases)} biases; pass one of each per layer"
            )
        layers: list[tuple[np.ndarray, np.ndarray]] = []
        for index, (given_weight, given_bias) in enumerate(zip(weights, biases, strict=True)):
            weight = _frozen(given_weight, f"weights[{index}]", ndim=2)
            zeros = np.zeros(len(weight), weight.dtype)
            bias = _frozen(zeros if given_bias is None else given_bias, f"biases[{index}]", ndim=1)
            expected = (len(bias), len(layers[-1][0]) if layers else weight.shape[1])
            if weight.shape != expected:
                raise ValueError(
                    f"weights[{index}] has shape {weight.shape}, but its bias and its input call "
                    f"for {expected}. Weights are (out, in), as in torch.nn.Linear"
                )
            name = f"weights[{index}]"
            check_columns(header(given_weight), self._rows, name, "the rows of the layer before")
            check_same_rows(kind := Kind.of(given_weight), given_bias, f"biases[{index}]", name)
            self._rows = tuple(map(str, kind.place)) if kind.library == "pandas" else None
            layers.append((weight, bias))
        self._weights, self._biases = zip(*layers, strict=True)
        self._columns = header(weights[0])

    @classmethod
    def from_module(cls, module: nn.Module) -> Head:
        """Read a module's eval-mode function by tracing it, and confirm that on other rows.

        Affine steps and Dropout are folded in. A final softmax or sigmoid is left out. If the
        module has more than ReLUs or LeakyReLUs between its linear layers, the result is a layered
        head, which has no ``weights`` and ``biases``.

        Raises:
            ValueError: the module does something else, which the message names. Pass such a module
                to the library as it is, and it runs through autograd.
        """
        from senn_fast._heads.tracing import trace

        if module_of(module) is None:
            raise TypeError(f"module must be a torch.nn.Module, got {type(module).__name__}")
        return from_trace(trace(module))

    @property
    def weights(self) -> tuple[np.ndarray, ...]:
        """The read-only ``(out, in)`` matrices."""
        return self._weights

    @property
    def biases(self) -> tuple[np.ndarray, ...]:
        """The read-only ``(out,)`` vectors."""
        return self._biases

    @property
    def link(self) -> str | None:
        """``"sigmoid"`` if a sigmoid comes first."""
        return self._link

    @property
    def n_concepts(self) -> int:
        """The number of activations that the head takes."""
        return self._weights[0].shape[1]

    @property
    def n_labels(self) -> int:
        """The number of labels. A single logit z stands for two, with logits ``[0, z]``."""
        return max(2, len(self._biases[-1]))

    def __call__(self, activations: Array) -> Array:
        """Return the logits of ``(N, C)`` or ``(C,)`` activations; of dense tensors, with grad."""
        kind = Kind.of(activations)
        check_columns(header(activations), self._columns, "activations", "the head's weights")
        if is_sparse(activations):
            return kind.rows(self._in_batches(by_rows(activations, "activations")))
        if kind.library == "cupy":
            return kind.rows(self(sliceable(activations, "activations")))
        if kind.library == "torch":
            values = activations.to(torch.promote_types(activations.dtype, torch.float32))
            return self._forward(values, torch.sigmoid, values.new_tensor)
        values = real_array(activations, "activations")
        values = values.astype(np.result_type(values, np.float32))
        logits = self._forward(values, sigmoid, np.asarray)
        return logits if kind.library == "pandas" and logits.ndim == 1 else kind.rows(logits)

    def _in_batches(self, rows: Values) -> Values:
        if rows.ndim == 1:
            return self(rows)
        size = batch_size(self.n_concepts)
        parts = [self(rows[first : first + size]) for first in range(0, max(len(rows), 1), size)]
        return namespace(parts[0]).concat(parts)

    def _forward(self, values: Any, squash: Any, convert: Any) -> Any:
        if self._link:
            values = squash(values)
        for index, (weight, bias) in enumerate(zip(self._weights, self._biases, strict=True)):
            values = (values * (values > 0) if index else values) @ convert(weight).T
            values = values + convert(bias)
        return values

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        for array in (*self._weights, *self._biases):
            array.flags.writeable = False

    def __repr__(self) -> str:
        sizes = " -> ".join(map(str, (self.n_concepts, *map(len, self._biases))))
        return f"Head({'sigmoid, ' if self._link else ''}{sizes})"


class ClassifierHead(Head):
    """A head that keeps a classifier's own names for its labels and its concepts."""

    def __init__(
        self,
        weights: Sequence[Array],
        biases: Sequence[Array],
        classes: Sequence[Any],
        columns: Sequence[str] | None,
    ) -> None:
        super().__init__(weights, biases)
        self.classes, self.columns = tuple(classes), None if columns is None else tuple(columns)
        self._columns = self.columns


class LayerList(Head):
    """A ``Head`` that has more than ReLUs between its linear layers, or that reads a context.

    Call it on activations and any side inputs for its logits, which torch computes.

    Args:
        context_shapes: the shape of one row of each side input.
    """

    def __init__(
        self, program: Program, link: str | None, context_shapes: tuple[tuple[int, ...], ...] = ()
    ) -> None:
        self.program, self._link, self.context_shapes = program, link, context_shapes
        self._modules: dict[tuple[Any, Any], torch.nn.Module] = {}

    @property
    def weights(self) -> tuple[np.ndarray, ...]:
        raise AttributeError(f"{self} is not a plain stack, so it has no lists of its weights")

    biases = weights

    @property
    def n_concepts(self) -> int:
        return self.program.n_concepts

    @property
    def n_labels(self) -> int:
        return max(2, self.program.n_outputs)

    def __call__(self, activations: Array, *context: Array) -> Array:
        kind = Kind.of(activations)
        if is_sparse(activations):
            activations = by_rows(activations, "activations")[:]
        values = _as_tensor(activations, "activations")
        values = values.to(torch.promote_types(values.dtype, torch.float32))
        sides = [_as_tensor(x, "context").to(values.device) for x in context]
        features = values.sigmoid() if self.link else values
        logits = self.after_link(torch.atleast_2d(features), sides)
        logits = logits[0] if values.ndim == 1 else logits
        if kind.library == "torch":
            return logits
        is_one_series = kind.library == "pandas" and values.ndim == 1
        return to_numpy(logits) if is_one_series else kind.rows(to_numpy(logits))

    def after_link(self, features: torch.Tensor, context: Sequence[torch.Tensor]) -> torch.Tensor:
        if (key := (features.dtype, features.device)) not in self._modules:
            from senn_fast._heads.layered_module import ProgramModule

            with torch.inference_mode(False):
                self._modules[key] = ProgramModule(self.program, features.dtype).to(features.device)
        return self._modules[key](features, context)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_modules": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def __repr__(self) -> str:
        steps = [f"{step.operation} {step.width}" for step in self.program.steps]
        return f"Head({'sigmoid, ' if self.link else ''}{self.n_concepts} -> {' -> '.join(steps)})"


def _as_tensor(array: Array, name: str) -> torch.Tensor:
    return array if isinstance(array, torch.Tensor) else torch.tensor(real_array(array, name))


def from_trace(found: Trace, context_shapes: tuple[tuple[int, ...], ...] = ()) -> Head:
    """Return a plain stack wherever the module is one."""
    if context_shapes or (layers := as_relu_stack(found.program)) is None:
        return LayerList(found.program.astype(found.dtype), found.link, context_shapes)
    weights, biases = ([x.astype(found.dtype) for x in arrays] for arrays in layers)
    return Head(weights, biases, link=found.link)


def sigmoid(values: Values) -> Values:
    """The logistic function, accurate in both tails."""
    xp = namespace(values)
    small = xp.exp(-abs(values))
    return xp.where(values >= 0, 1, small) / (1 + small)


def softmax(logits: Values) -> Values:
    """In float64, where confident rows do not all round to a probability of 1."""
    xp = namespace(logits)
    weights = xp.exp(converted(logits, np.float64) - xp.amax(logits, 1)[:, None])
    return weights / weights.sum(axis=1, keepdims=True)


def _frozen(array: Array, name: str, ndim: int) -> np.ndarray:
    values = real_array(by_rows(array, name)[:] if is_sparse(array) else array, name)
    if values.ndim != ndim or values.size == 0:
        shape = "(out, in)" if ndim == 2 else "(out,)"
        raise ValueError(f"the head's {name} must have shape {shape}, got {values.shape}")
    bad = ~(np.abs(values) <= np.finfo(np.float32).max)
    if bad.any():
        raise ValueError(
            f"the head's {name} has {values[bad][0]} in row {np.argwhere(bad)[0, 0]}; "
            "it must be finite in float32"
        )
    values = values.astype(np.float64 if values.dtype == np.float64 else np.float32, order="C")
    values.flags.writeable = False
    return values
