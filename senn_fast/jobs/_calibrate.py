"""The calibration job: each shard's sorted scores, then a merge on disk."""

import ctypes
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from senn_fast import _kernels
from senn_fast._ball import Ball
from senn_fast._core.arrays import Array, NamedArray
from senn_fast._core.categories import MOST_CLASSES
from senn_fast._core.columns import Names
from senn_fast._heads.stack import Head
from senn_fast._heads.traced import as_head, as_layers
from senn_fast._inputs.activations import Activations
from senn_fast._inputs.categorical import groups_of
from senn_fast._inputs.schema import Truth
from senn_fast._inputs.targets import as_names
from senn_fast._inputs.tasks import CLASSIFICATION, WITH_LABEL_TABLES
from senn_fast._kernels import gpu
from senn_fast._kernels.table import CUDA
from senn_fast._search.versions import kernel_request
from senn_fast._tables.formats.options import ByInput, options_by_input
from senn_fast._tables.inputs import ContextPaths, Inputs, side_paths
from senn_fast._tables.report import LOGGER
from senn_fast._tables.scanning import LABEL_COLUMNS
from senn_fast._tables.shards import TARGETS, Shard
from senn_fast._tables.source import PathLike, Paths
from senn_fast.conformal import storage
from senn_fast.conformal.calibration import Accuracy, Calibration
from senn_fast.conformal.predictors import ConformalPredictor
from senn_fast.jobs import _rows, _workspace
from senn_fast.jobs._given_head import GivenHead, Portable, check_head_resumes
from senn_fast.jobs._runners import Runner
from senn_fast.jobs._start import started
from senn_fast.jobs._survey import Survey

_MOST_ROWS_FOR_ACCURACY = 100_000


class _Shared(NamedTuple):
    """What every shard's task needs. The accuracy is counted on every ``stride``-th row."""

    unfitted: Portable[Calibration]
    survey: Survey
    stride: int


def calibrate(
    activations: Paths,
    *,
    out: PathLike,
    concepts: Paths | None = None,
    labels: Paths | None = None,
    concept_mask: Paths | None = None,
    context: ContextPaths | None = None,
    groups: Paths | None = None,
    weights: Paths | None = None,
    head: Any = None,
    sigmoid: bool | None = None,
    relu: bool = False,
    task: str = "classification",
    alpha: float = 0.1,
    confidence: float | None = None,
    alpha_by_label: Mapping[Any, float] | None = None,
    concept_rule: Any = "recall",
    label_rule: Any = "auto",
    class_conditional: bool | str | Sequence[Any] = False,
    ball: Ball | None = None,
    concept_names: Sequence[str] | None = None,
    label_names: Sequence[str] | None = None,
    random_state: int = 0,
    backend: str = "auto",
    id_column: ByInput[str | bool] = None,
    sep: ByInput[str] = None,
    decimal: ByInput[str] = None,
    header: ByInput[bool | int] = None,
    encoding: ByInput[str] = None,
    workers: int | None = None,
    client: Any = None,
) -> dict[str, Any]:
    """Write to ``out`` the calibration that ``ConformalPredictor`` would make of all the rows.

    Args:
        labels: one for each row or, for ``"multilabel"`` and ``"regression"``, a column for each
            of the head's outputs.
        context: one input, or a tuple of them, whose rows may have any shape.
        groups, weights: one for each row. Groups that overlap are columns of 0 and 1.
        head: a file with ``W0, b0[, W1, b1]``, ``sigmoid`` and any ``concept_names`` and
            ``label_names``, or with the ``state_dict`` of linear layers; or
            ``"package.module:factory"``, a function without arguments that returns a head, which
            each worker calls for itself; or any head.
        sigmoid: whether the head in a file starts with one, if the file does not say.
        relu: whether a ReLU stands between the layers of a ``state_dict``, which cannot say.
        id_column, sep, decimal, header, encoding: see ``senn_fast.jobs``.
        backend: ``"auto"`` is ``"cuda"`` if every worker has a GPU.

    The other arguments are those of ``ConformalPredictor``.

    Returns:
        ``out``, ``n_rows``, ``n_shards``, ``n_reused``, ``backend`` and the head's ``accuracy``,
        by name. That is ``None`` unless each row has one class or grade.
    """
    truth = Truth(concepts, labels, concept_mask)
    if "labels" in truth.targets and head is None:
        raise ValueError("label sets need the head; pass it too")
    given = GivenHead.of(head, sigmoid, relu)
    predictor = ConformalPredictor(
        given.head,
        alpha,
        task=task,
        confidence=confidence,
        alpha_by_label=alpha_by_label,
        concept_rule=concept_rule,
        label_rule=label_rule,
        class_conditional=class_conditional,
        ball=ball,
        concept_names=given.concept_names if concept_names is None else concept_names,
        label_names=given.label_names if label_names is None else label_names,
        random_state=random_state,
        backend=backend,
    )
    reading = options_by_input(
        id_column=id_column, sep=sep, decimal=decimal, header=header, encoding=encoding
    )
    classes = as_names(getattr(given.head, "classes_", ()), "classes_") or ()
    known: dict[str, Names] = {
        "concepts": tuple(predictor.concept_names or ()),
        "labels": tuple(predictor.label_names or classes),
    }
    if task in WITH_LABEL_TABLES:
        known[LABEL_COLUMNS] = as_names(predictor.label_names, "label_names")
    paths = {"activations": activations, **truth._asdict(), **side_paths(context, groups, weights)}
    with started(out, paths, known, reading, workers, client) as (inputs, tasks):
        inputs.check_has_rows()
        path = _workspace.destination(out, inputs, head)
        _workspace.check_file_is_ours(path, "calibration")
        return _run(predictor, given, inputs, path, tasks)


def _run(
    predictor: ConformalPredictor, given: GivenHead, inputs: Inputs, path: Path, tasks: Runner
) -> dict[str, Any]:
    n_rows, level = inputs.activations.n_rows, predictor._level()
    unfitted = _unfitted_for_job(predictor, inputs, tasks)
    unfitted, labels = _rows.with_label_numbers(unfitted, inputs, tasks, are_first=True)
    unfitted = predictor._settings().with_alphas(unfitted)
    survey, stride = Survey.of(inputs, tasks), math.ceil(n_rows / _MOST_ROWS_FOR_ACCURACY)
    if "concepts" in inputs.sources:
        groups = groups_of(inputs.sources["concepts"].categorical)
        unfitted = predictor._settings().with_concept_groups(unfitted, groups)
    unfitted = predictor._settings().with_group_columns(unfitted, survey.group_columns)
    unfitted.check_can_keep(level)
    first_rows = _rows.first_rows(inputs, unfitted.schema, survey)

    settings = {"head, rules or names": storage.digest_of_settings(unfitted)}
    manifest = _workspace.manifest_of("calibrate", inputs, settings | given.settings(unfitted))
    workspace = _workspace.Workspace(_workspace.partial_of(path), manifest, tasks)
    check_head_resumes(unfitted, inputs, workspace)
    shared = _Shared(Portable(unfitted, given, tasks), survey, stride)
    key = survey.key(), stride, unfitted.schema.label_numbers
    paths = workspace.results(_fit, shared, inputs.shards, "calibrate", key)

    facts = [_workspace.read_result(own, mapped=True)[0] for own in paths]
    _rows.check_absences((own["absences"] for own in facts), inputs)
    accuracy = None
    if "labels" in inputs.sources and not unfitted.schema.has_label_table:
        counts = Accuracy.merged(own["accuracy"] for own in facts)
        accuracy = _reported(counts, n_rows, unfitted.schema.may_count_from_1(labels))
    results = (_workspace.read_result(own, mapped=True) for own in paths)
    calibration = storage.merged_on_disk(unfitted, results, workspace.folder)
    calibration = calibration.signed_by(inputs.first_rows(), n_rows)
    calibration.check_is_valid()
    backend = unfitted.label_scorer().backend if unfitted.schema.n_labels else None
    frozen = calibration.at(level, backend or "auto").detached(survey.overview)  # which may warn
    frozen.warn_if_slow(first_rows.activations, frozen.thresholds_of(first_rows.strata))

    inputs.check_unchanged(*given.stamps)
    _workspace.check_file_is_ours(path, "calibration")
    storage.save(path, storage.SETS, *storage.parts(calibration, level))
    del calibration, frozen  # and with them the maps of the files
    workspace.remove()
    sizes = {"n_rows": n_rows, "n_shards": len(paths), "n_reused": workspace.n_reused}
    return {"out": str(path), **sizes, "backend": backend, "accuracy": accuracy}


def _reported(accuracy: Accuracy, n_rows: int, may_count_from_1: bool) -> float:
    if may_count_from_1:
        accuracy.check_not_counted_from_1()
    tried = f"{accuracy.n_rows} of the {n_rows}" if accuracy.n_rows < n_rows else f"the {n_rows}"
    LOGGER.info(f"the head's accuracy is {accuracy.share:.1%} on {tried} calibration rows")
    accuracy.warn_if_near_chance()
    return accuracy.share


def _unfitted_for_job(predictor: ConformalPredictor, inputs: Inputs, tasks: Runner) -> Calibration:
    """Return the job's settings, as a calibration without scores."""
    first_rows, shard = inputs.first_rows(), inputs.first_shard()
    given = predictor, first_rows, _form_of_labels(predictor.task, inputs, tasks)
    if predictor.head is not None:
        # Other tasks may need a last sigmoid, which a trace drops.
        may_trace = not inputs.context and predictor.task == CLASSIFICATION
        stack = as_layers(predictor.head, first_rows.sample()) if may_trace else None
        if stack is None:
            return _unfitted(given, shard)
        predictor.head = stack
        work = stack, predictor._settings().label_rule._method
        if predictor.backend == "auto" and all(tasks.run_on_workers(_has_gpu, work)):
            predictor.backend = CUDA.name
    ((_, unfitted),) = tasks.map(_unfitted, given, [shard])
    return unfitted


def _form_of_labels(task: str, inputs: Inputs, tasks: Runner) -> Array | None:
    """Return enough of the labels to show how many grades there are, or the outputs' names."""
    if (source := inputs.sources.get("labels")) is None or task == CLASSIFICATION:
        return None
    if task in WITH_LABEL_TABLES:
        return NamedArray(np.empty((0, source.width)), source.columns)
    return _rows.distinct_labels(inputs, tasks, MOST_CLASSES)


def _has_gpu(head_and_method: tuple[Head, str]) -> bool:
    head, method = head_and_method
    try:
        ctypes.CDLL("libcuda.so.1")  # torch is too large to load just to ask
    except OSError:
        return False
    if gpu.missing("search"):
        return False
    return _kernels.resolve("auto", kernel_request(as_head(head), gpu.current(), method)).on_gpu


def _unfitted(given: tuple[ConformalPredictor, Activations, Array], shard: Shard) -> Calibration:
    """For a stored head it runs on a worker, which may have a backend that the driver lacks."""
    predictor, first_rows, labels = given
    inputs = set(shard.sources)
    with shard.locating_errors(0):
        known = inputs & set(TARGETS)
        return predictor._settings().unfitted(
            first_rows, known, "groups" in inputs, "weights" in inputs, labels=labels
        )


def _fit(shared: _Shared, shard: Shard) -> _workspace.Result:
    """Return a shard's scores, and its sums and counts."""
    unfitted = shared.unfitted.get()
    backend = unfitted.label_scorer().backend if unfitted.schema.n_labels else "auto"
    reader = _rows.ShardReader(shard, unfitted.schema, shared.survey)
    parts, accuracies = list[Calibration](), list[Accuracy]()
    for chunk, rows in reader:
        with shard.locating_errors(chunk.first):
            parts.append(unfitted.fit(rows, backend))
            if rows.knows("labels") and not unfitted.schema.has_label_table:
                taken = slice(-chunk.first % shared.stride, None, shared.stride)
                accuracies.append(unfitted.accuracy(rows, backend, taken))
    facts, arrays = storage.put_scores(parts[0].merged(parts[1:]))
    facts["absences"] = reader.absences
    if accuracies:
        facts["accuracy"] = [np.asarray(x).tolist() for x in Accuracy.merged(accuracies)]
    return facts, arrays
