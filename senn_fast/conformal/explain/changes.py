"""The changes that give labels to rows: counterfactuals where it can, and else witnesses."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from senn_fast._core.columns import Names
from senn_fast._core.devices import Values
from senn_fast._inputs.activations import Batch
from senn_fast._search.base import Search
from senn_fast._search.versions import radius_search
from senn_fast._search.witnesses import KeptRows, Witnesses
from senn_fast.conformal.calibrators.thresholds import RowThresholds
from senn_fast.conformal.explain.counterfactuals import counterfactuals
from senn_fast.conformal.explain.goals import Goal, LabelWins
from senn_fast.conformal.explain.moves import Moves, States
from senn_fast.conformal.explain.rounding import rounded_witnesses
from senn_fast.conformal.explain.text import shown
from senn_fast.conformal.explain.words import state_phrases, value_phrase
from senn_fast.conformal.scorer import LabelScorer

NO_CHANGE = "no change was found that gives it"

_VALUES_AT_ONCE = 2**17


@dataclass
class ChangeFinder:
    """Searches when it is asked. Pairs are ``rows`` of a batch on the host, and ``labels``."""

    scorer: LabelScorer
    states: States | None
    names: Names
    thresholds: RowThresholds
    kept: KeptRows
    sets: Values

    @cached_property
    def free_search(self) -> Search:
        """The one that ``label_radius`` picks. It raises if the head cannot be searched."""
        head = self.scorer.prepared
        return radius_search("auto", head.given, head.ball, head.backend)()

    @cached_property
    def witnesses(self) -> Witnesses:
        """By the search that built the sets, if one did."""
        if search := self.scorer.rule._witness_search:
            return Witnesses(self.scorer.prepared, search, self.kept, self.sets, self.thresholds.at)
        return self.witnesses_at_any_radius(self.free_search, self.sets)

    def witnesses_at_any_radius(self, search: Search, wanted: Values) -> Witnesses:
        head = self.scorer.prepared
        return Witnesses(head, search, self.kept, wanted, lambda _: np.array([[math.inf]]))

    def counterfactual(self, batch: Batch, goal: Goal) -> np.ndarray | None:
        """Return that of a batch of one row."""
        (changed,), (is_found,) = self.counterfactuals(batch, np.array([0]), goal)
        return changed if is_found else None

    def counterfactuals(
        self, batch: Batch, rows: np.ndarray, goal: Goal
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each pair's activations, which are its row's unless it is marked as found."""
        changed, is_found = batch.values[rows], np.zeros(len(rows), bool)
        if self.states is None:
            return changed, is_found
        size = 1 + _VALUES_AT_ONCE // max(batch.values.shape[1], self.sets.shape[1])
        for first in range(0, len(rows), size):
            own = slice(first, first + size)
            moves = Moves(self.scorer.prepared, self.states, batch, rows[own])
            head, start = self.scorer.plain_head, batch.at(rows[own])
            values, is_found[own] = counterfactuals(head, moves, start, goal.at(own))
            np.copyto(changed[own], values, where=is_found[own, None])
        return changed, is_found

    def described(
        self, batch: Batch, rows: np.ndarray, labels: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each pair's changed activations and their words, for labels of the sets."""
        changed, is_found = self.counterfactuals(batch, rows, LabelWins(labels))
        phrases = np.full(len(rows), NO_CHANGE, object)
        phrases[is_found] = self.state_phrases(batch.values[rows[is_found]], changed[is_found])
        if is_found.all() or self.scorer.head.unsearchable:
            return changed, phrases
        others = np.flatnonzero(~is_found)
        witnesses = self.witnesses.find_all(batch, rows[others], labels[others])
        others = others[[witness is not None for witness in witnesses]]
        if len(others):
            changed[others] = [witness for witness in witnesses if witness is not None]
            start = batch.at(rows[others])
            phrases[others] = self.witness_phrases(start, labels[others], changed[others])
        return changed, phrases

    def state_phrases(self, before: np.ndarray, after: np.ndarray) -> list[str]:
        """Without levels there are no counterfactuals to word."""
        return [] if self.states is None else state_phrases(before, after, self.states, self.names)

    def witness_phrases(self, start: Batch, labels: np.ndarray, witnesses: np.ndarray) -> list[str]:
        head, squashed = self.scorer.plain_head, self.scorer.takes_sigmoid
        after, decimals = rounded_witnesses(head, start, labels, witnesses, squashed)
        each = zip(shown(start.values, squashed), after, decimals.tolist(), strict=True)
        return [value_phrase(*own, self.names) for own in each]
