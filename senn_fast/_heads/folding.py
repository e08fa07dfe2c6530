"""What a tensor is, as a function of a head's inputs.

Linear operations are folded into each other, in float64. Only when something else reads their
result do they become steps of the graph.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from senn_fast._heads import terms
from senn_fast._heads.graph import ACTIVATIONS, Graph, UntraceableError, as_relu_stack
from senn_fast._heads.terms import Dense, Picks, Term, sum_at
from senn_fast._kernels.program import ABSENT, Program, Step

_MOST_MATRICES = 2
"""A longer sum, as deep in a residual network, costs less to compute once than to fold again."""

_DENSE_SHARE = 1 / 32
"""A matrix is quicker than picks, if each output reads this share of the inputs."""


class Gated(NamedTuple):
    """``gates * x[columns]``, where the gates depend on the context alone, and ``x`` is a value.

    The columns are ``ABSENT`` for outputs that it adds nothing to.
    """

    source: int
    columns: np.ndarray
    gates: Folded


class Folded:
    """A bias, plus a linear map of each of some values of a graph, plus one gated value.

    Attributes:
        squash: the ``"softmax"`` or ``"log_softmax"`` that came last, which nothing may follow.
    """

    def __init__(
        self, graph: Graph, maps: dict[int, Term], bias: np.ndarray, gated: Gated | None = None
    ) -> None:
        self.graph, self._maps, self._bias, self._gated = graph, maps, bias, gated
        self.squash: str | None = None

    @classmethod
    def of_value(cls, graph: Graph, value: int) -> Folded:
        width = graph.widths[value]
        return cls(graph, {value: Picks.identity(width)}, np.zeros(width))

    @classmethod
    def identity(cls, width: int) -> Folded:
        """Return the activations of a new graph."""
        return cls.of_value(Graph(width), ACTIVATIONS)

    @property
    def width(self) -> int:
        return len(self._bias)

    @property
    def moves(self) -> bool:
        """Whether it depends on the activations."""
        return bool(self._gated) or any(self.graph.moves[source] for source in self._maps)

    def scaled(self, factor: Any, offset: Any = 0.0) -> Folded:
        """Each is one number, or one for each output."""
        self._check_open()
        factors = np.broadcast_to(factor, self.width)
        maps = {source: term.scaled(factors) for source, term in self._maps.items()}
        gated = self._gated and self._gated._replace(gates=self._gated.gates.scaled(factors))
        return Folded(self.graph, maps, self._bias * factors + offset, gated)

    def linear(self, weight: np.ndarray, bias: Any = 0.0) -> Folded:
        self._check_open()
        n_matrices = sum(isinstance(term, Dense) for term in self._maps.values())
        if n_matrices > _MOST_MATRICES and len(weight) >= self.width:
            self._value()
        if self._gated and self.width <= self.graph.widths[self._gated.source]:
            self._multiply_gates()
        maps: dict[int, Term] = {
            source: term.after(weight, self.graph.widths[source])
            for source, term in self._maps.items()
        }
        result = Folded(self.graph, maps, weight @ self._bias + bias)
        return result.plus(_gated_linear(self._gated, weight)) if self._gated else result

    def selected(self, columns: np.ndarray) -> Folded:
        """Return these of its outputs, in this order. ``ABSENT`` gives a 0."""
        every = np.arange(self.width)
        if np.array_equal(columns, every):
            return self
        if not np.array_equal(np.sort(columns), every):
            self._check_open()
        result = self._combined(columns[None])
        result.squash = self.squash
        if self._gated:
            source, own, gates = self._gated
            own = np.where(columns == ABSENT, ABSENT, own[columns])
            result._gated = Gated(source, own, gates.selected(columns))
        return result

    def summed(self, columns: np.ndarray) -> Folded:
        """Return the sums of its outputs down a ``(k, n)`` table of them."""
        self._check_open()
        if self._gated and (total := _gated_sum(self._gated, columns)):
            return self._combined(columns).plus(total)
        self._multiply_gates()
        return self._combined(columns)

    def plus(self, other: Folded) -> Folded:
        self._check_open()
        other._check_open()
        gated = self._gated or other._gated
        if self._gated and other._gated and not (gated := _merged(self._gated, other._gated)):
            other._multiply_gates()
            gated = self._gated
        maps = self._maps | other._maps
        for source in self._maps.keys() & other._maps.keys():
            n_inputs = self.graph.widths[source]
            maps[source] = terms.plus(self._maps[source], other._maps[source], n_inputs)
        return Folded(self.graph, maps, self._bias + other._bias, gated)

    def times(self, other: Folded) -> Folded:
        self._check_open()
        other._check_open()
        if self.moves == other.moves:
            return self._step("product", factor=other._value())
        if other.moves:
            return other.times(self)
        source, picks = self._single_picks() or (self._value(), Picks.identity(self.width))
        columns = np.where(picks.factors[0] == 0, ABSENT, picks.columns[0])
        gated = Gated(source, columns, other.scaled(picks.factors[0]))
        product = Folded(self.graph, {}, np.zeros(self.width), gated)
        return product.plus(other.scaled(self._bias)) if self._bias.any() else product

    def broadcast(self, columns: np.ndarray) -> Folded:
        """The same as ``selected``, but what is repeated is computed only once."""
        if len(columns) > self.width and not self._single_picks():
            self._value()
        return self.selected(columns)

    def activated(self, operation: str, number: float = 0.0) -> Folded:
        """Apply an activation, or ``normalize``."""
        self._check_open()
        selection = self._selection()
        if operation == "sigmoid" and selection and selection[0] == ACTIVATIONS:
            link = self.graph.sigmoid_of_activations()
            return Folded.of_value(self.graph, link).selected(selection[1])
        return self._step(operation, number=float(number))

    def squashed(self, name: str) -> Folded:
        self._check_open()
        result = Folded(self.graph, self._maps, self._bias, self._gated)
        result.squash = name
        return result

    def finished(self) -> tuple[Program, str | None, str | None]:
        """Return the program of its logits, their link, and the last squash, which is left out.

        The sigmoids of several activations, with nothing after them, are a link and no squash.
        """
        logits, squash = self, self.squash
        if not squash and (selection := self._selection()):
            step = self.graph.steps.get(selection[0])
            is_sigmoid = step is not None and step.operation == "sigmoid"
            if step and is_sigmoid and (step.source != ACTIVATIONS or self.width == 1):
                logits = Folded.of_value(self.graph, step.source).selected(selection[1])
                squash = "sigmoid"
        if not logits.moves:
            raise UntraceableError("its answers do not depend on the activations")
        last = logits._whole_value()
        step = None if last is None else self.graph.steps.get(last)
        if last is None or step is None or step.operation not in ("linear", "row_linear"):
            last = logits._add_steps()
        return *self.graph.program(last), squash

    def weights_and_biases(self, dtype: type) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Return the layers of one that has only been through linear steps and ReLUs."""
        layers = as_relu_stack(self.finished()[0])
        assert layers is not None
        return [x.astype(dtype) for x in layers[0]], [x.astype(dtype) for x in layers[1]]

    def _step(self, operation: str, **fields: Any) -> Folded:
        step = Step(operation, self.width, self._value(), **fields)
        return Folded.of_value(self.graph, self.graph.add(step))

    def _value(self) -> int:
        """Make it a value of the graph. From then on it reads that, so its steps run once."""
        self._check_open()
        if (value := self._whole_value()) is None:
            value = self._add_steps()
            self._maps, self._bias = {value: Picks.identity(self.width)}, np.zeros(self.width)
        return value

    def _add_steps(self) -> int:
        """Add each map to the sum of those before it. The context's come first: they never move."""
        self._multiply_gates()
        graph, total = self.graph, ABSENT
        for source in sorted(self._maps, key=lambda x: (graph.moves[x], x)):
            term, n_inputs = self._maps[source], graph.widths[source]
            bias = self._bias if total == ABSENT else None
            step = Step("linear", self.width, source, addend=total, bias=bias)
            if isinstance(term, Picks) and len(term.columns) <= max(1, _DENSE_SHARE * n_inputs):
                step = step._replace(operation="picks", weight=term.factors, columns=term.columns)
            else:
                step = step._replace(weight=term.matrix(n_inputs))
            total = graph.add(step)
        return total

    def _multiply_gates(self) -> None:
        """Replace its gated value by a step that multiplies the two."""
        if self._gated:
            source, columns, gates = self._gated
            inputs = Folded.of_value(self.graph, source).selected(columns)
            self._gated = None
            self._maps = self._maps | inputs._step("product", factor=gates._value())._maps

    def _combined(self, columns: np.ndarray) -> Folded:
        """This leaves out the gated value."""
        maps = {source: term.combined(columns) for source, term in self._maps.items()}
        return Folded(self.graph, maps, sum_at(self._bias, columns))

    def _single_picks(self) -> tuple[int, Picks] | None:
        """Return the value and the picks, if each output reads one input of the same value."""
        if len(self._maps) != 1 or self._gated:
            return None
        ((source, term),) = self._maps.items()
        return (source, term) if isinstance(term, Picks) and len(term.columns) == 1 else None

    def _selection(self) -> tuple[int, np.ndarray] | None:
        """Return the value and its columns, if it only selects those."""
        if not (single := self._single_picks()) or self._bias.any():
            return None
        source, picks = single
        return (source, picks.columns[0]) if (picks.factors == 1).all() else None

    def _whole_value(self) -> int | None:
        if not (selection := self._selection()):
            return None
        source, columns = selection
        return source if np.array_equal(columns, np.arange(self.graph.widths[source])) else None

    def _check_open(self) -> None:
        if self.squash:
            raise UntraceableError(f"it goes on after a {self.squash}")


def _merged(first: Gated, second: Gated) -> Gated | None:
    """Return their sum, if each output reads the same input in both, or in one alone."""
    both = (first.columns != ABSENT) & (second.columns != ABSENT)
    if first.source != second.source or (first.columns != second.columns)[both].any():
        return None
    columns = np.maximum(first.columns, second.columns)
    return Gated(first.source, columns, first.gates.plus(second.gates))


def _gated_linear(gated: Gated, weight: np.ndarray) -> Folded:
    """Return ``weight @ gated``. Each input gets a row of a table, of the outputs that read it."""
    outputs = np.flatnonzero(gated.columns != ABSENT)
    outputs = outputs[gated.columns[outputs].argsort(stable=True)]
    counts = np.bincount(gated.columns[outputs], minlength=gated.gates.graph.widths[gated.source])
    table = np.full((len(counts), max(1, counts.max())), ABSENT)
    table[np.arange(table.shape[1]) < counts[:, None]] = outputs
    return _row_linear(gated, table, len(weight), sum_at(weight.T, table.reshape(1, -1)).T)


def _gated_sum(gated: Gated, columns: np.ndarray) -> Folded | None:
    """Return the sums down a table of its outputs, if each sum reads most inputs, and once each."""
    inputs, n_sums = gated.columns[columns], columns.shape[1]
    n_inputs, is_read = gated.gates.graph.widths[gated.source], inputs != ABSENT
    if n_inputs * n_sums > 2 * is_read.sum():
        return None
    table = np.full((n_inputs, n_sums), ABSENT)
    table[inputs[is_read], is_read.nonzero()[1]] = columns[is_read]
    if (table != ABSENT).sum() < is_read.sum():
        return None
    return _row_linear(gated, table, n_sums, None)


def _row_linear(gated: Gated, table: np.ndarray, width: int, weight: np.ndarray | None) -> Folded:
    graph, gates = gated.gates.graph, gated.gates.selected(table.ravel())._value()
    step = Step("row_linear", width, gated.source, factor=gates, weight=weight)
    return Folded.of_value(graph, graph.add(step))
