"""The evaluation job: each shard's counts, summed."""

import contextlib
from collections.abc import Sequence
from typing import Any

from senn_fast._inputs.schema import Truth
from senn_fast._tables.formats.options import ByInput, options_by_input
from senn_fast._tables.inputs import ContextPaths, side_paths
from senn_fast._tables.shards import Shard
from senn_fast._tables.source import PathLike, Paths
from senn_fast.conformal.frozen import Counts
from senn_fast.conformal.predictors import replayed_truth
from senn_fast.jobs import _rows, _workspace
from senn_fast.jobs._given_head import GivenHead, check_head_resumes
from senn_fast.jobs._report import JobReport
from senn_fast.jobs._saved import SavedPredictor, Served
from senn_fast.jobs._start import claimed, started


def evaluate(
    activations: Paths,
    *,
    calibration: PathLike,
    concepts: Paths | None = None,
    labels: Paths | None = None,
    concept_mask: Paths | None = None,
    context: ContextPaths | None = None,
    groups: Paths | None = None,
    weights: Paths | None = None,
    head: Any = None,
    sigmoid: bool | None = None,
    relu: bool = False,
    label_rule: Any = None,
    concept_rule: Any = None,
    policy: Any = None,
    alpha: float | None = None,
    report: PathLike | None = None,
    explain_rows: Sequence[int] | None = None,
    work: PathLike | None = None,
    backend: str = "auto",
    id_column: ByInput[str | bool] = None,
    sep: ByInput[str] = None,
    decimal: ByInput[str] = None,
    header: ByInput[bool | int] = None,
    encoding: ByInput[str] = None,
    workers: int | None = None,
    client: Any = None,
) -> Any:
    """Return what the saved predictor's ``evaluate``, or ``simulate``, would for all the rows.

    Args:
        policy: needed if that of saved dialogues is a function of your own.
        groups: gives the figures of each group too, whether the calibration had groups or not.
        report: an HTML file to write too, as ``senn_fast.report`` does.
        explain_rows: the positions of the rows that it explains; by default the first three, and
            ``[]`` for none.
        work: a folder for the shards' counts, which are removed at the end. This job has no output
            to keep them beside, so it can resume only if it is given one.

    The other arguments are those of ``calibrate`` and ``predict``.
    """
    given, own_code = GivenHead.of(head, sigmoid, relu), (label_rule, concept_rule, policy)
    saved = SavedPredictor.read(calibration, given, alpha, backend, *own_code)
    truth = (replayed_truth if saved.asker else Truth)(concepts, labels, concept_mask)
    saved.calibration.schema.check_takes(truth.targets)
    saved.calibration.schema.check_strata(
        groups is not None, weights is not None, reports_groups=True
    )
    if report is None and explain_rows is not None:
        raise ValueError("explain_rows chooses the rows of a report; pass report too")
    writer = None if report is None else JobReport(report, saved.as_predictor())
    reading = options_by_input(
        id_column=id_column, sep=sep, decimal=decimal, header=header, encoding=encoding
    )
    paths = {"activations": activations, **truth._asdict(), **side_paths(context, groups, weights)}
    names = _rows.expected_names(saved.calibration)
    with (
        started(work, paths, names, reading, workers, client) as (inputs, tasks),
        contextlib.ExitStack() as stack,
    ):
        inputs.check_has_rows()
        served = saved.served(inputs, tasks)
        frozen = served.predictor.get()
        if writer:
            writer.explain(inputs, served, explain_rows)
        work = work or stack.enter_context(claimed(None)) / "work"
        folder = _workspace.destination(work, inputs, calibration, head)
        manifest = _workspace.manifest_of("evaluate", inputs, served.settings)
        workspace = _workspace.Workspace(folder, manifest, tasks)
        if labels is not None:
            check_head_resumes(frozen, inputs, workspace)
        key, counts, absences = served.survey.key(), Counts((), {}), []
        for path in workspace.results(_count, served, inputs.shards, "evaluate", key):
            facts, sums = _workspace.read_result(path)
            counts = Counts.merged([counts, Counts(facts["groups"], sums)])
            absences.append(facts["absences"])
        _rows.check_absences(absences, inputs)
        inputs.check_unchanged(*saved.stamps)
        evaluation = served.counter().evaluation(counts)
        if writer:
            writer.write(inputs, evaluation)
        workspace.remove()
    return evaluation


def _count(served: Served, shard: Shard) -> _workspace.Result:
    counter, reader, counts = served.counter(), served.reader(shard), Counts((), {})
    for chunk, rows in reader:
        with shard.locating_errors(chunk.first):
            counts = Counts.merged([counts, counter.count(rows)])
    return {"groups": counts.groups, "absences": reader.absences}, counts.sums
