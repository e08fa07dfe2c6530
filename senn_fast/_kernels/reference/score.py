"""The top-k score."""

import numpy as np
import torch

from senn_fast._core.devices import Device
from senn_fast._kernels.reference.tiles import repeatable, tiles


def topk_score(
    activations: np.ndarray,
    concepts: np.ndarray | None,
    k: int,
    tail_weight: float,
    device: Device = None,
) -> np.ndarray:
    """Return ``sum_j w_j * |c_j - sigmoid(a_j)|`` for each row, or NaN if the row is not finite.

    ``concepts`` is ``(N,)`` int64, ``(N, C)`` bool, or ``None`` to take the leading concepts for
    the true ones. The leading concepts are the ``k`` largest, or with ``k=0`` the true ones.
    """
    scores = np.empty(len(activations), activations.dtype)
    with repeatable(device := device or torch.device("cpu")):
        for tile in tiles(np.arange(len(activations))):
            values = torch.as_tensor(activations[tile.items], device=device)
            largest = values.argsort(dim=1, descending=True, stable=True)[:, :k]
            leads = torch.zeros_like(values, dtype=torch.bool).scatter(1, largest, True)
            truth = (
                leads if concepts is None else torch.as_tensor(concepts[tile.items], device=device)
            )
            if truth.ndim == 1:
                truth = truth[:, None] == torch.arange(values.shape[1], device=device)
            errors = torch.where(truth, -values, values).sigmoid()
            total = torch.where(leads if k else truth, errors, tail_weight * errors).sum(1)
            total[~values.isfinite().all(1)] = torch.nan
            tile.store(scores, total)
    return scores
