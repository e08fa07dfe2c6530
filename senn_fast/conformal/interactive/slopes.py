"""How far each concept's probability moves the margin between a row's two leading labels."""

from __future__ import annotations

import numpy as np

from senn_fast._core.devices import (
    Values,
    converted,
    device_of,
    empty,
    namespace,
    positions,
    to_numpy,
)
from senn_fast._heads.stack import sigmoid
from senn_fast._search.prepared import PreparedHead
from senn_fast.conformal.interactive.state import State, copied

_SATURATED = 12.0
"""Beyond this activation, a sigmoid that a head hides leaves no accurate gradient."""


def margin_slopes(head: PreparedHead, state: State, present: Values, absent: Values) -> Values:
    """Return ``(N, C)`` slopes by the concepts' probabilities.

    Where the head takes no sigmoid, probabilities 0 and 1 stand for ``absent`` and ``present``.
    Where the two leading labels are one, the margin is that one's logit.
    """
    given = head.given
    if not given.has_gradient:
        return _by_trial(head, state, present, absent)
    values, (first, second, _) = state.values, state.ranking
    margin = empty((len(values), head.n_labels), head.dtype, device_of(values))
    margin[:] = 0
    margin[positions(values), second] = -1
    margin[positions(values), first] = 1
    if given.saturates:
        values = values.clip(-_SATURATED, _SATURATED)
    gradient = head.gradient(state.batch._replace(values=values), margin)
    if given.saturates:
        return gradient / (sigmoid(values) * sigmoid(-values))
    return gradient if given.link else gradient * (present - absent)


def _by_trial(head: PreparedHead, state: State, present: Values, absent: Values) -> Values:
    """Give each concept in turn the answer that moves it furthest: a pass for each."""
    values, xp, (first, second, _) = state.values, namespace(state.values), state.ranking
    rows, rises = np.arange(len(values)), abs(present - values) > abs(absent - values)

    def margins(changed: Values) -> Values:
        logits = head.logits(state.batch._replace(values=changed))
        return logits[rows, first] - logits[rows, second] * (first != second)

    now, slopes, changed = margins(values), xp.zeros_like(values), copied(values)
    goals = converted(xp.where(rises, present, absent), to_numpy(values[:0]).dtype)
    for concept in range(values.shape[1]):
        changed[:, concept] = goals[:, concept]
        slopes[:, concept] = margins(changed) - now
        changed[:, concept] = values[:, concept]
    return xp.where(rises, slopes, -slopes)
