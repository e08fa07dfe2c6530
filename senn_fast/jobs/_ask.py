"""Dialogues over a file's rows, which keep their answers and their sets in a folder."""

import contextlib
import functools
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from senn_fast import _kernels
from senn_fast._core import files, options
from senn_fast._inputs.activations import Activations
from senn_fast._inputs.targets import Names
from senn_fast.conformal._explain import name_of
from senn_fast.conformal.interactive import _storage
from senn_fast.conformal.interactive._answers import ABSENT, CANNOT_TELL, NOT_ASKED, PRESENT
from senn_fast.conformal.interactive._calibration import InteractiveCalibration
from senn_fast.conformal.interactive._dialogue import Dialogue
from senn_fast.jobs import _sets_csv, _truth, _workspace
from senn_fast.jobs._answer_log import AnswerLog
from senn_fast.jobs._formats.options import options_by_input
from senn_fast.jobs._given_head import GivenHead
from senn_fast.jobs._ids import as_text
from senn_fast.jobs._inputs import ContextPaths, Inputs, side_paths
from senn_fast.jobs._source import PathLike, Paths, local_path
from senn_fast.jobs._start import started

MOST_VALUES = 2**25
"""All rows are held in memory, and each answer copies them."""

_WORDS = {PRESENT: "present", ABSENT: "absent", CANNOT_TELL: "cannot tell"}
_ANSWER_COLUMNS = "concept", "concept_name", "answer"
_SET_COLUMNS = "done", "n_questions", "labels", "label_names"


class Interview:
    """The dialogue of all rows, which follows the log as far as that has answers.

    Attributes:
        ids: each row's, or else its number.
    """

    def __init__(
        self,
        calibration: InteractiveCalibration,
        start: Callable[[], Dialogue],
        inputs: Inputs,
        rows: Activations,
        folder: Path,
    ) -> None:
        self.concept_names: Names = calibration.base.concept_names or rows.columns
        self.label_names: Names = calibration.base.label_names
        self._start, self._stop, self.folder = start, calibration.stop, folder
        self._id_column, self.ids = _ids_of(inputs)
        self.dialogue = start()
        self.log = AnswerLog(folder, self.dialogue.activations)
        self.follow_log()
        self.log.claim_tables(self._tables())

    def question(self) -> tuple[int, np.ndarray] | None:
        """Return the first row that is not done, and the concepts that it is asked about."""
        if (done := self.dialogue.done).all():
            return None
        return (row := int(done.argmin())), np.flatnonzero(self.dialogue.asking[row])

    def answer(self, row: int, concepts: np.ndarray, codes: np.ndarray) -> None:
        self.log.add(row, concepts, codes)
        self.follow_log()

    def undo(self) -> None:
        self.log.undo()
        self.dialogue = self._start()
        self.follow_log()

    def follow_log(self) -> None:
        _, rows, concepts, codes = self.log.lines.T
        rows, places = np.unique(rows, return_inverse=True)
        table = np.full((len(rows), self.dialogue.asking.shape[1]), NOT_ASKED)
        table[places, concepts] = codes
        answers = np.select([table == PRESENT, table == ABSENT], [1, 0], np.nan)
        while True:
            asking = self.dialogue.asking[rows]
            is_ready = asking.any(axis=1) & ~(asking & (table == NOT_ASKED)).any(axis=1)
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
            (self.ids[row], concept, name_of(concept, "concept", names), _WORDS[code])
            for _, row, concept, code in self.log.lines.tolist()
        )
        columns = self.ids, dialogue.done.tolist(), dialogue.n_questions.tolist(), dialogue.labels
        sets = (
            (row_id, is_done, n_questions, *self._set_cells(labels, is_done))
            for row_id, is_done, n_questions, labels in zip(*columns, strict=True)
        )
        tables = {}
        for name, header, lines in (
            ("answers", _ANSWER_COLUMNS, answers),
            ("sets", _SET_COLUMNS, sets),
        ):
            file = io.BytesIO()
            _sets_csv.write_lines(file, [self._id_column, *header], lines)
            tables[self.folder / f"{name}.csv"] = file.getvalue()
        return tables

    def _set_cells(self, labels: np.ndarray, is_done: bool) -> tuple[Any, Any]:
        """Leave out a set that has no guarantee."""
        if not (is_done or self._stop == "any"):
            return None, None
        inside = np.flatnonzero(labels).tolist()
        return inside, [name_of(label, "label", self.label_names) for label in inside]


@contextlib.contextmanager
def interview(
    activations: Paths,
    *,
    calibration: PathLike,
    out: PathLike,
    context: ContextPaths | None = None,
    head: Any = None,
    sigmoid: bool | None = None,
    relu: bool = False,
    alpha: float | None = None,
    backend: str = "auto",
    **reading: Any,
) -> Iterator[Interview]:
    """Yield the dialogues of all rows. However that ends, their tables are written to ``out``."""
    saved, own_alpha = _load(calibration, GivenHead.of(head, sigmoid, relu))
    alpha = options.miscoverage(own_alpha if alpha is None else alpha)
    backend = options.choice(backend, "backend", _kernels.NAMES)
    paths = {"activations": activations, **side_paths(context, None, None)}
    names = _truth.expected_names(saved.base)
    with started(out, paths, names, options_by_input(**reading), None, None) as (inputs, _):
        folder = _workspace.destination(out, inputs, calibration, head)
        _truth.match_inputs(inputs, saved.base)
        rows = _all_rows(inputs)
        with inputs.shard(0, 0, rows.n_rows).locating_errors(0):
            start = functools.partial(Dialogue, saved, saved.base.check_input(rows), alpha, backend)
            own = Interview(saved, start, inputs, rows, folder)
        try:
            yield own
        finally:
            own.log.save()  # in case its last write was interrupted
            own.follow_log()
            own.write_tables()


def _load(path: PathLike, given: GivenHead) -> tuple[InteractiveCalibration, float]:
    try:
        return _storage.load(local_path(path), given.head, None, None)
    except ValueError as error:
        message = str(error).replace("load(path, head=...)", "--head module:factory")
        if message.endswith("but a senn_fast calibration"):
            message += ". Pass what InteractivePredictor.save wrote"
        elif "load(path, " in message:
            message += ", in Python. This command takes only the built-in policies and rules"
        raise ValueError(message) from error


def _all_rows(inputs: Inputs) -> Activations:
    inputs.check_has_rows()
    n_rows = inputs.activations.n_rows
    width = inputs.activations.width + sum(inputs.sources[name].width for name in inputs.context)
    if n_rows * width > MOST_VALUES:
        raise ValueError(
            f"activations has {n_rows:,} rows, but dialogues of {width} values a row take at most "
            f"{MOST_VALUES // width:,}. Ask about a part of them at a time"
        )
    return inputs.shard(0, 0, n_rows).whole()


def _ids_of(inputs: Inputs) -> tuple[str, list[Any]]:
    """Return the name of the first column, and each row's id."""
    ids, n_rows = inputs.ids, inputs.activations.n_rows
    if ids is None or ids.are_positions:
        return "row", list(range(n_rows))
    texts = [as_text(x) for part in ids.source.chunks(0, n_rows) for x in part[:, 0].tolist()]
    is_free = ids.name and ids.name not in (*_ANSWER_COLUMNS, *_SET_COLUMNS)
    return ids.name if is_free else "id", [int(x) if x and ids.are_integers else x for x in texts]
