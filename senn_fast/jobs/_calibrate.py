"""The calibration job: each shard's sorted scores, then a merge on disk."""

import ctypes
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from senn_fast import _kernels
from senn_fast._ball import Ball
from senn_fast._core import files
from senn_fast._heads.mlp import MlpHead
from senn_fast._heads.stack import Head
from senn_fast._inputs.activations import Activations
from senn_fast._inputs.population import Population
from senn_fast._inputs.targets import Concepts
from senn_fast._kernels import gpu
from senn_fast._search.versions import kernel_request
from senn_fast.conformal import _merge, _storage
from senn_fast.conformal._calibration import Calibration, signatures_of
from senn_fast.conformal._predictor import ConformalPredictor
from senn_fast.conformal._scores import Scores
from senn_fast.conformal._strata import Strata
from senn_fast.jobs import _workspace
from senn_fast.jobs._head_file import read_head
from senn_fast.jobs._runners import Runner, runner
from senn_fast.jobs._shards import HALVES, Inputs, Shard
from senn_fast.jobs._sorting import Binned, merge_to_file
from senn_fast.jobs._source import PathLike, Paths


def calibrate(
    activations: Paths,
    *,
    out: PathLike,
    concepts: Paths | None = None,
    labels: Paths | None = None,
    head: Any = None,
    alpha: float = 0.1,
    concept_rule: Any = "recall",
    label_rule: Any = "radius",
    class_conditional: bool = False,
    ball: Ball | None = None,
    concept_names: Sequence[str] | None = None,
    label_names: Sequence[str] | None = None,
    random_state: int = 0,
    backend: str = "auto",
    workers: int | None = None,
    client: Any = None,
) -> dict[str, Any]:
    """Write to ``out`` the calibration that ``ConformalPredictor`` would make of all the rows.

    Args:
        head: a file with ``W0, b0[, W1, b1]``, ``sigmoid`` and any ``concept_names`` and
            ``label_names``; or a ``Head``, or a module that is a plain stack of layers.
        backend: ``"auto"`` is ``"cuda"`` if every worker has a GPU.

    The other arguments are those of ``ConformalPredictor``.

    Returns:
        ``out``, ``n_rows``, ``n_shards``, ``n_reused`` and ``backend``, by name.
    """
    if concepts is None and labels is None:
        raise ValueError("pass concepts, labels or both")
    if labels is not None and head is None:
        raise ValueError("label sets need the head; pass it too")
    given_head = head
    if isinstance(head, str | os.PathLike):
        head, *names = read_head(Path(head).expanduser())
        concept_names = names[0] if concept_names is None else concept_names
        label_names = names[1] if label_names is None else label_names
    elif head is not None and not isinstance(head, Head):
        head = Head.from_module(head)
    predictor = ConformalPredictor(
        head,
        alpha,
        concept_rule=concept_rule,
        label_rule=label_rule,
        class_conditional=class_conditional,
        ball=ball,
        concept_names=concept_names,
        label_names=label_names,
        random_state=random_state,
        backend=backend,
    )
    paths = {"activations": activations, "concepts": concepts, "labels": labels}
    with runner(workers, client) as tasks:
        known = {"concepts": predictor.concept_names, "labels": predictor.label_names}
        inputs = Inputs(tasks, paths, known)
        inputs.check_has_rows()
        path = _workspace.destination(out, inputs, given_head)
        _workspace.check_file_is_ours(path, "calibration")
        return _run(predictor, inputs, path, tasks)


def _run(
    predictor: ConformalPredictor, inputs: Inputs, path: Path, tasks: Runner
) -> dict[str, Any]:
    opening = inputs.opening()
    if (
        predictor.backend == "auto"
        and predictor.head
        and all(tasks.ask_all(_has_gpu, predictor.head))
    ):
        predictor.backend = "cuda"
    ((_, blank),) = tasks.map(_blank, (predictor, opening), [inputs.shards[0]])
    blank.warn_if_probabilities(opening)

    unprobed = blank.labels and replace(
        blank.labels, probe=opening.read(slice(0, 0)), probe_logits=np.empty(0)
    )
    settings = {
        "head, rules or names": files.digest(*_storage.parts(replace(blank, labels=unprobed), 0.5))
    }
    manifest = _workspace.manifest_of("calibrate", inputs, settings)
    workspace = _workspace.Workspace(_workspace.partial_of(path), manifest, tasks)
    results = workspace.results(_score, blank, inputs.shards, "calibrate")

    calibration = _merged(blank, results, workspace.folder)
    calibration.check_has_scores()
    calibration.thresholds(predictor.alpha, Population(opening))  # warns of too few rows
    signatures = signatures_of(opening.sample(), inputs.activations.n_rows)
    _storage.save(path, replace(calibration, signatures=signatures), predictor.alpha)
    del calibration  # and with it the maps of the files
    workspace.remove()
    sizes = {"n_rows": inputs.activations.n_rows, "n_shards": len(results)}
    backend = blank.labels and blank.labels.backend
    return {"out": str(path), **sizes, "n_reused": workspace.n_reused, "backend": backend}


def _has_gpu(head: Head) -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")  # torch is too large to load just to ask
    except OSError:
        return False
    if gpu.missing("search"):
        return False
    return _kernels.resolve("auto", kernel_request(MlpHead(head), gpu.current())).on_gpu


def _blank(given: tuple[ConformalPredictor, Activations], shard: Shard) -> Calibration:
    """It runs on a worker, which may have a backend that the driver lacks."""
    with shard.naming_rows(0):
        return given[0]._blank(given[1], *(half in shard.sources for half in HALVES))


def _score(blank: Calibration, shard: Shard) -> _workspace.Result:
    parts, backend = [], blank.labels.backend if blank.labels else "auto"
    for first, rows, concepts, labels in shard.chunks(blank.names):
        with shard.naming_rows(first):
            truth = None if concepts is None else concepts_of(concepts, rows, shard, blank)
            parts.append(blank.on(rows, truth, labels, Population(rows), backend))
    whole, arrays = _merge.merge(parts), dict[str, np.ndarray]()
    for name in HALVES:
        if half := getattr(whole, name):
            scores = half.strata.of_group(None)
            arrays |= {f"{name}.scores": scores.values, f"{name}.offsets": scores.offsets}
    return {"one_per_row": bool(whole.concepts and whole.concepts.one_per_row)}, arrays


def concepts_of(
    values: np.ndarray, rows: Activations, shard: Shard, calibration: Calibration
) -> Concepts:
    is_matrix = rows.n_concepts == 1 and values.dtype.kind != "O"
    columns = shard.sources["concepts"].columns
    values = values.reshape(len(values), -1) if is_matrix else values
    return Concepts(values, rows, calibration.concept_names, columns=columns)


def _merged(blank: Calibration, results: list[Path], folder: Path) -> Calibration:
    parts: dict[str, list[Binned]] = {name: [] for name in HALVES if getattr(blank, name)}
    for path in results:
        facts, arrays = _workspace.read_result(path, mapped=True)
        for name, own in parts.items():
            own.append(Binned.of(arrays[f"{name}.scores"], arrays[f"{name}.offsets"]))
    scores: dict[str, Scores] = {
        name: merge_to_file(own, folder / name) for name, own in parts.items()
    }
    concepts = blank.concepts and replace(
        blank.concepts, strata=Strata({None: scores["concepts"]}), one_per_row=facts["one_per_row"]
    )
    labels = blank.labels and replace(blank.labels, strata=Strata({None: scores["labels"]}))
    return replace(blank, concepts=concepts, labels=labels)
