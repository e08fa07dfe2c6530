"""One input: the rows of many files, in order."""

import bisect
import glob
import itertools
import math
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from senn_fast._core.arrays import unless_positions
from senn_fast._core.columns import check_columns
from senn_fast._inputs.categorical import Column
from senn_fast._tables.formats import READERS, reader_of
from senn_fast._tables.formats.table import Table, reading

PathLike: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = PathLike | Iterable[PathLike]

_NOTES = re.compile(r"(read.?me|licen[cs]e|notice|copying|changelog|notes?)\b.*", re.IGNORECASE)


def find_files(given: Paths, name: str, own: Collection[Path] = ()) -> list[Path]:
    """Return the files that paths stand for, as listed. A folder or a glob is in natural order.

    Args:
        own: what the job itself writes, which is no part of a folder or a glob.
    """
    entries = [given] if isinstance(given, str | os.PathLike) else given
    if hasattr(entries, "shape") or not isinstance(entries, Iterable):
        raise TypeError(f"{name} must be a file, a folder or a glob, got {type(given).__name__}")
    found: list[Path] = []
    for path in map(local_path, entries):
        files = [path] if path.is_file() else _files_in(_matches(path), own)
        if not files:
            raise FileNotFoundError(f"{name}: no data file is at {path}")
        found += sorted({file.absolute() for file in files}, key=_natural_order)
    if len(set(found)) < len(found) or not found:
        raise ValueError(f"{name} must name one file or more, and each only once")
    return found


def may_be_in_other_orders(ours: list[Path], theirs: list[Path]) -> bool:
    """Whether two inputs' files seem to be parts that correspond, but are not listed alike.

    A shell lists ``part-10`` before ``part-2``, and Python's ``glob`` lists them in any order.
    """
    our_stems, their_stems = ([_stem(path).name for path in paths] for paths in (ours, theirs))
    if sorted(our_stems) == sorted(their_stems) and len(set(our_stems)) > 1:
        return our_stems != their_stems
    return _order_of_parts(ours) != _order_of_parts(theirs)


def _order_of_parts(paths: list[Path]) -> list[int] | None:
    """Return the order of files that differ only in their numbers, unless it is the natural one."""
    order = sorted(range(len(paths)), key=lambda index: _natural_order(paths[index]))
    if len(set(map(_without_numbers, paths))) > 1 or order == list(range(len(paths))):
        return None
    return order


def local_path(given: PathLike) -> Path:
    """Return a path on a file system, which the address of an object store is not."""
    if re.match(r"[a-z][a-z0-9+]+://", str(given), re.IGNORECASE):
        raise ValueError(
            f"{given} is an address, but jobs read and write files. Mount the store as a folder, "
            "or copy its files"
        )
    return Path(given).expanduser()


def split_key(given: Paths, name: str) -> tuple[Paths, str | None]:
    """Split ``PATH:NAME`` into paths and the name of an array or column. A file's name wins."""
    if isinstance(given, str | os.PathLike):
        given = [given]
    if hasattr(given, "shape") or not isinstance(given, Iterable):
        return given, None
    paths, keys = list[PathLike](), set[str | None]()
    for entry in given:
        if not isinstance(entry, str | os.PathLike):
            raise TypeError(f"{name} must be files, folders or globs, got {type(entry).__name__}")
        path, _, key = str(entry).rpartition(":")
        has_key = bool(path and key) and not _matches(entry) and bool(_matches(path))
        paths.append(path if has_key else entry)
        keys.add(key if has_key else None)
    if len(keys) > 1:
        raise ValueError(f"the paths of {name} must all end in the same :NAME{context_hint(name)}")
    return paths, next(iter(keys), None)


def context_hint(name: str) -> str:
    """Return a hint for users who pass several context arrays as the files of one."""
    if name.startswith("context"):
        return ". For several arrays, repeat --context, or pass a tuple"
    return ""


def _matches(entry: PathLike) -> list[Path]:
    path = Path(entry).expanduser()
    return [path] if path.exists() else list(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207


def _files_in(matches: list[Path], own: Collection[Path]) -> list[Path]:
    files = []
    for path in matches:
        if path.is_dir():
            files += _parts_among(_all_files(path))
        else:
            files.append(path)
    if own:
        files = [file for file in files if not any(map(file.resolve().is_relative_to, own))]
    return files


def _all_files(folder: Path) -> list[Path]:
    """List the files under a folder, but not hidden ones or such as ``_SUCCESS``."""
    files = []
    for entry in folder.iterdir():
        if not entry.name.startswith((".", "_", "~$")):
            files += _all_files(entry) if entry.is_dir() else [entry]
    return files


def _parts_among(files: list[Path]) -> list[Path]:
    """Leave out notes and other programs' files. Raise if one of those seems to be a part."""
    parts = {file for file in files if reader_of(file) and not _NOTES.fullmatch(file.name)}
    stems, patterns = set(map(_stem, parts)), set(map(_without_numbers, parts))
    for file in files:
        if file in parts:
            if file.with_suffix("") in parts:
                raise ValueError(f"{file} may be a copy of {file.stem}. Remove one, or use a glob")
            continue
        wraps_data = file.with_suffix("").suffix.lower() in READERS and file.suffix != ".partial"
        is_checksum = file.suffix in (".crc", ".md5", ".sha256", ".lock", ".json")
        is_numbered_alike = _without_numbers(file) in patterns and _stem(file) not in stems
        if (wraps_data and not is_checksum) or is_numbered_alike:
            raise ValueError(
                f"{file} seems to be a part of its folder's rows, but is not in a format that jobs "
                "read. Convert it, or choose the other files with a glob"
            )
    return list(parts)


def _stem(path: Path) -> Path:
    return path.with_name(path.name.partition(".")[0])


def _without_numbers(path: Path) -> str:
    return re.sub(r"\d+", "", str(_stem(path)))


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    parts = re.split(r"(\d+)", str(path).lower())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], str(path)


class Source:
    """Tables of one width, concatenated. ``first`` is the row at which they start."""

    def __init__(self, name: str, tables: Sequence[Table], first: int = 0) -> None:
        self.name, self.tables = name, tables
        self.starts = list(itertools.accumulate((t.shape[0] for t in tables), initial=first))

    @classmethod
    def checked(cls, name: str, tables: Sequence[Table]) -> "Source":
        filled = [table for table in tables if table.shape[0]]
        named = max(filled, key=_naming, default=None)
        for table in filled:
            if name.startswith("context") and table.shape[1:] != filled[0].shape[1:]:
                raise ValueError(
                    f"{table.path} has rows of shape {table.shape[1:]}, but {filled[0].path} has "
                    f"{filled[0].shape[1:]}{context_hint(name)}"
                )
            if _width(table) != _width(filled[0]):
                raise ValueError(
                    f"{table.path} has {_width(table)} columns, but {filled[0].path} has "
                    f"{_width(filled[0])}"
                )
            if named and _width(table) > 1:
                paths = str(table.path), str(named.path)
                check_columns(table.columns, named.columns, *paths, same_input=True)
        return cls(name, tables)

    @property
    def n_rows(self) -> int:
        return self.starts[-1] - self.starts[0]

    @property
    def width(self) -> int:
        return math.prod(self.row_shape)

    @property
    def row_shape(self) -> tuple[int, ...]:
        return max(self.tables, key=lambda table: table.shape[0]).shape[1:]

    @property
    def columns(self) -> tuple[str, ...] | None:
        """What its files call the columns. Names come before mere numbers."""
        filled = (table for table in self.tables if table.shape[0])
        return max(filled, key=_naming, default=self.tables[0]).columns

    @property
    def categorical(self) -> tuple[Column, ...]:
        """What each column says of the concepts, if its files are tables of words."""
        return next((table.categorical for table in self.tables if table.categorical), ())

    @property
    def paths(self) -> list[Path]:
        return list(dict.fromkeys(table.path for table in self.tables))

    def without_keys(self) -> "Source":
        return Source(self.name, [table.without_keys() for table in self.tables])

    def part(self, start: int, stop: int) -> "Source":
        """Return the tables that hold these rows."""
        first, last = self._table_of(start), self._table_of(stop - 1)
        return Source(self.name, self.tables[first : last + 1], self.starts[first])

    def locate(self, row: int) -> tuple[Path, int]:
        index = self._table_of(row)
        return self.tables[index].locate(row - self.starts[index])

    def chunks(self, start: int, stop: int, *, may_be_sparse: bool = False) -> Iterator[Any]:
        for index in range(max(0, self._table_of(start)), self._table_of(stop - 1) + 1):
            table, first = self.tables[index], self.starts[index]
            row, end = max(start - first, 0), min(stop - first, table.shape[0])
            if row < end:
                with reading(table.path):
                    read = table.chunks_as_stored if may_be_sparse else table.chunks
                    for chunk in read(row, end):
                        row += chunk.shape[0]
                        yield chunk if chunk.ndim == 2 else chunk.reshape(chunk.shape[0], -1)
                    if row < end:
                        raise ValueError(f"it ends at row {row}, so it has changed during the job")

    def _table_of(self, row: int) -> int:
        return min(bisect.bisect_right(self.starts, row), len(self.tables)) - 1


def _width(table: Table) -> int:
    return math.prod(table.shape[1:])


def _naming(table: Table) -> tuple[bool, bool]:
    return bool(unless_positions(table.columns)), bool(table.columns)
