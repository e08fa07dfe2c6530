"""The changes that a search may make to a row's activations."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from senn_fast._core import options
from senn_fast._core.arrays import real_array
from senn_fast._core.columns import Names, PerColumn, check_columns, entry_names
from senn_fast._core.devices import Values

_CHEAPEST, _DEAREST = 1e-9, 1e9
_PROBABILITY_LIMIT = math.log((1 - 1e-6) / 1e-6)


@dataclass(frozen=True)
class Ball:
    """The changes that a search may make, and their size ``sum_j w_j * |change_j|``.

    Args:
        space: ``"activation"`` adds the change to the activations. ``"probability"`` adds it to
            their sigmoid, keeps the sum inside [1e-6, 1 - 1e-6] and maps it back by the logit.
        k: ``w_j`` is 1 for the row's ``k`` largest activations (ties: lower index first), and
            ``tail_weight`` for the rest.
        tail_weight: the paper's lambda_2. ``inf`` freezes all but those ``k``.
        cost: ``(C,)``, multiplies ``w_j``. ``inf`` freezes a concept.
        bounds: ``(low, high)``, each a scalar, ``(C,)`` or ``None``: where changed activations
            must stay.
        max_changes: the most concepts that one change may move.

    A limit that the row already breaks is widened to hold it. A finite ``cost`` or
    ``tail_weight`` lies between 1e-9 and 1e9.
    """

    space: str = "activation"
    k: int | None = None
    tail_weight: float = 1.0
    cost: Any = None
    bounds: Any = None
    max_changes: int | None = None

    def __post_init__(self) -> None:
        options.choice(self.space, "space", ("activation", "probability"))
        tail_weight = options.number(self.tail_weight, "tail_weight")
        _check_weights(np.array(tail_weight), "tail_weight")
        if self.k is None and tail_weight != 1:
            raise ValueError("tail_weight applies beyond the k largest activations: pass k too")
        # Tuples in place of arrays keep a Ball immutable, hashable and comparable.
        object.__setattr__(self, "tail_weight", tail_weight)
        if self.k is not None:
            object.__setattr__(self, "k", options.count(self.k, "k"))
        if self.max_changes is not None:
            object.__setattr__(self, "max_changes", options.count(self.max_changes, "max_changes"))
        if self.cost is not None:
            object.__setattr__(self, "cost", _checked_cost(self.cost))
        if self.bounds is not None:
            object.__setattr__(self, "bounds", _checked_bounds(self.bounds))


def _check_weights(values: np.ndarray, name: str) -> None:
    valid = ((values >= _CHEAPEST) & (values <= _DEAREST)) | (values == math.inf)
    if not valid.all():
        raise ValueError(
            f"{name} must lie between {_CHEAPEST:g} and {_DEAREST:g}, or be inf to freeze a "
            f"concept; got {values[~valid][0]}"
        )


def _checked_cost(cost: Any) -> tuple[float, ...]:
    values = real_array(cost, "cost").astype(np.float64)
    if values.ndim != 1:
        raise ValueError(f"cost must have shape (concepts,), got {values.shape}")
    _check_weights(values, "cost")
    return PerColumn.of(values.tolist(), cost)


def _checked_bounds(bounds: Any) -> tuple[Any, Any]:
    if not hasattr(bounds, "__len__") or len(bounds) != 2:
        raise ValueError(f"bounds must be a pair (low, high), got {bounds!r}")
    low, high = (_checked_limit(limit) for limit in bounds)
    if isinstance(low, tuple) and isinstance(high, tuple) and len(low) != len(high):
        raise ValueError(f"bounds has {len(low)} low limits but {len(high)} high ones")
    if low is not None and high is not None and np.any(np.greater(low, high)):
        raise ValueError("bounds has a low limit above its high limit; pass (low, high)")
    return low, high


def _checked_limit(limit: Any) -> float | tuple[float, ...] | None:
    if limit is None:
        return None
    values = real_array(limit, "bounds").astype(np.float64)
    if values.ndim > 1 or np.isnan(values).any():
        raise ValueError("each of bounds must be None, a number or one per concept, without NaN")
    return PerColumn.of(values.tolist(), limit) if values.ndim else float(values)


def as_ball(ball: Ball | None) -> Ball:
    if ball is not None and not isinstance(ball, Ball):
        raise TypeError(f"ball must be a senn_fast.Ball or None, got {ball!r}")
    return ball or _DEFAULT


def check_ball_names(ball: Ball, names: Names, source: str) -> None:
    """Raise if costs or bounds came in a pandas series whose index has the concepts elsewhere."""
    low, high = ball.bounds or (None, None)
    for name, values in ("cost", ball.cost), ("bounds", low), ("bounds", high):
        check_columns(entry_names(values), names, f"ball.{name}", source)


def per_concept(ball: Ball, n_concepts: int, dtype: np.dtype) -> np.ndarray:
    """Return three rows: each concept's cost, lowest activation and highest activation."""
    options.check_k_fits(ball.k, n_concepts)
    low, high = ball.bounds or (None, None)
    table = np.empty((3, n_concepts))
    fields = ("cost", ball.cost, 1.0), ("bounds", low, -math.inf), ("bounds", high, math.inf)
    for row, (name, value, default) in zip(table, fields, strict=True):
        if isinstance(value, tuple) and len(value) != n_concepts:
            raise ValueError(
                f"ball.{name} has {len(value)} entries, but activations has {n_concepts} concepts"
            )
        row[:] = default if value is None else value
    if ball.space == "probability":
        table[1] = np.maximum(table[1], -_PROBABILITY_LIMIT)
        table[2] = np.minimum(table[2], _PROBABILITY_LIMIT)
    with np.errstate(over="ignore"):
        return table.astype(dtype)


def top_k_mask(activations: Values, k: int) -> Values:
    """Mark each row's ``k`` largest activations. Ties go to the lower index."""
    if isinstance(activations, np.ndarray):
        kth = np.partition(activations, -k, axis=1)[:, -k, None]
    else:
        kth = activations.topk(k).values[:, -1:]
    above, tied = activations > kth, activations == kth
    return above | (tied & (tied.cumsum(axis=1) <= k - above.sum(axis=1, keepdims=True)))


_DEFAULT = Ball()
