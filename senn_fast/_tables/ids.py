"""The possible keys of an input's rows, across all its files, and how ids are compared."""

import functools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np

from senn_fast._tables.formats import cells
from senn_fast._tables.formats.cells import as_text
from senn_fast._tables.formats.table import Key, Table, regrouped, rows_per_chunk
from senn_fast._tables.source import Source

__all__ = ["Keys", "RowIds", "as_text"]

_UUID = r"[[:xdigit:]]{8}(-[[:xdigit:]]{4}){3}-[[:xdigit:]]{12}"
_TIME = re.compile(r"(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d:\d\d)(\.\d*?)?0*")
_MAY_BE_RESPELLED = (
    rf"[^ -~]|^(\+\d.*|-?0\d+|[\d.,-]+[.,]0*|[\d.]+e\+\d\d|.{{10}}[ T]\d\d:.*|{_UUID})$"
)


@dataclass(frozen=True)
class RowIds:
    """One key of an input, or several that name its rows together.

    Attributes:
        places: for each key, how each of the input's tables has it.
    """

    of: Source
    places: tuple[tuple[Key, ...], ...]

    @classmethod
    def together(cls, parts: Sequence["RowIds"]) -> "RowIds":
        return cls(parts[0].of, tuple(own for part in parts for own in part.places))

    @property
    def key(self) -> Key:
        """The first key, as the first file that names it has it."""
        return max(self.places[0], key=lambda key: bool(key.name))

    @property
    def name(self) -> str:
        return "/".join(max(key.name for key in own) for own in self.places)

    @property
    def title(self) -> str:
        return repr(self.name) if self.name else "the index"

    @property
    def names_rows(self) -> bool:
        return max(self.places[0], key=lambda key: len(key.first)).names_rows

    @property
    def opens_distinct(self) -> bool:
        """Whether no two of the first rows of any file have the same id."""
        for keys in zip(*self.places, strict=True):
            first = list(zip(*(key.first for key in keys), strict=False))
            if len(set(first)) < len(first) or not first:
                return False
        return True

    @functools.cached_property
    def source(self) -> Source:
        """The ids as one column. Those of several keys are written as ``17/2``."""
        if len(self.places) == 1:
            return self._columns[0]
        by_file = zip(*(column.tables for column in self._columns), strict=True)
        tables = [_Together(own[0].path, (own[0].shape[0], 1), False, own) for own in by_file]
        return Source(self.of.name, tables)

    @functools.cached_property
    def are_integers(self) -> bool:
        """Whether all are integers that are written back the same, as ``007`` is not."""
        import pyarrow as pa
        from pyarrow import compute

        for chunk in self.source.chunks(0, self.of.n_rows):
            text = _as_strings(chunk[:, 0])
            try:
                written = text.cast(pa.int64()).cast(pa.string())
            except pa.ArrowInvalid:
                return False
            if text.null_count or not compute.all(compute.equal(text, written)).as_py():
                return False
        return True

    @functools.cached_property
    def count_rows(self) -> bool:
        """Whether they count from 0 or 1, through all the files or afresh in each."""
        if len(self.places) > 1 or not all(cells.count_up(key.first) for key in self.places[0]):
            return False
        following = 0
        for key, start, table in zip(self.places[0], self.of.starts, self.of.tables, strict=False):
            if not key.first or int(key.first[0]) not in (0, 1, following):
                return False
            following = int(key.first[0])
            for chunk in self.source.chunks(start, start + table.shape[0]):
                counted = _as_strings(np.arange(following, following + len(chunk)))
                if not _comparable(chunk).equals(counted):
                    return False
                following += len(chunk)
        return True

    @property
    def are_positions(self) -> bool:
        """Whether they are a data frame's default index, which says nothing."""
        if self.name or any(key.first[:1] and key.first[0] != "0" for key in self.places[0]):
            return False
        return self.count_rows or not self.of.n_rows

    def comparable(self, most: int | None = None) -> Iterator[Any]:
        """Yield the ids as they are compared, in Arrow arrays of one size. Null is missing.

        Args:
            most: how many of the first are wanted, if not all.
        """
        import pyarrow as pa
        from pyarrow import compute

        n_rows, size = min(most or self.of.n_rows, self.of.n_rows), rows_per_chunk(1)
        columns = [map(_comparable, column.chunks(0, n_rows)) for column in self._columns]
        for found in zip(*(regrouped(own, size, pa.concat_arrays) for own in columns), strict=True):
            parts = list(found)
            if len(parts) > 1:
                parts = [part.fill_null("") for part in parts]
            yield compute.binary_join_element_wise(*parts, "\t")

    @functools.cached_property
    def _columns(self) -> list[Source]:
        return [
            Source(
                self.of.name,
                [x.key_column(key) for x, key in zip(self.of.tables, own, strict=True)],
            )
            for own in self.places
        ]


class Keys:
    """The possible keys that all the files of an input have.

    Attributes:
        lost: why a key that it has cannot be used, if there is one.
    """

    def __init__(self, source: Source) -> None:
        tables = [table for table in source.tables if table.shape[0]] or source.tables[:1]
        self.source = Source(source.name, tables)
        self.columns: list[RowIds] = []
        self.lost = next((table.lost_key for table in tables if table.lost_key), "")
        fullest = max(tables, key=lambda table: sum(1 + bool(key.name) for key in table.keys))
        for key in fullest.keys:
            found = [key if table is fullest else _counterpart(key, table) for table in tables]
            if all(found):
                self.columns.append(RowIds(self.source, (tuple(filter(None, found)),)))
            elif key.names_rows and (key.name or not cells.count_up(key.first)):
                lacking = tables[found.index(None)].path
                self.lost = f"{fullest.path} has the ids {key.name!r}, but {lacking} has not"

    @property
    def are_chosen(self) -> bool:
        return any(ids.key.is_chosen for ids in self.columns)

    def identifying(self) -> RowIds | None:
        """Return a key that tells the rows apart, or several that do so together."""
        real = [ids for ids in self.columns if ids.name or not ids.count_rows]
        if naming := [ids for ids in real if ids.names_rows]:
            return naming[0]
        real = [ids for ids in real if all(map(_may_be_part_of_a_key, ids.key.first))]
        if len(real) > 1 and RowIds.together(real).opens_distinct:
            return RowIds.together(real)
        return None

    def for_output(self) -> RowIds | None:
        """Return the ids that results carry. A name or text says more than an index."""
        if self.are_chosen:
            return RowIds.together(self.columns)

        def rank(ids: RowIds) -> tuple[bool, bool]:
            is_index = not ids.name and all(map(cells.is_whole, ids.key.first))
            return is_index, not ids.key.is_titled

        best = min((ids for ids in self.columns if ids.names_rows), key=rank, default=None)
        if best and best.opens_distinct:
            return best
        named = [ids for ids in self.columns if ids.name]
        if len(named) > 1 and RowIds.together(named).opens_distinct:
            return RowIds.together(named)
        return best


@dataclass(frozen=True)
class _Together(Table):
    parts: tuple[Table, ...]

    def chunks(self, start: int, stop: int) -> Iterator[np.ndarray]:
        parts = [regrouped(part.chunks(start, stop), self.rows_per_chunk) for part in self.parts]
        for chunks in zip(*parts, strict=True):
            rows = zip(*(chunk.ravel().tolist() for chunk in chunks), strict=True)
            yield np.array([["/".join(as_text(x) or "" for x in row)] for row in rows], object)


def _counterpart(key: Key, table: Table) -> Key | None:
    """Return the same key in another file. One without a header has it in the same place."""
    named = [own for own in table.keys if cells.folded(own.name) == cells.folded(key.name)]
    placed = [own for own in named or table.keys if own.place == key.place]
    if named:
        return (placed or named)[0]
    return placed[0] if placed and table.columns is None else None


def _may_be_part_of_a_key(cell: str) -> bool:
    return cells.is_whole(cell) or not cells.is_value(cell)


def _as_strings(ids: np.ndarray) -> Any:
    import pyarrow as pa

    if ids.dtype.kind in "iu":
        return pa.array(ids.astype(ids.dtype.newbyteorder("="))).cast(pa.string())
    if ids.dtype == object and isinstance(ids[0], str):
        return pa.array(ids, pa.string())
    return pa.array(map(as_text, ids.tolist()), pa.string())


def _comparable(chunk: np.ndarray) -> Any:
    """Return ids as text in which ``7``, ``7.0`` and ``007`` are one. Few need Python for that."""
    import pyarrow as pa
    from pyarrow import compute

    text = _as_strings(chunk[:, 0])
    if chunk.dtype.kind in "iu":
        return text
    text = compute.utf8_trim_whitespace(text)
    text = compute.if_else(compute.equal(text, ""), None, text)
    is_odd = compute.match_substring_regex(text, _MAY_BE_RESPELLED).fill_null(False)
    respelled = pa.array(map(_respelled, text.filter(is_odd).to_pylist()), pa.string())
    return compute.replace_with_mask(text, is_odd, respelled)


def _respelled(text: str) -> str:
    if text.isdecimal() and text.isascii():
        return text.lstrip("0") or "0"
    if cells.is_whole(text) and len(text) < 100:
        number = Decimal(text.replace(",", "."))
        return str(int(number)) if number == int(number) else text
    if time := _TIME.fullmatch(text):
        clock = time[2] + (time[3] or "").removesuffix(".")
        return time[1] if clock == "00:00:00" else f"{time[1]} {clock}"
    if len(text) == 36 and text.count("-") == 4:  # a UUID
        return text.lower()
    return unicodedata.normalize("NFC", text)
