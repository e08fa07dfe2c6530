"""The evaluation job: each shard's exact counts, summed."""

import contextlib
import tempfile
from fractions import Fraction
from pathlib import Path
from typing import Any

from senn_fast._inputs.population import Population
from senn_fast.conformal import _metrics, _tallies
from senn_fast.conformal._tallies import Tallies, Tally
from senn_fast.jobs import _workspace
from senn_fast.jobs._calibrate import concepts_of
from senn_fast.jobs._cutoffs import Cutoffs
from senn_fast.jobs._runners import runner
from senn_fast.jobs._shards import HALVES, Inputs, Shard
from senn_fast.jobs._source import PathLike, Paths


def evaluate(
    activations: Paths,
    *,
    calibration: PathLike,
    concepts: Paths | None = None,
    labels: Paths | None = None,
    alpha: float | None = None,
    work: PathLike | None = None,
    backend: str = "auto",
    workers: int | None = None,
    client: Any = None,
) -> _metrics.Evaluation:
    """Return what ``ConformalPredictor.evaluate`` would for all the rows.

    Args:
        work: a folder for the shards' counts, which is removed at the end. This job has no output
            to keep them beside, so it can resume only if it is given one.

    The other arguments are those of ``predict``.
    """
    if concepts is None and labels is None:
        raise ValueError("pass concepts, labels or both")
    cutoffs = Cutoffs.read(calibration, alpha, backend)
    if concepts is not None:
        cutoffs.calibration.concept_half()
    if labels is not None:
        cutoffs.calibration.label_half()
    paths = {"activations": activations, "concepts": concepts, "labels": labels}
    with runner(workers, client) as tasks, contextlib.ExitStack() as stack:
        inputs = Inputs(tasks, paths, cutoffs.calibration.names)
        inputs.check_has_rows()
        cutoffs = cutoffs.for_job(inputs, tasks)
        work = work or Path(stack.enter_context(tempfile.TemporaryDirectory()), "work")
        manifest = _workspace.manifest_of("evaluate", inputs, cutoffs.settings())
        workspace = _workspace.Workspace(
            _workspace.destination(work, inputs, calibration), manifest, tasks
        )
        results = workspace.results(_count, cutoffs, inputs.shards, "evaluate")
        tallies = [_tallies_of(*_workspace.read_result(path)) for path in results]
        workspace.remove()
    return _metrics.summarise(cutoffs.calibration, cutoffs.alpha, tallies)


def _count(cutoffs: Cutoffs, shard: Shard) -> _workspace.Result:
    calibration, tallies = cutoffs.calibration, []
    engine = cutoffs.engine() if "labels" in shard.sources else None
    for first, rows, concepts, labels in shard.chunks(calibration.names):
        with shard.naming_rows(first):
            truth = (
                None if concepts is None else concepts_of(concepts, rows, shard, calibration),
                None if labels is None else calibration.label_indices(labels, rows),
            )
            tallies += _tallies.count(
                calibration, engine, rows, cutoffs.thresholds, *truth, Population(rows)
            )
    facts: dict[str, Any] = {"n_rows": shard.stop - shard.start}
    arrays: dict[str, Any] = {}
    for name in filter(shard.sources.__contains__, HALVES):
        total = Tally.sum([getattr(part, name) for part in tallies])
        facts[name] = [str(total.hits), *map(int, total[1:5])]
        arrays |= {f"{name}.hits": total.class_hits, f"{name}.rows": total.class_rows}
    return facts, arrays


def _tallies_of(facts: dict[str, Any], arrays: dict[str, Any]) -> Tallies:
    def tally(name: str) -> Tally | None:
        if name not in facts:
            return None
        hits, *counts = facts[name]
        return Tally._make(
            [Fraction(hits), *counts, arrays[f"{name}.hits"], arrays[f"{name}.rows"]]
        )

    return Tallies(None, facts["n_rows"], *map(tally, HALVES))
