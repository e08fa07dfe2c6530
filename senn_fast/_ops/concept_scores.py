"""Computes ``topk_score``, by a kernel or in torch."""

import functools
import math

import numpy as np

from senn_fast import _kernels
from senn_fast._core import options
from senn_fast._core.arrays import Array
from senn_fast._core.batches import batch_size, for_each_batch
from senn_fast._core.devices import Device, to_device, to_numpy
from senn_fast._core.lazy import torch
from senn_fast._core.tiles import repeatable, tiles
from senn_fast._inputs.activations import Activations
from senn_fast._inputs.targets import Concepts
from senn_fast._kernels.table import CUDA


def concept_scores(
    activations: Array, concepts: Array | None, k: int | None, tail_weight: float, backend: str
) -> Array:
    """Compute ``topk_score``, outside any compiler."""
    rows = Activations(activations)
    if concepts is None and k is None:
        raise ValueError("pass concepts, k or both: with neither, there are no top-k concepts")
    k = None if k is None else options.count(k, "k")
    options.check_k_fits(k, rows.n_concepts)
    tail_weight = options.non_negative(tail_weight, "tail_weight")
    truth = None if concepts is None else Concepts(concepts, rows)
    request = _kernels.KernelRequest("score", _kernel_agrees, rows.device, rows.n_concepts)
    chosen = _kernels.resolve(backend, request)
    kernel = chosen.kernel("topk_score") or functools.partial(_in_torch, device=rows.device)
    dtype = chosen.dtype_for(rows.dtype)
    place = chosen.device_for(rows.device) if chosen.on_gpu else None
    rows.warn_if_probabilities()
    scores = rows.new(None, dtype)

    def score(batch: slice) -> None:
        values = rows.unchecked(batch, dtype, place)
        true = None if truth is None else truth.read(batch, place)
        found = kernel(values, true, k or 0, tail_weight)
        scores[batch] = to_device(found, rows.device)
        if math.isnan(found.max()):
            rows.read(batch)  # raises the error that names the row

    # The kernel reads each value once, so its batches need not fit the cache.
    size = 4 * batch_size(rows.n_concepts, on_gpu=bool(place))
    threaded = chosen.is_threaded and rows.on_host
    for_each_batch(score, rows.n_rows, size, title="topk_score", threaded=threaded)
    return rows.kind.rows(scores)


def _in_torch(
    activations: np.ndarray,
    concepts: np.ndarray | None,
    k: int,
    tail_weight: float,
    device: Device = None,
) -> np.ndarray:
    """Return each row's score, or NaN if the row is not finite.

    ``concepts`` is ``(N,)`` int64, ``(N, C)`` bool, or ``None`` to take the top-k concepts for
    the true ones. The top-k concepts are the ``k`` largest, or with ``k=0`` the true ones.
    """
    scores = np.empty(len(activations), activations.dtype)
    with repeatable(device := device or torch.device("cpu")):
        for tile in tiles(np.arange(len(activations))):
            values = torch.as_tensor(activations[tile.items], device=device)
            largest = values.argsort(dim=1, descending=True, stable=True)[:, :k]
            is_top = torch.zeros_like(values, dtype=torch.bool).scatter(1, largest, True)
            truth = (
                is_top if concepts is None else torch.as_tensor(concepts[tile.items], device=device)
            )
            if truth.ndim == 1:
                truth = truth[:, None] == torch.arange(values.shape[1], device=device)
            errors = torch.where(truth, -values, values).sigmoid()
            total = torch.where(is_top if k else truth, errors, tail_weight * errors).sum(1)
            total[~values.isfinite().all(1)] = torch.nan
            tile.store(scores, total)
    return scores


def _kernel_agrees(device: Device) -> bool:
    """Try the GPU's kernel on a tiny case."""
    rows, concepts = np.random.default_rng(0).standard_normal((9, 100), np.float32), np.arange(9)
    rows[4:] = rows[4:].round()  # ties take another path
    kernel = CUDA.kernel("topk_score")
    assert kernel is not None
    ours = to_numpy(kernel(to_device(rows, device), to_device(concepts, device), 5, 0.1))
    return np.allclose(ours, _in_torch(rows, concepts, 5, 0.1), 1e-4, 1e-4)
