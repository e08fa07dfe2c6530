"""The dialogues of some new rows, held one answer at a time."""

import math
import os

import numpy as np

from senn_fast._core.arrays import Array, header, is_instance, sliceable
from senn_fast._core.batches import batch_size, for_each_batch
from senn_fast._core.columns import check_columns
from senn_fast._core.devices import Values, converted, namespace, positions, to_device_of, to_numpy
from senn_fast._core.locks import lock_of
from senn_fast._core.row_ids import check_same_rows, rows_of
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._inputs.schema import Rows
from senn_fast._search.witnesses import KeptRows
from senn_fast.conformal.calibrators.level import Level
from senn_fast.conformal.interactive import all_questions, storage
from senn_fast.conformal.interactive.answers import (
    NOT_ASKED,
    as_codes,
    is_known,
    number_for_absent,
)
from senn_fast.conformal.interactive.calibration import InteractiveCalibration
from senn_fast.conformal.interactive.interviewer import Interviewer
from senn_fast.conformal.interactive.state import Progress, State, copied, indices_of
from senn_fast.conformal.sets import PredictionSets


class Dialogue:
    """What ``InteractivePredictor.start`` and ``resume`` return; users do not construct it.

    Each row has a dialogue of its own. Arrays are of the activations' kind, and are copies. Several
    threads may answer at once.
    """

    def __init__(
        self,
        calibration: InteractiveCalibration,
        rows: Rows,
        level: Level,
        backend: str,
        progress: Progress | None = None,
    ) -> None:
        self._calibration, self._backend, self._level = calibration, backend, level
        self._schema, self._strata = calibration.base.schema, rows.strata
        self._device = rows.activations.device
        self._thresholds, self._limits = calibration.thresholds(level, rows)
        self._progress = progress or self._first_progress(rows.activations)
        self._rows = rows.activations.held_in(self._progress.values, self._progress.context)
        self._number_for_absent: int | None = None

    def _interviewer(self) -> Interviewer:
        return self._calibration.interviewer(self._backend, self._device, self._limits)

    def _first_progress(self, rows: Activations) -> Progress:
        interviewer, parts = self._interviewer(), dict[int, Progress]()

        def begin(batch: Batch) -> None:
            state = interviewer.start(batch)
            n_questions = namespace(state.rows).zeros_like(state.rows)
            parts[batch.rows.start] = self._with_questions(interviewer, state, n_questions)

        interviewer.run(begin, rows, "start")
        if not rows.n_rows:
            begin(rows.read(slice(0, 0)))
        return Progress.joined([parts[first] for first in sorted(parts)])

    def _with_questions(
        self, interviewer: Interviewer, state: State, n_questions: Values
    ) -> Progress:
        is_open = state.ranking.second_score <= self._limits[state.rows]
        going = indices_of(is_open & (n_questions < interviewer.questions.n_steps))
        questions = namespace(going).full_like(n_questions, -1)
        if len(going):
            questions[going] = interviewer.choose(state.at(going))
        tables = state.values, state.answers, state.scores
        return Progress(*tables, questions, n_questions, state.context)

    def answer(
        self, answers: Array, *, rows: Array | None = None, questions: Array | None = None
    ) -> None:
        """Take the answers to ``questions``, and pick the next ones.

        If it raises, or is interrupted, the dialogue stays as it was.

        Args:
            answers: ``(N,)`` of 1 (present), 0 (absent) or NaN (cannot tell). Or ``(N, C)``, of
                which the entries that ``asking`` marks are read, as a question about a group of
                concepts needs. Those of rows that are done are not used. Absent may be -1 in a
                dialogue that is given no 0. Or a table of words, as ``calibrate`` takes it.
            rows: those that ``answers`` is for, if not all; the others wait. They are positions
                or, as strings or a pandas ``Index``, ids in the index of the activations.
            questions: the questions that these rows were shown. If a row has moved on since, as
                it has when a request is repeated, this raises and takes no answer.
        """
        places, kind = positions(self._progress.values), self._rows.kind
        if rows is not None:
            places = self._checked_rows(rows)
            kind = kind._replace(place=kind.place[places]) if kind.library == "pandas" else kind
        source = "activations" if rows is None else "rows"
        check_same_rows(kind, answers, "answers", source)
        check_same_rows(kind, questions, "questions", source)
        values = self._checked_answers(answers, len(places))
        with lock_of(self):
            if questions is not None:
                self._check_still_asked(questions, places)
            absent = self._number_for_absent
            if absent is None:
                absent = number_for_absent(values)
            self._progress = self._advanced(places, as_codes(values, "answers", absent or 0))
            self._number_for_absent = absent

    def _advanced(self, places: Values, codes: Values) -> Progress:
        """Return the progress after some rows' answers. The present one is never written to."""
        before, interviewer = self._progress, self._interviewer()
        if not len(going := indices_of(before.questions[places] >= 0)):
            return before
        places, codes = places[going], codes[going]
        members = interviewer.members(before.questions[places])
        if codes.ndim == 2:
            codes = codes[positions(codes)[:, None], members]
        elif (members != members[:, :1]).any():
            raise ValueError(
                "a question about a group of concepts needs an answer for each of them: pass "
                f"answers of shape (rows, {before.values.shape[1]}), filled in where "
                "dialogue.asking is true"
            )
        else:
            codes = namespace(codes).broadcast_to(codes[:, None], members.shape)
        after, on_gpu = before.copy(), bool(self._rows.device)

        def advance(part: slice) -> None:
            own = places[part]
            state = interviewer.answer(before.state(own), members[part], codes[part])
            after.put(own, self._with_questions(interviewer, state, before.n_questions[own] + 1))

        size = batch_size(self._rows.n_concepts + before.scores.shape[1], on_gpu=on_gpu)
        for_each_batch(advance, len(places), size, title="answer", threaded=False)
        return after

    def _check_still_asked(self, questions: Array, places: Values) -> None:
        given = to_numpy(sliceable(questions, "questions"))
        if given.shape != (len(places),) or (given.size and given.dtype.kind not in "iuf"):
            raise ValueError(
                f"questions must be {len(places)} concept indices, one for each row that answers, "
                f"as dialogue.questions gave them; got {questions!r:.80}"
            )
        current = to_numpy(self._progress.questions[places])
        if len(stale := np.flatnonzero(given != current)):
            first = stale[0]
            state = "is done" if current[first] < 0 else f"is asked about concept {current[first]}"
            raise ValueError(
                f"the answer for row {int(places[first])} is to question {given[first]}, but that "
                f"row {state} now. It may have been sent twice. No answer was taken"
            )

    def _checked_rows(self, rows: Array) -> Values:
        places, kind = to_numpy(sliceable(rows, "rows")), self._rows.kind
        if is_instance(rows, "pandas", "Index") and kind.library == "pandas":
            places = rows_of(kind, rows.to_flat_index().map(str))
        elif places.ndim == 1 and len(places) and all(isinstance(x, str) for x in places):
            places = rows_of(kind, places.tolist())
        if places.ndim != 1 or (places.dtype.kind not in "iu" and len(places)):
            raise TypeError(f"rows must be a list of row indices, got {rows!r:.80}")
        if len(outside := places[(places < 0) | (places >= len(self))]):
            raise ValueError(f"rows must be at least 0 and below {len(self)}, got {outside[0]}")
        if len(np.unique(places)) < len(places):
            raise ValueError("rows names a row twice, but each has one question to answer")
        return to_device_of(places.astype(np.int64), self._progress.values)

    def _checked_answers(self, answers: Array, n_rows: int) -> Values:
        if words := self._schema.as_words(answers):
            answers = words.expanded("answers")
        values, n_concepts = sliceable(answers, "answers"), self._rows.n_concepts
        if values.dtype == object and hasattr(answers, "to_frame"):  # booleans, with nulls
            values = sliceable(answers.to_frame(), "answers")[:, 0]
        if tuple(values.shape) not in ((n_rows,), (n_rows, n_concepts)):
            raise ValueError(
                f"answers must have shape ({n_rows},), one for each row, or ({n_rows}, "
                f"{n_concepts}); got {tuple(values.shape)}"
            )
        if to_numpy(values[:0]).dtype.kind not in "biuf":
            raise ValueError(
                "answers must be numbers: 1 (present), 0 (absent) or NaN (cannot tell); got dtype "
                f"{values.dtype}"
            )
        names = self._schema.concept_names
        check_columns(header(answers), names, "answers", "concept_names")
        return to_device_of(values, self._progress.values)

    def __len__(self) -> int:
        return len(self._progress.values)

    @property
    def alpha(self) -> float:
        """The miscoverage, which is fixed once the dialogue has started."""
        return self._level.alpha

    @property
    def questions(self) -> Array:
        """Int64 ``(N,)``: the concept that each row is asked about now, or -1 if it is done."""
        return self._rows.kind.rows(copied(self._progress.questions))

    @property
    def asking(self) -> Array:
        """Bool ``(N, C)``: the concepts that ``questions`` are about, with their groups."""
        questions = self._progress.questions[:, None]
        groups = to_device_of(self._calibration.questions.groups, questions)
        return self._by_concept((questions >= 0) & (groups[questions] == groups))

    @property
    def done(self) -> Array:
        """Bool ``(N,)``: the rows that have at most one label left, or no question."""
        return self._rows.kind.rows(self._progress.questions < 0)

    @property
    def labels(self) -> Array:
        """Bool ``(N, M)``: the label sets. With ``stop="single"``, the guarantee needs ``done``."""
        sets = self._results(self._progress).get("labels")
        return None if sets is None else self._rows.kind.rows(sets, self._schema.label_names)

    @property
    def label_intervals(self) -> Array:
        """Float64 ``(N, M, 2)`` for ``task="regression"``. The guarantee needs ``done``."""
        return self.sets.label_intervals

    def _results(self, progress: Progress) -> dict[str, Values]:
        if not self._schema.has_label_table:
            return {"labels": progress.scores <= self._limits[:, None]}
        thresholds = self._thresholds.at(slice(None)) if len(self) else np.zeros((1, 1))
        return all_questions.results(
            self._calibration.base.label_scorer(), progress.scores, thresholds
        )

    @property
    def n_questions(self) -> Array:
        """Int64 ``(N,)``: how many questions each row has had answered."""
        return self._rows.kind.rows(copied(self._progress.n_questions))

    @property
    def asked(self) -> Array:
        """Bool ``(N, C)``: the concepts that have had an answer, if only "cannot tell"."""
        return self._by_concept(self._progress.answers != NOT_ASKED)

    @property
    def answers(self) -> Array:
        """Float32 ``(N, C)``: 1 or 0 where the expert has said so, and NaN elsewhere."""
        codes = self._progress.answers
        known = namespace(codes).where(is_known(codes), converted(codes, np.float32), math.nan)
        return self._by_concept(known)

    @property
    def activations(self) -> Array:
        """``(N, C)``: the activations, with the answers in place."""
        return self._by_concept(copied(self._progress.values))

    @property
    def sets(self) -> PredictionSets:
        """The label sets as they stand, with their explanations. No change moves an answer."""
        progress, interviewer = self._progress, self._interviewer()
        rows = self._rows.held_in(progress.values, progress.context)
        kept, scorers = KeptRows(rows), {"labels": interviewer.scorer_for(progress.answers)}
        interviewer.run(kept.record, rows, "sets")
        outputs = self._results(progress)
        fixed = self._schema, scorers, {"labels": self._thresholds}, self._calibration.base.summary
        scores = progress.scores
        if interviewer.skips_high_scores:
            scores = namespace(scores).where(scores < math.inf, scores, math.nan)
        sets = PredictionSets(*fixed, kept, outputs, scores, interviewer.questions.levels)
        sets.guaranteed = interviewer.stop == "any" or bool((progress.questions < 0).all())
        return sets

    def _by_concept(self, table: Values) -> Array:
        return self._rows.kind.rows(table, self._schema.concept_names)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the dialogue as it stands, for ``InteractivePredictor.resume``."""
        storage.save_dialogue(path, self._calibration, self._level, self._progress, self._strata)

    def __repr__(self) -> str:
        progress = self._progress
        return (
            f"Dialogue({len(self)} rows, {int((progress.questions < 0).sum())} done, "
            f"{int(progress.n_questions.sum())} questions answered, alpha={self.alpha})"
        )
