"""The size of the smallest change that makes the head choose a label."""

from typing import Any

from senn_fast._ball import Ball
from senn_fast._core.arrays import Array
from senn_fast._core.devices import is_compiling
from senn_fast._inputs.activations import Activations, Batch
from senn_fast._inputs.targets import indices
from senn_fast._ops.engine import Engine
from senn_fast._ops.searches import radius_search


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
    the batch, the thread count or a random state.

    Args:
        head: a torch module, any function on tensors, or a ``Head``.
        activations: ``(N, C)``, as the head takes them.
        labels: ``(N,)`` indices; by default, every label of every row.
        context: a tuple of side inputs with a row for each row, which are held fixed. The head is
            called as ``head(activations, *context)``.
        ball: the changes that may be made. By default any, sized by their L1 norm.
        method: ``"exact"`` solves the linear program of a linear head; ``"adaptive"`` searches.
        backend: ``"cuda"``, ``"native"``, ``"numba"`` or ``"reference"``.

    What ``"auto"`` picks, for ``method`` and ``backend``, may improve from release to release.

    Returns:
        ``(N,)`` radii, or ``(N, M)`` without ``labels``, of the kind that ``activations`` is.
    """
    if is_compiling():
        from senn_fast._ops import compiled

        return compiled.radius(head, activations, labels, context, ball, method, backend)
    rows = Activations(activations, context)
    engine = Engine.for_call(head, rows, ball, backend)
    search, n_labels = radius_search(method, engine), engine.head.n_labels
    wanted = None if labels is None else indices(labels, "label", rows.n_rows, n_labels)
    radii = rows.new(n_labels if wanted is None else None, engine.dtype)

    def measure(batch: Batch) -> None:
        own = None if wanted is None else wanted[batch.rows]
        radii[batch.rows] = engine.radii(search, batch, own)

    engine.run(measure, rows, search.passes * (n_labels if wanted is None else 1), "label_radius")
    return rows.kind.rows(radii)
