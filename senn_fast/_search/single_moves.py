"""What a label gains if one concept alone moves, which picks the supports of ``limited.py``."""

import math

import numpy as np

from senn_fast._ball import top_k_mask
from senn_fast._core.devices import Values, converted, namespace, positions, to_device_of
from senn_fast._core.sparse import cells_of
from senn_fast._heads.mlp import MlpHead
from senn_fast._heads.stack import sigmoid
from senn_fast._search.prepared import PreparedHead
from senn_fast._search.region import TINY, Region

_VALUES_AT_ONCE = 2**18

_ROOM_FOR_ROUNDING = 1e-3
"""As a share of the logits' size."""


def margins_of_best_moves(
    head: PreparedHead, region: Region, labels: Values, budget: Values, count: int
) -> Values:
    """Return ``(P, C)``: each label's soft margin, once one concept has moved its better way.

    Args:
        budget: ``(P, 1)``, what the move may cost.
        count: only so many concepts of highest margin are wanted. The others may get ``-inf``.
    """
    xp, n_concepts = namespace(budget), region.activations.shape[1]
    goals = xp.concat([_goals(region, budget), _goals(region, -budget)], axis=1)
    margins = xp.full_like(goals, -math.inf)

    def with_moves(is_tried: Values) -> Values:
        _set_soft_margins(head, region, labels, goals, is_tried, margins)
        return xp.maximum(margins[:, :n_concepts], margins[:, n_concepts:])

    is_free = xp.concat([region.cost < math.inf] * 2, axis=1)
    if not (isinstance(head.distinct, MlpHead) and head.distinct.is_affine):
        return with_moves(xp.broadcast_to(is_free, goals.shape))
    bounds = xp.where(is_free, _upper_bounds(head, region, labels, goals), -math.inf)
    is_tried = is_free & top_k_mask(bounds, 2 * count)
    by_concept = with_moves(is_tried)
    least_wanted = xp.amin(xp.where(top_k_mask(by_concept, count), by_concept, math.inf), 1)
    return with_moves(is_free & ~is_tried & (bounds >= least_wanted[:, None]))


def _goals(region: Region, budget: Values) -> Values:
    """Return where each concept comes to, if the whole signed ``(P, 1)`` budget is spent on it."""
    start, xp, delta = region.activations, namespace(budget), budget / region.cost
    if region.probability:
        present, absent = (sigmoid(start) + delta).clip(TINY), (sigmoid(-start) - delta).clip(TINY)
        goals = xp.log(present) - xp.log(absent)
    else:
        goals = start + delta
    low, high = (to_device_of(x, start) for x in (region.low, region.high))
    return xp.minimum(xp.maximum(goals, xp.minimum(low, start)), xp.maximum(high, start))


def _upper_bounds(head: PreparedHead, region: Region, labels: Values, goals: Values) -> Values:
    """A linear head's soft margin is concave in the features, so it lies below its tangent."""
    assert isinstance(head.distinct, MlpHead)
    xp, logits, start = namespace(goals), head.distinct_logits(region), region.activations
    margins, odds = _soft_margins(logits, labels)
    by_logit = -odds / odds.sum(1)[:, None]
    by_logit[positions(labels), labels] = 1
    slopes = by_logit @ to_device_of(head.distinct.layers.weights[0], by_logit)
    before, after = (sigmoid(x) if head.given.link else x for x in (start, goals))
    gains = xp.concat([slopes] * 2, axis=1) * (after - xp.concat([before] * 2, axis=1))
    room = _ROOM_FOR_ROUNDING * (abs(gains) + xp.amax(abs(logits), 1)[:, None])
    return margins[:, None] + gains + room


def _set_soft_margins(
    head: PreparedHead, region: Region, labels: Values, goals: Values, is_tried: Values, out: Values
) -> None:
    """Pass the marked moves through the head. The tables are ``(P, 2 * C)``."""
    xp, n_concepts = namespace(goals), region.activations.shape[1]
    width = n_concepts + head.n_labels + sum(math.prod(x.shape[1:]) for x in region.context)
    all_pairs, all_moves = cells_of(is_tried)
    for first in range(0, len(all_pairs), step := 1 + _VALUES_AT_ONCE // width):
        pairs, moves = all_pairs[first : first + step], all_moves[first : first + step]
        moved = region._replace(cost=region.cost[:1]).of_rows(pairs)
        moved.activations[positions(moves), moves % n_concepts] = goals[pairs, moves]
        with np.errstate(all="ignore"):  # a move may leave the head's domain
            soft, _ = _soft_margins(head.distinct_logits(moved, are_moves=True), labels[pairs])
        out[pairs, moves] = converted(xp.where(xp.isnan(soft), -math.inf, soft), head.dtype)


def _soft_margins(logits: Values, labels: Values) -> tuple[Values, Values]:
    """Return them, and the odds of each rival against the best."""
    xp, places = namespace(logits), positions(labels)
    rivals = logits - logits[places, labels, None]
    rivals[places, labels] = -math.inf
    best = xp.amax(rivals, 1)
    odds = xp.exp(rivals - best[:, None])
    return -best - xp.log(odds.sum(1)), odds
