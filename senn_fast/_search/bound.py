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

from __future__ import annotations

import numpy as np

from senn_fast._core.devices import Values, namespace, to_device_of, to_numpy
from senn_fast._core.lazy import torch
from senn_fast._core.tiles import as_tensor, repeatable
from senn_fast._kernels.constants import BOUND_SLACK, CHORD_FAR, CHORD_NEAR, CHORD_SLOPE, RIVALS
from senn_fast._kernels.problem import PrunedLabels
from senn_fast._search.adaptive import Adaptive
from senn_fast._search.base import Search
from senn_fast._search.prepared import PreparedHead
from senn_fast._search.region import TINY, Box, Region, sigmoid_grad
from senn_fast._search.self_check import Trial

_VALUES_PER_STEP = 2**21


def prune_labels(
    head: PreparedHead, region: Region, search: Search, radius: float, *, may_prove: bool = False
) -> PrunedLabels:
    """Rule out the labels that no change within ``radius`` can make win.

    With ``may_prove``, a kernel may also mark labels that an exact search would find.
    """
    if head.given.is_fused and (kernel := head.kernel(_TRIAL, region)):
        arrays = region.activations, region.cost
        return kernel(head.model(region), *arrays, radius, may_prove and search.is_exact)
    logits = head.distinct_logits(region)
    context = list(map(to_numpy, region.context)) if search.uses_bound else []
    if not search.uses_bound or (layers := head.distinct.as_mlp(context)) is None:
        return PrunedLabels.of(logits, namespace(logits).zeros_like(logits, dtype=bool))
    ruled_out, device = np.zeros(logits.shape, bool), head.device(region)
    step = 1 + _VALUES_PER_STEP // (head.given.n_concepts * max(x.shape[-1] for x in layers.biases))
    with repeatable(device):
        for rows in (slice(start, start + step) for start in range(0, len(logits), step)):
            own = head.distinct.as_mlp([x[rows] for x in context])
            assert own is not None
            weights, biases, (scale, offset, scores) = (
                [as_tensor(x, head.dtype, device) for x in arrays]
                for arrays in (
                    own.weights,
                    own.biases,
                    [*own.rounding(head.given.skips_masked), logits[rows]],
                )
            )
            bound = _Bound(region.box(rows, device), head.distinct.link, weights, biases)
            proved = bound.rule_out(scores, scale, offset, radius * (1 + BOUND_SLACK))
            ruled_out[rows] = proved.numpy(force=True)
    return PrunedLabels.of(logits, to_device_of(ruled_out, logits))


def _trial(head: PreparedHead, region: Region, *_: Values) -> Values:
    """Return the logits, raised by 1 where they are ruled out and by 2 where they rank first."""
    pruned = prune_labels(head, region, Adaptive(), 0.5)
    return pruned.logits + pruned.ruled_out + 2 * pruned.found


_TRIAL = Trial("prune_labels", _trial, 1e-4, 0.9)


class _Bound:
    def __init__(
        self, box: Box, link: str | None, weights: list[torch.Tensor], biases: list[torch.Tensor]
    ) -> None:
        self.box, self.link, self.weights, self.biases = box, link, weights, biases
        self.features = box.start.sigmoid() if link else box.start

    def rule_out(
        self, scores: torch.Tensor, scale: torch.Tensor, offset: torch.Tensor, radius: float
    ) -> torch.Tensor:
        rounding = ((scale * self.features.abs()).sum(1) + offset)[:, None]
        (rise, rise_share), (fall, fall_share) = (
            _vertices(self.box, self.link, radius, sign) for sign in (1, -1)
        )
        vertices, shares = torch.cat([rise, -fall], 1), torch.cat([rise_share, fall_share], 1)
        ruled_out = torch.zeros_like(scores, dtype=torch.bool)
        top_scores, top_labels = scores.topk(min(RIVALS, scores.shape[1]))
        last = self.weights[-1].expand(len(scores), -1, -1)
        for count in range(1, top_labels.shape[1] + 1):
            behind = top_scores[:, :count].mean(1, keepdim=True) - scores
            gap = (behind - 4 * rounding) * (1 - BOUND_SLACK)
            advantage = last - last.take_along_dim(top_labels[:, :count, None], 1).mean(1, True)
            gains, open_ = self._gains(vertices, advantage), ~ruled_out
            ruled_out[open_] = _knapsack(gains[open_], shares[open_.nonzero()[:, 0]]) < gap[open_]
        return ruled_out

    def _gains(self, vertices: torch.Tensor, advantage: torch.Tensor) -> torch.Tensor:
        """Bound what each vertex gains each label on a rival: ``(N, M, 2C)``.

        ``advantage`` is the labels' last-layer weights less the rival's.
        """
        if len(self.weights) == 1:
            return advantage.repeat(1, 1, 2) * vertices[:, None]
        inputs = (self.features @ self.weights[0].T + self.biases[0])[..., None]
        shifts = self.weights[0].repeat(1, 2) * vertices[:, None]
        # Units that help the label stay exact; those that harm it drop to their starting tangent.
        exact = torch.maximum(shifts + inputs.clamp_max(0), -inputs.clamp_min(0))
        return advantage.clamp_min(0) @ exact + advantage.clamp_max(0) @ (shifts * (inputs > 0))


def _vertices(
    box: Box, link: str | None, radius: float, sign: int
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the length of each vertex in one direction, and its share."""
    length = (sign * box.change_to(box.high if sign > 0 else box.low)).clamp_max(radius)
    delta = length / box.cost
    if bool(link) == box.probability:
        reach, chord = delta, torch.ones_like(delta)
    elif link:
        reach, chord = sigmoid_chord(sign * box.start, delta)
    else:  # the logit is concave, then convex: its steepest chord is the first or the last
        reach = (box.activations(sign * length) - box.start).abs()
        chord = torch.maximum(1 / sigmoid_grad(box.start), reach / delta.clamp_min(TINY))
        chord[box.start.abs() > 50] = torch.inf  # the sigmoid underflows, so any move is a jump
    vertex = torch.where(length > 0, chord * radius / box.cost, 0).clamp_max(1e25)
    return vertex, (reach / vertex.clamp_min(TINY)).clamp_max(1)


def sigmoid_chord(start: torch.Tensor, length: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Bound the sigmoid's rise over ``length``, and its steepest chord from ``start`` within it."""
    length = length.clamp_max(1e18)  # past any activation, and short of underflow
    end = start + length
    reach = end.sigmoid() * (1 + 5e-7) - start.sigmoid()
    last = reach / length.clamp_min(TINY)
    # Chords steepen for as long as the tangent at their end is steeper still. At their peak,
    # 1 / chord is convex in the start, and these three lines lie below it.
    steepening = (end <= 0) | (sigmoid_grad(end) >= last)
    peak = 1 / torch.maximum(CHORD_FAR - start, CHORD_NEAR - CHORD_SLOPE * start).clamp_min(4)
    chord = torch.where(steepening, last, peak)
    return reach, torch.minimum(chord, sigmoid_grad(torch.zeros_like(start).clamp(start, end)))


def _knapsack(gains: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
    """Return the largest mix of gains whose weights sum to at most 1 and keep to their shares."""
    gains, order = gains.clamp_min(0).sort(dim=1, descending=True)
    shares = shares.gather(1, order)
    left = (1 - (shares.cumsum(1) - shares)).clamp_min(0)
    return (gains * torch.minimum(shares, left)).sum(1)
