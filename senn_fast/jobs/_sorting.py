"""Merges sorted runs of scores that are on disk, in bounded memory."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from senn_fast.conformal._scores import Scores

VALUES_AT_ONCE = 2**20


class Run(NamedTuple):
    """Sorted values in a file."""

    path: str
    offset: int
    dtype: np.dtype
    size: int

    def read(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        count = (self.size if stop is None else stop) - start
        return np.fromfile(
            self.path, self.dtype, count, offset=self.offset + start * self.dtype.itemsize
        )


class Binned(NamedTuple):
    """One shard's scores: a run whose bins are each sorted."""

    run: Run
    offsets: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, offsets: np.ndarray) -> "Binned":
        """``values`` is mapped from its file, unless it is empty."""
        place = (str(values.filename), values.offset) if isinstance(values, np.memmap) else ("", 0)
        return cls(Run(*place, values.dtype, len(values)), np.array(offsets))

    def bin(self, bin_: int) -> Run:
        start, stop = self.offsets[bin_ : bin_ + 2].tolist()
        return self.run._replace(
            offset=self.run.offset + start * self.run.dtype.itemsize, size=stop - start
        )


def merge_to_file(parts: Sequence[Binned], path: Path) -> Scores:
    """Return what ``Scores.merge`` would, mapped from a new file."""
    offsets, dtype = np.sum([part.offsets for part in parts], axis=0), parts[0].run.dtype
    with path.open("wb") as file:
        for bin_ in np.flatnonzero(np.diff(offsets)).tolist():
            for values in _merged([run for part in parts if (run := part.bin(bin_)).size]):
                file.write(values.data)
    return Scores(np.memmap(path, dtype, "r") if offsets[-1] else np.empty(0, dtype), offsets)


def _merged(runs: Sequence[Run]) -> Iterator[np.ndarray]:
    """Cut all runs at the same values, which a regular sample of them spaces evenly.

    Values equal to a cut, of which there may be any number, are only counted.
    """
    stride = max(1, VALUES_AT_ONCE // (2 * len(runs)))
    sample = np.sort(np.concatenate([run.read()[stride::stride].copy() for run in runs]))
    cuts = np.unique(np.append(sample[len(runs) :: len(runs)], np.inf).astype(sample.dtype))
    places = np.array(
        [[x.searchsorted(cuts), x.searchsorted(cuts, "right")] for x in map(Run.read, runs)]
    )
    starts = np.zeros(len(runs), np.int64)
    for cut, (stops, ends) in zip(cuts, places.T, strict=True):
        spans = zip(runs, starts.tolist(), stops.tolist(), strict=True)
        between = [run.read(start, stop) for run, start, stop in spans if start < stop]
        yield np.sort(np.concatenate([cuts[:0], *between]))
        for left in range(int((ends - stops).sum()), 0, -VALUES_AT_ONCE):
            yield np.full(min(left, VALUES_AT_ONCE), cut)
        starts = ends
