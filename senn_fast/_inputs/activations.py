"""Activations, read a batch at a time so that no call converts the whole input."""

import copy
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from senn_fast._core import options
from senn_fast._core.arrays import (
    Array,
    Kind,
    as_plain,
    check_real,
    header,
    is_double,
    joined,
    ready_to_read,
    unless_positions,
)
from senn_fast._core.batches import batch_size, for_each_batch
from senn_fast._core.columns import Names, with_columns
from senn_fast._core.devices import (
    Device,
    Values,
    device_of,
    empty,
    of_same_dtype,
    to_device,
    to_numpy,
)
from senn_fast._core.row_ids import rows_of
from senn_fast._core.rows import RowError
from senn_fast._core.sparse import CompressedRows, SparseRows, by_rows
from senn_fast._inputs import scale
from senn_fast._inputs.context import Context
from senn_fast._kernels.reading import are_within, converted, extremes

LARGEST_ACTIVATION = 1e15
"""Leaves float32 the room to multiply an activation by weights and costs."""

_ROWS_IN_SAMPLE = 16
_VALUES_FOR_SCALE = 4096
_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)


class Batch(NamedTuple):
    """Checked, C-contiguous activations, where they stand in the input, and their side inputs."""

    values: Values
    rows: slice
    context: tuple[Values, ...] = ()

    def on_host(self) -> "Batch":
        return Batch(to_numpy(self.values), self.rows, tuple(map(to_numpy, self.context)))

    def at(self, places: np.ndarray | slice) -> "Batch":
        return Batch(self.values[places], self.rows, tuple(x[places] for x in self.context))


def row_position(row: Any, n_rows: int) -> int:
    if not 0 <= (index := options.integer(row, "row")) < n_rows:
        raise ValueError(f"row must be at least 0 and below {n_rows}, got {index}")
    return index


class Activations:
    """The user's ``(N, C)`` activations, dense or sparse. They are never written to.

    Args:
        names: the columns to take from a frame, if it has them all.

    Attributes:
        dtype: float64 if they are given so, else float32.
        columns: a data frame's column names.
        device: the GPU that holds them, if one does. Batches and results stay there.
        compressed_width: if batches stay sparse, the number of values that a row counts as.
    """

    compressed_width: int | None = None

    def __init__(self, array: Array, context: Array | None = None, names: Names = None) -> None:
        self._data: Values
        self._header: Names = None
        self._labels: Any = None
        self.device: Device = None
        if plain := as_plain(array):
            self._data, self.kind = plain
            self.is_sparse, self.on_host, like = False, True, self._data
        else:
            self._open(array, names)
            like = of_same_dtype(getattr(self._data, "entries", self._data))
        shape = self._data.shape
        if len(shape) != 2 or shape[1] == 0:
            raise ValueError(
                f"activations must have shape (rows, concepts), got {tuple(shape)}. "
                "For a single row, pass activations[None]"
            )
        check_real(like, "activations")
        self.n_rows: int = shape[0]
        self.n_concepts: int = shape[1]
        self.dtype = _DOUBLE if is_double(like.dtype) else _SINGLE
        self.columns = self._header and unless_positions(self._header)
        self.context = Context(context, self.n_rows, self.kind)

    def _open(self, array: Array, names: Names) -> None:
        self._header = header(array := ready_to_read(array))
        if names and self._header not in (None, names):
            self._header = header(array := with_columns(array, names))
        array = joined(array)
        self._data = by_rows(array, "activations")
        self.is_sparse = isinstance(self._data, SparseRows)
        self.on_host = isinstance(self._data, np.ndarray) or self._data.is_cpu
        self.kind, self.device = Kind.of(array), None if self.on_host else device_of(self._data)
        self._labels = getattr(array, "columns", None) if self.kind.library == "pandas" else None

    @property
    def header(self) -> Names:
        """``columns``, or else a frame's numbers for them, which can still show another order."""
        return self.columns or self._header

    def unchecked(self, rows: slice, dtype: np.dtype, device: Device) -> Values:
        """Read rows for a kernel that looks for NaN and infinity itself.

        One on a GPU also takes the rows that are there in their own dtype and strides.
        """
        if device and self.device:
            return self._data[rows]
        return to_device(converted(to_numpy(self._data[rows]), dtype), device)

    def read(self, rows: slice) -> Batch:
        """Read rows, or raise an error that names the first bad value among them."""
        limit = LARGEST_ACTIVATION
        if self.compressed_width:
            part = self._data.part(rows)
            entries = converted(part.entries, self.dtype)
            if are_within(entries, limit):
                return Batch(part.with_entries(entries), rows)
        values = converted(to_device(self._data[rows], self.device), self.dtype)
        is_checked = self.device and not self.is_sparse and are_within(self._extremes, limit)
        if not (is_checked or are_within(values, limit)):
            values = to_numpy(values)
            row, concept = np.argwhere(~(np.abs(values) <= limit))[0]
            raise RowError(
                "activations",
                f"activations has {values[row, concept]} in row ",
                range(self.n_rows)[rows][row],
                f", concept {self.columns[concept] if self.columns else concept}. Activations must "
                f"be finite and within +-{limit:g}: drop or repair that row",
            )
        context = self.context.read(rows, self.device) if self.context.arrays else ()
        return Batch(values, rows, context)

    @property
    def compressed_rows(self) -> CompressedRows | None:
        """All the rows, unchecked, if they are sparse and on the host."""
        return self._data if isinstance(self._data, CompressedRows) else None

    def compressed(self, *, beside_dense_sets: bool) -> "Activations":
        """Return it with batches whose values are ``CompressedRows``, if it can have those.

        Args:
            beside_dense_sets: whether a batch must leave room for a bool for each concept.
        """
        if (data := self.compressed_rows) is None or self.context.arrays:
            return self
        other = copy.copy(self)
        other.compressed_width = 1 + len(data.entries) // max(1, self.n_rows)
        if beside_dense_sets:
            other.compressed_width += self.n_concepts // 16
        return other

    @functools.cached_property
    def _extremes(self) -> np.ndarray:
        """On a GPU, the least and the largest value, so that all checks wait for it only once."""
        return extremes(self._data)

    def for_each_batch(
        self, work: Callable[[Batch], None], title: str, size: int = 0, *, threaded: bool = True
    ) -> None:
        """Call ``work`` on batches of up to ``size`` rows; by default, what fits the cache."""
        width = self.compressed_width or self.n_concepts + self.context.width
        size = size or batch_size(width, on_gpu=bool(self.device))
        threaded = threaded and self.on_host
        for_each_batch(
            lambda rows: work(self.read(rows)), self.n_rows, size, title=title, threaded=threaded
        )

    def sample(self) -> Batch:
        """Return a copy of the first few rows, on which to try a head."""
        return copy.deepcopy(self.read(slice(0, min(self.n_rows, _ROWS_IN_SAMPLE))).on_host())

    def sampled(self, rows: slice) -> "Activations":
        """Return every so many of the rows. They must have been checked before."""
        places = range(self.n_rows)[rows]
        if self.is_sparse or any(isinstance(x, SparseRows) for x in self.context.arrays):
            rows = slice(places.start, places.start + len(places))  # only runs are cheap to read
        values, _, context = self.read(rows)
        return Activations(values, tuple(np.ascontiguousarray(to_numpy(x)) for x in context))

    def new(self, width: int | None, dtype: Any) -> Values:
        """Return an empty result on the activations' device: ``(N, width)``, or ``(N,)``."""
        return empty(self.n_rows if width is None else (self.n_rows, width), dtype, self.device)

    def held_in(self, data: Values, context: tuple[Values, ...]) -> "Activations":
        """Return the same activations, read from a copy."""
        duplicate = copy.copy(self)
        duplicate._data, duplicate.context = data, Context(context, self.n_rows, self.kind)
        return duplicate

    def position(self, row: int | str) -> int:
        """Return the position of a row. A string is its id in the index."""
        if isinstance(row, str):
            return int(rows_of(self.kind, [row])[0])
        return row_position(row, self.n_rows)

    def like_a_row(self, values: np.ndarray) -> Array:
        """Return ``(C,)`` values as the kind that a row of the input is."""
        return (self.kind if self._labels is None else Kind("pandas", self._labels)).rows(values)

    def check_not_probabilities(self) -> None:
        """Raise, before a sigmoid is applied, if the activations have had one."""
        if self._cannot_be_logits(scale.SHARE_OF_LOGITS):
            raise ValueError(
                "activations lie between 0 and 1, like probabilities, but a sigmoid will be "
                "applied to them. Pass the logits from before the sigmoid"
            )

    def check_scale(self, calibrated: float) -> None:
        """Raise if logits follow a calibration on probabilities, or the reverse.

        Args:
            calibrated: the ``unit_share`` of the calibration's rows.
        """
        if calibrated == 1:
            if self.n_rows and (least := self._first_values().min()) < -1:
                raise ValueError(
                    f"activations has {least:g}, but the calibration's lay between 0 and 1. If "
                    "they were probabilities, apply the same sigmoid to these"
                )
        elif self._cannot_be_logits(calibrated):
            raise ValueError(
                "activations lie between 0 and 1, like probabilities, but the calibration's were "
                "logits. Pass the logits from before the sigmoid"
            )

    def _cannot_be_logits(self, share: float) -> bool:
        if not self.n_rows:
            return False
        if isinstance(self._data, np.ndarray) and not 0 <= self._data[0, 0] <= 1:
            return False
        n_values = min(self.n_rows * self.n_concepts, _VALUES_FOR_SCALE)
        return scale.cannot_be_logits(self._first_values(), n_values, share)

    def _first_values(self) -> np.ndarray:
        """Return the first rows unchecked or, on a GPU, the extremes of all rows."""
        if self.device and not self.is_sparse:
            return self._extremes
        return to_numpy(self._data[: 1 + _VALUES_FOR_SCALE // self.n_concepts])
