"""Gives a monitor those rows and labels of some files that it has not had before."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from senn_fast._core.arrays import Array, NamedArray
from senn_fast._inputs.targets import Names, are_given
from senn_fast._tables.formats.table import Table
from senn_fast._tables.inputs import Inputs
from senn_fast._tables.report import LOGGER, counted
from senn_fast._tables.shards import Chunk, Shard
from senn_fast.conformal.predictors import DriftMonitor
from senn_fast.jobs import _rows, _workspace
from senn_fast.jobs._runners import Runner
from senn_fast.jobs._seen_rows import ROWS_COMPARED, SeenRows, row_hashes, run_length
from senn_fast.jobs._survey import Survey

_MOST_VALUES_HELD = 2**24
"""A larger file is read twice: to find its new rows, and to watch them."""

_ROWS_SIGNED = 16


def checked_chunks(shard: Shard, names: Mapping[str, Names]) -> Iterator[tuple[Chunk, np.ndarray]]:
    """Yield each chunk, with the values of its activations."""
    for chunk in shard.chunks(names):
        with shard.locating_errors(chunk.first):
            values = chunk.activations.read(slice(0, chunk.activations.n_rows)).values
        yield chunk, values


class Stream:
    """A job's inputs, on their way to a monitor. ``names`` are those that labels may use."""

    def __init__(
        self, watcher: DriftMonitor, inputs: Inputs, tasks: Runner, names: Mapping[str, Names]
    ) -> None:
        state, groups = watcher._fitted(), list[Any]()
        if state.misses:
            calibration = state.misses.calibration
            _rows.match_inputs(inputs, calibration)
            calibration, _ = _rows.with_label_numbers(calibration, inputs, tasks)
            watcher._state = state._replace(misses=replace(state.misses, calibration=calibration))
            groups += calibration.groups
        self._watcher, self._inputs, self._names = watcher, inputs, names
        self._survey = Survey.of(inputs, tasks, groups)

    def read(self, *, remembers: bool) -> None:
        """Watch all rows or, if the monitor ``remembers`` them from run to run, the new ones."""
        inputs, n_before = self._inputs, self._watcher.n_rows
        if remembers:
            self._read_new()
        else:
            shard = inputs.shard(0, 0, inputs.activations.n_rows)
            for chunk, values in checked_chunks(shard, self._names):
                self._watch(shard, chunk, values, np.ones(len(values), bool), _has_label(chunk))
        for stamp in inputs.stamps:
            if Path(stamp.path).is_file() and Path(stamp.path).stat().st_size > stamp.size:
                continue  # a service has appended to it
            stamp.check_unchanged()
        if n_skipped := inputs.activations.n_rows - (self._watcher.n_rows - n_before):
            LOGGER.info(f"skipped {counted(n_skipped, 'row')} that the monitor had read before")

    def _read_new(self) -> None:
        inputs, state = self._inputs, self._watcher._fitted()
        job, arrays = state.job, state.job_arrays
        if "run_length" not in job:
            whole = inputs.shard(0, 0, inputs.activations.n_rows)
            job["run_length"] = run_length(self._first_rows(whole, ROWS_COMPARED))
        seen = SeenRows(arrays.get("rows", np.empty(0, np.uint64)), job["run_length"])
        earlier, unchanged = job.get("unchanged", {}), {}
        tables = [table for source in inputs.sources.values() for table in source.tables]
        digests = {id(table): _workspace.digest(table.stamps) for table in tables}
        source = inputs.activations
        for table, start in zip(source.tables, source.starts, strict=False):
            if not table.shape[0]:
                continue
            shard = inputs.shard(0, start, start + table.shape[0])
            stamps = [digests[id(own)] for part in shard.sources.values() for own in part.tables]
            key = _workspace.digest([stamps, table.shape[0]])
            # A coarse clock may give a file's next content the same time.
            if key in earlier and earlier[key] == _signature(row_hashes(self._first_rows(shard))):
                unchanged[key] = earlier[key]
            else:
                unchanged[key] = _signature(self._read_file(table, shard, seen))
        job["unchanged"], arrays["rows"] = unchanged, seen.hashes()

    def _first_rows(self, shard: Shard, most: int = _ROWS_SIGNED) -> np.ndarray:
        stop = min(shard.start + most, shard.stop)
        first = self._inputs.shard(0, shard.start, stop, ["activations"])
        return np.vstack([values for _, values in checked_chunks(first, {})])

    def _read_file(self, table: Table, shard: Shard, seen: SeenRows) -> np.ndarray:
        """Watch what is new in a file, and return the hashes of all its rows."""
        job, n_known = self._watcher._fitted().job, 0
        if job.get("files"):
            n_known = _n_read_in_format_1(job["files"], table, self._first_rows(shard))
        width = sum(source.width for source in shard.sources.values())
        is_held = table.shape[0] * width <= _MOST_VALUES_HELD
        held, hashes, marks = [], [], []
        for chunk, values in checked_chunks(shard, self._names):
            hashes.append(row_hashes(values))
            marks.append(_has_label(chunk))
            if is_held:
                held.append((chunk, values))
        rows, has_label = np.concatenate(hashes), np.concatenate(marks)
        n_labelled = n_known if job.get("files_had_labels") else 0
        has_label[:n_labelled] = True
        is_new, has_new_label = seen.enter(
            table.path, rows, has_label, n_known, is_text=table.is_text
        )
        has_new_label[:n_labelled] = False
        if is_new.any() or has_new_label.any():
            for chunk, values in held or checked_chunks(shard, self._names):
                first = chunk.first - shard.start
                own = slice(first, first + len(values))
                self._watch(shard, chunk, values, is_new[own], has_new_label[own])
        return rows

    def _watch(
        self,
        shard: Shard,
        chunk: Chunk,
        values: np.ndarray,
        is_new: np.ndarray,
        has_new_label: np.ndarray,
    ) -> None:
        with shard.locating_errors(chunk.first):
            self._watcher.update(shard.named(values[is_new], ()))
            if has_new_label.any() and (truth := _rows.truth_of(chunk, shard)):
                labels, strata = truth.labels, self._survey.groups_and_weights(chunk)
                if not has_new_label.all():
                    labels = _only(has_new_label, labels)
                self._watcher.update_labels(
                    chunk.activations, labels, concepts=truth.concepts, groups=strata
                )


def _has_label(chunk: Chunk) -> np.ndarray:
    if chunk.labels is None:
        return np.zeros(chunk.activations.n_rows, bool)
    is_given = are_given(chunk.labels.ravel()).reshape(len(chunk.labels), -1)
    return np.asarray(is_given.any(axis=1))


def _only(is_kept: np.ndarray, labels: Array) -> Array:
    """Return labels, one for each row or a table, in which the other rows' are unknown."""
    if isinstance(labels, NamedArray):
        return replace(labels, values=np.where(is_kept[:, None], labels.values, np.nan))
    return np.where(is_kept, labels, np.nan if labels.dtype.kind == "f" else None)


def _signature(hashes: np.ndarray) -> str:
    return _workspace.digest(hashes[:_ROWS_SIGNED].tolist())


def _n_read_in_format_1(files: dict[str, Any], table: Table, first_rows: np.ndarray) -> int:
    """That format knew a file by its path and first rows. One with enough rows may have moved."""
    values = first_rows.astype(np.float32 if table.is_text else "<f8").astype("<f8")
    for n_signed in range(len(values), 0, -1):
        signature = hashlib.sha256(values[:n_signed].tobytes()).hexdigest()[:16]
        for path, n_read in files.get(signature, ()):
            if n_read >= _ROWS_SIGNED or Path(path).resolve() == table.path.resolve():
                return n_read
    return 0
