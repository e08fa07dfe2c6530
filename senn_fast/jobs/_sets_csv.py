"""A prediction's output as one CSV file, in which text stays text when a spreadsheet opens it."""

import csv
import hashlib
import io
import itertools
import json
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

from senn_fast._core import files
from senn_fast.jobs import _workspace

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_NOT_PLAIN_TEXT = re.compile(
    r"\s*['=+@#\uff1d\uff0b\uff0d\uff20-].*|[\t\r\n].*"  # a formula, an error, or our own mark
    rf"|\s*(true|false|({_MONTH}|[ap]m|[et\W])*+\d({_MONTH}|[ap]m|[et\W\d])*+)\s*",  # number, date
    re.IGNORECASE | re.DOTALL,
)
_LARGEST_EXACT = 10**15 - 1
"""Spreadsheets keep 15 digits."""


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
    from pyarrow import parquet

    columns, numbers = [name for name in columns if name != "changes"], itertools.count()

    def lines() -> Iterator[tuple[Any, ...]]:
        for part in parts:
            with parquet.ParquetFile(part) as table:
                for batch in table.iter_batches(2**12, columns=columns):
                    first = [itertools.islice(numbers, len(batch))] * (not has_ids)
                    yield from zip(*first, *(x.to_pylist() for x in batch.columns), strict=True)

    with files.replacing(draft) as file:
        write_lines(file, columns if has_ids else ["row", *columns], lines())


def write_lines(file: IO[bytes], header: list[str], lines: Iterable[Iterable[Any]]) -> None:
    text = io.TextIOWrapper(file, "utf-8-sig", newline="")  # by its BOM, Excel knows UTF-8
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows(map(as_cell, line) for line in itertools.chain([header], lines))
    text.detach()


def publish(draft: Path, path: Path, finished: dict[str, Any]) -> None:
    """CSV has no place for a manifest, so that goes in a hidden file beside it.

    It has the old file's digest too, in case the job is killed between the two.
    """
    found = _workspace.read_manifest(_manifest_path(path)) or {}
    digests = {"sha256": _digest(draft), "replaces": check_not_edited(path, _digests_in(found))}
    _workspace.write_manifest(_manifest_path(path), finished | digests)
    files.move(draft, path)


def as_cell(value: Any) -> Any:
    """Return a list as JSON, and put an apostrophe before text that would not stay text."""
    if isinstance(value, list):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, int) and abs(value) > _LARGEST_EXACT:
        return f"'{value}"
    return f"'{value}" if isinstance(value, str) and _NOT_PLAIN_TEXT.fullmatch(value) else value


def _manifest_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.json")


def _digests_in(manifest: dict[str, Any]) -> list[str | None]:
    return [manifest.get("sha256"), manifest.get("replaces")]


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
