"""The concept score: Eq. 3 of Qian et al. (2024)."""

import math

from senn_fast import _kernels
from senn_fast._core import options
from senn_fast._core.arrays import Array
from senn_fast._core.batches import batch_size, for_each_batch
from senn_fast._core.devices import is_compiling, moved
from senn_fast._inputs.activations import Activations
from senn_fast._inputs.targets import Concepts


def topk_score(
    activations: Array,
    concepts: Array | None = None,
    *,
    k: int | None = None,
    tail_weight: float = 0.0,
    backend: str = "auto",
) -> Array:
    """Return each row's concept score, ``sum_j w_j * |c_j - sigmoid(a_j)|``.

    ``w_j`` is 1 for the leading concepts and ``tail_weight`` for the rest. The leading concepts
    are the ``k`` largest activations (ties: lower index first), or without ``k`` the true ones.

    Args:
        activations: ``(N, C)`` concept logits.
        concepts: the truth ``c``, as ``(N,)`` indices or ``(N, C)`` of 0 and 1. Without it ``c``
            is 1 for the leading concepts, and the score measures the model's confidence.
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
    rows = Activations(activations)
    if concepts is None and k is None:
        raise ValueError("pass concepts, k or both: with neither, no concept leads")
    k = None if k is None else options.count(k, "k")
    options.check_k_fits(k, rows.n_concepts)
    tail_weight = options.non_negative(tail_weight, "tail_weight")
    truth = None if concepts is None else Concepts(concepts, rows)
    kernels = _kernels.load(backend, _kernels.Work("score", rows.device, rows.n_concepts))
    dtype, place = (
        _kernels.working_dtype(kernels, rows.dtype),
        _kernels.place(kernels, rows.device),
    )
    where = {"device": rows.device} if kernels.NAME == "reference" else {}
    rows.warn_if_probabilities()
    scores = rows.new(None, dtype)

    def score(batch: slice) -> None:
        values = rows.unchecked(batch, dtype, place)
        true = None if truth is None else truth.read(batch, place)
        found = kernels.topk_score(values, true, k or 0, tail_weight, **where)
        scores[batch] = moved(found, rows.device)
        if math.isnan(found.max()):
            rows.read(batch)  # raises the error that names the row

    # The kernel reads each value once, so its batches need not fit the cache.
    size = 4 * batch_size(rows.n_concepts, on_gpu=bool(place))
    threaded = _kernels.is_threaded(kernels) and rows.on_host
    for_each_batch(score, rows.n_rows, size, title="topk_score", threaded=threaded)
    return rows.kind.rows(scores)
