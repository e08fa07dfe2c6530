"""Scores that stay on disk: merged, and read for weighted thresholds, in bounded memory."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from senn_fast._core import files
from senn_fast._inputs.groups_and_weights import Group
from senn_fast.conformal.calibrators.binned_scores import BinnedScores
from senn_fast.conformal.calibrators.sorted_scores import SortedScores

VALUES_AT_ONCE = 2**20
_ROOM_FOR_ROUNDING = 1e-9


class FileSlice(NamedTuple):
    """The location of an array in a file."""

    path: str
    offset: int
    dtype: np.dtype
    size: int

    @classmethod
    def of(cls, values: np.ndarray) -> "FileSlice":
        """Locate an array that is memory-mapped, or else empty."""
        origin = (str(values.filename), values.offset) if isinstance(values, np.memmap) else ("", 0)
        return cls(*origin, values.dtype, len(values))

    def part(self, start: int, stop: int) -> "FileSlice":
        return self._replace(offset=self.offset + start * self.dtype.itemsize, size=stop - start)

    def read(self) -> np.ndarray:
        if not self.size:
            return np.empty(0, self.dtype)
        return np.fromfile(self.path, self.dtype, self.size, offset=self.offset)


def read(values: np.ndarray, start: int, stop: int) -> np.ndarray:
    """Return a copy of a slice. It bypasses a memory map, whose pages would stay resident."""
    if isinstance(values, np.memmap):
        return FileSlice.of(values).part(int(start), int(stop)).read()
    return values[start:stop].copy()


class Run(NamedTuple):
    """Scores in a file, and their weights if they have any."""

    values: FileSlice
    weights: FileSlice | None

    @property
    def size(self) -> int:
        return self.values.size

    def part(self, start: int, stop: int) -> "Run":
        return Run(self.values.part(start, stop), self.weights and self.weights.part(start, stop))

    def read(self) -> np.ndarray:
        """Return the scores, with any weights as imaginary parts, which NumPy sorts along."""
        if self.weights is None:
            return self.values.read()
        pairs = self.values.read().astype(np.complex128)
        pairs.imag = self.weights.read()
        return pairs


class Binned(NamedTuple):
    """One shard's scores: a run whose bins are each sorted, with ``n_bins`` for each group.

    ``filled`` lists the bins that hold scores, and ``offsets`` where they start.
    """

    run: Run
    groups: Sequence[Group]
    n_bins: int
    filled: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(
        cls,
        values: np.ndarray,
        offsets: np.ndarray,
        weights: np.ndarray | None,
        groups: Sequence[Group],
    ) -> "Binned":
        run = Run(FileSlice.of(values), None if weights is None else FileSlice.of(weights))
        filled, n_bins = np.flatnonzero(np.diff(offsets)), (len(offsets) - 1) // len(groups)
        return cls(run, groups, n_bins, filled, np.append(offsets[filled], offsets[-1]))

    def group(self, index: int) -> tuple[Run, np.ndarray]:
        """Return a group's scores, and the offsets of its bins among them."""
        bins = np.arange(index * self.n_bins, (index + 1) * self.n_bins + 1)
        offsets = self.offsets[self.filled.searchsorted(bins)]
        return self.run.part(int(offsets[0]), int(offsets[-1])), offsets - offsets[0]


def concatenated(
    scores: Mapping[Group, SortedScores],
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Return the values, offsets and weights of all groups end to end, for ``Binned.of``."""
    parts = list(scores.values())
    offsets = np.append(0, np.concatenate([part.sizes() for part in parts]).cumsum())
    weights = [part.weights for part in parts if part.weights is not None]
    values = np.concatenate([part.values for part in parts]) if parts[1:] else parts[0].values
    return values, offsets, np.concatenate(weights) if weights else None


def merge_to_files(parts: Sequence[Binned], path: Path) -> dict[Group, SortedScores]:
    """Return the merged scores, mapped from new files whose names start with ``path``."""
    if not parts:
        return {}
    indices, offsets = defaultdict(list), {}
    for part in parts:
        for index, group in enumerate(part.groups):
            indices[group].append((part, index))
    dtype, is_weighted = parts[0].run.values.dtype, parts[0].run.weights is not None
    weights_path = path.with_suffix(".weights")
    with files.writing(path), path.open("wb") as file, weights_path.open("wb") as weights_file:
        for group in sorted(indices, key=repr):
            own = [part.group(index) for part, index in indices[group]]
            offsets[group] = np.sum([starts for _, starts in own], axis=0)
            for values in _merged_bins(own, offsets[group]):
                file.write(np.ascontiguousarray(values.real, dtype).data)
                if is_weighted:
                    weights_file.write(np.ascontiguousarray(values.imag).data)
    sizes = [int(own[-1]) for own in offsets.values()]
    weights = _mapped(weights_path, np.float64, sizes) if is_weighted else [None] * len(sizes)
    scores = map(SortedScores, _mapped(path, dtype, sizes), offsets.values(), weights)
    return dict(zip(offsets, scores, strict=True))


def _mapped(path: Path, dtype: Any, sizes: list[int]) -> list[Any]:
    """Return a file as consecutive arrays."""
    if not sum(sizes):
        return [np.empty(0, dtype)] * len(sizes)
    whole, offsets = np.memmap(path, np.uint8, "r"), np.cumsum([0, *sizes]).tolist()
    return [
        files.part_of(whole, offset * np.dtype(dtype).itemsize, dtype, size)
        for offset, size in zip(offsets, sizes, strict=False)
    ]


def _merged_bins(parts: list[tuple[Run, np.ndarray]], offsets: np.ndarray) -> Iterator[np.ndarray]:
    """Yield one group's scores in order. If they fit in memory, each run is read only once."""
    if offsets[-1] <= VALUES_AT_ONCE:
        values = np.concatenate([run.read() for run, _ in parts])
        numbers = np.arange(len(offsets) - 1)
        bins = np.concatenate([numbers.repeat(np.diff(own)) for _, own in parts])
        yield SortedScores.of(BinnedScores(values, bins, bins, len(numbers)), None).values
        return
    for bin_ in np.flatnonzero(np.diff(offsets)).tolist():
        runs = (run.part(*own[bin_ : bin_ + 2].tolist()) for run, own in parts)
        yield from _merged([run for run in runs if run.size])


def _merged(runs: Sequence[Run]) -> Iterator[np.ndarray]:
    """Cut all runs at the same values, which a regular sample of them spaces evenly.

    Values equal to a cut, of which there may be any number, are only counted.
    """
    stride = max(1, VALUES_AT_ONCE // (2 * len(runs)))
    sample = np.sort(np.concatenate([run.read()[stride::stride].copy() for run in runs]))
    last = np.inf if runs[0].weights is None else complex(np.inf, np.inf)
    cuts = np.unique(np.append(sample[len(runs) :: len(runs)], last).astype(sample.dtype))
    indices = np.array(
        [[x.searchsorted(cuts), x.searchsorted(cuts, "right")] for x in map(Run.read, runs)]
    )
    starts = np.zeros(len(runs), np.int64)
    for cut, (stops, ends) in zip(cuts, indices.T, strict=True):
        spans = zip(runs, starts.tolist(), stops.tolist(), strict=True)
        between = [run.part(start, stop).read() for run, start, stop in spans if start < stop]
        yield np.sort(np.concatenate([cuts[:0], *between]))
        for left in range(int((ends - stops).sum()), 0, -VALUES_AT_ONCE):
            yield np.full(min(left, VALUES_AT_ONCE), cut)
        starts = ends


@dataclass(eq=False)
class _Window(SortedScores):
    """Those weighted scores that can be a threshold, and the weight that lies above each."""

    tails: list[np.ndarray] = field(default_factory=list)

    @property
    def _tails(self) -> list[np.ndarray]:
        return self.tails


def weighted_window(scores: SortedScores, alpha: float, heaviest: float) -> SortedScores:
    """Keep the scores that are the threshold of some row that weighs at most ``heaviest``.

    In a bin of total weight T, a row of weight w allows ``alpha * (T + w) - w`` above its
    threshold. That lies between ``alpha * T - heaviest`` and ``alpha * T``, which few scores span.
    """
    values, tails = [scores.values[:0]] * scores.n_bins, [np.zeros(1)] * scores.n_bins
    for bin_ in scores.filled_bins():
        total = max(sums[-1] for _, sums in _sums_from_the_top(scores, bin_))
        room = _ROOM_FOR_ROUNDING * (total + heaviest)
        low, high = alpha * total - heaviest - room, alpha * total + room
        kept, above = [], []
        for stop, sums in _sums_from_the_top(scores, bin_):
            first, last = sums[1:].searchsorted(low), sums[:-1].searchsorted(high, "right")
            kept.append(read(scores.values, stop - last, stop - first))
            above.append(sums[first:last].copy())
            if sums[-1] > high:
                break
        values[bin_], tails[bin_] = np.concatenate(kept[::-1]), np.concatenate([*above, [total]])
    offsets = np.cumsum([0, *map(len, values)])
    return _Window(np.concatenate(values), offsets, np.empty(0), tails)


def _sums_from_the_top(scores: SortedScores, bin_: int) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the end of each piece of a bin, last first, and the running sums of its weights.

    They open with the sum so far, and round as one sum over the whole bin does.
    """
    assert scores.weights is not None
    (start, end), sums = scores.offsets[bin_ : bin_ + 2].tolist(), np.zeros(1)
    for stop in range(end, start, -VALUES_AT_ONCE):
        weights = read(scores.weights, max(start, stop - VALUES_AT_ONCE), stop)
        sums = np.append(sums[-1], weights[::-1]).cumsum()
        yield stop, sums
