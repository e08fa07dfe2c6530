"""An expert's answers, checked and held as int8 codes."""

from typing import Any

import numpy as np

from senn_fast._core.devices import Values, converted, device_of, namespace, to_device, to_numpy
from senn_fast._core.rows import RowError
from senn_fast._inputs.activations import Batch
from senn_fast._inputs.schema import Rows, Truth
from senn_fast._inputs.targets import Concepts

NOT_ASKED, ABSENT, PRESENT, CANNOT_TELL = -1, 0, 1, 2
"""Saved dialogues hold these values."""


def as_codes(answers: Values, name: str, absent: int, first_row: int = 0) -> Values:
    """Return the codes of ``(N,)`` or ``(N, C)`` answers, which are 1, ``absent`` or NaN."""
    xp = namespace(answers)
    if answers.dtype == xp.bool:
        return converted(answers, np.int8)
    present, unknown = answers == 1, xp.isnan(answers)
    if not (valid := present | unknown | (answers == absent)).all():
        place = tuple(np.argwhere(~to_numpy(valid))[0].tolist())
        concept = "".join(f", concept {j}" for j in place[1:])
        advice = (
            f"{concept}. An answer is 1 (present), 0 (absent) or NaN (cannot tell). Absent may be "
            "-1 throughout, but 0 and -1 cannot both be used"
        )
        found = f"{name} has {answers[place].item()} in row "
        raise RowError(name, found, first_row + place[0], advice)
    return converted(present, np.int8) + CANNOT_TELL * converted(unknown, np.int8)


def number_for_absent(answers: Values) -> int | None:
    """Return 0 if an answer is 0, or else -1 if one is -1, and ``None`` if neither."""
    if (answers == 0).any():
        return 0
    if (answers < 0).any():
        return -1
    return None


def is_known(codes: Values) -> Values:
    return (codes == ABSENT) | (codes == PRESENT)


class RecordedAnswers(Concepts):
    """What the expert would say of every concept: true concepts, in which NaN is allowed."""

    def codes(self, batch: Batch) -> Values:
        """Return ``(rows, C)`` codes on the batch's device."""
        if self.one_per_row:
            return converted(self.matrix(batch), np.int8)
        answers = to_device(self._data[batch.rows], device_of(batch.values))
        try:
            return as_codes(answers, "concepts", 0, batch.rows.start)
        except RowError:  # only now is it worth a pass over all rows, to look for a 0
            if self._has_zero:
                raise
        return as_codes(answers, "concepts", -1, batch.rows.start)


def answers_of(rows: Rows) -> RecordedAnswers:
    assert isinstance(rows.concepts, RecordedAnswers)
    return rows.concepts


def replayed_truth(concepts: Any, labels: Any, concept_mask: Any = None) -> Truth:
    if concepts is None or labels is None:
        raise ValueError("dialogues are replayed on both concepts= and labels=; pass both")
    if concept_mask is not None:
        raise ValueError("dialogues take NaN among the concepts in place of a concept_mask")
    return Truth(concepts, labels)
