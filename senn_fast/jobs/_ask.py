"""Dialogues over a file's rows, which keep their answers and their sets in a folder."""

import contextlib
import functools
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from senn_fast._core import files
from senn_fast._core.arrays import real_array, unless_positions
from senn_fast._core.columns import Names
from senn_fast._inputs.tasks import REGRESSION
from senn_fast._tables.formats.options import ByInput, options_by_input
from senn_fast._tables.ids import as_text
from senn_fast._tables.inputs import ContextPaths, Inputs, side_paths
from senn_fast._tables.source import PathLike, Paths, local_path
from senn_fast.conformal import storage
from senn_fast.conformal.predictors import Dialogue, InteractivePredictor
from senn_fast.jobs import _csv_text, _rows, _workspace
from senn_fast.jobs._answer_log import AnswerLog
from senn_fast.jobs._given_head import GivenHead, advising_flags
from senn_fast.jobs._start import started
from senn_fast.jobs._survey import Survey

MOST_VALUES = 2**25
"""All rows are held in memory, and each answer copies them."""

_WORDS = "absent", "present", "cannot tell"
"""The answers, by their codes in the log."""

_ANSWER_COLUMNS = "concept", "concept_name", "answer"
_SET_COLUMNS = "done", "n_questions", "labels", "label_names"
_INTERVAL_COLUMNS = "done", "n_questions", "label_intervals"


class Question(NamedTuple):
    """What an expert is asked: about one concept of a row, or about a group of them.

    Attributes:
        row, id: the row's number, and its id or else that number again.
        concepts, names: their indices, and their names.
    """

    row: int
    id: Any
    concepts: list[int]
    names: list[str]


def ask(
    activations: Paths,
    *,
    calibration: PathLike,
    out: PathLike,
    expert: Callable[[Question], Any],
    context: ContextPaths | None = None,
    groups: Paths | None = None,
    head: Any = None,
    sigmoid: bool | None = None,
    relu: bool = False,
    label_rule: Any = None,
    policy: Any = None,
    alpha: float | None = None,
    backend: str = "auto",
    id_column: ByInput[str | bool] = None,
    sep: ByInput[str] = None,
    decimal: ByInput[str] = None,
    header: ByInput[bool | int] = None,
    encoding: ByInput[str] = None,
) -> dict[str, Any]:
    """Hold the dialogue of each row, and write ``answers.csv`` and ``sets.csv`` in ``out``.

    Each answer is on disk before the next question, and a later call goes on from there.

    Args:
        calibration: a saved ``InteractivePredictor``.
        expert: is given a question, with its ``row``, ``id``, ``concepts`` and ``names``. It
            returns 1 (present), 0 (absent) or NaN (cannot tell) for each, or ``None`` to stop.
        policy: needed if it is a function of your own.

    The other arguments are those of ``predict``.

    Returns:
        ``out``, ``alpha``, ``n_rows``, ``n_done`` and ``n_questions``, by name.
    """
    with interview(
        activations,
        calibration=calibration,
        out=out,
        context=context,
        groups=groups,
        given=GivenHead.of(head, sigmoid, relu),
        own_code={"label_rule": label_rule, "policy": policy},
        alpha=alpha,
        backend=backend,
        **{"id_column": id_column, "sep": sep, "decimal": decimal, "header": header},
        encoding=encoding,
    ) as own:
        while (question := own.question()) and (answers := expert(question)) is not None:
            own.answer(question, answers)
    return own.report()


class Interview:
    """The dialogue of all rows, which follows the log as far as that has answers.

    Attributes:
        ids: each row's, or else its number.
    """

    def __init__(
        self,
        asker: InteractivePredictor,
        start: Callable[[], Dialogue],
        inputs: Inputs,
        folder: Path,
    ) -> None:
        schema = asker._calibrated().schema
        columns = unless_positions(inputs.activations.columns)
        self.concept_names = _names(schema.concept_names or columns, "concept", schema.n_concepts)
        self.label_names = _names(schema.label_names, "label", schema.n_labels)
        self.has_intervals = schema.task == REGRESSION
        self._start, self._stop, self.folder = start, asker.stop, folder
        self._id_column, self.ids = _ids_of(inputs)
        self.dialogue = start()
        self.log = AnswerLog(folder, self.dialogue.activations)
        self.follow_log()
        self.log.claim_tables(self._tables())

    def question(self) -> Question | None:
        """Return that of the first row that is not done."""
        if (done := self.dialogue.done).all():
            return None
        row = int(done.argmin())
        concepts = np.flatnonzero(self.dialogue.asking[row]).tolist()
        return Question(row, self.ids[row], concepts, [self.concept_names[j] for j in concepts])

    def answer(self, question: Question, answers: Any) -> None:
        values = real_array(answers, "an answer").astype(np.float64).reshape(-1)
        is_valid = np.isnan(values) | np.isin(values, (0, 1))
        if len(values) != len(question.concepts) or not is_valid.all():
            raise ValueError(
                f"an answer is 1, 0 or NaN for each of the question's {len(question.concepts)} "
                f"concepts; got {answers!r:.80}"
            )
        codes = np.nan_to_num(values, nan=_WORDS.index("cannot tell")).astype(np.int64)
        self.log.add(question.row, np.array(question.concepts), codes)
        self.follow_log()

    def report(self) -> dict[str, Any]:
        return {
            "out": str(self.folder),
            "alpha": self.dialogue.alpha,
            "n_rows": len(self.dialogue),
            "n_done": int(self.dialogue.done.sum()),
            "n_questions": int(self.dialogue.n_questions.sum()),
        }

    def undo(self) -> None:
        self.log.undo()
        self.dialogue = self._start()
        self.follow_log()

    def follow_log(self) -> None:
        _, rows, concepts, codes = self.log.lines.T
        rows, places = np.unique(rows, return_inverse=True)
        answers = np.full((len(rows), len(self.concept_names)), np.nan)
        answers[places, concepts] = np.array([0, 1, np.nan])[codes]
        is_open = np.ones(answers.shape, bool)
        is_open[places, concepts] = False
        while True:
            asking = self.dialogue.asking[rows]
            is_ready = asking.any(axis=1) & ~(asking & is_open).any(axis=1)
            if not is_ready.any():
                return
            self.dialogue.answer(answers[is_ready], rows=rows[is_ready])

    def write_tables(self) -> None:
        tables = self._tables()
        self.log.claim_tables(tables)
        for path, table in tables.items():
            with files.replacing(path) as file:
                file.write(table)

    def _tables(self) -> dict[Path, bytes]:
        names, dialogue = self.concept_names, self.dialogue
        answers = (
            (self.ids[row], concept, names[concept], _WORDS[code])
            for _, row, concept, code in self.log.lines.tolist()
        )
        results = dialogue.label_intervals if self.has_intervals else dialogue.labels
        columns = self.ids, dialogue.done.tolist(), dialogue.n_questions.tolist(), results
        sets = (
            (row_id, is_done, n_questions, *self._set_cells(result, is_done))
            for row_id, is_done, n_questions, result in zip(*columns, strict=True)
        )
        tables = {}
        for name, header, lines in (
            ("answers", _ANSWER_COLUMNS, answers),
            ("sets", _INTERVAL_COLUMNS if self.has_intervals else _SET_COLUMNS, sets),
        ):
            file = io.BytesIO()
            file.write(_csv_text.header([self._id_column, *header]))
            file.writelines(map(_csv_text.line, lines))
            tables[self.folder / f"{name}.csv"] = file.getvalue()
        return tables

    def _set_cells(self, result: np.ndarray, is_done: bool) -> tuple[Any, ...]:
        """Leave out a set, or intervals, that have no guarantee."""
        is_guaranteed = is_done or self._stop == "any"
        if self.has_intervals:
            return (result.tolist() if is_guaranteed else None,)
        if not is_guaranteed:
            return None, None
        inside = np.flatnonzero(result).tolist()
        return inside, [self.label_names[label] for label in inside]


@contextlib.contextmanager
def interview(
    activations: Paths,
    *,
    calibration: PathLike,
    out: PathLike,
    context: ContextPaths | None = None,
    groups: Paths | None = None,
    given: GivenHead,
    own_code: dict[str, Any] | None = None,
    alpha: float | None = None,
    backend: str = "auto",
    **reading: Any,
) -> Iterator[Interview]:
    """Yield the dialogues of all rows. However that ends, their tables are written to ``out``."""
    path = local_path(calibration)
    if files.kind_of(path) == storage.SETS:
        raise ValueError(
            f"{path} is a senn_fast calibration. Pass what InteractivePredictor.save wrote"
        )
    with advising_flags():
        asker = InteractivePredictor.load(path, given.head, backend=backend, **own_code or {})
    base, paths = (
        asker._calibrated(),
        {"activations": activations, **side_paths(context, groups, None)},
    )
    base.schema.check_strata(groups is not None, False, reports_groups=False)
    options = options_by_input(**reading)
    with started(out, paths, _rows.expected_names(base), options, None, None) as (inputs, tasks):
        folder = _workspace.destination(out, inputs, calibration, *(x.path for x in given.stamps))
        _rows.match_inputs(inputs, base)
        _check_size(inputs)
        shard = inputs.shard(0, 0, inputs.activations.n_rows)
        rows, survey = shard.whole(), Survey.of(inputs, tasks, base.groups)
        cells = shard.reader("groups").take(rows.n_rows) if groups is not None else None
        strata = survey.strata_of(rows, cells, None)
        with shard.locating_errors(0):
            start = functools.partial(asker.start, rows, alpha=alpha, groups=strata)
            own = Interview(asker, start, inputs, folder)
        try:
            yield own
        finally:
            own.log.save()  # in case its last write was interrupted
            own.follow_log()
            own.write_tables()


def _names(names: Names, noun: str, size: int) -> tuple[str, ...]:
    return names or tuple(f"{noun} {index}" for index in range(size))


def _check_size(inputs: Inputs) -> None:
    inputs.check_has_rows()
    n_rows = inputs.activations.n_rows
    width = inputs.activations.width + sum(inputs.sources[name].width for name in inputs.context)
    if n_rows * width > MOST_VALUES:
        raise ValueError(
            f"activations has {n_rows:,} rows, but dialogues of {width} values a row take at most "
            f"{MOST_VALUES // width:,}. Ask about a part of them at a time"
        )


def _ids_of(inputs: Inputs) -> tuple[str, list[Any]]:
    """Return the name of the first column, and each row's id."""
    ids, n_rows = inputs.ids, inputs.activations.n_rows
    if ids is None or ids.are_positions:
        return "row", list(range(n_rows))
    texts = [as_text(x) for part in ids.source.chunks(0, n_rows) for x in part[:, 0].tolist()]
    is_free = ids.name and ids.name not in (*_ANSWER_COLUMNS, *_SET_COLUMNS, *_INTERVAL_COLUMNS)
    return ids.name if is_free else "id", [int(x) if x and ids.are_integers else x for x in texts]
