"""A first pass over a job's groups and weights, for what thresholds and warnings depend on."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from senn_fast._core.arrays import NamedArray, unless_positions
from senn_fast._inputs.activations import Activations
from senn_fast._inputs.groups_and_weights import (
    MOST_GROUPS,
    NO_STRATA,
    Group,
    GroupsAndWeights,
    checked_weights,
)
from senn_fast._inputs.memberships import GroupColumns, checked_columns, names_among
from senn_fast._tables.formats.table import rows_per_chunk
from senn_fast._tables.groups import Value, as_memberships, as_value, not_a_group, resolve
from senn_fast._tables.inputs import Inputs
from senn_fast._tables.shards import Chunk, Shard, shard_ranges
from senn_fast._tables.source import Source
from senn_fast.jobs._runners import Runner

_MOST_RAW_VALUES = 4 * MOST_GROUPS


class _GroupStats(NamedTuple):
    """The first row that has a value, and the largest weight among those that do."""

    row: int
    max_weight: float


@dataclass(frozen=True)
class Survey:
    """All the groups of a job's rows.

    Attributes:
        overview: one row for each group, with the largest weight in that group.
        codes: for each value in the files, its group's index in ``overview.groups``.
        group_columns: those of groups that overlap, which are checked as they are read.
    """

    overview: GroupsAndWeights
    codes: Mapping[Value, int]
    group_columns: GroupColumns | None = None

    @classmethod
    def of(cls, inputs: Inputs, tasks: Runner, known: Iterable[Group] = ()) -> "Survey":
        """Read and check all groups and weights. ``known`` are the calibration's groups."""
        names = [name for name in ("groups", "weights") if name in inputs.sources]
        columns = None
        if "groups" in names and (matrix := inputs.sources["groups"]).width > 1:
            columns = checked_columns(unless_positions(matrix.columns), matrix.width)
            names.remove("groups")
        if not names:
            return cls(NO_STRATA, {}, columns)
        source = inputs.sources[names[0]]
        shards = [inputs.shard(i, *rows, names) for i, rows in enumerate(shard_ranges(source, 1))]
        seen, typed, text = dict[Any, _GroupStats](), set[Value](), set[Value]()
        for shard, found in tasks.map(_survey_shard, None, shards):
            _merge(seen, found.items(), source)
            (text if shard.sources[source.name].tables[0].is_text else typed).update(found)

        groups: Mapping[Any, Any] = {None: None}
        if "groups" in names:
            in_order = sorted(seen, key=seen.__getitem__)
            groups = resolve(
                dict.fromkeys(filter(typed.__contains__, in_order)),
                dict.fromkeys(filter(text.__contains__, in_order)),
                (group for group in known if group is not None),
                lambda value: _describe(source, value, seen[value].row),
            )
        distinct = sorted(set(groups.values()), key=lambda group: (isinstance(group, str), group))
        _check_count(len(distinct), MOST_GROUPS, source)
        indices = {group: i for i, group in enumerate(distinct)}
        max_weight = np.zeros(len(distinct))
        codes = {value: indices[group] for value, group in groups.items()}
        for value, (_, weight) in seen.items():
            max_weight[codes[value]] = max(max_weight[codes[value]], weight)
        own_codes = np.arange(len(distinct)) if "groups" in names else None
        weights = max_weight if "weights" in names else None
        return cls(GroupsAndWeights(distinct, own_codes, weights), codes, columns)

    def groups_and_weights(self, chunk: Chunk) -> GroupsAndWeights:
        return self.strata_of(chunk.activations, chunk.groups, chunk.weights)

    def strata_of(
        self, rows: Activations, groups: np.ndarray | None, weights: np.ndarray | None
    ) -> GroupsAndWeights:
        """Return the groups and weights of some rows, given their cells."""
        if self.group_columns and groups is not None:
            matrix = NamedArray(as_memberships(groups), names_among(self.group_columns))
            memberships = GroupsAndWeights.of(rows, matrix, None).memberships
            return self.strata_of(rows, None, weights)._replace(memberships=memberships)
        codes, max_weight = None, self.overview.weights
        if groups is not None:
            cells, indices = _distinct(groups)
            codes = np.array([self.codes.get(cell, -1) for cell in cells])[indices]
        if (codes is not None and codes.min() < 0) or (
            max_weight is not None and (weights > max_weight[0 if codes is None else codes]).any()
        ):
            raise ValueError("the groups or weights have changed during the job")
        strata = GroupsAndWeights.of(rows, codes, weights)
        if codes is None:
            return strata
        return strata._replace(groups=[self.overview.groups[cast(int, x)] for x in strata.groups])

    def key(self) -> Any:
        """Return what the names of a shard's groups depend on, beyond its own files."""
        groups = self.overview.groups
        if self.overview.codes is None:
            return None
        respelled = [(x, groups[code]) for x, code in self.codes.items()]
        kinds = {type(group).__name__ for group in groups}
        return sorted(kinds), sorted(repr((x, y)) for x, y in respelled if str(x) != str(y))


def _survey_shard(_: None, shard: Shard) -> dict[Any, _GroupStats]:
    """Return the statistics of each of a shard's groups, or of ``None`` if it has no groups."""
    readers, seen = {name: shard.reader(name) for name in shard.sources}, dict[Any, _GroupStats]()
    source = next(iter(shard.sources.values()))
    for first in range(shard.start, shard.stop, size := rows_per_chunk(1)):
        n_rows = min(size, shard.stop - first)
        taken = {name: reader.take(n_rows) for name, reader in readers.items()}
        with shard.locating_errors(first):
            weights = checked_weights(taken["weights"], n_rows) if "weights" in taken else None
        values, indices = [None], np.zeros(n_rows, np.intp)
        if "groups" in taken:
            values, indices = _checked(taken["groups"], source, first)
        firsts, max_weight = np.full(len(values), n_rows), np.zeros(len(values))
        np.minimum.at(firsts, indices, np.arange(n_rows))
        np.maximum.at(max_weight, indices, 0.0 if weights is None else weights)
        found = map(_GroupStats, (first + firsts).tolist(), max_weight.tolist())
        _merge(seen, zip(values, found, strict=True), source)
    return seen


def _checked(groups: np.ndarray, source: Source, first: int) -> tuple[list[Any], np.ndarray]:
    if groups.dtype.kind not in "biufUO":
        raise not_a_group(_describe(source, groups[0], first))
    cells, indices = _distinct(groups)
    values = list(map(as_value, cells))
    if None in values:
        row = int(np.array([value is None for value in values])[indices].argmax())
        raise not_a_group(_describe(source, cells[indices[row]], first + row))
    return values, indices


def _distinct(groups: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """Return the distinct values, and each row's index among them."""
    if groups.dtype.kind != "O":
        values, indices = np.unique(groups, return_inverse=True)
        return values.tolist(), indices
    found: dict[Any, int] = {}
    indices = np.array([found.setdefault(cell, len(found)) for cell in groups.tolist()])
    return list(found), indices


def _merge(
    seen: dict[Any, _GroupStats], found: Iterable[tuple[Any, _GroupStats]], source: Source
) -> None:
    for value, new in found:
        old = seen.get(value, new)
        seen[value] = _GroupStats(min(old.row, new.row), max(old.max_weight, new.max_weight))
    _check_count(len(seen), _MOST_RAW_VALUES, source)


def _check_count(n_values: int, most: int, source: Source) -> None:
    if n_values > most:
        raise ValueError(
            f"{source.tables[0].path}: there may be at most {MOST_GROUPS} groups, but groups has "
            f"{n_values} values or more. Put them in bins"
        )


def _describe(source: Source, value: Any, row: int) -> str:
    path, row = source.locate(row)
    return f"{path}: groups has {'nothing' if value is None else repr(value)} in row {row}"
