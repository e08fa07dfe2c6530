"""The prediction job: a Parquet file for each shard, in a folder that appears once it is whole."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np

from senn_fast._core import files
from senn_fast.jobs import _workspace
from senn_fast.jobs._frozen_predictor import FrozenPredictor, SavedCalibration
from senn_fast.jobs._given_head import check_head_resumes, prepared
from senn_fast.jobs._inputs import ContextPaths, Inputs, side_paths
from senn_fast.jobs._runners import runner
from senn_fast.jobs._shards import TARGETS, Shard
from senn_fast.jobs._source import PathLike, Paths

_STAMP = b"senn_fast.stamp"


def predict(
    activations: Paths,
    *,
    calibration: PathLike,
    out: PathLike,
    context: ContextPaths | None = None,
    groups: Paths | None = None,
    weights: Paths | None = None,
    head: Any = None,
    label_rule: Any = None,
    concept_rule: Any = None,
    alpha: float | None = None,
    backend: str = "auto",
    workers: int | None = None,
    client: Any = None,
) -> dict[str, Any]:
    """Write the sets of all rows to the folder ``out``, for ``pandas.read_parquet``.

    It has the rows in order, and a column of lists of indices for each of ``labels`` and
    ``concepts`` that is calibrated.

    Args:
        calibration: a saved one.
        context, groups, weights: as in ``calibrate``, and needed if its rows had them.
        head: as in ``calibrate``. It is needed if it was not stored, and is checked against the
            calibration.
        label_rule, concept_rule: likewise, for a score of your own.
        alpha: by default, the calibration's.
        backend: by default the one that calibrated, if every worker has it.

    Returns:
        ``out``, ``n_rows``, ``n_shards``, ``n_reused``, ``backend`` and ``alpha``, by name.
    """
    rules = {"label_rule": label_rule, "concept_rule": concept_rule}
    saved = SavedCalibration.read(calibration, head, alpha, backend, **rules)
    saved.whole.check_given(groups, weights)
    paths = {"activations": activations, **side_paths(context, groups, weights)}
    with _workspace.locked(out), runner(workers, client) as tasks:
        inputs = Inputs(tasks, paths, saved.names)
        path = _workspace.destination(out, inputs, calibration, head)
        frozen = saved.freeze(inputs, tasks, runs_head=True)
        shards = inputs.shards or [inputs.shard(0, 0, 0)]
        manifest = _workspace.manifest_of("predict", inputs, frozen.settings)
        finished = manifest | {
            "input sizes or times": _workspace.digest([s.stamp() for s in shards])
        }
        folder = _reopen(path, finished, shards)
        n_reused = len(shards)
        if folder != path:
            workspace = _workspace.Workspace(folder, manifest, tasks)
            check_head_resumes(frozen.calibration.get(), inputs, folder)
            list(
                workspace.run(
                    _write, (frozen, folder), shards, lambda s: _is_done(folder, s), "predict"
                )
            )
            wanted = {_part(folder, shard) for shard in shards}
            for stray in {*folder.glob("part-*.parquet"), *folder.glob(".*.part")} - wanted:
                stray.unlink()
            (folder / _workspace.PROBE).unlink(missing_ok=True)
            workspace.write_manifest(finished)
            folder.rename(path)
            n_reused = workspace.n_reused
    target = frozen.calibration.get().labels
    sizes = {"n_rows": inputs.activations.n_rows, "n_shards": len(shards), "n_reused": n_reused}
    return {"out": str(path), **sizes, "backend": target and target.backend, "alpha": saved.alpha}


def _reopen(path: Path, finished: dict[str, Any], shards: list[Shard]) -> Path:
    """Return the folder to work in, which is ``path`` itself only if nothing is left to do."""
    folder = _workspace.partial_of(path)
    if path.exists() and not path.is_dir():
        raise FileExistsError(f"{path} is a file; name a folder to write")
    _workspace.check_same_job(path, finished)
    if path.exists() and any(path.iterdir()):
        if all(_is_done(path, shard) for shard in shards):
            return path
        path.rename(folder)
    return folder


def _part(folder: Path, shard: Shard) -> Path:
    return folder / f"part-{shard.number:08}.parquet"


def _is_done(folder: Path, shard: Shard) -> bool:
    from pyarrow import parquet

    with contextlib.suppress(OSError, ValueError):
        found = parquet.read_metadata(_part(folder, shard)).metadata or {}
        return found.get(_STAMP) == _workspace.digest(shard.stamp()).encode()
    return False


def _write(job: tuple[FrozenPredictor, Path], shard: Shard) -> None:
    import pyarrow as pa
    from pyarrow import parquet

    frozen, folder = job
    calibration = frozen.calibration.get()
    head = prepared(calibration.labels) if calibration.labels else None
    names = [name for name in ("labels", "concepts") if getattr(calibration, name)]
    schema, stamp = pa.schema([(name, pa.list_(pa.int32())) for name in names]), shard.stamp()
    options = {"write_statistics": False, "use_dictionary": True}
    with (
        files.replacing(_part(folder, shard)) as file,
        parquet.ParquetWriter(file, schema, **options) as writer,
    ):
        for chunk in shard.chunks({}):
            with shard.locating_errors(chunk.first):
                thresholds = frozen.thresholds_of(frozen.survey.groups_and_weights(chunk))
                masks = calibration.sets(chunk.activations, head, thresholds)
            sets = dict(zip(TARGETS, masks, strict=True))
            columns = [pa.ListArray.from_arrays(*_as_lists(sets[name])) for name in names]
            writer.write_batch(pa.record_batch(columns, schema))
        writer.add_key_value_metadata({_STAMP: _workspace.digest(stamp)})


def _as_lists(sets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return Arrow's offsets and values."""
    members, width = np.flatnonzero(sets).astype(np.int32), sets.shape[1]
    offsets = members.searchsorted(np.arange(0, sets.size + 1, width, dtype=np.int32))
    return offsets.astype(np.int32), members % np.int32(width)
