"""Witnesses, computed when they are asked for."""

import functools
import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from senn_fast._core.devices import Values, converted, copy_of, namespace, to_device_of, to_numpy
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._kernels.fingerprint import fingerprints
from senn_fast._search.base import LabelPairs, Search, StopRadius
from senn_fast._search.labels import labels_within
from senn_fast._search.prepared import PreparedHead
from senn_fast._search.region import Region

_MOST_VALUES_COPIED = 2**22


class KeptRows:
    """The rows behind a result, which their owner may overwrite later.

    A small input is copied. A large one is not, to bound memory; each row gets a fingerprint, so
    that reading one that has changed is an error and not a wrong answer.
    """

    def __init__(self, rows: Activations) -> None:
        self.kind, self._rows = rows.kind, rows
        self._copies = rows.n_rows * (rows.n_concepts + rows.context.width) <= _MOST_VALUES_COPIED
        self._batches: list[Batch] = []
        self._record = None if self._copies else np.empty(rows.n_rows, np.uint64)

    def record(self, batch: Batch) -> None:
        """Call this with every batch, while the result is computed."""
        if self._record is None:
            values, rows, context = batch
            self._batches.append(Batch(copy_of(values), rows, tuple(map(copy_of, context))))
        else:
            self._batches.append(Batch(None, batch.rows))
            self._record[batch.rows] = _fingerprints(batch)

    @functools.cached_property
    def activations(self) -> Activations:
        """The rows as they were, or for a large input as they are."""
        if not self._copies or not self._batches:
            return self._rows
        values, _, context = zip(*sorted(self._batches, key=lambda x: x.rows.start), strict=True)
        values = tuple(x[:] for x in values)  # which makes compressed rows dense
        data, *sides = (namespace(x[0]).concat(x) for x in (values, *zip(*context, strict=True)))
        return self._rows.held_in(data, tuple(sides))

    def batch_of(self, row: int) -> slice:
        """Return the rows that were computed together with one."""
        return next(x.rows for x in self._batches if x.rows.start <= row < x.rows.stop)

    def check(self, batch: Batch) -> None:
        if self._record is not None:
            changed = _fingerprints(batch) != self._record[batch.rows]
            if changed.any():
                raise ValueError(
                    f"row {batch.rows.start + changed.argmax()} of activations or context has "
                    "changed since this result was computed. Large inputs are not copied: "
                    "pass a copy"
                )

    def holds(self, batch: Batch) -> bool:
        """Return whether a batch of some input has just the rows that were recorded there."""
        if self._record is not None:
            return np.array_equal(_fingerprints(batch), self._record[batch.rows])
        own = self.activations.read(batch.rows)
        return np.array_equal(_fingerprints(batch), _fingerprints(own))

    def read(self, rows: slice) -> Batch:
        batch = self.activations.read(rows).on_host()
        self.check(batch)
        return batch


def _fingerprints(batch: Batch) -> np.ndarray:
    parts = batch.values, *(x.reshape(len(x), -1) for x in batch.context)
    return np.sum([fingerprints(part, seed) for seed, part in enumerate(parts)], axis=0)


class Witnesses:
    """Finds the witnesses of the pairs that a search has found.

    torch and a GPU take as long for one pair as for many, so there it also finds those of the
    pairs that follow, and keeps them.

    Args:
        radii: gives the thresholds of some rows, which broadcast to ``(rows, M)``.
    """

    def __init__(
        self,
        head: PreparedHead,
        search: Search,
        kept: KeptRows,
        found: Values,
        radii: Callable[[slice], np.ndarray],
    ) -> None:
        self._head, self._search, self._kept = head, search, kept
        self._found, self._radii = found, radii
        is_batched = head.given.has_gradient and not (head.backend.is_threaded or search.is_exact)
        self._n_ahead = 128 if is_batched else 0
        self._latest: dict[tuple[int, int], np.ndarray | None] = {}

    def find(self, row: int, label: int) -> np.ndarray:
        """Return the changed activations."""
        latest = self._latest
        if (row, label) not in latest:
            latest = self._latest = self._find_from(row, label)
        if latest[row, label] is None and not self._search.is_repeatable:
            latest[row, label] = self._replay(row, label)
        if (changed := latest[row, label]) is None:
            raise ValueError(
                f"no change was found that makes the head choose label {label} in row {row}"
            )
        return changed.copy()

    def find_all(
        self, batch: Batch, rows: np.ndarray, labels: np.ndarray
    ) -> list[np.ndarray | None]:
        """Return those of pairs of a row of a batch on the host and a label, or ``None``."""
        results = self._search_pairs(batch, rows, labels)
        if not self._search.is_repeatable:
            for place in (place for place, changed in enumerate(results) if changed is None):
                results[place] = self._replay(batch.rows.start + rows[place], labels[place])
        return results

    def _find_from(self, row: int, label: int) -> dict[tuple[int, int], np.ndarray | None]:
        ahead = np.argwhere(to_numpy(self._found[row : row + self._n_ahead]))[: self._n_ahead]
        rows, labels = np.unique(np.vstack([(0, label), ahead]), axis=0).T.copy()
        batch = self._kept.read(slice(row, row + rows[-1] + 1))
        results = self._search_pairs(batch, rows, labels)
        return dict(zip(zip(row + rows, labels, strict=True), results, strict=True))

    def _search_pairs(
        self, batch: Batch, rows: np.ndarray, labels: np.ndarray
    ) -> list[np.ndarray | None]:
        head, search = self._head, self._search
        logits, given = head.logits(batch)[rows], batch.values[rows]
        is_top = logits[np.arange(len(rows)), labels] == logits.max(axis=1)
        results = [values if top else None for values, top in zip(given, is_top, strict=True)]
        if len(behind := np.flatnonzero(logits.argmax(axis=1) != labels)):
            region, radii = head.region(batch), converted(self._radii(batch.rows), head.dtype)
            places = rows[behind], head.distinct_labels(labels[behind])
            pairs = LabelPairs(*(to_device_of(x, region.activations) for x in places))
            out = namespace(region.activations).zeros_like(region.activations[pairs.rows])
            sizes = to_numpy(search.witnesses(head, region, pairs, radii.max().item(), out))
            won = sizes < math.inf
            if not search.is_repeatable:
                limits = np.broadcast_to(radii, (len(batch.values), head.n_labels))
                won &= is_top[behind] | (sizes <= limits[rows[behind], labels[behind]])
            for place, changed in zip(behind[won], to_numpy(out)[won], strict=True):
                results[place] = _in_precision_of(given[place], changed)
        return results

    def _replay(self, row: int, label: int) -> np.ndarray | None:
        """Search the row's whole batch as it was searched before, which rounds as it did then.

        In another batch a search can take another turn, and then miss what it had found.
        """
        rows, recorder = self._kept.batch_of(row), _Recorder(self._search)
        if (self._radii(rows) == math.inf).all():
            return None  # no search ran
        batch = self._kept.activations.read(rows)
        self._kept.check(batch)
        found = labels_within(self._head, cast(Search, recorder), batch, self._radii(rows))
        place, given = row - rows.start, to_numpy(batch.values[row - rows.start])
        key = place, int(self._head.distinct_labels(np.array(label)))
        if key in recorder.changed:
            return _in_precision_of(given, recorder.changed[key])
        was_first = key not in recorder.searched and self._radii(rows).max() < math.inf
        return given if was_first and found[place, label] else None


class _Recorder:
    """Stands for a search, and keeps the changed activations that it finds."""

    def __init__(self, search: Search) -> None:
        self._search = search
        self.searched: set[tuple[int, int]] = set()
        self.changed: dict[tuple[int, int], np.ndarray] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._search, name)

    def run(
        self, head: PreparedHead, region: Region, pairs: LabelPairs, stop_radius: StopRadius
    ) -> Values:
        out = region.activations[pairs.rows]
        sizes = self._search.run(head, region, pairs, stop_radius, out)
        keys = list(zip(pairs.rows.tolist(), pairs.labels.tolist(), strict=True))
        self.searched.update(keys)
        won = np.flatnonzero(to_numpy(sizes) < math.inf)
        self.changed.update(zip((keys[i] for i in won), to_numpy(out)[won], strict=True))
        return sizes


def _in_precision_of(given: np.ndarray, changed: np.ndarray) -> np.ndarray:
    """Give the concepts that were left alone the precision that they came in."""
    return np.where(changed == given.astype(changed.dtype), given, changed)
