"""The size of the smallest change that makes the head choose a label."""

from typing import Any

from senn_fast._ball import Ball
from senn_fast._core.arrays import Array
from senn_fast._core.devices import is_compiling
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._inputs.targets import label_indices
from senn_fast._search.call import prepare_for_radii
from senn_fast._search.labels import radii_of


def label_radius(
    head: Any,
    activations: Array,
    labels: Array | None = None,
    *,
    context: Array | None = None,
    ball: Ball | None = None,
    method: str = "auto",
    backend: str = "auto",
) -> Array:
    """Return the size of the smallest change found that makes the head rank a label first.

    The radius is 0 for the predicted label (ties count), and ``inf`` where no change is found. It
    is one fixed function of the head, the row, the label and the settings: it does not depend on
    a random state nor, but for the rounding of ``"greedy"``, on the batch or the thread count.

    Args:
        head: a torch module, a function on tensors or on NumPy arrays, a scikit-learn classifier,
            or a ``Head``.
        activations: ``(N, C)``, as the head takes them.
        labels: ``(N,)`` indices, or a classifier's classes; by default, every label of every row.
        context: a tuple of side inputs with a row for each row, which are held fixed. The head is
            called as ``head(activations, *context)``.
        ball: the changes that may be made. By default any, sized by their L1 norm.
        method: ``"exact"`` solves the linear program of a linear head. ``"adaptive"`` searches
            thoroughly, and is fast on fused heads. ``"greedy"`` is fast on any head.
        backend: ``"cuda"``, ``"native"``, ``"numba"`` or ``"reference"``.

    What ``"auto"`` picks, for ``method`` and ``backend``, may improve from release to release.

    Returns:
        ``(N,)`` radii, or ``(N, M)`` without ``labels``, of the kind that ``activations`` is.
    """
    if is_compiling():
        from senn_fast._ops import compiled

        return compiled.radius(head, activations, labels, context, ball, method, backend)
    rows = Activations(activations, context)
    prepared, search = prepare_for_radii(head, rows, ball, method, backend)
    n_labels, classes = prepared.n_labels, prepared.given.classes
    wanted = None if labels is None else label_indices(labels, rows.n_rows, n_labels, None, classes)
    radii = rows.new(n_labels if wanted is None else None, prepared.dtype)

    def measure(batch: Batch) -> None:
        own = None if wanted is None else wanted[batch.rows]
        radii[batch.rows] = radii_of(prepared, search, batch, own)

    passes = search.passes * (n_labels if wanted is None else 1)
    prepared.for_each_batch(measure, rows, passes, "label_radius")
    return rows.kind.rows(radii)
