"""Where some rows' dialogues stand."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from senn_fast._core.devices import Values, namespace, positions, to_numpy
from senn_fast._inputs.activations import Batch


class Ranking(NamedTuple):
    """Each row's two labels of lowest score, and the score of the second."""

    first: Values
    second: Values
    second_score: Values

    @classmethod
    def of(cls, scores: Values) -> "Ranking":
        rows, first, others = positions(scores), scores.argmin(axis=1), copied(scores)
        others[rows, first] = math.inf
        second = others.argmin(axis=1)
        return cls(first, second, others[rows, second])


class State(NamedTuple):
    """All but the context is on the activations' device.

    Attributes:
        rows: each one's place in the user's input.
        values: the activations, with the answers in place.
        answers: ``(N, C)`` codes.
        scores: ``(N, M)``. A set holds the labels that score at most the threshold.
    """

    rows: Values
    values: Values
    context: tuple[np.ndarray, ...]
    answers: Values
    scores: Values
    ranking: Ranking

    @property
    def batch(self) -> Batch:
        return Batch(self.values, slice(0, len(self.values)), self.context)

    def at(self, places: Values) -> "State":
        """Return a copy of some rows, given by their indices."""
        context = _rows_of(self.context, places)
        ranking = Ranking(*(x[places] for x in self.ranking))
        tables = self.answers[places], self.scores[places]
        return State(self.rows[places], self.values[places], context, *tables, ranking)


class Step(NamedTuple):
    """The dialogues that have come this far.

    Attributes:
        places: each one's place among those that were replayed.
        concepts: what each was last asked about; ``None`` before the first question.
        ends: marks those that go no further.
    """

    places: Values
    state: State
    concepts: Values | None
    ends: Values


class Progress(NamedTuple):
    """All that a dialogue in progress holds: a ``State``'s tables, and each row's questions.

    Attributes:
        questions: the concept that each row is asked about now, or -1.
        n_questions: how many each has had answered.
    """

    values: Values
    answers: Values
    scores: Values
    questions: Values
    n_questions: Values
    context: tuple[np.ndarray, ...]

    @classmethod
    def joined(cls, parts: Sequence["Progress"]) -> "Progress":
        *tables, contexts = zip(*parts, strict=True)
        context = tuple(map(joined, zip(*contexts, strict=True)))
        return cls._make([*map(joined, tables), context])

    def copy(self) -> "Progress":
        """The context never changes, so it is shared."""
        return Progress._make([*map(copied, self[:-1]), self.context])

    def state(self, rows: Values) -> State:
        """Return a copy of some rows."""
        context, scores = _rows_of(self.context, rows), self.scores[rows]
        return State(
            rows, self.values[rows], context, self.answers[rows], scores, Ranking.of(scores)
        )

    def put(self, rows: Values, part: "Progress") -> None:
        for whole, own in zip(self[:-1], part, strict=False):
            whole[rows] = own


def _rows_of(context: tuple[np.ndarray, ...], rows: Values) -> tuple[np.ndarray, ...]:
    return tuple(x[to_numpy(rows)] for x in context)


def copied(values: Values) -> Values:
    return values.copy() if isinstance(values, np.ndarray) else values.clone()


def joined(parts: Sequence[Values]) -> Values:
    return namespace(parts[0]).concat(list(parts))


def indices_of(mask: Values) -> Values:
    return namespace(mask).where(mask)[0]
