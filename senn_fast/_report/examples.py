"""A few rows in words: what the predictor says of each, why, and what was true."""

import textwrap
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from senn_fast._core.devices import to_numpy
from senn_fast._inputs.activations import Activations
from senn_fast._inputs.schema import Rows
from senn_fast._inputs.tasks import REGRESSION
from senn_fast._report.subject import Subject
from senn_fast.conformal.explain.text import listed, name_of
from senn_fast.conformal.frozen import FrozenPredictor
from senn_fast.conformal.interactive.answers import ABSENT, CANNOT_TELL, PRESENT, answers_of
from senn_fast.conformal.interactive.dialogue import Dialogue
from senn_fast.conformal.sets import PredictionSets

MOST_ROWS = 50
_ROWS_BY_DEFAULT, _MOST_LISTED, _LONGEST_TEXT = 3, 12, 1000
_ANSWERS = {PRESENT: "present", ABSENT: "absent", CANNOT_TELL: "cannot tell"}


class Example(NamedTuple):
    """A row's position, the lines of its table, and its sets if they can be drawn."""

    position: int
    lines: list[tuple[str, str]]
    sets: PredictionSets | None


def chosen_rows(given: Any, n_rows: int, position_of: Callable[[Any], int]) -> list[int]:
    """Return the positions of ``explain_rows``."""
    if given is None:
        return list(range(min(_ROWS_BY_DEFAULT, n_rows)))
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise TypeError(f"explain_rows must be a list of rows, or [] for none; got {given!r:.80}")
    rows = given.tolist() if hasattr(given, "tolist") else list(given)
    if len(rows) > MOST_ROWS:
        raise ValueError(f"a report explains at most {MOST_ROWS} rows, got {len(rows)}")
    return list(dict.fromkeys(map(position_of, rows)))


def explained(
    subject: Subject, frozen: FrozenPredictor, rows: Rows, place: int, position: int
) -> Example:
    """Explain the row at ``place`` among ``rows``, which is at ``position`` in the whole input."""
    schema, own = frozen.schema, slice(place, place + 1)
    activations: Activations = rows.activations.sampled(own)
    row = schema.read(activations, None, rows.strata.of_row(place), reports_groups=True)
    lines = list(_truth(subject, rows, place))
    if subject.gate:
        outputs = frozen.compute(activations, frozen.thresholds_of(row.strata))
        lines.append(
            ("Model's choice", name_of(int(outputs["label"][0]), "label", schema.label_names))
        )
        lines.append(("Decision", "accepted" if outputs["accepted"][0] else "abstained"))
        return Example(position, lines, None)
    if asker := subject.asker:
        dialogue = Dialogue(asker._dialogues(), row, subject.level, asker.backend)
        codes = to_numpy(answers_of(rows).codes(rows.activations.read(own)))
        lines += _replayed(dialogue, codes)
        sets = dialogue.sets
    else:
        sets = frozen.predict(row)
    if "labels" in sets._outputs:
        lines.append(
            ("Label set", _members(sets._outputs["labels"][0], "label", schema.label_names))
        )
    if schema.n_labels:
        title = "Interval, and why" if schema.task == REGRESSION else "Why"
        lines.append((title, textwrap.shorten(sets.explain(0), _LONGEST_TEXT)))
    if "concepts" in sets._scorers:
        lines += _concept_sets(sets)
        if rows.concepts and "concepts" in sets._outputs:
            truth = rows.concepts.matrix(rows.activations.read(own))[0]
            lines.append(("True concepts", _members(truth, "concept", schema.concept_names)))
    return Example(position, lines, sets if schema.n_labels else None)


def _truth(subject: Subject, rows: Rows, place: int) -> Iterable[tuple[str, str]]:
    schema = subject.calibration.schema
    if rows.labels is None:
        return
    truth, names = to_numpy(rows.labels[place : place + 1])[0], schema.label_names
    if schema.task == REGRESSION:
        known = np.flatnonzero(~np.isnan(truth))[:_MOST_LISTED]
        values = (f"{name_of(j, 'output', names)}: {truth[j]:.3g}" for j in known)
        yield "True value", "; ".join(values) or "unknown"
    elif schema.has_label_table:
        yield "True labels", _members(truth == 1, "label", names)
    else:
        yield "True label", name_of(truth, "label", names)


def _replayed(dialogue: Dialogue, codes: np.ndarray) -> list[tuple[str, str]]:
    """Answer one row's questions from its ``(1, C)`` recorded codes, and return what was said."""
    names, lines = dialogue._schema.concept_names, list[tuple[str, str]]()
    while not dialogue.done.all():
        asked = np.flatnonzero(to_numpy(dialogue.asking)[0])
        said = (f"{name_of(j, 'concept', names)}: {_ANSWERS[codes[0, j]]}" for j in asked)
        lines.append((f"Question {len(lines) + 1}", "; ".join(said)))
        dialogue.answer(np.where(codes == CANNOT_TELL, np.nan, codes))
    return lines or [("Questions", "none")]


def _concept_sets(sets: PredictionSets) -> Iterable[tuple[str, str]]:
    outputs, names = sets._outputs, sets._schema.concept_names
    if "intervals" in outputs:
        yield "Concept intervals", textwrap.shorten(sets._concepts_in_words(0), _LONGEST_TEXT)
        return
    yield "Concept set", _members(outputs["concepts"][0], "concept", names)
    if "present" in outputs:
        yield "Called present", _members(outputs["present"][0], "concept", names)


def _members(marks: Any, noun: str, names: Any) -> str:
    return listed(to_numpy(marks), noun, names, _MOST_LISTED)
