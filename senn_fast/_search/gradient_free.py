"""The greedy search without gradients, for trees and any function on arrays.

A *sweep* takes the place of the gradient: each concept is moved both ways by two steps, and one
sweep serves all of a row's labels. Each round then tries the few most promising moves at several
lengths, and corrects their merits. A pair that runs out of moves sweeps again from where it is.

Steps follow from the spread of the row's own activations, and are shortened where the head's
answers show them to be too long. Quantiles of the calibration rows would make the score depend on
those rows, which the guarantee does not allow.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from senn_fast._core.devices import Values, to_numpy
from senn_fast._core.lazy import torch
from senn_fast._search import walk
from senn_fast._search.greedy import Greedy
from senn_fast._search.objective import MarginObjective
from senn_fast._search.prepared import PreparedHead
from senn_fast._search.region import Box, Region
from senn_fast._search.walk import Margins, Plan, Planner

_SWEEP_STEPS = [0.15, 0.6]
"""As parts of the row's spread."""

_CANDIDATES = 4
_LENGTHS = [0.25, 0.5, 1.0, 2.0]
"""Each candidate is tried at these multiples of the step that served it best."""

_SWEEPS, _WIDENING = 4, 8.0
"""A pair has so many sweeps. After one that led nowhere, the steps grow by this factor."""

_LOGIT_OF_ZERO = -7.0
"""What a probability of exactly 0 counts as, so that one tree's vote is not worth everything."""

_LOGITS_PER_SWEEP, _VALUES_AT_ONCE = 2**21, 2**19


class _Shortening(NamedTuple):
    """When a move is tried again, by a shorter step. Its *effect* is the most that a label gains.

    Attributes:
        factor, times: by how much, and how often at most.
        level: a move is too long if it keeps this share of the effect of the longer one before it,
        large: or if its effect is above this.
        least_share: a move counts if it has more than this share of its row's largest effect.
        quorum: a row is left alone unless this share of the moves that count are too long. Some
            always seem so to a tree, which is level between its splits.
    """

    factor: float = 4.0
    times: int = 12
    level: float = 0.8
    large: float = 16.0
    least_share: float = 0.25
    quorum: float = 0.5


_SHORTENING = _Shortening()


@dataclass(frozen=True)
class GradientFreeGreedy(Greedy):
    """Sweeps by two steps alone. Saved calibrations may name it."""

    name, version, passes = "gradient_free_greedy", 1, 256
    needs_gradient = False

    @classmethod
    def settings(cls) -> dict[str, Any]:
        steps = {"sweep_steps": _SWEEP_STEPS, "candidates": _CANDIDATES, "lengths": _LENGTHS}
        sweeps = {"sweeps": _SWEEPS, "widening": _WIDENING, "logit_of_zero": _LOGIT_OF_ZERO}
        return {"name": cls.name, "version": cls.version, **walk.SETTINGS, **steps, **sweeps}

    def _planner(self, objective: MarginObjective, rows: Values) -> Planner:
        return _SweepPlanner(objective, to_numpy(rows))


@dataclass(frozen=True)
class ShorteningGreedy(GradientFreeGreedy):
    """What ``method="greedy"`` runs on a head without gradients. It keeps to the head's domain."""

    version = 2

    @classmethod
    def settings(cls) -> dict[str, Any]:
        return {**super().settings(), "shortening": _SHORTENING._asdict()}

    def region_for(self, head: PreparedHead, region: Region) -> Region:
        if (domain := head.given.domain) is None:
            return region
        low = np.maximum(region.low, domain.low, dtype=region.low.dtype)
        high = np.minimum(region.high, domain.high, dtype=region.high.dtype)
        return region._replace(low=low, high=high)

    def _planner(self, objective: MarginObjective, rows: Values) -> Planner:
        return _ShorteningPlanner(objective, to_numpy(rows))


class _Moves(NamedTuple):
    """``(rows, K)`` steps, in blocks of ``2 * C``, and the ``(K, rows, M)`` soft margins after."""

    steps: torch.Tensor
    soft_margins: torch.Tensor


class _SweepPlanner(Planner):
    """Keeps a merit and a step for each pair's ``2 * C`` moves: the rises, then the falls."""

    def __init__(self, objective: MarginObjective, rows: np.ndarray) -> None:
        box, self._head = objective.box, objective.head
        firsts, shared = (
            torch.as_tensor(x, device=box.start.device)
            for x in np.unique(rows, return_index=True, return_inverse=True)[1:]
        )
        distinct = objective.at(firsts)
        logits = self._head.logits(distinct.box.start, distinct.context)[shared]
        self._now, self._spread = self.margins(logits, objective.labels), _spread(box)
        self._merits, self._steps = (box.start.repeat(1, 2) for _ in range(2))
        self._sweeps_left = torch.full_like(objective.labels, _SWEEPS)
        self._has_moved = torch.zeros_like(objective.labels, dtype=torch.bool)
        self._sweep(distinct, shared, torch.arange(len(rows)).to(shared), objective.labels)

    def margins(self, logits: torch.Tensor, labels: torch.Tensor) -> Margins:
        return Margins.of(logits, labels)._replace(
            soft=Margins.of(self._lifted(logits), labels).soft
        )

    def propose(self, moving: MarginObjective, pairs: torch.Tensor) -> Plan:
        if len(own := (self._merits[pairs].amax(1) == 0).nonzero()[:, 0]):
            again = pairs[own]
            self._spread[again] *= torch.where(self._has_moved[again], 1, _WIDENING)
            self._sweep(moving.at(own), torch.arange(len(own)).to(own), again, moving.labels[own])
        n_concepts = moving.box.start.shape[1]
        self._tried = self._merits[pairs].topk(min(_CANDIDATES, 2 * n_concepts)).indices
        steps = self._steps[pairs].gather(1, self._tried)
        self._tried_steps = steps[..., None] * steps.new_tensor(_LENGTHS)
        concepts = (self._tried % n_concepts).repeat_interleave(len(_LENGTHS), 1)
        goals = moving.box.of_concepts(concepts).activations(self._tried_steps.flatten(1))
        hard, soft, rounding = (x[pairs] for x in self._now)
        return Plan(concepts, goals, _gap(hard, rounding), soft, rounding)

    def learn(
        self,
        moving: MarginObjective,
        pairs: torch.Tensor,
        plan: Plan,
        tried: Margins,
        merits: torch.Tensor,
    ) -> torch.Tensor:
        best, lengths = merits.unflatten(1, (-1, len(_LENGTHS))).max(2)
        self._merits[pairs[:, None], self._tried] = best
        self._steps[pairs[:, None], self._tried] = self._tried_steps.gather(2, lengths[..., None])[
            ..., 0
        ]
        highest, chosen = merits.max(1, keepdim=True)
        self._has_moved[pairs] |= (moves := highest[:, 0] > 0)
        for now, after in zip(self._now, tried, strict=True):
            now[pairs[moves]] = after.T.gather(1, chosen)[moves, 0]
        return (self._merits[pairs].amax(1) > 0) | (self._sweeps_left[pairs] > 0)

    def _sweep(
        self, rows: MarginObjective, shared: torch.Tensor, pairs: torch.Tensor, labels: torch.Tensor
    ) -> None:
        """Set the merits and steps of ``pairs``. ``shared`` is each one's place in ``rows``."""
        n_rows, n_concepts = rows.box.start.shape
        spread = self._spread.new_empty(n_rows).scatter_(0, shared, self._spread[pairs])
        at_once = 1 + _LOGITS_PER_SWEEP // (
            2 * len(_SWEEP_STEPS) * n_concepts * self._head.n_labels
        )
        for some in torch.arange(n_rows).to(shared).split(at_once):
            own = (shared >= some[0]) & (shared <= some[-1])
            places, served, part = shared[own] - some[0], pairs[own], rows.at(some)
            steps, soft = self._try_moves(part, spread[some])
            box = part.box.of_concepts(_concepts_of(steps, n_concepts))
            goals = box.activations(steps)
            gains = soft[:, places, labels[own]].T - self._now.soft[served, None]
            gap = _gap(self._now.hard, self._now.rounding)[served, None]
            # Less than that is rounding.
            gains = torch.where(gains > 1e-4 + self._now.rounding[served, None], gains, 0)
            merits = walk.merit(gains.to(gap), box.change_to(goals).abs()[places], gap)
            self._merits[served], longer = merits.unflatten(1, (-1, 2 * n_concepts)).max(1)
            steps = steps[places].unflatten(1, (-1, 2 * n_concepts))
            self._steps[served] = steps.gather(1, longer[:, None])[:, 0]
        self._sweeps_left[pairs] -= 1
        self._has_moved[pairs] = False

    def _try_moves(self, rows: MarginObjective, spread: torch.Tensor) -> _Moves:
        n_concepts = rows.box.start.shape[1]
        factors = spread.new_tensor([[step, -step] for step in _SWEEP_STEPS])
        steps = spread[:, None] * factors.flatten().repeat_interleave(n_concepts)
        return _Moves(steps, self._soft_margins_after(rows, _concepts_of(steps, n_concepts), steps))

    def _soft_margins_after(
        self, rows: MarginObjective, concepts: torch.Tensor, steps: torch.Tensor
    ) -> torch.Tensor:
        goals = rows.box.of_concepts(concepts).activations(steps)
        return _soft_margins(self._lifted(walk.logits_after(rows, concepts, goals)))

    def _lifted(self, logits: torch.Tensor) -> torch.Tensor:
        if not self._head.gives_probabilities:
            return logits
        return torch.where(logits < -80, _LOGIT_OF_ZERO, logits)


class _ShorteningPlanner(_SweepPlanner):
    """One column with an offset or a scale of its own makes the spread too long for the others."""

    def _try_moves(self, rows: MarginObjective, spread: torch.Tensor) -> _Moves:
        n_concepts = rows.box.start.shape[1]
        blocks = [super()._try_moves(rows, spread)]
        now = _soft_margins(self._lifted(self._head.logits(rows.box.start, rows.context)))
        effects, longer_effects = _effects(blocks[0].soft_margins, now).chunk(2)
        sizes = torch.maximum(effects, longer_effects).nan_to_num()
        least = _SHORTENING.least_share * sizes.amax(0)
        steps = blocks[0].steps[:, : 2 * n_concepts]
        is_open = _are_too_long(effects, longer_effects, least)
        is_open &= is_open.sum(0) >= _SHORTENING.quorum * (sizes > least).sum(0)
        for _ in range(_SHORTENING.times):
            if not is_open.any():
                break
            steps = steps / _SHORTENING.factor
            soft = now.new_full((2 * n_concepts, *now.shape), torch.nan)
            for part in is_open.nonzero().split(1 + _VALUES_AT_ONCE // n_concepts):
                moves, places = part.T
                soft[moves, places] = self._soft_margins_after(
                    rows.at(places), moves[:, None] % n_concepts, steps[places, moves, None]
                )[0]
            blocks.append(_Moves(steps, soft))
            longer_effects, effects = effects.nan_to_num(), _effects(soft, now)
            is_open &= _are_too_long(effects, longer_effects, least)
        return _Moves(
            torch.cat([block.steps for block in blocks], 1),
            torch.cat([block.soft_margins for block in blocks]),
        )


def _effects(soft_margins: torch.Tensor, now: torch.Tensor) -> torch.Tensor:
    """Return the most that any label gains by each move; NaN where the head refuses it."""
    return (soft_margins - now).amax(2)


def _are_too_long(effects: torch.Tensor, longer: torch.Tensor, least: torch.Tensor) -> torch.Tensor:
    is_level = (effects >= _SHORTENING.level * longer) & (effects > least)
    return is_level | (effects > _SHORTENING.large) | effects.isnan()


def _concepts_of(steps: torch.Tensor, n_concepts: int) -> torch.Tensor:
    return (torch.arange(steps.shape[1], device=steps.device) % n_concepts).expand(len(steps), -1)


def _gap(margin: torch.Tensor, rounding: torch.Tensor) -> torch.Tensor:
    return 4 * rounding - margin.clamp_max(0)


def _soft_margins(logits: torch.Tensor) -> torch.Tensor:
    """Return that of every label, from its probability."""
    own = logits.double().log_softmax(-1)
    return own - (-own.expm1()).clamp_min(1e-15).log()


def _spread(box: Box) -> torch.Tensor:
    """Return the range of each row's concepts in units of cost, or if that is 0 their size."""
    values = box.cost * (box.start.sigmoid() if box.probability else box.start)
    is_free = box.low < box.high
    highest = torch.where(is_free, values, -torch.inf).amax(1)
    lowest = torch.where(is_free, values, torch.inf).amin(1)
    size = torch.where(is_free, values.abs(), 0).amax(1)
    return torch.where(highest > lowest, highest - lowest, torch.where(size > 0, size, 1))
