"""A head and a ball on a backend: the label operations, one batch at a time."""

import dataclasses
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from senn_fast import _kernels
from senn_fast._ball import Ball, as_ball, leading, per_concept
from senn_fast._core.batches import batch_size, for_each_batch
from senn_fast._core.devices import (
    Device,
    Values,
    beside,
    converted,
    device_of,
    moved,
    namespace,
    positions,
    to_numpy,
)
from senn_fast._core.rows import RowError
from senn_fast._heads import AnyHead, capture, is_fused
from senn_fast._heads.stack import Head
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._kernels.problem import BOUND_SLACK, Pairs, Problem, ranked_first

if TYPE_CHECKING:
    from senn_fast._ops.searches import Search

_SPAN_OF_RADII = 16
"""Radii that are this many times smaller than the largest are searched together."""

_NO_LEVEL = 2**20

_LABELS_LEFT_OPEN = 20
"""The bound seldom leaves more of a row's labels to search."""


class Engine:
    """Decides the labels that need no search, and hands the rest to the kernels as pairs.

    Labels whose last-layer weights are equal tie everywhere. Ties count, so the kernels see such
    twins as one label. A batch may be on the host or on a GPU: it is moved to where the backend
    wants it, and the results come back beside it.
    """

    def __init__(
        self, head: AnyHead, ball: Ball, backend: str, dtype: np.dtype, device: Device = None
    ) -> None:
        self.head, self.ball = head, ball
        self.backend = _kernels.load(backend, work_of(head, device))
        self._twins: np.ndarray | None = None
        if isinstance(head, Head):
            self.dtype = _kernels.working_dtype(self.backend, dtype)
            weights, biases, self._twins = _distinct_layers(head, self.dtype)
            function = None
        else:
            self.dtype = head.dtype
            weights, biases, function = (), (), head
        cost, low, high = per_concept(ball, head.n_concepts, self.dtype)
        self._cost = cost[None]
        sigmoid, probability = head.link == "sigmoid", ball.space == "probability"
        self.problem = Problem(weights, biases, function, sigmoid, probability, low, high, device)
        self._is_identity = not sigmoid and self._twins is None and _is_identity(weights, biases)
        self._prepared = self.backend.prepare(self.problem)

    @classmethod
    def for_call(cls, head: Any, rows: Activations, ball: Ball | None, backend: str) -> "Engine":
        """Check the arguments that all the label operations share."""
        engine = cls(capture(head, rows.sample()), as_ball(ball), backend, rows.dtype, rows.device)
        if engine.applies_sigmoid:
            rows.warn_if_probabilities()
        return engine

    def __reduce__(self) -> tuple[Any, ...]:
        return Engine, (self.head, self.ball, self.backend.NAME, self.dtype)

    @property
    def applies_sigmoid(self) -> bool:
        return self.problem.sigmoid or self.problem.probability

    @property
    def n_searched(self) -> int:
        """How many labels of a row to allow time for, in a search within a radius."""
        n_labels = self.head.n_labels
        return min(n_labels, _LABELS_LEFT_OPEN) if is_fused(self.head) else n_labels

    def run(
        self, work: Callable[[Batch], None], rows: Activations, passes: int, title: str
    ) -> None:
        """Call ``work`` on every batch, given the most passes through the head that a row takes."""
        head = self.head
        operations = sum(w.size for w in self.problem.weights) or head.n_concepts * head.n_labels
        width = max(head.n_concepts, head.n_labels) + rows.context.width // 16
        on_gpu = self.backend.NAME == "cuda"
        for_each_batch(
            lambda batch: work(rows.read(batch)),
            rows.n_rows,
            batch_size(width, passes * operations, on_gpu=on_gpu),
            title=title,
            threaded=_kernels.is_threaded(self.backend) and rows.on_host,
        )

    def logits(self, batch: Batch) -> Values:
        if self._is_identity:
            return beside(self._values(batch), batch.values)
        logits = self.backend.logits(self._model(batch), self._values(batch))
        _check_finite(logits, batch)
        return self._for_all_labels(logits, batch)

    def radii(self, search: "Search", batch: Batch, labels: Values | None) -> Values:
        """Return the radius of the given labels, or of all labels."""
        model, values = self._model(batch), self._values(batch)
        logits, xp = self.backend.logits(model, values), namespace(values)
        _check_finite(logits, batch)
        behind = ~ranked_first(logits)
        if labels is None:
            rows, labels = _places(behind)
            radii = xp.zeros_like(logits)
            radii[rows, labels] = self._sizes(search, model, values, rows, labels)
            return self._for_all_labels(radii, batch)
        labels = self._distinct(beside(labels, values))
        (rows,) = xp.where(behind[positions(labels), labels])
        radii = xp.zeros_like(logits[:, 0])
        radii[rows] = self._sizes(search, model, values, rows, labels[rows])
        return beside(radii, batch.values)

    def reach(self, search: "Search", batch: Batch, radius: float) -> tuple[Values, Values]:
        """Return which labels the search finds within ``radius``, and which are ruled out."""
        radius = self._rounded(radius)
        if radius == math.inf:
            found = self.logits(batch) < math.inf
            return found, ~found
        model, values = self._model(batch), self._values(batch)
        cost = self._costs(values)
        logits, found, ruled_out = self.backend.screen(model, values, cost, radius, search.is_exact)
        _check_finite(logits, batch)
        rows, labels = _places(~(found | ruled_out))
        if len(rows):
            sizes = search.sizes(self.backend, model, Pairs(values, cost, rows, labels), radius)
            found[rows, labels] = sizes <= radius
            if search.is_exact:
                ruled_out[rows, labels] = sizes > self._rounded(radius * (1 + BOUND_SLACK) + 1e-4)
        return self._for_all_labels(found, batch), self._for_all_labels(ruled_out, batch)

    def reach_each(self, search: "Search", batch: Batch, radii: np.ndarray) -> Values:
        """Return which labels the search finds, each within a radius of its own.

        The bound takes one radius, so radii that lie within a factor of 2 are taken together.
        """
        model, values = self._model(batch), self._values(batch)
        cost, shape = self._costs(values), (len(values), self.head.n_labels)
        radii = converted(radii, self.dtype)
        is_finite = radii < math.inf
        least = radii.max(initial=0, where=is_finite) / _SPAN_OF_RADII
        levels = np.where(is_finite, np.frexp(np.maximum(radii, least))[1], _NO_LEVEL)
        found = ~np.broadcast_to(is_finite, shape)
        if not is_finite.any():
            self.logits(batch)  # checks them
        for level in np.unique(levels[is_finite]):
            own = radii[levels == level]
            logits, *tables = self.backend.screen(model, values, cost, own.max().item())
            _check_finite(logits, batch)
            is_top, ruled_out = (to_numpy(self._for_all_labels(table, batch)) for table in tables)
            found |= is_top
            rows, labels = _places((levels == level) & ~(found | ruled_out))
            if len(rows):
                pairs = Pairs(
                    values, cost, *(beside(x, values) for x in (rows, self._distinct(labels)))
                )
                sizes = search.sizes(self.backend, model, pairs, own.min().item())
                found[rows, labels] = to_numpy(sizes) <= np.broadcast_to(radii, shape)[rows, labels]
        return beside(found, batch.values)

    def witnesses(
        self, search: "Search", batch: Batch, rows: np.ndarray, labels: np.ndarray, radius: float
    ) -> list[np.ndarray | None]:
        """Return each pair's row, changed so that its label wins; ``None`` if the search fails."""
        values, given = self._values(batch), to_numpy(batch.values)
        logits = to_numpy(self.logits(batch))[rows]
        is_top = logits[np.arange(len(rows)), labels] == logits.max(axis=1)
        results = [row if top else None for row, top in zip(given[rows], is_top, strict=True)]
        (behind,) = (logits.argmax(axis=1) != labels).nonzero()
        if len(behind):
            places = (beside(x, values) for x in (rows[behind], self._distinct(labels[behind])))
            pairs, given = Pairs(values, self._costs(values), *places), given[rows[behind]]
            out = namespace(values).zeros_like(values[pairs.rows])
            model, radius = self._model(batch), self._rounded(radius)
            won = to_numpy(search.witnesses(self.backend, model, pairs, radius, out)) < math.inf
            # Concepts that were left alone keep the precision that they came in.
            changed = np.where(to_numpy(out == values[pairs.rows]), given, to_numpy(out))
            for place, witness in zip(behind[won], changed[won], strict=True):
                results[place] = witness
        return results

    def prototype_scores(
        self, batch: Batch, labels: Values, max_loss: float, steps: int, step_size: float
    ) -> Values:
        self.logits(batch)  # checks them
        values = self._values(batch)
        pairs = Pairs(values, self._costs(values), positions(values), beside(labels, values))
        model = self._model(batch) if self._twins is None else self._model_with_twins()
        scores = self.backend.prototype(model, pairs, max_loss, steps, step_size)
        if not namespace(scores).isfinite(scores).all():
            row = batch.rows.start + np.isfinite(to_numpy(scores)).argmin()
            raise RowError(
                "activations", "the descent diverged in row ", row, "; pass a smaller step_size"
            )
        return beside(scores, batch.values)

    def _model(self, batch: Batch) -> Any:
        """Only heads that run on the reference take side inputs."""
        return self._prepared.holding(batch.context) if batch.context else self._prepared

    def _model_with_twins(self) -> Any:
        """The cross-entropy, unlike a ranking, counts every twin."""
        weights, biases = self.problem.weights, self.problem.biases
        weights = (*weights[:-1], weights[-1][self._twins])
        biases = (*biases[:-1], biases[-1][self._twins])
        return self.backend.prepare(
            dataclasses.replace(self.problem, weights=weights, biases=biases)
        )

    def _sizes(
        self, search: "Search", model: Any, values: Values, rows: Values, labels: Values
    ) -> Values:
        if not len(rows):
            return values[:0, 0]
        return search.sizes(
            self.backend, model, Pairs(values, self._costs(values), rows, labels), 0.0
        )

    def _values(self, batch: Batch) -> Values:
        place = _kernels.place(self.backend, device_of(batch.values))
        return converted(moved(batch.values, place), self.dtype)

    def _costs(self, values: Values) -> Values:
        cost = beside(self._cost, values)
        if self.ball.k is None:
            return cost
        tail = cost * self.ball.tail_weight
        return namespace(values).where(leading(values, self.ball.k), cost, tail)

    def _rounded(self, radius: float) -> float:
        """Radii are compared with a threshold in their own dtype."""
        return (
            float(self.dtype.type(radius))
            if radius <= np.finfo(self.dtype).max.item()
            else math.inf
        )

    def _distinct(self, labels: Values) -> Values:
        return labels if self._twins is None else beside(self._twins, labels)[labels]

    def _for_all_labels(self, table: Values, batch: Batch) -> Values:
        table = beside(table, batch.values)
        if self._twins is None:
            return table
        return table[positions(table)[:, None], beside(self._twins, table)]


def work_of(head: AnyHead, device: Device) -> _kernels.Work:
    return _kernels.Work("search", device, max(head.n_concepts, head.n_labels), is_fused(head))


def _distinct_layers(
    head: Head, dtype: np.dtype
) -> tuple[tuple[np.ndarray, ...], tuple[np.ndarray, ...], np.ndarray | None]:
    """Return the layers with one output per distinct label, and each label's output if it moved."""
    *weights, weight = (w.astype(dtype, copy=False) for w in head.weights)
    *biases, bias = (b.astype(dtype, copy=False) for b in head.biases)
    if len(bias) == 1:
        weight, bias = np.pad(weight, ((1, 0), (0, 0))), np.pad(bias, (1, 0))
    outputs: dict[bytes, int] = {}
    rows = np.column_stack([weight, bias]) + 0.0  # turns -0.0 into 0.0
    twins = np.array([outputs.setdefault(row.tobytes(), len(outputs)) for row in rows])
    if len(outputs) == len(bias):
        return (*weights, weight), (*biases, bias), None
    firsts = np.unique(twins, return_index=True)[1]
    return (*weights, weight[firsts]), (*biases, bias[firsts]), twins


def _is_identity(weights: tuple[np.ndarray, ...], biases: tuple[np.ndarray, ...]) -> bool:
    """Such a head is how users hand over logits."""
    if len(weights) != 1 or weights[0].shape[0] != weights[0].shape[1] or biases[0].any():
        return False
    return np.count_nonzero(weights[0]) == len(weights[0]) == (weights[0].diagonal() == 1).sum()


def _check_finite(logits: Values, batch: Batch) -> None:
    if not namespace(logits).isfinite(logits).all():
        row = batch.rows.start + np.isfinite(to_numpy(logits)).all(axis=1).argmin()
        found = "the head's logits are NaN or infinite in row "
        raise RowError("activations", found, row, "; check its weights and that row")


def _places(mask: Values) -> tuple[Values, Values]:
    """``mask.nonzero()``, several times faster and with contiguous results."""
    (flat,) = namespace(mask).where(mask.ravel())
    return flat // mask.shape[1], flat % mask.shape[1]
