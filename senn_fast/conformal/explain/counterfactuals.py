"""A greedy search for the few changes of whole concepts that bring rows to their goals.

Each step makes the move that gains most of the missing margin for its price. Gradients only propose
moves: the head's own outputs judge them. At the end, every move that the goal does not need is
taken back. All rows take each step together.
"""

import numpy as np

from senn_fast._core.devices import to_numpy
from senn_fast._heads.stack import sigmoid
from senn_fast._inputs.activations import Batch
from senn_fast._search.prepared import PreparedHead
from senn_fast.conformal.explain.goals import Goal
from senn_fast.conformal.explain.moves import Moves

_MOST_CHANGES = 12
"""Unless the ball has ``max_changes``."""

_STALLS = 3
"""The steps that are allowed beyond one for each change, since gradients may propose in vain."""

_FEW_CONCEPTS = 12
"""With no more, trying every move costs about as much as proposing some."""

_PROPOSALS = 2
"""The moves that promise most for their price. The one that promises most is tried too."""

_WORTH_OF_REACHING = 2.0
"""A move that reaches the goal counts as gaining so many times the missing margin."""

_SATURATED = 12.0
"""Beyond this activation, a sigmoid that a head hides leaves no accurate gradient."""

_LEAST_MISSING = 1e-6
_VALUES_AT_ONCE = 2**18


def counterfactuals(
    head: PreparedHead, moves: Moves, start: Batch, goal: Goal
) -> tuple[np.ndarray, np.ndarray]:
    """Return the changed activations of a batch on the host, and which have reached their goal."""
    search = _Search(head, moves, start, goal)
    open_rows = np.flatnonzero(~search.is_reached)
    for step in range(1, search.most_changes + _STALLS + 1):
        if not len(open_rows):
            break
        open_rows = search.advance(open_rows, step)
    search.take_back_needless_moves()
    return search.values, search.is_reached


class _Search:
    """``steps`` holds, for each row and concept, the step that changed it, or 0."""

    def __init__(self, head: PreparedHead, moves: Moves, start: Batch, goal: Goal) -> None:
        self._head, self._moves, self._states = head, moves, moves.states
        self._start, self._goal = start, goal
        self.most_changes = min(head.ball.max_changes or _MOST_CHANGES, start.values.shape[1])
        self.values = start.values.copy()
        self._steps = np.zeros(self.values.shape, np.int32)
        self._outputs = self._outputs_of(np.arange(len(self.values)), self.values)
        self._margins, self.is_reached = goal.assess(self._outputs)

    def advance(self, rows: np.ndarray, step: int) -> np.ndarray:
        """Make each row's best move, and return the rows that should go on."""
        is_proposed = self._proposals(rows)
        places, moves = np.divmod(np.flatnonzero(is_proposed), is_proposed.shape[1])
        if not len(places):
            return places
        tried = rows[places]
        worths, outputs = self._try(tried, moves)
        order = np.lexsort((-worths, places))
        best = order[np.flatnonzero(np.diff(places, prepend=-1))]

        is_stalled = np.ones(len(self.values), bool)
        is_stalled[tried[best]] = worths[best] <= 0
        in_vain = is_stalled[tried]
        self._moves.is_allowed[tried[in_vain], moves[in_vain]] = False

        made = best[worths[best] > 0]
        self._make(tried[made], moves[made], outputs[made], step)
        going_on = tried[best]
        has_room = np.count_nonzero(self._steps[going_on], axis=1) < self.most_changes
        return going_on[has_room & ~self.is_reached[going_on]]

    def _proposals(self, rows: np.ndarray) -> np.ndarray:
        """Mark the moves that are worth trying."""
        is_allowed = self._moves.is_allowed[rows]
        if not self._head.given.has_gradient or self.values.shape[1] <= _FEW_CONCEPTS:
            return is_allowed
        values = self.values[rows]
        gains = np.where(is_allowed, self._moves.gains(rows, values, self._slopes(rows, values)), 0)
        is_proposed, places = np.zeros_like(is_allowed), np.arange(len(rows))
        is_proposed[places, gains.argmax(axis=1)] = True
        most = _WORTH_OF_REACHING * self._missing(rows)[:, None]
        worths = np.minimum(gains, most) / self._moves.prices[rows]
        for _ in range(_PROPOSALS):
            best = worths.argmax(axis=1)
            is_proposed[places, best] = True
            worths[places, best] = 0
        return is_proposed & is_allowed

    def _slopes(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the margins' derivatives by what the states take as features."""
        by_outputs = self._goal.at(rows).slopes(self._outputs[rows])
        if self._head.given.link or not self._states.of_sigmoid:
            return self._head.gradient(self._batch_of(rows, values), by_outputs)
        values = values.clip(-_SATURATED, _SATURATED)
        gradient = self._head.gradient(self._batch_of(rows, values), by_outputs)
        return gradient / (sigmoid(values) * sigmoid(-values))

    def _try(self, rows: np.ndarray, moves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return what each move is worth, which is 0 if it gains nothing, and its outputs."""
        parts, is_within_limit = [], np.ones(len(rows), bool)
        width = self.values.shape[1] + sum(x[0].size for x in self._start.context)
        size = 1 + _VALUES_AT_ONCE // width
        for own in (slice(first, first + size) for first in range(0, len(rows), size)):
            values = self.values[rows[own]]
            self._moves.make(rows[own], values, moves[own])
            parts.append(self._outputs_of(rows[own], values))
            if self._states.groups is not None:  # or else a move is one change
                n_changes = (values != self._start.values[rows[own]]).sum(axis=1)
                is_within_limit[own] = n_changes <= self.most_changes
        outputs = np.concatenate(parts)
        margins, is_reached = self._goal.at(rows).assess(outputs)
        shares = np.fmax(margins - self._margins[rows], 0) / self._missing(rows)
        gains = np.where(is_reached, _WORTH_OF_REACHING, np.minimum(shares, 1))
        return is_within_limit * gains / self._moves.prices[rows, moves], outputs

    def _missing(self, rows: np.ndarray) -> np.ndarray:
        return np.maximum(-self._margins[rows], _LEAST_MISSING)

    def _make(self, rows: np.ndarray, moves: np.ndarray, outputs: np.ndarray, step: int) -> None:
        before = self.values[rows]
        after = before.copy()
        self._moves.make(rows, after, moves)
        self._moves.settle(rows, moves)
        places, concepts = np.divmod(np.flatnonzero(after != before), after.shape[1])
        self._steps[rows[places], concepts] = step
        self.values[rows], self._outputs[rows] = after, outputs
        self._margins[rows], self.is_reached[rows] = self._goal.at(rows).assess(outputs)

    def take_back_needless_moves(self) -> None:
        """Try each row without each of its moves, and again if that took one back."""
        rows = np.flatnonzero(self.is_reached & (self._steps.max(axis=1) > 1))
        while len(rows):
            has_changed = np.zeros(len(self.values), bool)
            for step in range(1, self._steps[rows].max() + 1):
                is_of_step = self._steps[rows] == step
                if not len(places := np.flatnonzero(is_of_step.any(axis=1))):
                    continue
                own, is_of_step = rows[places], is_of_step[places]
                values = np.where(is_of_step, self._start.values[own], self.values[own])
                _, still_wins = self._goal.at(own).assess(self._outputs_of(own, values))
                own = own[still_wins]
                self.values[own] = values[still_wins]
                self._steps[own] *= ~is_of_step[still_wins]
                has_changed[own] = True
            rows = np.flatnonzero(has_changed)

    def _batch_of(self, rows: np.ndarray, values: np.ndarray) -> Batch:
        return Batch(values, slice(0, len(rows)), tuple(x[rows] for x in self._start.context))

    def _outputs_of(self, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
        return outputs_of(self._head, self._batch_of(rows, values))


def outputs_of(head: PreparedHead, made_up: Batch) -> np.ndarray:
    """Return the logits of rows that the head may refuse, in which case they are NaN."""
    logits = head.distinct_logits(head.region(made_up), are_moves=True)
    return to_numpy(head.for_all_labels(logits, made_up))
