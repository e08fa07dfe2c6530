"""The changes of whole concepts that rows may make, and the price of each.

Tables of moves are ``(P, 2 * C)``: move ``j`` makes concept ``j`` present, and move ``C + j`` makes
it absent. A move that makes one of some alternatives present makes the others absent.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from senn_fast._core.devices import to_numpy
from senn_fast._heads.stack import sigmoid
from senn_fast._inputs.activations import Batch
from senn_fast._search.prepared import PreparedHead
from senn_fast.conformal.levels import Levels

CLEARLY_PRESENT = 0.75
"""The position from which a concept is present already, so that no move makes it so."""

_LOG_ODDS_BETWEEN_LEVELS = 12.0
"""What the distance between the levels counts as, where activations are not logits."""

_PRICE_OF_ANY_MOVE = 2.0
"""In log-odds. It makes one change better than two that are a little likelier."""


@dataclass(frozen=True, eq=False)
class States:
    """What it means for each concept to be absent or present.

    Attributes:
        of_sigmoid: whether the head reads the activations as logits.
        groups: ``(C,)`` codes from 0, which alternatives share, if there are any.
    """

    levels: Levels
    of_sigmoid: bool
    groups: np.ndarray | None

    def positions(self, activations: np.ndarray, concepts: np.ndarray | None = None) -> np.ndarray:
        """Return where activations lie, from 0 if absent to 1 if present; NaN if those are one.

        They are rows of all the concepts, unless ``concepts`` says whose each is.
        """
        levels = self.levels if concepts is None else (level[concepts] for level in self.levels)
        absent, present = (self.features(level.astype(activations.dtype)) for level in levels)
        spans = np.where(present == absent, np.nan, present - absent)
        return (self.features(activations) - absent) / spans

    @cached_property
    def clearly_absent(self) -> float:
        """The position up to which a concept is absent already.

        Logits and similarities of absent concepts scatter far more widely than probabilities do.
        """
        are_probabilities = self.of_sigmoid or 0 <= np.min(self.levels) <= np.max(self.levels) <= 1
        return 0.25 if are_probabilities else 0.5

    def features(self, activations: np.ndarray) -> np.ndarray:
        return sigmoid(activations) if self.of_sigmoid else activations

    @property
    def halfway(self) -> np.ndarray:
        """The row that is unsure of every concept."""
        middle = np.mean([self.features(level) for level in self.levels], axis=0)
        if not self.of_sigmoid:
            return middle
        middle = middle.clip(1e-12, 1 - 1e-12)
        return np.log(middle / (1 - middle))

    @cached_property
    def has_alternatives(self) -> np.ndarray:
        assert self.groups is not None
        return np.bincount(self.groups)[self.groups] > 1

    def sums_of_alternatives(self, table: np.ndarray) -> np.ndarray:
        """Return ``(P, C)``: for each concept, the sum of a table over the others of its group."""
        assert self.groups is not None
        order = np.argsort(self.groups, kind="stable")
        starts = np.flatnonzero(np.diff(self.groups[order], prepend=-1))
        return np.add.reduceat(table[:, order], starts, axis=1)[:, self.groups] - table


class Moves:
    """Those of some rows of a batch, which may repeat, within the ball and the head's domain.

    Attributes:
        present, absent: ``(C,)``, where moves lead: the levels, or the nearest that bounds allow.
        is_allowed, prices: tables. A price grows with the log-odds against the new state.
    """

    def __init__(self, head: PreparedHead, states: States, batch: Batch, rows: np.ndarray) -> None:
        region, values = head.region(batch), batch.values[rows]
        low, high = region.low, region.high
        if domain := head.given.domain:
            low, high = np.maximum(low, domain.low), np.minimum(high, domain.high)
        absent, present = (np.where(low <= high, x.clip(low, high), np.nan) for x in states.levels)
        self.absent, self.present = absent.astype(values.dtype), present.astype(values.dtype)
        self.states = states

        cost = to_numpy(region.cost)
        cost = cost if len(cost) == 1 else cost[rows]
        is_free = cost < math.inf
        positions = states.positions(values)
        lowest, highest = states.positions(self.absent), states.positions(self.present)
        may_rise = is_free & (highest > 0.5) & (positions < np.minimum(highest, CLEARLY_PRESENT))
        may_be_present = positions > states.clearly_absent
        may_fall = is_free & (lowest < 0.5) & (positions > lowest) & may_be_present

        log_odds = values if states.of_sigmoid else _LOG_ODDS_BETWEEN_LEVELS * (positions - 0.5)
        cost = np.where(is_free, cost, 1)
        to_rise = cost * (_PRICE_OF_ANY_MOVE - np.fmin(log_odds, 0))
        to_fall = cost * (_PRICE_OF_ANY_MOVE + np.fmax(log_odds, 0))

        if states.groups is not None:
            self._gives_way = may_be_present & states.has_alternatives
            is_stuck = self._gives_way & ~may_fall
            may_rise &= states.sums_of_alternatives(is_stuck.astype(np.int32)) == 0
            may_fall &= ~states.has_alternatives
            to_rise += states.sums_of_alternatives(to_fall * self._gives_way)
        self.is_allowed = np.hstack([may_rise, may_fall])
        self.prices = np.hstack([to_rise, to_fall])

    def gains(self, rows: np.ndarray, values: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """Return what each move adds to a function with these slopes by the features."""
        states = self.states
        features = states.features(values)
        by_rising = slopes * (states.features(self.present) - features)
        by_falling = slopes * (states.features(self.absent) - features)
        if states.groups is not None:
            of_others = np.where(self._gives_way[rows], by_falling, 0)
            by_rising += states.sums_of_alternatives(of_others)
        return np.hstack([by_rising, by_falling])

    def make(self, rows: np.ndarray, values: np.ndarray, moves: np.ndarray) -> None:
        """Make one move in each row of ``values``."""
        concepts = moves % values.shape[1]
        if self.states.groups is not None:
            np.copyto(values, self.absent, where=self._gives_way[rows] & self._with(concepts))
        values[np.arange(len(values)), concepts] = np.append(self.present, self.absent)[moves]

    def settle(self, rows: np.ndarray, moves: np.ndarray) -> None:
        """Allow these rows no other move of a concept that has moved, or of its alternatives."""
        n_concepts = len(self.present)
        concepts = moves % n_concepts
        self.is_allowed[rows, concepts] = False
        self.is_allowed[rows, n_concepts + concepts] = False
        if self.states.groups is not None:
            self.is_allowed[rows, :n_concepts] &= ~self._with(concepts)

    def _with(self, concepts: np.ndarray) -> np.ndarray:
        """Mark, for each of some concepts, those of its group."""
        groups = self.states.groups
        assert groups is not None
        return groups[concepts, None] == groups
