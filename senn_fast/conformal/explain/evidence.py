"""What each concept contributes to a label's centred logit, against a typical row.

The *centred logit* is the label's logit less the mean of all labels'. Contributions are integrated
gradients (Sundararajan et al. 2017) along the straight line from the typical row's features to the
row's own, with the row's context. They sum to the change of the centred logit.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from senn_fast._heads.stack import sigmoid
from senn_fast._inputs.activations import Batch
from senn_fast._kernels.problem import Layers
from senn_fast._search.prepared import PreparedHead
from senn_fast._search.region import TINY

_POINTS = 64
"""On the line, where the gradient is taken at points."""

_ORDERS = 8
"""Without gradients, concepts are changed one at a time, in so many orders and their reverses."""

_VALUES_AT_ONCE = 2**20


def evidence(
    head: PreparedHead,
    typical: np.ndarray,
    batch: Batch,
    rows: np.ndarray,
    labels: np.ndarray,
    *,
    is_centred: bool = True,
) -> np.ndarray:
    """Return float64 ``(P, C)``, for pairs of a row of a batch on the host and a label."""
    given, result = head.given, np.empty((len(rows), batch.values.shape[1]))
    width = given.n_concepts + given.n_labels + sum(x[0].size for x in batch.context)
    points = 1 if given.is_fused else _POINTS if given.has_gradient else given.n_concepts
    for first in range(0, len(rows), step := 1 + _VALUES_AT_ONCE // (width * points)):
        own = slice(first, first + step)
        context = tuple(x[rows[own]] for x in batch.context)
        pairs = _Pairs(batch.values[rows[own]], context, labels[own], typical, float(is_centred))
        if (layers := given.as_mlp(context)) is not None:
            result[own] = _in_closed_form(layers, given.link, pairs)
        else:
            result[own] = (_by_gradients if given.has_gradient else _by_steps)(head, pairs)
    return result


class _Pairs(NamedTuple):
    """``centring`` is 1, or 0 for outputs that stand alone."""

    values: np.ndarray
    context: tuple[np.ndarray, ...]
    labels: np.ndarray
    typical: np.ndarray
    centring: float

    def ends(self, link: str | None) -> tuple[np.ndarray, np.ndarray]:
        """Return the features at the start of the line, and at its end."""
        start, end = (x.astype(np.float64) for x in (self.typical, self.values))
        return (sigmoid(start), sigmoid(end)) if link else (start, end)

    def line(self, link: str | None, shares: np.ndarray) -> np.ndarray:
        """Return the ``(P, K, C)`` activations whose features are ``(K, 1)`` shares along it."""

        def between(start: np.ndarray, end: np.ndarray) -> np.ndarray:
            return (1 - shares) * start + shares * end[:, None]

        start, end = self.typical.astype(np.float64), self.values.astype(np.float64)
        if not link:
            return between(start, end)
        present = between(sigmoid(start), sigmoid(end)).clip(TINY)
        absent = between(sigmoid(-start), sigmoid(-end)).clip(TINY)
        return np.log(present / absent)

    def centred_logits(self, head: PreparedHead, points: np.ndarray) -> np.ndarray:
        """Return ``(P, K)``, at ``(P, K, C)`` activations."""
        n_pairs, n_points, _ = points.shape
        context = tuple(x.repeat(n_points, 0) for x in self.context)
        batch = Batch(points.reshape(n_pairs * n_points, -1), slice(0, n_pairs), context)
        logits = head.distinct_logits(head.region(batch))
        logits = head.for_all_labels(logits, batch).astype(float).reshape(n_pairs, n_points, -1)
        return logits[np.arange(n_pairs), :, self.labels] - self.centring * logits.mean(2)


def _in_closed_form(layers: Layers, link: str | None, pairs: _Pairs) -> np.ndarray:
    """A hidden unit's mean slope is the share of the line on which it is active."""
    (start, end), last = pairs.ends(link), layers.weights[-1]
    own = last[pairs.labels] if last.ndim == 2 else last[np.arange(len(last)), pairs.labels]
    slopes = own - pairs.centring * last.mean(-2, dtype=np.float64)
    if len(layers.weights) == 2:
        before, after = (x @ layers.weights[0].T + layers.biases[0] for x in (start, end))
        spans = abs(before) + abs(after)
        active = (before.clip(0) + after.clip(0)) / np.where(spans > 0, spans, 1)
        slopes = (slopes * active) @ layers.weights[0]
    return slopes * (end - start)


def _by_gradients(head: PreparedHead, pairs: _Pairs) -> np.ndarray:
    """Take the midpoint rule, and share out its error by the size of the contributions."""
    link, (n_pairs, n_concepts) = head.given.link, pairs.values.shape
    line = pairs.line(link, (np.arange(_POINTS)[:, None] + 0.5) / _POINTS).astype(head.dtype)
    context = tuple(x.repeat(_POINTS, 0) for x in pairs.context)
    batch = Batch(line.reshape(-1, n_concepts), slice(0, n_pairs), context)
    centring = (pairs.labels[:, None] == np.arange(head.n_labels)) - pairs.centring / head.n_labels
    slopes = head.gradient(batch, centring.repeat(_POINTS, 0)).reshape(line.shape)
    start, end = pairs.ends(link)
    parts = slopes.mean(1, dtype=np.float64) * (end - start)
    ends = np.stack(np.broadcast_arrays(pairs.typical, pairs.values), 1)
    error = np.diff(pairs.centred_logits(head, ends)) - parts.sum(1, keepdims=True)
    sizes = np.where(parts.any(1, keepdims=True), abs(parts), abs(end - start))
    return parts + error * sizes / sizes.sum(1, keepdims=True).clip(np.finfo(float).tiny)


def _by_steps(head: PreparedHead, pairs: _Pairs) -> np.ndarray:
    """Give each concept the mean of what its own step adds: a sample of its Shapley value."""
    n_concepts, total = len(pairs.typical), np.zeros(pairs.values.shape)
    rng, step = np.random.default_rng(0), 1 + _VALUES_AT_ONCE // pairs.values.size
    n_changed = np.split(np.arange(n_concepts + 1)[:, None], range(step, n_concepts + 1, step))
    for order in (rng.permutation(n_concepts) for _ in range(_ORDERS)):
        for turns in order, n_concepts - 1 - order:
            paths = (np.where(turns < n, pairs.values[:, None], pairs.typical) for n in n_changed)
            total += np.diff(np.hstack([pairs.centred_logits(head, x) for x in paths]))[:, turns]
    return total / (2 * _ORDERS)
