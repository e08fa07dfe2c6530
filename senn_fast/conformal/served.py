"""The thresholds at which an online predictor served rows: kept, or passed back as sets."""

import zlib
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from senn_fast._core.arrays import header, sliceable
from senn_fast._core.columns import check_columns
from senn_fast._core.devices import to_numpy
from senn_fast._core.row_ids import check_same_rows
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._inputs.groups_and_weights import Group, GroupsAndWeights
from senn_fast._inputs.schema import Rows
from senn_fast._search.witnesses import _fingerprints
from senn_fast.conformal.calibration import Calibration
from senn_fast.conformal.sets import PredictionSets

MOST_ROWS = 2**20
_MOST_THRESHOLDS = 2**25

_FEWEST_ROWS_OF_BATCH = 16
"""So many rows are also known together, which tells equal rows of two batches apart."""


class Serving(NamedTuple):
    """A group's ``(bins,)`` thresholds, and how many rows had been fed back when they held."""

    thresholds: np.ndarray
    n_fed_back: int


class ServedRows:
    """One target's rows that await their truth, by their hashes. The oldest are forgotten first."""

    def __init__(self) -> None:
        self._waiting: dict[int, Serving] = {}
        # Until a target gets some truth, its rows take less room as they came.
        self._unsorted: list[tuple[np.ndarray, Serving]] = []
        self._n_unsorted = 0
        self.has_forgotten = False

    def record(
        self,
        hashes: np.ndarray,
        strata: GroupsAndWeights,
        thresholds_of: Callable[[Group], np.ndarray],
        n_fed_back: int,
    ) -> None:
        for group, _, keys in _keys_by_group(hashes, strata):
            serving = Serving(thresholds_of(group), n_fed_back)
            self._unsorted.append((keys, serving))
            self._n_unsorted += len(keys)
        most = min(MOST_ROWS, _MOST_THRESHOLDS // len(serving.thresholds))
        if (n_rows := self._n_unsorted + len(self._waiting)) > most + most // 8:
            self._forget(n_rows - most)

    def find(
        self,
        hashes: np.ndarray,
        strata: GroupsAndWeights,
        thresholds_of: Callable[[Group], np.ndarray],
        n_fed_back: int,
        *,
        must_know: bool,
    ) -> tuple[np.ndarray, float]:
        """Return each row's latest thresholds, and how many rows came back meanwhile on average.

        A row that was never served has the current ones, which the last two arguments give.
        """
        self._sort()
        found = np.empty(len(hashes), object)
        for group, members, keys in _keys_by_group(hashes, strata):
            own = list(map(self._waiting.get, keys.tolist()))
            n_rows = len(found[members])
            own = [own[-1]] * n_rows if len(own) > n_rows and own[-1] else own[:n_rows]
            if must_know and self.has_forgotten and any(x is None for x in own):
                raise ValueError(
                    f"the sets that some of these rows were served are not known: at most "
                    f"{MOST_ROWS:,} rows that await their truth are kept. Pass them as sets="
                )
            current = Serving(thresholds_of(group), n_fed_back)
            found[members] = np.fromiter((x or current for x in own), object, n_rows)
        thresholds, counts = zip(*found, strict=True)
        return np.array(thresholds), n_fed_back - sum(counts) / len(counts)

    def remove(self, hashes: np.ndarray, strata: GroupsAndWeights) -> None:
        self._sort()
        for _, _, keys in _keys_by_group(hashes, strata):
            for key in keys.tolist():
                self._waiting.pop(key, None)

    def _sort(self) -> None:
        for keys, serving in self._unsorted:
            self._waiting.update(dict.fromkeys(keys.tolist(), serving))
        self._unsorted, self._n_unsorted = [], 0

    def _forget(self, n_rows: int) -> None:
        self._sort()
        self._waiting = dict(islice(self._waiting.items(), n_rows, None))
        self.has_forgotten = True

    def state(self, prefix: str) -> dict[str, np.ndarray]:
        self._sort()
        distinct = {id(serving): serving for serving in self._waiting.values()}
        places = {identity: place for place, identity in enumerate(distinct)}
        arrays: dict[str, np.ndarray] = {
            "keys": np.array(list(self._waiting), np.uint64),
            "servings": np.array([places[id(x)] for x in self._waiting.values()], np.int32),
            "thresholds": np.array([x.thresholds for x in distinct.values()]),
            "n_fed_back": np.array([x.n_fed_back for x in distinct.values()], np.int64),
            "has_forgotten": np.array(self.has_forgotten),
        }
        return {f"{prefix}.{name}": values for name, values in arrays.items()}

    @classmethod
    def from_state(cls, arrays: dict[str, np.ndarray], prefix: str) -> "ServedRows":
        served = cls()
        if f"{prefix}.keys" in arrays:
            counts = arrays[f"{prefix}.n_fed_back"].tolist()
            distinct = list(map(Serving, arrays[f"{prefix}.thresholds"], counts))
            servings = (distinct[place] for place in arrays[f"{prefix}.servings"].tolist())
            served._waiting = dict(zip(arrays[f"{prefix}.keys"].tolist(), servings, strict=True))
            served.has_forgotten = bool(arrays[f"{prefix}.has_forgotten"])
        return served


def _keys_by_group(
    hashes: np.ndarray, strata: GroupsAndWeights
) -> Iterator[tuple[Group, slice | np.ndarray, np.ndarray]]:
    """Yield each group, its rows, and their keys, followed by any of them all."""
    for group, members in strata.split(slice(None)):
        keys = hashes[members] + np.uint64(zlib.crc32(repr(group).encode()))
        if len(keys) >= _FEWEST_ROWS_OF_BATCH:
            keys = np.append(keys, keys @ np.arange(3, 3 + 2 * len(keys), 2, dtype=np.uint64))
        yield group, members, keys


def hashes_of(rows: Activations) -> np.ndarray:
    hashes = np.empty(rows.n_rows, np.uint64)

    def add(batch: Batch) -> None:
        hashes[batch.rows] = _fingerprints(batch)

    rows.compressed(beside_dense_sets=False).for_each_batch(add, "hash rows")
    return hashes


def thresholds_behind(sets: Any, calibration: Calibration, rows: Rows) -> dict[str, np.ndarray]:
    """Return, by target, thresholds by which the rows are missed just where these sets miss."""
    served, table = {}, sets
    if calibration.schema.has_label_table and rows.knows("labels"):
        return _thresholds_of(sets, calibration, rows)
    if isinstance(sets, PredictionSets):
        _check_are_of(sets, rows.activations)
        if rows.knows("concepts"):
            own = sets._scorers.get("concepts")
            if own is None or own.rule != calibration.targets["concepts"].scorer.rule:
                raise ValueError("sets come from a predictor with another concept_rule, or none")
            served["concepts"] = sets._thresholds["concepts"].at(slice(None))
        table = sets.labels
    elif not rows.knows("labels"):
        raise ValueError("sets are the label sets that were served; pass labels= too")
    if rows.knows("labels"):
        served["labels"] = np.where(_missed(table, calibration, rows), -np.inf, np.inf)[:, None]
    return served


def _thresholds_of(sets: Any, calibration: Calibration, rows: Rows) -> dict[str, np.ndarray]:
    """Where a row has several labels, its sets alone do not show the thresholds."""
    rules = {name: scorer.rule for name, (scorer, _) in calibration.targets.items()}
    if not isinstance(sets, PredictionSets) or rules != {
        k: x.rule for k, x in sets._scorers.items()
    }:
        raise ValueError(
            f"for task={calibration.schema.task!r}, sets must be what predict returned, by a "
            "predictor with the same rules"
        )
    _check_are_of(sets, rows.activations)
    return {name: own.at(slice(None)) for name, own in sets._thresholds.items()}


def _check_are_of(sets: PredictionSets, rows: Activations) -> None:
    if len(sets) != rows.n_rows:
        raise ValueError(f"sets has {len(sets)} rows, but activations has {rows.n_rows}")

    def check(batch: Batch) -> None:
        if not sets._kept.holds(batch):
            raise ValueError(
                "sets were predicted for other activations or context than these, or for these in "
                "another order. If these were only rounded since, pass sets.labels"
            )

    rows.for_each_batch(check, "check sets", threaded=False)


def _missed(given: Any, calibration: Calibration, rows: Rows) -> np.ndarray:
    table, schema = to_numpy(sliceable(given, "sets")), calibration.schema
    shape = rows.activations.n_rows, schema.n_labels
    if table.shape != shape or table.dtype != bool:
        raise ValueError(
            f"sets must be these rows' label sets, bool of shape {shape}, got {table.dtype} of "
            f"shape {table.shape}"
        )
    check_same_rows(rows.activations.kind, given, "sets")
    check_columns(header(given), schema.label_names, "sets", "label_names")
    return ~table[np.arange(len(table)), to_numpy(rows.labels)]
