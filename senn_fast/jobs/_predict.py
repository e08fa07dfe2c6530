"""The prediction job: a Parquet file for each shard, then a folder of them or one CSV file."""

import contextlib
import functools
from pathlib import Path
from typing import Any, NamedTuple

from senn_fast._core import files, options
from senn_fast._tables.formats.options import ByInput, options_by_input
from senn_fast._tables.inputs import ContextPaths, Inputs, side_paths
from senn_fast._tables.shards import Shard
from senn_fast._tables.source import PathLike, Paths, local_path
from senn_fast.conformal import storage
from senn_fast.jobs import _rows, _sets_csv, _workspace
from senn_fast.jobs._given_head import GivenHead, check_head_resumes
from senn_fast.jobs._runners import Runner
from senn_fast.jobs._saved import SavedPredictor, Served
from senn_fast.jobs._sets_table import SetsTable
from senn_fast.jobs._start import started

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
    sigmoid: bool | None = None,
    relu: bool = False,
    label_rule: Any = None,
    concept_rule: Any = None,
    alpha: float | None = None,
    explain: bool = False,
    backend: str = "auto",
    id_column: ByInput[str | bool] = None,
    sep: ByInput[str] = None,
    decimal: ByInput[str] = None,
    header: ByInput[bool | int] = None,
    encoding: ByInput[str] = None,
    workers: int | None = None,
    client: Any = None,
) -> dict[str, Any]:
    """Write the sets of all rows to the folder ``out``, for ``pandas.read_parquet``, or to a .csv.

    It has the rows in order, with their ids if they have any, and a column of lists of indices for
    each of ``labels`` and ``concepts`` that is calibrated. ``label_names`` and ``concept_names``
    have the same sets by name, if the calibration has names. ``intervals`` has each concept's two
    ends. A selective predictor gives the columns ``label`` and ``accepted``.

    Args:
        calibration: a saved conformal, selective or online predictor.
        context, groups, weights: as in ``calibrate``, and needed if its rows had them.
        head, sigmoid, relu: as in ``calibrate``. The head is needed if it was not stored, and is
            checked against the calibration.
        label_rule, concept_rule: likewise, for a score of your own.
        alpha: by default, the calibration's.
        explain: adds each row's ``explanation`` and, in Parquet, the ``changes`` that give
            each label.
        backend: by default the one that calibrated, if every worker has it.
        id_column, sep, decimal, header, encoding: see ``senn_fast.jobs``.

    Returns:
        ``out``, ``n_rows``, ``n_shards``, ``n_reused``, ``backend`` and ``alpha``, by name. For a
        selective predictor, ``max_error`` takes the place of the last.
    """
    given = GivenHead.of(head, sigmoid, relu)
    if files.kind_of(path := local_path(calibration)) == storage.DIALOGUES:
        raise ValueError(f"{path} is an InteractivePredictor, whose sets need answers: use ask")
    saved = SavedPredictor.read(calibration, given, alpha, backend, label_rule, concept_rule)
    saved.calibration.schema.check_strata(
        groups is not None, weights is not None, reports_groups=False
    )
    if explain := options.flag(explain, "explain"):
        saved.calibration.schema.check_takes({"labels"})
        if saved.is_gate:
            raise ValueError("a selective predictor has no sets to explain; leave out explain")
    reading = options_by_input(
        id_column=id_column, sep=sep, decimal=decimal, header=header, encoding=encoding
    )
    paths = {"activations": activations, **side_paths(context, groups, weights)}
    known = _rows.expected_names(saved.calibration)
    with started(out, paths, known, reading, workers, client) as (inputs, tasks):
        path = _workspace.destination(out, inputs, calibration, head)
        served = saved.served(inputs, tasks)
        frozen = served.predictor.get()
        table = SetsTable.of(frozen, inputs.ids, explain)
        names = [*inputs.sources, "ids"] if table.id_column else list(inputs.sources)
        shards = [inputs.shard(x.number, x.start, x.stop, names) for x in inputs.shards]
        shards = shards or [inputs.shard(0, 0, 0)]
        n_reused = _run(_Job(served, table), saved, inputs, shards, path, tasks)
    sizes = {"n_rows": inputs.activations.n_rows, "n_shards": len(shards), "n_reused": n_reused}
    level = {"max_error" if saved.is_gate else "alpha": saved.level.alpha}
    return {"out": str(path), **sizes, "backend": frozen.backend, **level}


class _Job(NamedTuple):
    served: Served
    table: SetsTable


def _run(
    job: _Job,
    saved: SavedPredictor,
    inputs: Inputs,
    shards: list[Shard],
    path: Path,
    tasks: Runner,
) -> int:
    """Write what is missing and publish it. Return the number of shards that were done before."""
    served, table = job
    manifest = _workspace.manifest_of(
        "predict", inputs, served.settings | ({"explain": True} if table.explains else {})
    )
    finished = manifest | {"input sizes or times": _workspace.digest([s.stamp() for s in shards])}
    is_csv = _sets_csv.is_csv(path)
    missing = shards
    if not is_csv:
        missing = _missing_in(path, finished, shards, table)
    elif _sets_csv.is_finished(path, manifest, finished):
        missing = []
    if not missing:
        return len(shards)
    if path.is_file():
        inputs.check_has_rows()  # or a failed export would replace a result

    folder = _workspace.partial_of(path)
    workspace = _workspace.Workspace(folder, manifest, tasks, 0o700 if path.exists() else 0o777)
    if path.exists():
        files.copy_permissions(path, folder)
    check_head_resumes(served.predictor.get(), inputs, workspace)
    is_done = functools.partial(_is_done, folder, table)
    list(workspace.run(_write, (job, folder), missing, is_done, "predict"))
    parts = [_part(folder, shard) for shard in missing]
    if is_csv:
        draft = folder / "_merged-sets.csv"
        _sets_csv.write(parts, table.schema().names, bool(table.id_column), draft)
        inputs.check_unchanged(*saved.stamps)
        _sets_csv.publish(draft, path, finished)
        workspace.remove()
    else:
        inputs.check_unchanged(*saved.stamps)
        _publish(workspace, parts, path, finished)
    return workspace.n_reused + len(shards) - len(missing)


def _missing_in(
    path: Path, finished: dict[str, Any], shards: list[Shard], table: SetsTable
) -> list[Shard]:
    """Return the shards that the output lacks. Raise if it is another job's, or was edited."""
    if path.is_file():
        raise FileExistsError(f"{path} is a file; name a folder to write, or a .csv file")
    if found := _workspace.manifest_in(path):
        _workspace.check_same_job(path, found, finished)
    missing = [shard for shard in shards if not _is_done(path, table, shard)]
    for shard in missing:
        part = _part(path, shard)
        columns = _columns_of(part)
        if columns and not (
            _has_stamp(part, shard) and all(x in list(table.schema()) for x in columns)
        ):
            raise FileExistsError(f"{part} is not as a job wrote it. {_workspace.ELSEWHERE}")
    return missing


def _publish(
    workspace: _workspace.Workspace, parts: list[Path], path: Path, finished: dict[str, Any]
) -> None:
    """Rename the workspace, or move its parts to an output that holds other files."""
    if _workspace.manifest_in(path) is None and not any(path.glob(".*")):
        workspace.clear(but=parts)
        _workspace.write_manifest(workspace.folder / _workspace.MANIFEST, finished)
        workspace.folder.rename(path)
        return
    files.remove_drafts(path / _workspace.MANIFEST)
    _workspace.write_manifest(path / _workspace.MANIFEST, finished)
    for part in parts:
        files.move(part, path / part.name)
    workspace.remove()


def _part(folder: Path, shard: Shard) -> Path:
    return folder / f"part-{shard.number:08}.parquet"


def _is_done(folder: Path, table: SetsTable, shard: Shard) -> bool:
    """A part of an older format has fewer columns, and is written again."""
    part = _part(folder, shard)
    return _columns_of(part) == list(table.schema()) and _has_stamp(part, shard)


def _columns_of(part: Path) -> list[Any]:
    """Return a part's Arrow fields, or none if it is missing or damaged."""
    from pyarrow import parquet

    with contextlib.suppress(OSError, ValueError):
        return list(parquet.read_schema(part))
    return []


def _has_stamp(part: Path, shard: Shard) -> bool:
    from pyarrow import parquet

    metadata = parquet.read_metadata(part).metadata or {}
    return metadata.get(_STAMP) == _workspace.digest(shard.stamp()).encode()


def _write(job_and_folder: tuple[_Job, Path], shard: Shard) -> None:
    from pyarrow import parquet

    (served, table), folder = job_and_folder
    settings = {"write_statistics": False, "use_dictionary": True}
    with (
        files.replacing(_part(folder, shard)) as file,
        parquet.ParquetWriter(file, table.schema(), **settings) as writer,
    ):
        for chunk, rows in served.reader(shard):
            with shard.locating_errors(chunk.first):
                batch = table.batch(served.predictor.get(), rows, chunk.ids)
            writer.write_batch(batch)
        writer.add_key_value_metadata({_STAMP: _workspace.digest(shard.stamp())})
