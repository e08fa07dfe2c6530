"""The steps of a dialogue, on a batch of rows. Calibration, simulation and use all take these."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from senn_fast._core.devices import Values, converted, namespace, positions, to_device_of, to_numpy
from senn_fast._core.rows import RowError
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._search.frozen import WithFrozenConcepts
from senn_fast._search.prepared import PreparedHead
from senn_fast.conformal.interactive import all_questions
from senn_fast.conformal.interactive.answers import CANNOT_TELL, NOT_ASKED, PRESENT, is_known
from senn_fast.conformal.interactive.policies import CustomPolicy, Policy, PolicyInput
from senn_fast.conformal.interactive.questions import Questions
from senn_fast.conformal.interactive.state import Ranking, State, Step, copied, indices_of
from senn_fast.conformal.scorer import LabelScorer

STOPS = "single", "any"

_LABELS_SCORED = 5
"""Where high scores are skipped, seldom more of a row's labels are searched."""


@dataclass(frozen=True)
class Interviewer:
    """Scores rows, picks their questions, and puts the answers in place.

    Attributes:
        limits: the threshold of each row of the user's input. Without them, no dialogue ends
            before its last question.
    """

    scorer: LabelScorer
    questions: Questions
    policy: Policy
    stop: str
    limits: Values | None = None

    @property
    def head(self) -> PreparedHead:
        return self.scorer.prepared

    def run(self, work: Callable[[Batch], None], rows: Activations, title: str) -> None:
        """Call ``work`` on batches that suit a replay. Users' functions stay on their thread."""
        n_scored = min(self.head.n_labels, _LABELS_SCORED if self.skips_high_scores else math.inf)
        n_scores = (1 + self.questions.n_steps) * int(n_scored)
        threaded = not isinstance(self.policy, CustomPolicy)
        self.scorer.run(work, rows, title, threaded=threaded, n_scores=n_scores)

    def start(self, batch: Batch, rows: Values | None = None) -> State:
        """Return the state before any question. ``rows`` are by default those of the batch."""
        values, xp = copied(batch.values), namespace(batch.values)
        rows = batch.rows.start + positions(values) if rows is None else rows
        answers = xp.full_like(values, NOT_ASKED, dtype=xp.int8)
        return self._scored(State(rows, values, batch.context, answers, None, Ranking(*[None] * 3)))

    def choose(self, state: State) -> Values:
        """Return the concept that each row is asked about next. Each must have one left."""
        with _naming_rows(state):
            priorities = self.policy(self.policy_input(state))
        closed = state.answers != NOT_ASKED
        if (never := self.questions.cost == math.inf).any():
            closed |= to_device_of(never, closed)
        return namespace(closed).where(closed, -math.inf, priorities).argmax(axis=1)

    def policy_input(self, state: State) -> PolicyInput:
        return PolicyInput(self.head, state, self.questions, self.scorer.seed)

    def members(self, concepts: Values) -> Values:
        """Return ``(rows, K)``: the concepts that a question about each of these settles."""
        if self.questions.members.shape[1] == 1:
            return concepts[:, None]
        groups = to_device_of(self.questions.groups, concepts)[concepts]
        return to_device_of(self.questions.members, concepts)[groups]

    def answer(self, state: State, members: Values, codes: Values) -> State:
        """Write the answers about ``members`` into the state, and return it with new scores."""
        values, xp = state.values, namespace(state.values)
        rows, dtype = positions(values)[:, None], f"f{values.itemsize}"
        present, absent = (
            to_device_of(converted(x, dtype), values)[members]
            for x in (self.questions.present, self.questions.absent)
        )
        levels = xp.where(codes == PRESENT, present, absent)
        values[rows, members] = xp.where(codes == CANNOT_TELL, values[rows, members], levels)
        state.answers[rows, members] = codes
        return self._scored(state)

    def replay(self, state: State, codes: Values) -> Iterator[Step]:
        """Hold the dialogues with recorded ``(N, C)`` answers. Each step overwrites the last."""
        places, concepts = positions(state.values), None
        for _ in range(self.questions.n_steps):
            limits = math.inf if self.limits is None else self.limits[state.rows]
            ends = state.ranking.second_score > limits
            yield Step(places, state, concepts, ends)
            if not len(going := indices_of(~ends)):
                return
            if len(going) < len(places):
                places, state = places[going], state.at(going)
            members = self.members(concepts := self.choose(state))
            state = self.answer(state, members, codes[places[:, None], members])
        yield Step(places, state, concepts, places >= 0)

    def scorer_for(self, answers: Values) -> LabelScorer:
        """Return the scorer for which no search moves a concept that has been answered."""
        return self.scorer.with_head(WithFrozenConcepts(self.head, is_known(answers)))

    @property
    def skips_high_scores(self) -> bool:
        """Whether a state has ``inf`` for scores above its limit, or else above its second lowest.

        With ``stop="any"``, the highest that a label has ever scored is kept.
        """
        return self.stop == "single" and self.scorer.rule._search is not None

    def scores_of(self, state: State, labels: Values) -> Values:
        """Return one label's score in each row, however high it is."""
        if not self.skips_high_scores:
            return state.scores[positions(labels), labels]
        with _naming_rows(state):
            return self.scorer_for(state.answers).scores(state.batch, labels)

    def _scored(self, state: State) -> State:
        if self.scorer.has_label_table:
            with _naming_rows(state):
                return all_questions.scored(self.scorer, state)
        may_search = self.scorer.rule._search or self.scorer.rule._custom
        scorer = self.scorer_for(state.answers) if may_search else self.scorer
        with _naming_rows(state):
            if self.skips_high_scores:
                limits = None if self.limits is None else self.limits[state.rows, None]
                scores = scorer.rule._scores_up_to(scorer.batch(state.batch), limits)
            else:
                scores = scorer.scores(state.batch)
            if may_search:
                _check_lowest_is_0(scores)
        if self.stop == "any" and state.scores is not None:
            scores = namespace(scores).maximum(scores, state.scores)
        return state._replace(scores=scores, ranking=Ranking.of(scores))


def _check_lowest_is_0(scores: Values) -> None:
    if (lowest := namespace(scores).amin(scores, 1)).any():
        row = int(np.flatnonzero(to_numpy(lowest))[0])
        found = (
            "a dialogue needs a label_rule whose leading label scores 0, as 'logit_gap' and "
            f"'radius' do, but the lowest score is {lowest[row].item():g} in row "
        )
        raise RowError("activations", found, row, ". Subtract each row's lowest score")


@contextlib.contextmanager
def _naming_rows(state: State) -> Iterator[None]:
    """Give an error about one of a state's rows that row's place in the user's input."""
    try:
        yield
    except RowError as error:
        argument, before, row, after = error.args
        raise RowError(argument, before, int(state.rows[int(row)]), after) from None
