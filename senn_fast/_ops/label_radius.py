"""The size of the smallest change that makes the head choose a label."""

from typing import Any

from senn_fast._ball import Ball
from senn_fast._core.arrays import Array
from senn_fast._core.devices import is_compiling
from senn_fast._search.call import label_radii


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
    return label_radii(head, activations, labels, context, ball, method, backend)
