"""Tells which rows of a file a monitor has read before, by hashes of their content.

Rows of real numbers are never equal by chance, so each is known by itself. Rows of few values, such
as binary concepts, often are. So a row is known as part of a *run* of consecutive rows, which is
just too long to come twice by chance. A file that is shorter than a run, or that only repeats one
row, is known by its *opening*: its first rows, together with its place.
"""

import hashlib
import math
from pathlib import Path

import numpy as np

ROWS_COMPARED = 4000
"""So many show how often rows are equal."""

_BITS_IN_A_RUN, _LONGEST_RUN = 48, 1024
_MANY_VALUES = 256
_ODD = np.uint64(0x9E3779B97F4A7C15)


def row_hashes(values: np.ndarray) -> np.ndarray:
    """Return one for each row, which is the same in any format that keeps a float32."""
    bits = (values.astype(np.float32, copy=False) + np.float32(0)).view(np.uint32)  # -0.0 is 0.0
    factors = _mixed(_count(values.shape[1]), "column") | np.uint64(1)
    return _mixed((bits ^ (bits >> 16)) @ factors, "row")


def run_length(values: np.ndarray) -> int:
    """Return the length of a run, for a stream of rows like these."""
    values = values[:: 1 + len(values) // ROWS_COMPARED]
    n_rows = len(values)
    counts = np.unique(row_hashes(values), return_counts=True)[1]
    n_equal_pairs = int((counts * (counts - 1)).sum()) // 2
    n_values = 1 + (np.diff(np.sort(values, axis=0), axis=0) != 0).sum(axis=0).max()
    if not n_equal_pairs and n_values > max(2, min(n_rows // 2, _MANY_VALUES)):
        return 1
    chance = (n_equal_pairs + 1) / (math.comb(n_rows, 2) + 2)
    return min(math.ceil(_BITS_IN_A_RUN / -math.log2(chance)), _LONGEST_RUN)


class SeenRows:
    """The hashes of the runs and openings that were read, and of their rows that had labels."""

    def __init__(self, hashes: np.ndarray, run_length: int) -> None:
        self.run_length = run_length
        self._levels = [hashes] if len(hashes) else []

    def enter(
        self, path: Path, rows: np.ndarray, has_label: np.ndarray, n_known: int, *, is_text: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Note a file's rows. Return which of them are new, and which have a new label.

        Args:
            rows: their ``row_hashes``.
            n_known: how many of the first are known in some other way.
        """
        n_rows, length = len(rows), self.run_length
        n_equal = int(np.append(rows != rows[0], True).argmax())
        is_known_by_place = n_rows < length or n_equal == n_rows
        runs, beginnings = _runs(rows, length), _mixed(rows + _count(n_rows), "opening").cumsum()
        places = _places(path)
        openings = [_mixed(beginnings[: max(length, n_equal)], place) for place in places]
        # A service may have been writing the last row, so the rows before it stand for it too.
        before_last = _mixed(beginnings[:-1], f"before the last of {places[0]}")

        is_old, had_label = np.arange(n_rows) < n_known, np.zeros(n_rows, bool)
        starts = np.empty(0, np.intp) if is_known_by_place else self._known_runs(rows, runs)
        for offset in range(length):
            is_old[starts + offset] = True
            had_label[starts + offset] |= self._has(_labelled(runs[starts], offset))
        for own in openings:
            n_read = np.flatnonzero(self._has(own)).max(initial=-1) + 1
            is_old[:n_read] = True
            had_label[:n_read] |= self._has(_labelled(own[:n_read], 0))
        is_old[1:] |= self._has(before_last)

        labelled, new = np.flatnonzero(has_label | had_label), [runs]
        if len(runs):
            starts = np.minimum(labelled, len(runs) - 1)
            new.append(_labelled(runs[starts], labelled - starts))
        if is_known_by_place:
            new += [own[-1:] for own in openings]
            new += [_labelled(own[labelled], 0) for own in openings]
        if is_text and n_rows > length:
            new.append(before_last[-1:])
        self._add(np.concatenate(new))
        return ~is_old, has_label & ~had_label

    def hashes(self) -> np.ndarray:
        return np.sort(np.concatenate([_count(0), *self._levels]))

    def _known_runs(self, rows: np.ndarray, runs: np.ndarray) -> np.ndarray:
        """Return where they start.

        One known row in the midst of new ones has come again, as a failing service's zeros do.
        """
        starts = np.flatnonzero(self._has(runs))
        if self.run_length == 1 and len(np.unique(rows[starts])) == 1 and starts[0] > 0:
            return starts[:0]
        return starts

    def _has(self, hashes: np.ndarray) -> np.ndarray:
        found = np.zeros(len(hashes), bool)
        for level in self._levels:
            found |= level.take(level.searchsorted(hashes), mode="clip") == hashes
        return found

    def _add(self, hashes: np.ndarray) -> None:
        """Keep sorted arrays of halving sizes, so that many small files take linear time."""
        level = hashes[~self._has(hashes)]
        while self._levels and len(self._levels[-1]) <= 2 * len(level):
            level = np.concatenate([self._levels.pop(), level])
        if len(level):
            self._levels.append(np.sort(level))


def _runs(rows: np.ndarray, length: int) -> np.ndarray:
    """Return a hash of each run, and of how often it came before in its file."""
    runs = np.zeros(max(len(rows) - length + 1, 0), np.uint64)
    for offset in range(length):
        runs = runs * _ODD + rows[offset : offset + len(runs)]
    order = runs.argsort(kind="stable")
    ordered = runs[order]
    runs[order] += _count(len(runs)) - ordered.searchsorted(ordered).astype(np.uint64)
    return _mixed(runs, "run")


def _places(path: Path) -> list[str]:
    """Return what a file keeps when it grows, when it is renamed, and when it is archived."""
    status = path.stat()
    time = status.st_mtime_ns
    return [ascii(str(path.resolve())), f"{status.st_ino} {time}", f"{path.name!a} {time}"]


def _labelled(hashes: np.ndarray, offset: np.ndarray | int) -> np.ndarray:
    return _mixed(hashes + np.asarray(offset, np.uint64), "label")


def _count(n: int) -> np.ndarray:
    return np.arange(n, dtype=np.uint64)


def _mixed(values: np.ndarray, salt: str) -> np.ndarray:
    """Scramble 64-bit values. Saved states depend on the result."""
    values = values ^ np.frombuffer(hashlib.sha256(salt.encode()).digest()[:8], "<u8")
    for _ in range(3):
        values = (values ^ (values >> 32)) * _ODD
    return values ^ (values >> 32)
