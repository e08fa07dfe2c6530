"""A prediction's output as one CSV file, which is never written over once it has been edited."""

import hashlib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np

from senn_fast._core import files
from senn_fast.jobs import _csv_text, _workspace

_VALUES_AT_ONCE = 2**20


def is_csv(path: Path) -> bool:
    return path.suffix.lower() == ".csv" and not path.is_dir()


def is_finished(path: Path, manifest: dict[str, Any], finished: dict[str, Any]) -> bool:
    """Return whether the file is this job's result. Raise if it is anything but an older one."""
    files.remove_drafts(_manifest_path(path))
    found = _workspace.read_manifest(_manifest_path(path)) or {}
    if (digest := check_not_edited(path, _digests_in(found))) is None:
        return False
    _workspace.check_same_job(path, found, manifest)
    return (finished | {"sha256": digest}).items() <= found.items()


def check_not_edited(path: Path, written: Collection[str | None]) -> str | None:
    """Return a file's digest, if it has content. Raise unless it is one of those written."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return None
    if not path.is_file() or (digest := _digest(path)) not in written:
        raise FileExistsError(
            f"{path} exists, and is not as a job wrote it. Move it away, or write somewhere else"
        )
    return digest


def write(parts: Iterable[Path], columns: list[str], has_ids: bool, draft: Path) -> None:
    """Join Parquet parts into one file. Rows that have no ids get their numbers."""
    import pyarrow as pa
    from pyarrow import parquet

    columns, n_rows = [name for name in columns if name != "changes"], 0
    with files.replacing(draft) as file:
        file.write(_csv_text.header(columns if has_ids else ["row", *columns]))
        for part in parts:
            with parquet.ParquetFile(part) as table:
                for batch in table.iter_batches(_rows_at_once(table.metadata), columns=columns):
                    numbers = [] if has_ids else [pa.array(n_rows + np.arange(len(batch)))]
                    file.write(_csv_text.lines([*numbers, *batch.columns]))
                    n_rows += len(batch)


def _rows_at_once(metadata: Any) -> int:
    """Sets and intervals may be long, and Arrow's text must stay far below 2 GB."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    n_values = sum(x.column(i).num_values for x in groups for i in range(x.num_columns))
    return max(1, min(2**14, _VALUES_AT_ONCE * metadata.num_rows // max(1, n_values)))


def publish(draft: Path, path: Path, finished: dict[str, Any]) -> None:
    """CSV has no place for a manifest, so that goes in a hidden file beside it.

    It has the old file's digest too, in case the job is killed between the two.
    """
    found = _workspace.read_manifest(_manifest_path(path)) or {}
    digests = {"sha256": _digest(draft), "replaces": check_not_edited(path, _digests_in(found))}
    _workspace.write_manifest(_manifest_path(path), finished | digests)
    files.move(draft, path)


def _manifest_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.json")


def _digests_in(manifest: dict[str, Any]) -> list[str | None]:
    return [manifest.get("sha256"), manifest.get("replaces")]


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
