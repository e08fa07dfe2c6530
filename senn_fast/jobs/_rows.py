"""A job's chunks as checked rows, where all the rows together decide how their truth is read."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from senn_fast._core.arrays import Array, NamedArray
from senn_fast._core.columns import Names
from senn_fast._inputs.categorical import WordTable
from senn_fast._inputs.grades import Grades
from senn_fast._inputs.memberships import names_among
from senn_fast._inputs.schema import Rows, Schema, Truth
from senn_fast._tables.inputs import Inputs
from senn_fast._tables.report import LOGGER
from senn_fast._tables.scanning import LABEL_COLUMNS
from senn_fast._tables.shards import Chunk, Shard, shard_ranges
from senn_fast.conformal.calibration import Calibration
from senn_fast.jobs._runners import Runner
from senn_fast.jobs._survey import Survey


def expected_names(calibration: Calibration) -> dict[str, Names]:
    """Return those of the activations' columns, and those that the other inputs' values may use."""
    schema = calibration.schema
    names = _names_in_truth(schema) | {"activations": schema.expected_columns}
    if schema.has_label_table:
        names[LABEL_COLUMNS] = schema.label_names
    if schema.group_columns:
        return names | {"group_columns": names_among(schema.group_columns)}
    groups = tuple(group for group in calibration.groups if isinstance(group, str))
    return names | {"groups": groups}


def _names_in_truth(schema: Schema) -> dict[str, Names]:
    return {"concepts": schema.concept_names or (), "labels": schema.label_names or ()}


def match_inputs(inputs: Inputs, calibration: Calibration) -> None:
    """Have text read in the shapes and dtypes that the calibration's rows had."""
    schema = calibration.schema
    inputs.match_context(schema.context_forms)
    if schema.is_double:
        inputs.match_precision(np.dtype(np.float64))
    elif schema.n_labels:
        inputs.match_precision(calibration.label_scorer().dtype)


def with_label_numbers(
    calibration: Calibration, inputs: Inputs, tasks: Runner, *, are_first: bool = False
) -> tuple[Calibration, np.ndarray | None]:
    """Return it once it knows what numbers among the labels stand for, and the distinct ones."""
    schema = calibration.schema
    if "labels" not in inputs.sources or not schema.n_labels:
        return calibration, None
    if schema.label_numbers or schema.has_label_table:
        return calibration, None
    distinct = distinct_labels(inputs, tasks, schema.n_labels + 1)
    if not schema.label_names:  # a fraction is refused later, where its row is known
        distinct = distinct[distinct == np.floor(distinct)]
    if not len(distinct):
        return calibration, None
    schema = schema.with_label_numbers(distinct, are_first=are_first)
    if (numbers := schema.label_numbers) and numbers != tuple(range(len(numbers))):
        LOGGER.info(f"labels: {numbers[0]} is the head's first label, and {numbers[-1]} its last")
    return replace(calibration, schema=schema), distinct


def distinct_labels(inputs: Inputs, tasks: Runner, most: int) -> np.ndarray:
    """Return the numbers among the labels, of which each shard gives at most so many."""
    ranges = shard_ranges(inputs.sources["labels"], 1)
    shards = [inputs.shard(i, *rows, ["labels"]) for i, rows in enumerate(ranges)]
    parts = [part for _, part in tasks.map(_distinct_numbers, most, shards)]
    return np.unique(np.concatenate(parts))


def _distinct_numbers(most: int, shard: Shard) -> np.ndarray:
    """Return up to so many. More than there are labels fit no reading anyway."""
    found = np.empty(0, np.int64)
    for chunk in shard.sources["labels"].chunks(shard.start, shard.stop):
        if chunk.dtype.kind in "iuf":
            found = np.union1d(found, chunk[~np.isnan(chunk)])[:most]
    return found


def truth_of(chunk: Chunk, shard: Shard) -> Truth | None:
    if chunk.concepts is None and chunk.labels is None:
        return None
    labels: Array = chunk.labels
    if labels is not None and labels.ndim == 2:
        labels = NamedArray(labels, shard.sources["labels"].columns)
    mask: Array = chunk.concept_mask
    if mask is not None:
        mask = NamedArray(mask.reshape(len(mask), -1), shard.sources["concept_mask"].columns)
    return Truth(_concepts_of(chunk, shard), labels, mask)


def _concepts_of(chunk: Chunk, shard: Shard) -> NamedArray | WordTable | None:
    """A single column is one concept for each row, unless there is only one concept."""
    if (concepts := chunk.concepts) is None:
        return None
    source = shard.sources["concepts"]
    if source.categorical:
        return WordTable(source.categorical, list(concepts.reshape(len(concepts), -1).T))
    if chunk.activations.n_concepts == 1 and concepts.dtype.kind != "O":
        concepts = concepts.reshape(len(concepts), -1)
    return NamedArray(concepts, source.columns if concepts.ndim == 2 else None)


class ShardReader:
    """Reads a shard as a predictor reads arrays. Use its rows within ``shard.locating_errors``.

    Attributes:
        absences: the first row that has a concept of 0, and the first that has one of -1.
    """

    def __init__(self, shard: Shard, schema: Schema, survey: Survey) -> None:
        self._shard, self._schema, self._survey = shard, schema, survey
        self.absences: dict[str, int] = {}

    def __iter__(self) -> Iterator[tuple[Chunk, Rows]]:
        shard, schema = self._shard, self._schema
        for chunk in shard.chunks(_names_in_truth(schema), may_be_sparse=True):
            with shard.locating_errors(chunk.first):
                strata, truth = self._survey.groups_and_weights(chunk), truth_of(chunk, shard)
                rows = schema.read(
                    chunk.activations, None, strata, None, truth, reports_groups=True
                )
            yield chunk, rows
            if rows.concepts and not (
                rows.concepts.one_per_row or isinstance(rows.concepts, Grades)
            ):
                self._note_absences(chunk)

    def _note_absences(self, chunk: Chunk) -> None:
        values, mask = chunk.concepts, chunk.concept_mask
        assert values is not None
        for mark in {"0", "-1"} - set(self.absences):
            if values.dtype.kind in ("biuf" if mark == "0" else "if"):
                found = values == int(mark) if mask is None else (values == int(mark)) & (mask != 0)
                if found.any():
                    self.absences[mark] = chunk.first + int(np.argwhere(found)[0, 0])


def first_rows(inputs: Inputs, schema: Schema, survey: Survey) -> Rows:
    """Return them checked, so that a job which cannot work fails before any shard is begun."""
    _, rows = next(iter(ShardReader(inputs.first_shard(), schema, survey)))
    return rows


def check_absences(parts: Iterable[dict[str, int]], inputs: Inputs) -> None:
    """Raise if some rows have 0 and others -1. Each chunk alone would take -1 for absent."""
    rows = {mark: row for part in reversed(list(parts)) for mark, row in part.items()}
    if len(rows) == 2:
        (path, row), (other, _) = (inputs.sources["concepts"].locate(rows[x]) for x in ("-1", "0"))
        raise ValueError(
            f"{path}: concepts has -1 in row {row}, though {other} has 0. Concepts are 0 and 1, or "
            "else -1 and 1, for absent and present; for unknown ones pass --concept-mask, or "
            "for dialogues NaN"
        )
