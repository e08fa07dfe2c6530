"""Proves labels unreachable within a radius, so that no search need try them.

Raising or lowering one concept is a *move*. Its *vertex* is the change of the feature if the
whole radius went into that move at its steepest chord, and its *share* is the part of the vertex
that the feature can really cover. So every reachable change of the features is a mix of vertices,
with weights that sum to at most 1 and stay within the shares.

A label's gain on a rival is linear in the features, or with a hidden layer at most a convex
function of them. Either way a mix gains no more than the same mix of its vertices' gains, and the
best such mix is a fractional knapsack. If that falls short of the gap, the label is ruled out.
A winner also beats any mean of rivals, and a mean proves more than its members do one by one.
"""

import numpy as np
import torch
from torch import Tensor

from senn_fast._kernels.problem import BOUND_SLACK, RIVALS, Screening
from senn_fast._kernels.reference.geometry import TINY, Box, bell
from senn_fast._kernels.reference.model import Model, logits
from senn_fast._kernels.reference.tiles import repeatable

_VALUES_PER_STEP = 2**21


def screen(
    model: Model, activations: np.ndarray, cost: np.ndarray, radius: float, is_exact: bool = False
) -> Screening:
    """Rule out the labels that no change within ``radius`` can make win."""
    scores = logits(model, activations)
    ruled_out = np.zeros(scores.shape, bool)
    if len(model.weights) not in (1, 2):
        return Screening.of(scores, ruled_out)
    costs = np.broadcast_to(cost, activations.shape)
    step = 1 + _VALUES_PER_STEP // (activations.shape[1] * max(map(len, model.weights)))
    with repeatable(model.device):
        for rows in (slice(start, start + step) for start in range(0, len(scores), step)):
            box = Box(model, model.tensor(activations[rows]), model.tensor(costs[rows]))
            proved = _rule_out(model, box, model.tensor(scores[rows]), radius * (1 + BOUND_SLACK))
            ruled_out[rows] = proved.numpy(force=True)
    return Screening.of(scores, ruled_out)


def _rule_out(model: Model, box: Box, scores: Tensor, radius: float) -> Tensor:
    features = model.features(box.start)
    rounding = model.rounding(features.abs())[:, None]
    (rise, rise_share), (fall, fall_share) = (_vertices(box, radius, sign) for sign in (1, -1))
    vertices, shares = torch.cat([rise, -fall], 1), torch.cat([rise_share, fall_share], 1)
    ruled_out = torch.zeros_like(scores, dtype=torch.bool)
    top_scores, top_labels = scores.topk(min(RIVALS, scores.shape[1]))
    for count in range(1, top_labels.shape[1] + 1):
        behind = top_scores[:, :count].mean(1, keepdim=True) - scores
        gap = (behind - 4 * rounding) * (1 - BOUND_SLACK)
        advantage = model.weights[-1] - model.weights[-1][top_labels[:, :count]].mean(1, True)
        gains, open_ = _gains(model, features, vertices, advantage), ~ruled_out
        ruled_out[open_] = _knapsack(gains[open_], shares[open_.nonzero()[:, 0]]) < gap[open_]
    return ruled_out


def _vertices(box: Box, radius: float, sign: int) -> tuple[Tensor, Tensor]:
    """Return the length of each vertex in one direction, and its share."""
    length = (box.up if sign > 0 else -box.down).clamp_max(radius)
    delta = length / box.cost
    if box.problem.sigmoid == box.problem.probability:
        reach, chord = delta, torch.ones_like(delta)
    elif box.problem.sigmoid:
        reach, chord = sigmoid_chord(sign * box.start, delta)
    else:  # the logit is concave, then convex: its steepest chord is the first or the last
        reach = (box.activations(sign * length) - box.start).abs()
        chord = torch.maximum(1 / bell(box.start), reach / delta.clamp_min(TINY))
        chord[box.start.abs() > 50] = torch.inf  # the sigmoid underflows, so any move is a jump
    vertex = torch.where(length > 0, chord * radius / box.cost, 0).clamp_max(1e25)
    return vertex, (reach / vertex.clamp_min(TINY)).clamp_max(1)


def sigmoid_chord(start: Tensor, length: Tensor) -> tuple[Tensor, Tensor]:
    """Bound the sigmoid's rise over ``length``, and its steepest chord from ``start`` within it."""
    length = length.clamp_max(1e18)  # past any activation, and short of underflow
    end = start + length
    reach = end.sigmoid() * (1 + 5e-7) - start.sigmoid()
    last = reach / length.clamp_min(TINY)
    # Chords steepen for as long as the tangent at their end is steeper still. At their peak,
    # 1 / chord is convex in the start, and these three lines lie below it.
    steepening = (end <= 0) | (bell(end) >= last)
    peak = 1 / torch.maximum(2.8 - start, 3.5 - 0.66 * start).clamp_min(4)
    chord = torch.where(steepening, last, peak)
    return reach, torch.minimum(chord, bell(torch.zeros_like(start).clamp(start, end)))


def _gains(model: Model, features: Tensor, vertices: Tensor, advantage: Tensor) -> Tensor:
    """Bound what each vertex gains each label on a rival: ``(N, M, 2C)``.

    ``advantage`` is the labels' last-layer weights less the rival's.
    """
    if len(model.weights) == 1:
        return advantage.repeat(1, 1, 2) * vertices[:, None]
    inputs = (features @ model.weights[0].T + model.biases[0])[..., None]
    shifts = model.weights[0].repeat(1, 2) * vertices[:, None]
    # Units that help the label stay exact; those that harm it drop to their tangent at the start.
    exact = torch.maximum(shifts + inputs.clamp_max(0), -inputs.clamp_min(0))
    return advantage.clamp_min(0) @ exact + advantage.clamp_max(0) @ (shifts * (inputs > 0))


def _knapsack(gains: Tensor, shares: Tensor) -> Tensor:
    """Return the largest mix of gains whose weights sum to at most 1 and keep to their shares."""
    gains, order = gains.clamp_min(0).sort(dim=1, descending=True)
    shares = shares.gather(1, order)
    left = (1 - (shares.cumsum(1) - shares)).clamp_min(0)
    return (gains * torch.minimum(shares, left)).sum(1)
