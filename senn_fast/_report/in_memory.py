"""The report on rows that are in memory."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from senn_fast._core.arrays import Array
from senn_fast._inputs.schema import Truth
from senn_fast._report import examples, output
from senn_fast._report.own_rows import RowSource
from senn_fast._report.subject import Subject
from senn_fast.conformal.interactive.answers import replayed_truth
from senn_fast.conformal.predictors import Predictor


def report(
    predictor: Predictor,
    activations: Array,
    *,
    concepts: Array | None = None,
    labels: Array | None = None,
    out: str | os.PathLike[str],
    title: str | None = None,
    explain_rows: Sequence[int | str] | None = None,
    alpha: float | None = None,
    context: Array | None = None,
    concept_mask: Array | None = None,
    groups: Array | None = None,
    weights: Array | None = None,
) -> Any:
    """Write one HTML file on a predictor's guarantee, and on how it does on these test rows.

    The file loads nothing, and has no script. It needs the ``plots`` extra. If the rows evidently
    include the calibration's own, it warns, and the file says that it is no test.

    Args:
        predictor: any calibrated one: of sets, online, of dialogues, or selective.
        out: the file. Only an earlier report is replaced, and that stays whole if this fails.
        explain_rows: up to 50 positions or, as strings, ids in a frame's index; by default the
            first three, and ``[]`` for none. The file shows each one's position, truth,
            results and leading concepts, and never an id.

    The other arguments are those of the predictor's ``evaluate``, or of ``simulate``.

    Returns:
        What that method does.
    """
    from senn_fast._report import page  # which fails now if matplotlib is missing

    subject, path = Subject.of(predictor, alpha), Path(out).expanduser()
    output.check_can_write(path)
    calibration, level, backend = subject.calibration, subject.level, predictor.backend
    truth = (replayed_truth if subject.asker else Truth)(concepts, labels, concept_mask)
    rows = calibration.schema.read(
        activations, context, groups, weights, truth, reports_groups=True
    )
    given = rows.activations
    explained = [
        examples.explained(subject, calibration.at(level, backend), rows, row, row)
        for row in examples.chosen_rows(explain_rows, given.n_rows, given.position)
    ]
    result: Any
    if subject.asker:
        result = subject.asker.simulate(
            given, concepts=concepts, labels=labels, alpha=level.alpha, groups=rows.strata
        )
    else:
        result = calibration.evaluate(level, backend, given, None, rows.strata, None, truth)
    source = RowSource(given.n_rows, lambda *ends: given.sampled(slice(*ends)), [given])
    output.write(path, page.html_of(subject, result, source, explained, title))
    return result
