"""The calibration job: each shard's sorted scores, then a merge on disk."""

import ctypes
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from senn_fast import _kernels
from senn_fast._ball import Ball
from senn_fast._heads.mlp import MlpHead, as_stack
from senn_fast._heads.stack import Head
from senn_fast._inputs.activations import Activations
from senn_fast._inputs.targets import as_names
from senn_fast._kernels import gpu
from senn_fast._kernels.table import CUDA
from senn_fast._search.versions import kernel_request
from senn_fast.conformal import _merge, _storage
from senn_fast.conformal._calibration import Calibration, signatures_of
from senn_fast.conformal._mean_row import MeanRow
from senn_fast.conformal._predictor import ConformalPredictor
from senn_fast.conformal._speed import warn_if_slow
from senn_fast.conformal.calibrators._split import SplitCalibrator
from senn_fast.jobs import _sorting, _truth, _workspace
from senn_fast.jobs._formats.options import ByInput, options_by_input
from senn_fast.jobs._given_head import GivenHead, PortableCalibration, check_head_resumes, prepared
from senn_fast.jobs._inputs import ContextPaths, Inputs, side_paths
from senn_fast.jobs._runners import Runner
from senn_fast.jobs._shards import TARGETS, Shard
from senn_fast.jobs._source import PathLike, Paths
from senn_fast.jobs._start import started
from senn_fast.jobs._survey import Survey
from senn_fast.jobs._thresholds import split_calibrators, thresholds_for
from senn_fast.jobs._truth import Accuracy


class _Shared(NamedTuple):
    """What every shard's task needs. The accuracy is counted on every ``stride``-th row."""

    calibration: PortableCalibration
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
    alpha: float = 0.1,
    concept_rule: Any = "recall",
    label_rule: Any = "radius",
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
        context: one input, or a tuple of them, whose rows may have any shape.
        groups, weights: one for each row.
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
        by name.
    """
    paths = _truth.paths(activations, concepts, labels, concept_mask)
    if labels is not None and head is None:
        raise ValueError("label sets need the head; pass it too")
    given = GivenHead.of(head, sigmoid, relu)
    predictor = ConformalPredictor(
        given.head,
        alpha,
        concept_rule=concept_rule,
        label_rule=label_rule,
        class_conditional=class_conditional,
        ball=ball,
        concept_names=given.concept_names if concept_names is None else concept_names,
        label_names=given.label_names if label_names is None else label_names,
        random_state=random_state,
        backend=backend,
    )
    _truth.check_not_intervals(predictor.concept_rule)
    reading = options_by_input(
        id_column=id_column, sep=sep, decimal=decimal, header=header, encoding=encoding
    )
    classes = as_names(getattr(given.head, "classes_", ()), "classes_")
    known = {"concepts": predictor.concept_names or (), "labels": predictor.label_names or classes}
    paths |= side_paths(context, groups, weights)
    with started(out, paths, known, reading, workers, client) as (inputs, tasks):
        inputs.check_has_rows()
        path = _workspace.destination(out, inputs, head)
        _workspace.check_file_is_ours(path, "calibration")
        return _run(predictor, given, inputs, path, tasks)


def _run(
    predictor: ConformalPredictor, given: GivenHead, inputs: Inputs, path: Path, tasks: Runner
) -> dict[str, Any]:
    first_rows = inputs.first_rows()
    unfitted = _unfitted_for_job(predictor, first_rows, inputs, tasks)
    inputs.check_mask_names(unfitted.concept_names)
    unfitted = _truth.reading_labels(unfitted, inputs, tasks, is_first=True)
    unfitted.warn_if_probabilities(first_rows)
    survey = Survey.of(inputs, tasks)
    if unfitted.labels:
        unfitted.labels.check_allows(survey.overview)
    stride = math.ceil(inputs.activations.n_rows / _truth.MOST_ROWS_FOR_ACCURACY)
    shared = _Shared(PortableCalibration(unfitted, given, tasks), survey, stride)

    manifest = _workspace.manifest_of("calibrate", inputs, given.job_settings(unfitted, first_rows))
    workspace = _workspace.Workspace(_workspace.partial_of(path), manifest, tasks)
    check_head_resumes(unfitted, inputs, workspace)
    key = survey.key(), stride, unfitted.label_numbers
    results = workspace.results(_score, shared, inputs.shards, "calibrate", key)
    facts = [_workspace.read_result(result, mapped=True)[0] for result in results]
    _truth.check_absences((own["absences"] for own in facts), inputs)
    accuracy = None
    if "labels" in inputs.sources:
        counts = Accuracy.sum(own["accuracy"] for own in facts)
        accuracy = counts.reported(inputs.activations.n_rows)

    calibration = _merged(unfitted, results, workspace.folder)
    calibration.check_has_scores()
    thresholds = thresholds_for(
        calibration, predictor.alpha, survey.overview
    ).labels  # which may warn
    if unfitted.labels and thresholds:
        warn_if_slow(unfitted.labels, first_rows, thresholds.at(slice(0, 1)))
    signatures = signatures_of(first_rows.sample(), inputs.activations.n_rows)
    inputs.check_unchanged(*given.stamps)
    _workspace.check_file_is_ours(path, "calibration")
    _storage.save(path, replace(calibration, signatures=signatures), predictor.alpha)
    del calibration, thresholds  # and with them the maps of the files
    workspace.remove()
    sizes = {"n_rows": inputs.activations.n_rows, "n_shards": len(results)}
    backend = unfitted.labels and unfitted.labels.backend
    sizes["n_reused"] = workspace.n_reused
    return {"out": str(path), **sizes, "backend": backend, "accuracy": accuracy}


def _unfitted_for_job(
    predictor: ConformalPredictor, first_rows: Activations, inputs: Inputs, tasks: Runner
) -> Calibration:
    """Return the job's settings, as a calibration without scores."""
    shard = inputs.shard(0, 0, first_rows.n_rows)
    if predictor.head is not None:
        stack = None if inputs.context else as_stack(predictor.head, first_rows.sample().values)
        if stack is None:
            return _unfitted((predictor, first_rows), shard)
        predictor.head = stack
        work = stack, getattr(predictor.label_rule, "_method", "auto")
        if predictor.backend == "auto" and all(tasks.run_on_workers(_has_gpu, work)):
            predictor.backend = CUDA.name
    ((_, unfitted),) = tasks.map(_unfitted, (predictor, first_rows), [shard])
    return unfitted


def _has_gpu(head_and_method: tuple[Head, str]) -> bool:
    head, method = head_and_method
    try:
        ctypes.CDLL("libcuda.so.1")  # torch is too large to load just to ask
    except OSError:
        return False
    if gpu.missing("search"):
        return False
    return _kernels.resolve("auto", kernel_request(MlpHead(head), gpu.current(), method)).on_gpu


def _unfitted(given: tuple[ConformalPredictor, Activations], shard: Shard) -> Calibration:
    """For a plain stack it runs on a worker, which may have a backend that the driver lacks."""
    with shard.locating_errors(0):
        return given[0]._unfitted(given[1], *(target in shard.sources for target in TARGETS))


def _score(shared: _Shared, shard: Shard) -> _workspace.Result:
    """Return a shard's scores, and its sums and counts."""
    unfitted = shared.calibration.get()
    parts, backend = [], unfitted.labels.backend if unfitted.labels else "auto"
    accuracies, absences = [], dict[str, int]()
    for chunk in shard.chunks(unfitted.names):
        rows, given = chunk.activations, shared.survey.groups_and_weights(chunk)
        with shard.locating_errors(chunk.first):
            truth = _truth.concepts_of(chunk, shard, unfitted)
            parts.append(unfitted.fit(rows, truth, chunk.labels, given, backend))
            if chunk.labels is not None:
                labels = unfitted.label_indices(chunk.labels, rows)
                head = prepared(unfitted.label_target())
                accuracies.append(Accuracy.of(head, chunk, labels, shared.stride))
        _truth.note_absences(absences, chunk)
    facts, arrays = _scores_of(_merge.merge(parts))
    facts["absences"] = absences
    if mean := MeanRow.merge([part.mean_row for part in parts]):
        arrays["sums"], facts["n_rows"] = mean
    if accuracies:
        facts["accuracy"] = Accuracy.sum(accuracies).as_facts()
    return facts, arrays


def _scores_of(whole: Calibration) -> _workspace.Result:
    facts: dict[str, Any] = {"one_per_row": whole.one_per_row}
    arrays = dict[str, np.ndarray]()
    for name, calibrator in split_calibrators(whole).items():
        if calibrator.scores:
            values, offsets, weights = _sorting.concatenated(calibrator.scores)
            arrays |= {f"{name}.scores": values, f"{name}.offsets": offsets}
            if weights is not None:
                arrays[f"{name}.weights"] = weights
            if calibrator.is_grouped:
                facts[f"{name}.groups"] = calibrator.groups
    return facts, arrays


def _merged(unfitted: Calibration, results: list[Path], folder: Path) -> Calibration:
    parts: dict[str, list[_sorting.Binned]] = {name: [] for name in TARGETS}
    means = []
    for path in results:
        facts, arrays = _workspace.read_result(path, mapped=True)
        means += [MeanRow(arrays["sums"], facts["n_rows"])] if "sums" in arrays else []
        for name, own in parts.items():
            if f"{name}.scores" in arrays:  # a shard may have no true concept in any group
                values, offsets = arrays[f"{name}.scores"], arrays[f"{name}.offsets"]
                weights, groups = arrays.get(f"{name}.weights"), facts.get(f"{name}.groups")
                own.append(_sorting.Binned.of(values, offsets, weights, groups or [None]))
    calibrators = {}
    for name, empty in split_calibrators(unfitted).items():
        scores = _sorting.merge_to_files(parts[name], folder / f"_merged-{name}.scores")
        calibrators[name] = SplitCalibrator(empty.rule, scores)
    merged = unfitted.with_calibrators(calibrators, facts["one_per_row"])
    return replace(merged, mean_row=MeanRow.merge(means))
