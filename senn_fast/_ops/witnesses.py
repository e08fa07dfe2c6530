"""Witnesses, computed when they are asked for."""

import numpy as np

from senn_fast._fingerprint import fingerprints
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._ops.engine import Engine
from senn_fast._ops.searches import Search

_MOST_VALUES_COPIED = 2**22


class KeptRows:
    """The rows behind a result, which their owner may overwrite later.

    A small input is copied. A large one is not, to bound memory; each row gets a fingerprint, so
    that reading one that has changed is an error and not a wrong answer.
    """

    def __init__(self, rows: Activations) -> None:
        self._copies = rows.n_rows * rows.n_concepts <= _MOST_VALUES_COPIED
        if self._copies:
            self._record = np.empty((rows.n_rows, rows.n_concepts), rows.dtype)
        else:
            self._record = np.empty(rows.n_rows, np.uint64)
        self.activations = rows.held_in(self._record) if self._copies else rows

    def record(self, batch: Batch) -> None:
        """Call this with every batch, while the result is computed."""
        self._record[batch.rows] = batch.values if self._copies else fingerprints(batch.values)

    def check(self, batch: Batch) -> None:
        if not self._copies:
            changed = fingerprints(batch.values) != self._record[batch.rows]
            if changed.any():
                raise ValueError(
                    f"row {batch.rows.start + changed.argmax()} of activations has changed "
                    "since this result was computed. Large inputs are not copied: pass a copy"
                )

    def row(self, row: int) -> Batch:
        batch = self.activations.read(slice(row, row + 1))
        self.check(batch)
        return batch


def witness(
    engine: Engine, search: Search, kept: KeptRows, row: int, label: int, radius: float
) -> np.ndarray:
    """Return the changed activations for a label that was found within ``radius``."""
    changed = engine.witness(search, kept.row(row), label, radius)
    if changed is None:
        raise ValueError(
            f"no change was found that makes the head choose label {label} in row {row}"
        )
    return changed
