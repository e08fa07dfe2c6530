"""Computes ``topk_score``, by a kernel or in torch."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from senn_fast import _kernels
from senn_fast._core import options
from senn_fast._core.arrays import Array
from senn_fast._core.batches import batch_size, for_each_batch
from senn_fast._core.devices import Device, Values, converted, to_device, to_numpy
from senn_fast._core.lazy import torch
from senn_fast._core.sparse import cells_of
from senn_fast._core.tiles import repeatable, tiles
from senn_fast._inputs.activations import Activations
from senn_fast._inputs.targets import Concepts
from senn_fast._kernels.table import ON_TRIAL, Backend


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
    chosen = _kernels.resolve(
        backend, _kernels.KernelRequest("score", None, rows.device, rows.n_concepts)
    )
    if chosen.on_gpu and (resident := _resident(rows, concepts)):
        arguments = *resident, k or 0, tail_weight
        if _passes_self_check(*arguments):
            scores, is_plain = chosen.kernel("checked_topk_score")(*arguments)  # type: ignore[misc]
            if is_plain:
                return rows.kind.rows(scores)
    return rows.kind.rows(_batch_by_batch(rows, concepts, k or 0, tail_weight, chosen))


def _resident(rows: Activations, concepts: Array | None) -> tuple[Values, Values] | None:
    """Return the input if a GPU's kernel can take it whole as it is, and check it as it goes."""
    if rows.is_sparse or not (rows.device and rows.n_rows):
        return None
    values = rows.unchecked(slice(None), rows.dtype, rows.device)
    if values.dtype not in (torch.float32, torch.float16, torch.bfloat16) or values.stride(1) != 1:
        return None
    if concepts is None:
        return values, None
    if type(concepts) is not torch.Tensor or concepts.device != rows.device:
        return None
    shape = {torch.int64: values.shape[:1], torch.bool: values.shape}.get(concepts.dtype)
    is_dense = concepts.layout is torch.strided and concepts.is_contiguous()
    return (values, concepts) if is_dense and concepts.shape == shape else None


def _batch_by_batch(
    rows: Activations, concepts: Array | None, k: int, tail_weight: float, chosen: Backend
) -> Values:
    truth = None if concepts is None else Concepts(concepts, rows)
    kernel = chosen.kernel("topk_score") or functools.partial(_in_torch, device=rows.device)
    dtype = chosen.dtype_for(rows.dtype)
    place = chosen.device_for(rows.device) if chosen.on_gpu else None
    rows.check_not_probabilities()
    scores = rows.new(None, dtype)

    compressed = rows.compressed_rows
    if compressed is not None and not chosen.on_gpu and rows.n_rows:
        width = k + max(1, int(np.diff(compressed.starts).max()))
        if 2 * width < rows.n_concepts:
            return _of_entries(rows, truth, k, tail_weight, width, chosen)

    def score(batch: slice) -> None:
        values = rows.unchecked(batch, dtype, place)
        true = None if truth is None else truth.read(batch, place)
        if chosen.on_gpu and not _passes_self_check(values, true, k, tail_weight):
            host = rows.unchecked(batch, dtype, None), None if true is None else to_numpy(true)
            found = _in_torch(*host, k, tail_weight, place)
        else:
            found = kernel(values, true, k, tail_weight)
        scores[batch] = to_device(found, rows.device)
        if math.isnan(found.max()):
            rows.read(batch)  # raises the error that names the row

    # The kernel reads each value once, so its batches need not fit the cache.
    size = 4 * batch_size(rows.n_concepts, on_gpu=bool(place))
    threaded = chosen.is_threaded and rows.on_host
    for_each_batch(score, rows.n_rows, size, title="topk_score", threaded=threaded)
    return scores


def _of_entries(
    rows: Activations,
    truth: Concepts | None,
    k: int,
    tail_weight: float,
    width: int,
    chosen: Backend,
) -> np.ndarray:
    """Score each sparse row's entries, with zeros after them up to ``width``.

    A zero's error is a half, true or not, so the zeros that are left out need only be counted.
    """
    kernel, dtype = chosen.kernel("topk_score") or _in_torch, chosen.dtype_for(rows.dtype)
    scores, compressed = rows.new(None, dtype), rows.compressed_rows
    assert compressed is not None

    def score(batch: slice) -> None:
        part = compressed.part(batch)
        values, marks = np.zeros((len(part), width), dtype), None
        counts = np.diff(part.starts).astype(np.int32)
        values[np.arange(width, dtype=np.int32) < counts[:, None]] = converted(part.entries, dtype)
        left_out = np.full(len(part), tail_weight * (rows.n_concepts - width))
        if truth is not None:
            true_rows, columns = cells_of(truth.compressed(batch) or truth.read(batch, None))
            found = part.entries_at(true_rows, columns)
            stored, marks = true_rows[found >= 0], np.zeros(values.shape, bool)
            marks[stored, found[found >= 0] - part.starts[stored]] = True
            if not k:
                left_out += (1 - tail_weight) * np.bincount(true_rows[found < 0], None, len(part))
        scores[batch] = kernel(values, marks, k, tail_weight) + left_out / 2
        if math.isnan(scores[batch].max()):
            rows.for_each_batch(lambda _: None, "topk_score")  # raises the error that names the row

    is_dense = truth is not None and truth.compressed(slice(0, 1)) is None
    size = batch_size(width + is_dense * rows.n_concepts // 16)
    for_each_batch(score, rows.n_rows, size, title="topk_score", threaded=chosen.is_threaded)
    return scores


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


def _passes_self_check(values: Values, truth: Values, k: int, tail_weight: float) -> bool:
    alignment = math.gcd(4, values.stride(0), values.data_ptr() // values.itemsize)
    kind = None if truth is None else truth.ndim
    check = _SelfCheck(values.dtype, values.shape[1], alignment, kind, k, tail_weight != 0)
    return _kernels.passes(check, values.device, "topk_score")


@dataclass(frozen=True)
class _SelfCheck:
    """Tries the GPU's kernel on rows that are like the user's in all that it is compiled for."""

    dtype: Any
    n_concepts: int
    alignment: int
    truth_ndim: int | None
    k: int
    has_tail: bool

    def __call__(self, device: Device) -> bool:
        random = np.random.default_rng(0).standard_normal((9, self.n_concepts + self.alignment))
        random[4:] = random[4:].round()  # ties take another path
        values = to_device(random, device).to(self.dtype)[:, self.alignment :]
        truths = {1: np.arange(9) % self.n_concepts, 2: random[:, : self.n_concepts] > 0}
        truth, settings = truths.get(self.truth_ndim or 0), (self.k, 0.1 * self.has_tail)
        kernel = ON_TRIAL.kernel("topk_score")
        assert kernel is not None
        ours = kernel(values, None if truth is None else to_device(truth, device), *settings)
        expected = _in_torch(to_numpy(values.float()), truth, *settings)
        return np.allclose(to_numpy(ours), expected, 1e-4, 1e-4)
