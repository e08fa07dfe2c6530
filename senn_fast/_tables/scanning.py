"""Finds the files of a job's inputs and reads their headers, each in the light of the others."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from senn_fast._core.arrays import unless_positions
from senn_fast._core.columns import Names, folded, positions_by_name
from senn_fast._tables import shards
from senn_fast._tables.formats import cells, scan, sparse
from senn_fast._tables.formats.options import ReadOptions
from senn_fast._tables.formats.table import InputSpec, Table
from senn_fast._tables.ids import Keys, RowIds
from senn_fast._tables.join import have_same_order
from senn_fast._tables.source import Paths, Source, find_files, split_key

LABEL_COLUMNS = "label_columns"
"""The entry of a job's names which says that labels are a table, and holds its columns' names."""

_MAIN = "activations", "concepts", "labels"
_BY_CONCEPT = "concepts", "concept_mask"


class Tasks(Protocol):
    def map(
        self, task: Callable[[Any, Any], Any], shared: Any, items: Sequence[Any]
    ) -> Iterator[tuple[Any, Any]]:
        """Yield each item with ``task(shared, item)``, in any order."""


class Scanner:
    """Takes the arguments of ``Inputs``, and has its ``sources`` before their rows are paired.

    Attributes:
        selected: for each input, the ``:NAME`` that was chosen in its files.
    """

    def __init__(
        self,
        tasks: Tasks,
        given: Mapping[str, Paths],
        names: Mapping[str, Names],
        options: Mapping[str, ReadOptions],
        own: Collection[Path],
        is_live: bool,
    ) -> None:
        self._tasks, self._given, self._names = tasks, given, names
        self._options, self._is_live = options, is_live
        self.selected: dict[str, str | None] = {}
        self._files: dict[str, list[Path]] = {}
        for name, paths in given.items():
            if not sparse.is_sparse(paths):
                paths, self.selected[name] = split_key(paths, name)
                self._files[name] = find_files(paths, name, own)

        self.sources = {"activations": self._activations()}
        self._read_others()
        if keyed := self._activations_with_shared_keys():
            self.sources["activations"] = keyed
            self._read_others()

    def is_beside_activations(self, name: str) -> bool:
        """Whether an input is in the same files as they are."""
        return name in self._files and self._files[name] == self._files.get("activations")

    def with_empty_rows(self, name: str) -> Source:
        """Return an input whose empty rows are rows of missing values."""
        return self._other(name, keeps_empty_rows=True)

    def _activations(self, shared_keys: frozenset[str] = frozenset()) -> Source:
        columns = self._names.get("activations") or self._names.get("concepts")
        return self._read("activations", columns=unless_positions(columns), shared_keys=shared_keys)

    def _read_others(self) -> None:
        for name in self._given:
            if name != "activations":
                self.sources[name] = self._other(name)

    def _other(self, name: str, keeps_empty_rows: bool = False) -> Source:
        activations = self.sources["activations"]
        first = activations.tables[0]
        shared_keys = [key.name for key in first.keys]
        names = self._names.get(name)
        columns = self._names.get("group_columns") if name == "groups" else None
        if name in _BY_CONCEPT:
            columns = unless_positions(activations.columns) or self._names.get("concepts")
            names = self._names.get("concepts") or columns or names
        elif not self.is_beside_activations(name):
            shared_keys += first.whole_columns
        is_label_table = name == "labels" and LABEL_COLUMNS in self._names
        if is_label_table:
            names, columns = None, self._names[LABEL_COLUMNS]
        source = self._read(
            name,
            names=names,
            columns=unless_positions(columns),
            shared_keys=frozenset(map(folded, shared_keys)),
            keeps_empty_rows=keeps_empty_rows,
            is_label_table=is_label_table,
            is_beside_activations=self.is_beside_activations(name),
        )
        if not (self._is_live and self.is_beside_activations(name)):
            return source
        pairs = zip(source.tables, activations.tables, strict=True)  # a file may have grown since
        return Source(name, [replace(x, shape=(y.shape[0], *x.shape[1:])) for x, y in pairs])

    def _activations_with_shared_keys(self) -> Source | None:
        """Return them without the columns of whole numbers that are another input's key."""
        activations = self.sources["activations"]
        whole = set(map(folded, activations.tables[0].whole_columns)) - {""}
        for name, source in self.sources.items():
            if not whole or name == "activations" or self.is_beside_activations(name):
                continue
            theirs = _by_name(Keys(source))
            ours = _by_name(Keys(activations)).keys() & theirs
            shared = whole & theirs.keys()
            if len(shared) == activations.width or (
                ours and _together(theirs, ours).opens_distinct
            ):
                continue
            keys = {title for title in shared if theirs[title].opens_distinct}
            # Among other columns, whole numbers may be distinct together by chance.
            if not keys and theirs.keys() <= shared | ours:
                keys = shared
            if keys and _together(theirs, keys | ours).opens_distinct:
                return self._activations(frozenset(keys))
            if not (Keys(activations).identifying() and Keys(source).identifying()) or ours:
                graded = {title for title in shared if not cells.is_binary(theirs[title].key.first)}
                self._check_same_order(theirs, graded)
        return None

    def _check_same_order(self, theirs: Mapping[str, RowIds], shared: set[str]) -> None:
        """Raise if columns that two inputs share are no key, but show that position is wrong."""
        if not shared:
            return
        ours, other = (
            _by_name(Keys(self._activations(frozenset(shared)))),
            _together(theirs, shared),
        )
        if not (shared <= ours.keys() and have_same_order(other, _together(ours, shared))):
            raise ValueError(
                f"{other.title} differs from row to row between {other.of.paths[0]} and the "
                "activations, but may be no key. Name the key with --id-column NAME, or several as "
                "a,b; to match rows by position, pass --id-column none"
            )

    def _titles_of(self, name: str) -> tuple[str, ...]:
        """Return the columns that an input takes from a table, which are then no other's."""
        if selected := self.selected[name]:
            return (selected,)
        if name == "labels":
            return self._names.get(LABEL_COLUMNS) or ()
        return () if name in _MAIN else (kind_of(name),)

    def _read(self, name: str, **settings: Any) -> Source:
        if name not in self._files:
            parts = sparse.tables_of(self._given[name], name, shards.VALUES_PER_SHARD)
            return Source.checked(name, parts)
        spec = InputSpec(
            kind_of(name),
            key=self.selected[name],
            options=self._options[name],
            may_grow=self._is_live,
            **settings,
        )
        side_columns: dict[Path, tuple[str, ...]] = dict.fromkeys(self._files[name], ())
        for other, files in self._files.items():
            if other != name:
                for file in side_columns.keys() & files:
                    side_columns[file] += self._titles_of(other)
        items = list(side_columns.items())
        tables = dict(self._tasks.map(_scan, spec, items))
        found = Source(name, [tables[item] for item in items])
        if len({table.shape[1:] for table in found.tables}) > 1:
            # Whole numbers that one file marks as a key, as its index, are one in all the files.
            keys = (key for table in found.tables for key in table.keys)
            marked = {folded(key.name) for key in keys if all(map(cells.is_whole, key.first))}
            spec = spec._replace(shared_keys=spec.shared_keys | marked)
            tables = dict(self._tasks.map(_scan, spec, items))
            found = Source(name, [tables[item] for item in items])
        first = unless_positions(found.columns)
        if first and (reordered := [x for x in items if _is_reordered(tables[x].columns, first)]):
            tables.update(self._tasks.map(_scan, spec._replace(columns=first), reordered))
        return Source.checked(name, [tables[item] for item in items])


def kind_of(name: str) -> str:
    """Return ``context`` for ``context[0]``."""
    return name.partition("[")[0]


def _scan(spec: InputSpec, item: tuple[Path, tuple[str, ...]]) -> Table:
    return scan(item[0], spec._replace(side_columns=item[1]))


def _is_reordered(columns: Names, first: tuple[str, ...]) -> bool:
    if columns is None or columns == first or len(columns) != len(first):
        return False
    return positions_by_name(columns, first) is not None


def _by_name(keys: Keys) -> dict[str, RowIds]:
    return {folded(ids.name): ids for ids in keys.columns if ids.name}


def _together(keys: Mapping[str, RowIds], names: Collection[str]) -> RowIds:
    return RowIds.together([keys[name] for name in sorted(names)])
