"""The concept score: Eq. 3 of Qian et al. (2024)."""

from senn_fast._core.arrays import Array
from senn_fast._core.devices import is_compiling
from senn_fast._ops.concept_scores import concept_scores


def topk_score(
    activations: Array,
    concepts: Array | None = None,
    *,
    k: int | None = None,
    tail_weight: float = 0.0,
    backend: str = "auto",
) -> Array:
    """Return each row's concept score, ``sum_j w_j * |c_j - sigmoid(a_j)|``.

    ``w_j`` is 1 for the top-k concepts and ``tail_weight`` for the rest. The top-k concepts
    are the ``k`` largest activations (ties: lower index first), or without ``k`` the true ones.

    Args:
        activations: ``(N, C)`` concept logits.
        concepts: the truth ``c``, as ``(N,)`` indices or ``(N, C)`` of 0 and 1. Without it ``c``
            is 1 for the top-k concepts, and the score measures the model's confidence.
        k: the paper's K.
        tail_weight: the paper's lambda_2.
        backend: ``"cuda"``, ``"native"``, ``"numba"`` or ``"reference"``. What ``"auto"`` picks
            may improve from release to release.

    Returns:
        ``(N,)`` scores, of the kind that ``activations`` is.
    """
    if is_compiling():
        from senn_fast._ops import compiled

        return compiled.score(activations, concepts, k, tail_weight, backend)
    return concept_scores(activations, concepts, k, tail_weight, backend)
