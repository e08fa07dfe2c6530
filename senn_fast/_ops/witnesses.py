"""Witnesses, computed when they are asked for."""

import numpy as np

from senn_fast._core.devices import Values, to_numpy
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._kernels.fingerprint import fingerprints
from senn_fast._ops.engine import Engine
from senn_fast._ops.searches import Search

_MOST_VALUES_COPIED = 2**22


class KeptRows:
    """The rows behind a result, which their owner may overwrite later.

    A small input is copied. A large one is not, to bound memory; each row gets a fingerprint, so
    that reading one that has changed is an error and not a wrong answer.
    """

    def __init__(self, rows: Activations) -> None:
        self._copies = rows.n_rows * (rows.n_concepts + rows.context.width) <= _MOST_VALUES_COPIED
        if self._copies:
            self._record = rows.new(rows.n_concepts, rows.dtype)
            context = rows.context.read(slice(0, rows.n_rows))
            self.activations = rows.held_in(self._record, tuple(map(np.copy, context)))
        else:
            self._record, self.activations = np.empty(rows.n_rows, np.uint64), rows

    def record(self, batch: Batch) -> None:
        """Call this with every batch, while the result is computed."""
        self._record[batch.rows] = batch.values if self._copies else _fingerprints(batch)

    def check(self, batch: Batch) -> None:
        if not self._copies:
            changed = _fingerprints(batch) != self._record[batch.rows]
            if changed.any():
                raise ValueError(
                    f"row {batch.rows.start + changed.argmax()} of activations or context has "
                    "changed since this result was computed. Large inputs are not copied: "
                    "pass a copy"
                )

    def read(self, rows: slice) -> Batch:
        batch = self.activations.read(rows).on_host()
        self.check(batch)
        return batch


def _fingerprints(batch: Batch) -> np.ndarray:
    parts = batch.values, *(x.reshape(len(x), -1) for x in batch.context)
    return np.sum([fingerprints(part, seed) for seed, part in enumerate(parts)], axis=0)


class Witnesses:
    """Finds the witnesses of the pairs that a search has found.

    The reference and a GPU take as long for one pair as for many, so there it also finds those of
    the pairs that follow, and keeps them.
    """

    def __init__(
        self, engine: Engine, search: Search, kept: KeptRows, found: Values, radius: float
    ) -> None:
        self._engine, self._search, self._kept = engine, search, kept
        self._found, self._radius = found, radius
        is_batched = engine.backend.NAME in ("reference", "cuda") and not search.is_exact
        self._n_ahead = 128 if is_batched else 0
        self._latest: dict[tuple[int, int], np.ndarray | None] = {}

    def find(self, row: int, label: int) -> np.ndarray:
        """Return the changed activations."""
        latest = self._latest
        if (row, label) not in latest:
            latest = self._latest = self._find_from(row, label)
        changed = latest[row, label]
        if changed is None:
            raise ValueError(
                f"no change was found that makes the head choose label {label} in row {row}"
            )
        return changed.copy()

    def _find_from(self, row: int, label: int) -> dict[tuple[int, int], np.ndarray | None]:
        ahead = np.argwhere(to_numpy(self._found[row : row + self._n_ahead]))[: self._n_ahead]
        rows, labels = np.unique(np.vstack([(0, label), ahead]), axis=0).T.copy()
        batch = self._kept.read(slice(row, row + rows[-1] + 1))
        results = self._engine.witnesses(self._search, batch, rows, labels, self._radius)
        return dict(zip(zip(row + rows, labels, strict=True), results, strict=True))
