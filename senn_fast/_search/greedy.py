"""The greedy search, for any head that has a gradient. ``walk.py`` has its loop.

From one gradient it proposes the best move if the head were linear in the activations, the same by
a shorter step, and the best move if it were linear in their sigmoid. A head that is known to
saturate, or not to, gets only the moves that suit it. A concept whose move gains nothing is frozen,
and a pair that stalls goes to the adaptive search.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from senn_fast._core.devices import Values, converted, namespace, to_device_of
from senn_fast._core.lazy import torch
from senn_fast._core.tiles import as_tensor, default_modes
from senn_fast._inputs.activations import Batch
from senn_fast._kernels.constants import GREEDY
from senn_fast._search import walk
from senn_fast._search.adaptive import UNSATURATED, Adaptive
from senn_fast._search.base import LabelPairs, Search, StopRadius
from senn_fast._search.labels import labels_within
from senn_fast._search.objective import MarginObjective
from senn_fast._search.prepared import PreparedHead, gradient_of
from senn_fast._search.region import Box, Region, sigmoid_grad
from senn_fast._search.self_check import Trial
from senn_fast._search.walk import Margins, Plan, Planner, Walk

_UNDERFLOWS, _ROUNDS_TO_1 = -80.0, 15.0
"""Beyond these activations a float32 sigmoid loses its gradient."""

_VALUES_PER_CHUNK, _GPU_SCALE = 2**19, 64


@dataclass(frozen=True)
class Greedy(Search):
    """Runs on torch's threads and drops finished pairs, so its rounding depends on the batch."""

    name, version, method = "greedy", 1, "greedy"
    passes, is_repeatable, uses_bound, default_patience = 16, False, False, 3

    @classmethod
    def settings(cls) -> dict[str, Any]:
        return {
            **super().settings(),
            **walk.SETTINGS,
            **GREEDY._asdict(),
            "stalls": Adaptive.settings(),
        }

    def run(
        self,
        head: PreparedHead,
        region: Region,
        pairs: LabelPairs,
        stop_radius: StopRadius,
        out: Values | None = None,
    ) -> Values:
        if self.needs_gradient and (kernel := head.kernel(_TRIAL, region)):
            if head.backend.on_gpu:  # whose pairs all stop alike
                stop_radius = StopRadius(stop_radius.least, stop_radius.most)
            return kernel(head.model(region), pairs.for_kernel(region), *stop_radius, out)
        region = self.region_for(head, region)
        (rows, labels), device, xp = pairs, head.device(region), namespace(pairs.rows)
        width = (
            head.given.n_concepts
            + head.n_labels
            + sum(math.prod(x.shape[1:]) for x in region.context) // 8
        )
        size = 1 + _VALUES_PER_CHUNK * (1 if device.type == "cpu" else _GPU_SCALE) // width

        radii = xp.zeros_like(rows, dtype=region.activations.dtype)
        within, beyond = (converted(radii + limit, head.dtype) for limit in stop_radius)
        spent, stalled = xp.zeros_like(radii), radii < 0
        with default_modes(device), torch.no_grad():
            for chunk in np.array_split(np.arange(len(rows)), -(-len(rows) // size)):
                own = slice(chunk[0], chunk[-1] + 1)
                objective = MarginObjective.of(head, region, rows[own], labels[own])
                limits = (as_tensor(x[own], head.dtype, device) for x in (within, beyond))
                ended = Walk(objective, *limits).run(self._planner(objective, rows[own]))
                results = ended.radii, ended.spent, ended.stalled
                radii[own], spent[own], stalled[own] = (to_device_of(x, rows) for x in results)
                if out is not None:
                    out[own] = to_device_of(ended.activations, out)
        if self.needs_gradient and stalled.any():
            changed = None if out is None else out[stalled]
            least = -walk.rounded_up(-torch.as_tensor(within[stalled], device=device)).max().item()
            again = LabelPairs(rows[stalled], labels[stalled])
            sizes = Adaptive().run_in_torch(head, region, again, least, changed)
            sizes = torch.as_tensor(xp.maximum(sizes, spent[stalled]), device=device)
            radii[stalled] = to_device_of(walk.rounded_up(sizes), rows)
            if out is not None:
                out[stalled] = changed
        return radii

    def sets(self, head: PreparedHead, batch: Batch, radius: float | np.ndarray) -> Values | None:
        if not (self.needs_gradient and head.backend.has(_SETS_TRIAL.operation)):
            return None
        return _sets(head, head.region(batch), radius, self.patience)

    def _planner(self, objective: MarginObjective, rows: Values) -> Planner:
        return _GradientPlanner()


def _sets(
    head: PreparedHead, region: Region, radius: float | np.ndarray, patience: int | None
) -> Values | None:
    if not (kernel := head.kernel(_SETS_TRIAL, region)):
        return None
    arrays = region.activations, region.cost
    return kernel(head.model(region), *arrays, radius, min(patience or math.inf, head.n_labels))


def _try_sets(head: PreparedHead, region: Region, *_: Values) -> Values:
    if head.backend.has(_SETS_TRIAL.operation):
        return _sets(head, region, 0.5, 2)
    batch = Batch(region.activations, slice(0, len(region.activations)))
    return labels_within(head, Greedy(patience=2), batch, np.array([[0.5]]))


_TRIAL, _SETS_TRIAL = Greedy().trial(StopRadius()), Trial("greedy_sets", _try_sets, 0, 0.9)


class _GradientPlanner(Planner):
    def propose(self, moving: MarginObjective, pairs: torch.Tensor) -> Plan:
        head, box = moving.head, moving.box
        features = head.features(box.start)
        logits, gradient = _logits_and_gradient(moving, features)
        now = Margins.of(logits, moving.labels)
        rounding = 2 * head.rounding(features.abs(), logits, gradient)
        gap = 4 * (rounding + now.rounding) - now.hard.clamp_max(0)
        aim, moves = (gap + (now.hard - now.soft) / 2)[:, None], []
        if not (head.link or head.saturates):
            concept, goal = _linear_move(box, gradient, aim)
            shorter = box.start.gather(1, concept).lerp(goal, GREEDY.short_step)
            moves += [(concept, goal), (concept, shorter)]
        if head.link or head.saturates is not False:
            slopes = gradient if head.link else _behind_sigmoid(moving, gradient)
            moves.append(_sigmoid_move(box, slopes, aim))
        concepts, goals = (torch.cat(parts, 1) for parts in zip(*moves, strict=True))
        return Plan(concepts, goals, gap, now.soft, rounding)

    def learn(
        self,
        moving: MarginObjective,
        pairs: torch.Tensor,
        plan: Plan,
        tried: Margins,
        merits: torch.Tensor,
    ) -> torch.Tensor:
        is_move = plan.goals != moving.box.start.gather(1, plan.concepts)
        rows, failed = (is_move & (merits == 0)).nonzero().T
        if len(rows):
            moving.box.freeze(rows, plan.concepts[rows, failed])
        return is_move.any(1)


def _linear_move(
    box: Box, gradient: torch.Tensor, gap: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Let each concept go as far as would close the gap alone, and return the best."""
    goals = torch.addcdiv(box.start, GREEDY.overshoot * gap, gradient).clamp_(box.low, box.high)
    return _best_move(box, goals, (goals - box.start).mul_(gradient), gap)


def _sigmoid_move(
    box: Box, gradient: torch.Tensor, gap: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Likewise, given the gradient by the sigmoid. Each concept is mirrored so that it rises."""
    sign = gradient.sign()
    along, slope = sign * box.start, gradient.abs()
    behind, ahead = along.sigmoid(), along.neg_().sigmoid_()
    step = torch.minimum(GREEDY.overshoot * gap / slope, GREEDY.headroom * ahead)
    goals = (behind + step).div_(ahead.sub_(step)).log_().mul_(sign).clamp_(box.low, box.high)
    return _best_move(box, goals, (sign * goals).sigmoid_().sub_(behind).mul_(slope), gap)


def _best_move(
    box: Box, goals: torch.Tensor, gains: torch.Tensor, gap: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the concept and its goal. If no move has merit, the goal is where it is."""
    merit, concept = walk.merit(gains.clamp_min_(0), box.change_to(goals).abs_(), gap).max(1, True)
    return concept, torch.where(merit > 0, goals.gather(1, concept), box.start.gather(1, concept))


def _logits_and_gradient(
    objective: MarginObjective, features: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the logits, and the soft margin's gradient by the features."""
    with torch.enable_grad():
        features, own = features.detach().requires_grad_(), objective.labels[:, None]
        logits = objective.head.after_link(features, objective.context)
        weights = logits.detach().scatter(1, own, -torch.inf).softmax(1).neg_().scatter_(1, own, 1)
        return logits.detach(), gradient_of(logits * weights, features)


def _behind_sigmoid(objective: MarginObjective, gradient: torch.Tensor) -> torch.Tensor:
    """Return the gradient by the outputs of a sigmoid that the head may hide."""
    activations = objective.box.start
    slopes, (lowest, highest) = gradient / sigmoid_grad(activations), activations.aminmax()
    if lowest < _UNDERFLOWS or highest > _ROUNDS_TO_1:  # there, look from nearer by
        is_lost = (activations < _UNDERFLOWS) | ((activations > _ROUNDS_TO_1) & (gradient == 0))
        if len(pairs := is_lost.any(1).nonzero()[:, 0]):
            nearby = activations[pairs].clamp(-UNSATURATED, UNSATURATED)
            restored = _logits_and_gradient(objective.at(pairs), nearby)[1] / sigmoid_grad(nearby)
            slopes[pairs] = torch.where(is_lost[pairs], restored, slopes[pairs])
    return slopes
