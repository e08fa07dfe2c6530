"""What a calibration keeps of its rows besides their scores. It merges exactly."""

import hashlib
import threading
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from senn_fast._inputs.activations import Activations, Batch
from senn_fast._kernels.reading import SUMS_SCALE, rounded_sums
from senn_fast.conformal.levels import LevelSums

ROWS_SIGNED = 16
"""Fewer rows may be the same as others by chance."""


class MeanRow(NamedTuple):
    """The ``(C,)`` float64 sums of some rows: the typical row, which evidence starts from."""

    sums: np.ndarray
    n_rows: int

    @classmethod
    def of(cls, rows: Activations) -> "MeanRow":
        sums = RowSums(rows.n_concepts)
        rows.for_each_batch(sums.add, "mean row")
        return sums.mean_row()

    @property
    def values(self) -> np.ndarray:
        return self.sums / self.n_rows


class RowSums:
    """Adds up batches as they are read, on any thread."""

    def __init__(self, n_concepts: int) -> None:
        self._sums, self._n_rows, self._lock = np.zeros(n_concepts), 0, threading.Lock()

    def add(self, batch: Batch) -> None:
        sums = rounded_sums(batch.values, SUMS_SCALE)
        with self._lock:
            self._sums += sums
            self._n_rows += len(batch.values)

    def mean_row(self) -> MeanRow:
        return MeanRow(self._sums / SUMS_SCALE, self._n_rows)


class RowSummary(NamedTuple):
    """All of it.

    Attributes:
        signatures: one for each batch of rows, by which a batch that comes twice is known. That of
            a batch which only one of two targets has ends in that target's name.
        mean_row: that of the rows behind the label sets.
        one_per_row: whether the true concepts were always given as one for each row.
        level_sums: of the same rows as the mean, unless some were saved without them.
    """

    signatures: tuple[str, ...] = ()
    mean_row: MeanRow | None = None
    one_per_row: bool = True
    level_sums: LevelSums | None = None

    @classmethod
    def merged(cls, parts: Sequence["RowSummary"]) -> "RowSummary":
        means, mean_row = [part.mean_row for part in parts if part.mean_row], None
        if means:
            mean_row = MeanRow(np.sum([x.sums for x in means], 0), sum(x.n_rows for x in means))
        signatures = tuple(signature for part in parts for signature in part.signatures)
        sums, level_sums = [part.level_sums for part in parts if part.level_sums], None
        if sums and len(sums) == len(means):
            level_sums = LevelSums.merged(sums)
        return cls(signatures, mean_row, all(part.one_per_row for part in parts), level_sums)

    def of_only(self, target: str) -> "RowSummary":
        return self._replace(signatures=tuple(f"{x}:{target}" for x in self.signatures))

    def batches(self, target: str | None = None) -> list[tuple[str, int]]:
        """Return the signature and the length of each signed batch, of one target or of any."""
        found = []
        for length, digest, *only in (signature.split(":") for signature in self.signatures):
            if target is None or set(only) <= {target}:
                found.append((f"{length}:{digest}", int(length)))
        return found

    def check_rows_differ(self, targets: Iterable[str]) -> None:
        for target in targets:
            own = [x.removesuffix(f":{target}") for x in self.signatures]
            if len(set(own)) < len(own):
                raise ValueError(
                    "the same rows would be in the calibration twice, which breaks its guarantee: "
                    "two batches have the same length and open with the same 16 rows"
                )


def signatures_of(first_rows: Activations, n_rows: int) -> tuple[str, ...]:
    if n_rows < ROWS_SIGNED:
        return ()
    sample = first_rows.sample()
    parts = (x.astype("<f8").tobytes() for x in (sample.values, *sample.context))
    return (f"{n_rows}:{hashlib.sha256(b''.join(parts)).hexdigest()[:16]}",)
