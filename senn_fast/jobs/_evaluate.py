"""The evaluation job: each shard's exact counts, summed."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction
from typing import Any

import numpy as np

from senn_fast.conformal import _counts, _metrics
from senn_fast.conformal._counts import CoverageCounts, GroupCounts
from senn_fast.jobs import _truth, _workspace
from senn_fast.jobs._formats.options import ByInput, options_by_input
from senn_fast.jobs._frozen_predictor import FrozenPredictor, SavedCalibration
from senn_fast.jobs._given_head import check_head_resumes, prepared
from senn_fast.jobs._inputs import ContextPaths, side_paths
from senn_fast.jobs._shards import TARGETS, Shard
from senn_fast.jobs._source import PathLike, Paths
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
    alpha: float | None = None,
    work: PathLike | None = None,
    backend: str = "auto",
    id_column: ByInput[str | bool] = None,
    sep: ByInput[str] = None,
    decimal: ByInput[str] = None,
    header: ByInput[bool | int] = None,
    encoding: ByInput[str] = None,
    workers: int | None = None,
    client: Any = None,
) -> _metrics.Evaluation:
    """Return what ``ConformalPredictor.evaluate`` would for all the rows.

    Args:
        groups: gives the figures of each group too, whether the calibration had groups or not.
        work: a folder for the shards' counts, which are removed at the end. This job has no output
            to keep them beside, so it can resume only if it is given one.

    The other arguments are those of ``calibrate`` and ``predict``.
    """
    paths = _truth.paths(activations, concepts, labels, concept_mask)
    rules = {"label_rule": label_rule, "concept_rule": concept_rule}
    saved = SavedCalibration.read(calibration, head, alpha, backend, sigmoid, relu, **rules)
    saved.whole.check_given(groups if saved.whole.calibrator.is_grouped else None, weights)
    if concepts is not None:
        saved.whole.concept_target()
    if labels is not None:
        saved.whole.label_target()
    reading = options_by_input(
        id_column=id_column, sep=sep, decimal=decimal, header=header, encoding=encoding
    )
    paths |= side_paths(context, groups, weights)
    with (
        started(work, paths, saved.names, reading, workers, client) as (inputs, tasks),
        contextlib.ExitStack() as stack,
    ):
        inputs.check_has_rows()
        inputs.check_mask_names(saved.whole.concept_names)
        saved = saved._replace(
            whole=_truth.reading_labels(saved.whole, inputs, tasks, is_first=False)
        )
        frozen = saved.freeze(inputs, tasks, runs_head=labels is not None)
        work = work or stack.enter_context(claimed(None)) / "work"
        manifest = _workspace.manifest_of("evaluate", inputs, frozen.settings)
        workspace = _workspace.Workspace(
            _workspace.destination(work, inputs, calibration, head), manifest, tasks
        )
        if labels is not None:
            check_head_resumes(frozen.calibration.get(), inputs, workspace)
        key = frozen.survey.key(), saved.whole.label_numbers
        all_counts, absences = list[GroupCounts](), []
        for path in workspace.results(_count, frozen, inputs.shards, "evaluate", key):
            facts, arrays = _workspace.read_result(path)
            all_counts = _by_group([*all_counts, *_counts_of(facts, arrays)])
            absences.append(facts["absences"])
        _truth.check_absences(absences, inputs)
        inputs.check_unchanged(*saved.stamps)
        workspace.remove()
    if any(isinstance(part.group, str) for part in all_counts):  # beside the calibration's numbers
        all_counts = [part._replace(group=str(part.group)) for part in all_counts]
    return _metrics.summarise(saved.whole, saved.alpha, all_counts)


def _count(frozen: FrozenPredictor, shard: Shard) -> _workspace.Result:
    calibration, all_counts = frozen.calibration.get(), list[GroupCounts]()
    head = prepared(calibration.label_target()) if "labels" in shard.sources else None
    absences: dict[str, int] = {}
    for chunk in shard.chunks(calibration.names):
        rows, labels = chunk.activations, chunk.labels
        with shard.locating_errors(chunk.first):
            if concepts := _truth.concepts_of(chunk, shard, calibration):
                calibration.concept_target().check_mask(concepts)
            truth = concepts, None if labels is None else calibration.label_indices(labels, rows)
            given = frozen.survey.groups_and_weights(chunk)
            thresholds = frozen.thresholds_of(given)
            counted = _counts.count(calibration, head, rows, thresholds, *truth, given)
        all_counts = _by_group([*all_counts, *counted])
        _truth.note_absences(absences, chunk)
    facts, arrays = _result_of(all_counts)
    return facts | {"absences": absences}, arrays


def _by_group(all_counts: Iterable[GroupCounts]) -> list[GroupCounts]:
    """Return one sum for each group."""
    parts, sums = defaultdict(list), []
    for part in all_counts:
        parts[part.group].append(part)
    for group, own in parts.items():
        targets = ([getattr(part, name) for part in own] for name in TARGETS)
        totals = (target[0] and CoverageCounts.sum(target) for target in targets)
        sums.append(GroupCounts(group, sum(part.n_rows for part in own), *totals))
    return sums


def _result_of(all_counts: list[GroupCounts]) -> _workspace.Result:
    """Return a shard's counts as they are stored: arrays as such, and exact numbers as text."""
    groups, arrays = [], defaultdict(list)
    for part in all_counts:
        facts: dict[str, Any] = {"group": part.group, "n_rows": part.n_rows}
        for name in TARGETS:
            counts = getattr(part, name)
            for field, value in counts._asdict().items() if counts else ():
                if isinstance(value, np.ndarray):
                    arrays[f"{name}.{field}"].append(value)
                else:
                    exact = str(value) if isinstance(value, Fraction) else int(value)
                    facts.setdefault(name, {})[field] = exact
        groups.append(facts)
    return {"groups": groups}, {key: np.stack(own) for key, own in arrays.items()}


def _counts_of(facts: dict[str, Any], arrays: dict[str, Any]) -> list[GroupCounts]:
    def counts(place: int, name: str) -> CoverageCounts | None:
        if (numbers := facts["groups"][place].get(name)) is None:
            return None
        fields: dict[str, Any] = {
            key: Fraction(x) if isinstance(x, str) else x for key, x in numbers.items()
        }
        for field in set(CoverageCounts._fields) - set(numbers):
            fields[field] = arrays[f"{name}.{field}"][place]
        return CoverageCounts(**fields)

    return [
        GroupCounts(own["group"], own["n_rows"], *(counts(place, name) for name in TARGETS))
        for place, own in enumerate(facts["groups"])
    ]
