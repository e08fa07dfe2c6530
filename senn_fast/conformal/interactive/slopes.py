"""How far each concept's probability moves the margin between a row's two leading labels."""

from __future__ import annotations

import numpy as np

from senn_fast._core.devices import Values, converted, namespace, to_device_of, to_numpy
from senn_fast._core.tiles import as_tensor, default_modes
from senn_fast._heads.mlp import MlpHead
from senn_fast._search.objective import gradient_of
from senn_fast._search.prepared import PreparedHead
from senn_fast._search.region import sigmoid_grad
from senn_fast.conformal.interactive.state import State, copied

_SATURATED = 12.0
"""Beyond this activation, a sigmoid that a head hides leaves no accurate gradient."""


def margin_slopes(head: PreparedHead, state: State, present: Values, absent: Values) -> Values:
    """Return ``(N, C)`` slopes by the concepts' probabilities.

    Where the head takes no sigmoid, probabilities 0 and 1 stand for ``absent`` and ``present``.
    """
    given = head.given
    if not given.has_gradient:
        return _by_trial(head, state, present, absent)
    if isinstance(given, MlpHead) and given.prepare_kernel:
        gradient = _by_layers(given, state)
    else:
        gradient = _by_autograd(head, state)
    return gradient if given.link or given.saturates else gradient * (present - absent)


def _by_layers(head: MlpHead, state: State) -> Values:
    """Written out, so that a fused head needs no torch."""
    values, (first, second, _) = converted(state.values, np.float32), state.ranking
    weights, biases = (
        [to_device_of(converted(x, np.float32), values) for x in part] for part in head.layers
    )
    gradient = weights[-1][first] - weights[-1][second]
    if len(weights) == 1:
        return gradient
    features = 0.5 + 0.5 * namespace(values).tanh(0.5 * values) if head.link else values
    return (gradient * (features @ weights[0].T > -biases[0])) @ weights[0]


def _by_autograd(head: PreparedHead, state: State) -> Values:
    given, device = head.given, head.device(head.region(state.batch))
    with default_modes(device):
        arrays = state.values, *state.ranking[:2], *state.context
        values, first, second, *context = (as_tensor(x, head.dtype, device) for x in arrays)
        if given.saturates:
            values = values.clamp(-_SATURATED, _SATURATED)
        features = given.features(values).detach().requires_grad_()
        logits = given.after_link(features, context)
        margins = logits.gather(1, first[:, None]) - logits.gather(1, second[:, None])
        gradient = gradient_of(margins, features)
        if given.saturates:
            gradient = gradient / sigmoid_grad(values.detach())
    return to_device_of(gradient, state.values)


def _by_trial(head: PreparedHead, state: State, present: Values, absent: Values) -> Values:
    """Give each concept in turn the answer that moves it furthest: a pass for each."""
    values, xp, (first, second, _) = state.values, namespace(state.values), state.ranking
    rows, rises = np.arange(len(values)), abs(present - values) > abs(absent - values)

    def margins(changed: Values) -> Values:
        logits = head.logits(state.batch._replace(values=changed))
        return logits[rows, first] - logits[rows, second]

    now, slopes, changed = margins(values), xp.zeros_like(values), copied(values)
    goals = converted(xp.where(rises, present, absent), to_numpy(values[:0]).dtype)
    for concept in range(values.shape[1]):
        changed[:, concept] = goals[:, concept]
        slopes[:, concept] = margins(changed) - now
        changed[:, concept] = values[:, concept]
    return xp.where(rises, slopes, -slopes)
