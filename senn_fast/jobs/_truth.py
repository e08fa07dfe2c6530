"""The true labels and concepts of a job, where all the rows together decide how they are read."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from senn_fast._core.arrays import unless_positions
from senn_fast._core.columns import Names
from senn_fast._core.devices import Values, to_numpy
from senn_fast._core.warn import warn
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._inputs.targets import Concepts
from senn_fast._search.prepared import PreparedHead
from senn_fast.conformal._calibration import Calibration
from senn_fast.conformal.calibrators._split import SplitCalibrator
from senn_fast.conformal.scores._concepts import WeightedL1
from senn_fast.conformal.scores._interval import Interval
from senn_fast.jobs._inputs import Inputs
from senn_fast.jobs._report import LOGGER
from senn_fast.jobs._runners import Runner
from senn_fast.jobs._shards import Chunk, Shard, shard_ranges
from senn_fast.jobs._source import Paths

MOST_ROWS_FOR_ACCURACY = 100_000
_FEWEST_ROWS_TO_JUDGE = 30


def paths(
    activations: Paths, concepts: Paths | None, labels: Paths | None, mask: Paths | None
) -> dict[str, Paths | None]:
    """Return the inputs of a job that needs the truth, by name."""
    if concepts is None and labels is None:
        raise ValueError("pass concepts, labels or both")
    if concepts is None and mask is not None:
        raise ValueError("concept_mask marks which of concepts are known; pass concepts too")
    return {
        "activations": activations,
        "concepts": concepts,
        "labels": labels,
        "concept_mask": mask,
    }


def expected_names(calibration: Calibration) -> dict[str, Names]:
    """Return those of the activations' columns, and those that concepts and labels may use."""
    names = {name: own or () for name, own in calibration.names.items()}
    return names | {"activations": unless_positions(calibration.columns)}


def match_inputs(inputs: Inputs, calibration: Calibration) -> None:
    """Have text read in the shapes and dtypes that the calibration's rows had."""
    if labels := calibration.labels:
        inputs.match_context(labels.probe.context)
        inputs.match_precision(labels.dtype)
        return
    concepts = calibration.concept_target()
    shows_dtype = concepts.custom is None and not isinstance(concepts.rule, WeightedL1)
    if shows_dtype and isinstance(concepts.calibrator, SplitCalibrator):
        for scores in list(concepts.calibrator.scores.values())[:1]:
            inputs.match_precision(scores.values.dtype)


def check_not_intervals(concept_rule: Any) -> None:
    if isinstance(concept_rule, Interval):
        raise ValueError(
            "jobs read and write sets, not intervals. Use concept_rule='interval' in a "
            "ConformalPredictor, whose update and predict take a batch at a time"
        )


def reading_labels(
    calibration: Calibration, inputs: Inputs, tasks: Runner, *, is_first: bool
) -> Calibration:
    """Return the calibration, once it knows whether the labels count from 0 or from 1."""
    source = inputs.sources.get("labels")
    if source is None or calibration.labels is None or calibration.label_numbers:
        return calibration
    shards = [inputs.shard(i, *rows, ["labels"]) for i, rows in enumerate(shard_ranges(source, 1))]
    most = calibration.labels.head.n_labels + 1
    found = [part for _, part in tasks.map(_distinct_numbers, most, shards) if len(part)]
    if not found:
        return calibration
    calibration = calibration.reading(np.unique(np.concatenate(found)), is_first=is_first)
    if (numbers := calibration.label_numbers) and numbers != tuple(range(len(numbers))):
        LOGGER.info(f"labels: {numbers[0]} is the head's first label, and {numbers[-1]} its last")
    return calibration


def _distinct_numbers(most: int, shard: Shard) -> np.ndarray:
    """Return up to so many. More than there are labels fit no reading anyway."""
    found = np.empty(0, np.int64)
    for chunk in shard.sources["labels"].chunks(shard.start, shard.stop):
        if chunk.dtype.kind in "iuf":
            found = np.union1d(found, chunk[~np.isnan(chunk)])[:most]
    return found


def concepts_of(chunk: Chunk, shard: Shard, calibration: Calibration) -> Concepts | None:
    values, rows, mask = chunk.concepts, chunk.activations, chunk.concept_mask
    if values is None:
        return None
    if rows.n_concepts == 1 and values.dtype.kind != "O":
        values = values.reshape(len(values), -1)
    mask = None if mask is None else mask.reshape(len(mask), -1)
    columns = shard.sources["concepts"].columns
    return Concepts(values, rows, calibration.concept_names, mask, columns=columns)


def note_absences(first_rows: dict[str, int], chunk: Chunk) -> None:
    """Keep the first row that has a concept of 0, and the first that has one of -1."""
    values, mask = chunk.concepts, chunk.concept_mask
    if values is None or (values.ndim == 1 and chunk.activations.n_concepts > 1):
        return
    for mark in {"0", "-1"} - set(first_rows):
        if values.dtype.kind in ("biuf" if mark == "0" else "if"):
            found = values == int(mark) if mask is None else (values == int(mark)) & (mask != 0)
            if found.any():
                first_rows[mark] = chunk.first + int(np.argwhere(found)[0, 0])


def check_absences(parts: Iterable[dict[str, int]], inputs: Inputs) -> None:
    """Raise if some rows have 0 and others -1. Each chunk alone would take -1 for absent."""
    rows = {mark: row for part in reversed(list(parts)) for mark, row in part.items()}
    if len(rows) == 2:
        (path, row), (other, _) = (inputs.sources["concepts"].locate(rows[x]) for x in ("-1", "0"))
        raise ValueError(
            f"{path}: concepts has -1 in row {row}, though {other} has 0. Concepts are 0 and 1, or "
            "else -1 and 1, for absent and present; pass --concept-mask for unknown ones"
        )


class Accuracy(NamedTuple):
    """How often the head is right, and how often it chooses each label and should.

    Attributes:
        n_right_less_1: how often it would be right if the labels counted from 1.
    """

    n_right: int
    predicted: np.ndarray
    true: np.ndarray
    n_right_less_1: int

    @classmethod
    def of(cls, head: PreparedHead, chunk: Chunk, labels: Values, stride: int) -> "Accuracy":
        """Count a chunk's rows whose number in the whole input is a multiple of ``stride``."""
        rows = chunk.activations
        taken = slice(-chunk.first % stride, rows.n_rows, stride)
        true = to_numpy(labels)[taken]
        predicted = np.empty_like(true)

        def choose(batch: Batch) -> None:
            predicted[batch.rows] = to_numpy(head.logits(batch)).argmax(1)

        if len(true):
            values, _, context = rows.read(taken)
            context = tuple(map(np.ascontiguousarray, context))
            head.for_each_batch(choose, Activations(values, context), 1, "accuracy")
        chosen, given = (np.bincount(x, minlength=head.n_labels) for x in (predicted, true))
        return cls(
            int((predicted == true).sum()), chosen, given, int((predicted == true - 1).sum())
        )

    @classmethod
    def sum(cls, parts: Iterable[Any]) -> "Accuracy":
        n_right, predicted, true, shifted = (np.sum(x, axis=0) for x in zip(*parts, strict=True))
        return cls(int(n_right), predicted, true, int(shifted))

    def as_facts(self) -> list[Any]:
        return [self.n_right, self.predicted.tolist(), self.true.tolist(), self.n_right_less_1]

    def reported(self, n_rows: int) -> float:
        """Return the accuracy, with a warning if labels in any other order would do as well."""
        n_tried, as_read, shifted = int(self.true.sum()), self.n_right, self.n_right_less_1
        if not self.true[0] and shifted - as_read > 3 * math.sqrt(shifted + as_read):
            raise ValueError(
                f"labels has no 0, and seems to count from 1: of {n_tried} rows the head gets "
                f"{as_read} right, and would get {shifted} with each label less 1. Subtract 1, or "
                "give the labels by name"
            )
        accuracy, chance = self.n_right / n_tried, float(self.predicted @ self.true) / n_tried**2
        rows = f"{n_tried} of the {n_rows}" if n_tried < n_rows else f"the {n_rows}"
        LOGGER.info(f"the head's accuracy is {accuracy:.1%} on {rows} calibration rows")
        noise = math.sqrt(chance * (1 - chance) / n_tried)
        if n_tried >= _FEWEST_ROWS_TO_JUDGE and accuracy - chance < min(
            3 * noise, (1 - chance) / 4
        ):
            warn(
                f"the head's accuracy on the calibration rows is {accuracy:.1%}, which is near "
                f"chance, {chance:.1%}. Check that the labels have the rows of the activations in "
                "the same order, that they count as the head's do, and that the head is this "
                "model's"
            )
        return accuracy
