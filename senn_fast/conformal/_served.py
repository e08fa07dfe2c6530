"""The thresholds at which an online predictor served rows, kept until their truth comes."""

import zlib
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from senn_fast._inputs.groups_and_weights import GroupsAndWeights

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
        self, hashes: np.ndarray, given: GroupsAndWeights, table: np.ndarray, n_fed_back: int
    ) -> None:
        """``table`` has the thresholds of each of ``given``'s groups."""
        for place, _, keys in _keys_by_group(hashes, given):
            self._unsorted.append((keys, Serving(table[place], n_fed_back)))
            self._n_unsorted += len(keys)
        most = min(MOST_ROWS, _MOST_THRESHOLDS // table.shape[1])
        if (n_rows := self._n_unsorted + len(self._waiting)) > most + most // 8:
            self._forget(n_rows - most)

    def find(self, hashes: np.ndarray, given: GroupsAndWeights) -> list[Serving | None]:
        """Return each row's latest serving, or ``None`` if it is not known."""
        self._sort()
        found = np.full(len(hashes), None)
        for _, members, keys in _keys_by_group(hashes, given):
            own = np.fromiter(map(self._waiting.get, keys.tolist()), object, len(keys))
            n_rows = len(found[members])
            if len(own) > n_rows and own[-1] is not None:
                own.fill(own[-1])
            found[members] = own[:n_rows]
        return found.tolist()

    def remove(self, hashes: np.ndarray, given: GroupsAndWeights) -> None:
        self._sort()
        for _, _, keys in _keys_by_group(hashes, given):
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
        arrays = {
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
    hashes: np.ndarray, given: GroupsAndWeights
) -> Iterator[tuple[int, slice | np.ndarray, np.ndarray]]:
    """Yield each group's place, its rows, and their keys, followed by any of them all."""
    places = {group: place for place, group in enumerate(given.groups)}
    for group, members in given.split(slice(None)):
        keys = hashes[members] + np.uint64(zlib.crc32(repr(group).encode()))
        if len(keys) >= _FEWEST_ROWS_OF_BATCH:
            keys = np.append(keys, keys @ np.arange(3, 3 + 2 * len(keys), 2, dtype=np.uint64))
        yield places[group], members, keys
