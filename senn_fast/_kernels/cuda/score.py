"""The top-k score, with each row read once and held in registers."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from senn_fast._kernels.cuda import tiles
from senn_fast._kernels.cuda.functions import INF, any_of, items_of, largest, sigmoid, total

_DTYPES = torch.float32, torch.float16, torch.bfloat16
_LOWEST = tl.constexpr(-(2**31) + 1)
_MOST_ROUNDS = tl.constexpr(32)


def topk_score(activations: Tensor, concepts: Tensor | None, k: int, tail_weight: float) -> Tensor:
    """Return each row's score. Half precision and strided rows are read without a copy."""
    rows = activations if activations.dtype in _DTYPES else activations.float()
    rows = rows if rows.stride(1) == 1 else rows.contiguous()
    scores = rows.new_empty(len(rows), dtype=torch.float32)
    truth, ndim = (scores, 0) if concepts is None else (concepts, concepts.ndim)
    # One signature serves every kind of truth, so that each tile is compiled once.
    truth = truth.as_strided([truth.numel()], [1]).view(torch.uint8)
    arguments = rows, rows.stride(0), rows.shape[1], truth, ndim, k, tail_weight
    tiles.launch(_score_kernel, tiles.fitting(tiles.SCORE, rows.shape[1]), scores, *arguments)
    return scores


@triton.jit(do_not_specialize=range(8))
def _score_kernel(
    scores_ptr: tl.tensor,
    n_rows: tl.tensor,
    activations_ptr: tl.tensor,
    row_stride: tl.tensor,
    n_concepts: tl.tensor,
    truth_ptr: tl.tensor,
    truth_ndim: tl.tensor,
    k: tl.tensor,
    tail_weight: tl.tensor,
    ITEMS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    rows, exist = items_of(n_rows, ITEMS)
    columns = tl.arange(0, WIDTH)[None, :]
    inside = columns < n_concepts
    given = tl.load(activations_ptr + rows * row_stride + columns, inside, other=0.0)
    values = given.to(tl.float32)

    bits = values.to(tl.int32, bitcast=True)
    keys = tl.where(bits < 0, -(bits & 0x7FFFFFFF), bits)  # ordered as the values are
    if given.dtype != tl.float32:  # 13 low bits are free, to break half precision's many ties
        keys += WIDTH - 1 - columns
    in_top_k = _top_k_mask(tl.where(inside, keys, _LOWEST), k)

    truth = in_top_k
    if truth_ndim == 1:
        truth = columns == tl.load(truth_ptr.to(tl.pointer_type(tl.int64)) + rows).to(tl.int32)
    elif truth_ndim == 2:
        truth = tl.load(truth_ptr + rows * n_concepts + columns, inside, other=0) != 0
    weights = tl.where(tl.where(k > 0, in_top_k, truth), 1.0, tail_weight)
    errors = tl.where(inside, weights * sigmoid(tl.where(truth, -values, values)), 0.0)
    tl.store(scores_ptr + rows, total(tl.where(tl.abs(values) < INF, errors, INF - INF)), exist)


@triton.jit
def _top_k_mask(keys: tl.tensor, k: tl.tensor) -> tl.tensor:
    """Mark each row's ``k`` largest keys. Ties go to the lower index."""
    cut = tl.full((keys.shape[0], 1), -_LOWEST, tl.int32)
    rounds = tl.where(k <= _MOST_ROUNDS, k, 0)
    while rounds > 0:
        cut = largest(tl.where(keys < cut, keys, _LOWEST))
        rounds -= 1
    in_top_k = keys >= cut
    if any_of(_count(in_top_k) != k):  # a tie, or a large k
        cut = _kth(keys, k, tl.where(_count(keys >= 0) >= k, 0, _LOWEST - 1), 2**30)
        width: tl.constexpr = keys.shape[1]
        places = tl.where(keys == cut, width - tl.arange(0, width)[None, :], 0)
        places = tl.where(keys > cut, width + 1, places)
        in_top_k = places >= _kth(places, k, tl.zeros_like(cut), width)
    return in_top_k


@triton.jit
def _kth(keys: tl.tensor, k: tl.tensor, least: tl.tensor, top_bit: tl.constexpr) -> tl.tensor:
    """Return each row's ``k``-th largest key, which is ``least`` plus bits up to ``top_bit``."""
    bit = tl.full((), top_bit, tl.int32)
    while bit > 0:
        least = tl.where(_count(keys >= least + bit) >= k, least + bit, least)
        bit //= 2
    return least


@triton.jit
def _count(marks: tl.tensor) -> tl.tensor:
    return total(marks.to(tl.int32))
