"""Any search, held to ``Ball.max_changes``.

A pair is first searched without the limit. If that moves too many concepts, it is searched again on
a few *supports*: sets of ``max_changes`` concepts, with all others frozen. One support is the
concepts that the first search moved most. The others are those that, moved alone by a long step,
gain the label most. Every kernel keeps to frozen concepts, so none need know of the limit.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from senn_fast._ball import Ball, top_k_mask
from senn_fast._core.devices import Values, namespace, positions, to_device_of, to_numpy
from senn_fast._heads.base import BaseHead
from senn_fast._heads.stack import sigmoid
from senn_fast._search.adaptive import Adaptive
from senn_fast._search.base import LabelPairs, Search, StopRadius
from senn_fast._search.exact import Exact
from senn_fast._search.gradient_free import GradientFreeGreedy, ShorteningGreedy
from senn_fast._search.greedy import Greedy
from senn_fast._search.prepared import PreparedHead
from senn_fast._search.region import Region
from senn_fast._search.single_moves import margins_of_best_moves

_STEPS = [1.5, 6.0]
"""The lengths of the single moves, as multiples of an equal share of the radius without a limit."""

_VALUES_AT_ONCE = 2**20


@dataclass(frozen=True)
class _Limited(Search):
    """Its radius is never below that of ``unlimited``, which lets that one rule pairs out."""

    unlimited: ClassVar[type[Search]]
    version, limits_changes = 1, True

    def __init_subclass__(cls) -> None:
        cls.name = f"limited_{cls.unlimited.name}"
        for name in "method", "needs_gradient", "is_repeatable", "uses_bound", "default_patience":
            setattr(cls, name, getattr(cls.unlimited, name))

    @property
    def passes(self) -> int:
        return (2 + len(_STEPS)) * self.unlimited().passes + 256  # the moves of some concepts

    @classmethod
    def settings(cls) -> dict[str, Any]:
        return {**super().settings(), "steps": _STEPS, "unlimited": cls.unlimited.settings()}

    @classmethod
    def check(cls, head: BaseHead, ball: Ball) -> None:
        cls.unlimited.check(head, replace(ball, max_changes=None))

    def run(
        self,
        head: PreparedHead,
        region: Region,
        pairs: LabelPairs,
        stop_radius: StopRadius,
        out: Values | None = None,
    ) -> Values:
        region = self.unlimited().region_for(head, region)
        start = region.activations[pairs.rows]
        changed = namespace(start).zeros_like(start) if out is None else out
        # The supports follow from this witness, so this search must not stop at its first.
        radii = self.unlimited().run(head, region, pairs, stop_radius._replace(within=0.0), changed)
        sizes, moves_too_many = to_numpy(radii), (changed != start).sum(1) > _limit(head)
        within, beyond = (
            np.full(len(sizes), x) if isinstance(x, float) else to_numpy(x) for x in stop_radius
        )
        again = np.flatnonzero(to_numpy(moves_too_many) & (sizes < math.inf))
        result = sizes.copy()
        result[again] = math.inf
        again = again[sizes[again] <= beyond[again]]
        width = start.shape[1] + sum(math.prod(x.shape[1:]) for x in region.context)
        for first in range(0, len(again), step := 1 + _VALUES_AT_ONCE // width):
            own = again[first : first + step]
            places = to_device_of(own, start)
            result[own], changed[places] = self._on_supports(
                head,
                region.of_rows(pairs.rows[places]),
                pairs.labels[places],
                changed[places],
                sizes[own],
                *(to_device_of(x[own], start) for x in (within, beyond)),
            )
        return to_device_of(result, radii)

    def _on_supports(
        self,
        head: PreparedHead,
        region: Region,
        labels: Values,
        changed: Values,
        unlimited_radii: np.ndarray,
        within: Values,
        beyond: Values,
    ) -> tuple[np.ndarray, Values]:
        """Return the radii and the witnesses of pairs that each have a row of ``region``."""
        radii, best = (
            np.full_like(unlimited_radii, math.inf),
            namespace(changed).zeros_like(changed),
        )
        shares = to_device_of(unlimited_radii[:, None] / _limit(head), changed)
        good_enough = to_numpy(within)
        for step in None, *_STEPS:
            if not len(open_pairs := np.flatnonzero(radii > good_enough)):
                break
            places = to_device_of(open_pairs, changed)
            own, pairs = region.of_rows(places), LabelPairs(positions(places), labels[places])
            if step is None:
                merits = _spent(own, changed[places])
            else:
                merits = margins_of_best_moves(
                    head, own, pairs.labels, step * shares[places], _limit(head)
                )
            own, tried = _restricted(own, merits, _limit(head)), best[places]
            limits = StopRadius(within[places], beyond[places])
            sizes = to_numpy(self.unlimited().run(head, own, pairs, limits, tried))
            is_better = to_device_of(sizes < radii[open_pairs], changed)
            best[places[is_better]] = tried[is_better]
            radii[open_pairs] = np.minimum(radii[open_pairs], sizes)
        return np.maximum(radii, unlimited_radii), best

    def witnesses(
        self, head: PreparedHead, region: Region, pairs: LabelPairs, radius: float, out: Values
    ) -> Values:
        radii = self.run(head, region, pairs, StopRadius(), out)
        if self.unlimited.is_exact:  # its optimum is a tie, which it must go past
            own = region.of_rows(pairs.rows)
            own = _restricted(own, _spent(own, out), _limit(head))
            self.unlimited().witnesses(
                head, own, LabelPairs(positions(out), pairs.labels), radius, out
            )
        return radii


class LimitedAdaptive(_Limited):
    unlimited = Adaptive


class LimitedExact(_Limited):
    unlimited = Exact


class LimitedGradientFreeGreedy(_Limited):
    unlimited = GradientFreeGreedy


class LimitedShorteningGreedy(_Limited):
    unlimited = ShorteningGreedy


class LimitedGreedy(_Limited):
    unlimited = Greedy


LIMITED_SEARCHES = (
    LimitedAdaptive,
    LimitedExact,
    LimitedGradientFreeGreedy,
    LimitedShorteningGreedy,
    LimitedGreedy,
)


def _limit(head: PreparedHead) -> int:
    return min(head.ball.max_changes or head.given.n_concepts, head.given.n_concepts)


def _restricted(region: Region, merits: Values, limit: int) -> Region:
    """Freeze all but each row's concepts of most merit."""
    xp = namespace(merits)
    support = top_k_mask(xp.where(region.cost < math.inf, merits, -math.inf), limit)
    return region._replace(cost=xp.where(support, region.cost, math.inf))


def _spent(region: Region, changed: Values) -> Values:
    """Return what the change of each concept costs."""
    before, after = (sigmoid(x) if region.probability else x for x in (region.activations, changed))
    return abs(after - before) * namespace(changed).where(region.cost < math.inf, region.cost, 0)
