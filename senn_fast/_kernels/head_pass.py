"""What the kernel of a sparse head's pass over some rows is given, and what it writes."""

from typing import NamedTuple

from torch import Tensor


class Slots(NamedTuple):
    """A head in which each task reads a few columns. A single task is the second of two labels.

    Attributes:
        columns: ``(tasks, slots)``. The first slot is the intercept, whose column is numbered one
            past the last.
        sizes: ``(tasks,)``, how many slots each task uses. The rest have a coefficient of 0.
        coefs: ``(tasks, slots)`` float64.
    """

    columns: Tensor
    sizes: Tensor
    coefs: Tensor


class RowBlock(NamedTuple):
    """Contiguous ``(rows, columns)`` values, which are read less ``centre``. All share a dtype."""

    values: Tensor
    centre: Tensor
    weights: Tensor
    labels: Tensor


class PassOutputs(NamedTuple):
    """The kernel writes the first two, in the values' dtype, and adds to the others, in float64.

    What it leaves in slots that are not in use has no meaning.

    Attributes:
        row_losses: ``(rows,)``.
        means: ``(tasks, rows)`` probabilities.
        correlations: ``(tasks, slots)``, the weighted sums of each column times the residuals.
        hessians: ``(tasks, slots, slots)``, each task's own block, on and above the diagonal.
    """

    row_losses: Tensor
    means: Tensor | None = None
    correlations: Tensor | None = None
    hessians: Tensor | None = None
