"""A sparse head's passes over its rows, which are read a block at a time and may be in a file."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from senn_fast._core import tensors
from senn_fast._core.arrays import Array, check_real, column_names, is_double
from senn_fast._core.batches import batch_size
from senn_fast._core.devices import converted, device_of, of_same_dtype
from senn_fast._core.sparse import by_rows
from senn_fast._kernels.head_pass import PassOutputs, RowBlock, Slots
from senn_fast._kernels.table import Backend
from senn_fast._paths.gram import gram, product
from senn_fast._paths.losses import Logistic, Multinomial

_VALUES_PER_BLOCK = 2**23
_MOST_BYTES_KEPT = 2**29
"""Rows that must be converted are converted once if they fit in this, and else at each pass."""
_LARGEST_VALUE = 1e15
"""Leaves float32 the room for sums of squares."""


class CheckedRows:
    """The user's ``(n, p)`` array, dense or sparse, as blocks of one dtype on its own device.

    By default that is float32 for narrow floats, and else float64.
    """

    def __init__(self, array: Array, name: str, dtype: Any = None) -> None:
        self._values = by_rows(array, name)
        self.shape = tuple(self._values.shape)
        if len(self.shape) != 2 or not all(self.shape):
            raise ValueError(
                f"{name} must be a non-empty array of 2 dimensions, got shape {self.shape}"
            )
        check_real(given := of_same_dtype(self._values), name)
        is_narrow = given.dtype.kind == "f" and not is_double(given.dtype)
        self._dtype = np.dtype(dtype or (np.float32 if is_narrow else np.float64))
        self.device = device_of(self._values) or torch.device("cpu")
        self._kept: list[tuple[slice, Tensor]] = []
        fits = np.prod(self.shape) * self._dtype.itemsize <= _MOST_BYTES_KEPT
        blocks = []
        total = torch.zeros(self.shape[1], dtype=torch.float64, device=self.device)
        for rows, values in self:
            _check_range(values, rows.start, name, column_names(array))
            total += values.sum(0, dtype=torch.float64)
            if fits:
                blocks.append((rows, values))
        self._kept = blocks
        self.mean = (total / self.shape[0]).to(values.dtype)

    def __iter__(self) -> Iterator[tuple[slice, Tensor]]:
        if self._kept:
            yield from self._kept
            return
        n_rows, n_columns = self.shape
        size = max(1, _VALUES_PER_BLOCK // max(n_columns, 512))
        for first in range(0, n_rows, size):
            rows = slice(first, first + size)
            values = converted(self._values[rows], self._dtype)
            yield rows, tensors.view_of(values) if isinstance(values, np.ndarray) else values


def _check_range(values: Tensor, first_row: int, name: str, names: tuple[str, ...] | None) -> None:
    lowest, highest = torch.aminmax(values)
    if lowest >= -_LARGEST_VALUE and highest <= _LARGEST_VALUE:
        return
    row, column = (~(values.abs() <= _LARGEST_VALUE)).nonzero()[0].tolist()
    place = f"{first_row + row}, column {names[column] if names else column!r}"
    raise tensors.out_of_range(name, values[row, column].item(), place, _LARGEST_VALUE)


class Evaluation(NamedTuple):
    """A head's weighted loss, with what ``PassOutputs`` describes."""

    loss: float
    row_losses: Tensor
    correlations: Tensor
    hessians: Tensor | None


class DualPoint(NamedTuple):
    """Residuals that a Newton step of the intercepts has made sum to 0, as a dual point's must.

    Attributes:
        correlations: ``(tasks, columns)``, theirs with every column.
        divergence: a bound on the mean Kullback-Leibler divergence that the step caused. It is
            infinite if the whole step was too long to take.
    """

    correlations: Tensor
    divergence: float


class HeadRows:
    """Rows with labels 0, 1, ..., and weights that sum to 1. An intercept centres the columns."""

    def __init__(
        self,
        rows: CheckedRows,
        labels: Tensor,
        weights: Tensor,
        fit_intercept: bool,
        backend: Backend,
    ) -> None:
        self.n_columns, self.fit_intercept = rows.shape[1], fit_intercept
        self.centre = rows.mean if fit_intercept else torch.zeros_like(rows.mean)
        n_labels = int(labels.max()) + 1
        self.n_tasks = 1 if n_labels == 2 else n_labels
        shares = weights.new_zeros(n_labels).index_add_(0, labels, weights)
        self.shares = shares[-self.n_tasks :]
        self._rows, self._labels, self._weights = rows, labels, weights
        self._narrow_weights = weights.to(self.centre.dtype)
        self._kernel = (None if labels.is_cuda else backend.kernel("head_pass")) or head_pass

    def evaluate(self, slots: Slots, *, with_hessians: bool) -> Evaluation:
        """Return the loss, with its derivatives in the slots."""
        n_tasks, n_slots = slots.coefs.shape
        row_losses = torch.empty_like(self._narrow_weights)
        correlations = torch.zeros_like(slots.coefs)
        hessians = slots.coefs.new_zeros(n_tasks, n_slots, n_slots) if with_hessians else None
        for rows, block in self._blocks():
            self._kernel(block, slots, PassOutputs(row_losses[rows], None, correlations, hessians))
        loss = float(row_losses.double() @ self._weights)
        return Evaluation(loss, row_losses, correlations, hessians)

    def dual_point(self, slots: Slots) -> DualPoint:
        """Correlate the residuals with every column: the one product here that is dense."""
        shifts, divergence = self._intercept_step(slots)
        correlations = slots.coefs.new_zeros(self.n_tasks, self.n_columns)
        for block, means in self._means(slots):
            # The residuals are negated, which saves a pass over them.
            factors = (1 + shifts[:, None]) - shifts @ means
            means *= factors
            if self.n_tasks == 1:
                means -= block.labels.to(means.dtype)
            else:
                means.scatter_add_(0, block.labels[None], torch.full_like(means[:1], -1))
            correlations -= product(means.mul_(block.weights), block.values - block.centre)
        return DualPoint(correlations, divergence)

    def _intercept_step(self, slots: Slots) -> tuple[Tensor, float]:
        if not self.fit_intercept:
            return self.centre.new_zeros(self.n_tasks), 0.0
        totals = torch.zeros_like(self.shares)
        hessian = totals.new_zeros(self.n_tasks, self.n_tasks)
        for block, means in self._means(slots):
            totals += (means * block.weights).sum(1)
            hessian -= gram(means.mul_(block.weights.sqrt()))
        hessian += totals.diag()
        if self.n_tasks > 1:
            hessian += 1 / self.n_tasks  # rules out adding one number to all, which changes nothing
        excess = self.shares - totals
        shifts = torch.linalg.solve_ex(hessian, excess)[0].nan_to_num(1, 1, -1)
        # A step beyond this could take a probability below 0.
        length = 2 * float(shifts.abs().max())
        divergence = abs(float(shifts @ excess)) if length <= 1 else torch.inf
        return (shifts / max(length, 1)).to(self.centre.dtype), divergence

    def _means(self, slots: Slots) -> Iterator[tuple[RowBlock, Tensor]]:
        for _, block in self._blocks():
            means = block.values.new_empty(self.n_tasks, len(block.values))
            self._kernel(block, slots, PassOutputs(torch.empty_like(block.weights), means))
            yield block, means

    def _blocks(self) -> Iterator[tuple[slice, RowBlock]]:
        for rows, values in self._rows:
            weights, labels = self._narrow_weights[rows], self._labels[rows]
            yield rows, RowBlock(values, self.centre, weights, labels)


def head_pass(block: RowBlock, slots: Slots, out: PassOutputs) -> None:
    """The reference of the kernel, which also runs on a GPU."""
    n_tasks, coefs = len(slots.coefs), slots.coefs.to(block.values.dtype)
    size = max(16, 8 * batch_size(coefs.numel(), on_gpu=coefs.is_cuda))
    task_labels = torch.arange(n_tasks, device=coefs.device)[:, None] + int(n_tasks == 1)
    for first in range(0, len(block.values), size):
        rows = slice(first, first + size)
        with_ones = torch.nn.functional.pad((block.values[rows] - block.centre).T, (0, 0, 0, 1))
        with_ones[-1] = 1
        columns, weights = with_ones[slots.columns], block.weights[rows]
        targets = (block.labels[rows] == task_labels).to(coefs.dtype)
        loss = Logistic(targets) if n_tasks == 1 else Multinomial(targets)
        scores = (coefs[:, None] @ columns).transpose(0, 1)
        out.row_losses[rows] = loss.values(scores)[0]
        means = loss.inverse_link(scores)[0]
        if out.means is not None:
            out.means[:, rows] = means
        if out.correlations is not None:
            out.correlations.add_((columns @ (weights * (targets - means))[..., None])[..., 0])
        if out.hessians is not None:
            curvatures = weights * (means * (1 - means) + torch.finfo(means.dtype).eps)
            out.hessians.add_((columns * curvatures[:, None]) @ columns.mT)
