"""Patience: a score for which a row's search may end after so many misses in a row.

Take a row's labels in the order of their logits. A label's score is the larger of its own radius
and, over every window of ``patience`` consecutive earlier labels, the least radius in the window.
So once a whole window lies beyond a threshold, all later labels do too.
"""

import functools

import numpy as np

from senn_fast._core.devices import Values, namespace, positions
from senn_fast._core.ordering import ascending


def ranks_of(logits: Values) -> Values:
    """Return each label's place in its row, from 0. Ties go to the lower index."""
    xp = namespace(logits)
    order = ascending(-logits)
    ranks = xp.empty_like(order)
    ranks[positions(order)[:, None], order] = positions(order.T)
    return ranks


def with_patience(radii: Values, ranks: Values, patience: int) -> Values:
    """Return the scores, given ``(N, M)`` radii."""
    if patience >= radii.shape[1]:
        return radii
    xp, rows = namespace(radii), positions(radii)[:, None]
    ordered = xp.empty_like(radii)
    ordered[rows, ranks] = radii
    return xp.maximum(ordered, floors_of(ordered, patience))[rows, ranks]


def floors_of(ordered: Values, patience: int) -> Values:
    """Return the least that each label can score, given radii in the order of the logits."""
    xp = namespace(ordered)
    floors = xp.zeros_like(ordered)
    if patience < ordered.shape[1]:
        windows = (ordered[:, i : i - patience] for i in range(patience))
        least = functools.reduce(xp.minimum, windows)
        highest = np.maximum.accumulate(least, axis=1) if xp is np else least.cummax(1).values
        floors[:, patience:] = highest
    return floors


def needed_for(labels: Values, ranks: Values, patience: int) -> Values:
    """Mark the labels whose radii decide the score of one label in each row."""
    own = ranks[positions(ranks), labels, None]
    return (ranks == own) | ((ranks < own) & (own > patience))  # the first label's radius is 0


def still_open(hits: Values, ranks: Values, patience: int) -> Values:
    """Mark the labels that no window of misses can come before, given the hits so far."""
    return ranks <= namespace(ranks).amax(ranks * hits, 1)[:, None] + patience
