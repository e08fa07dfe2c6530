"""Small functions that the Triton kernels share.

A vector for each of a tile's items has shape ``(ITEMS, WIDTH)``, and a number ``(ITEMS, 1)``.
"""

import triton
import triton.language as tl

INF = tl.constexpr(float("inf"))
TINY = tl.constexpr(1e-30)


@triton.jit
def items_of(n_items: tl.tensor, ITEMS: tl.constexpr) -> tuple:
    """Return this program's items, and which of them exist. The rest repeat the last that does."""
    items = tl.program_id(0).to(tl.int64) * ITEMS + tl.arange(0, ITEMS)[:, None]
    return tl.minimum(items, n_items - 1), items < n_items


@triton.jit
def total(values: tl.tensor) -> tl.tensor:
    return tl.sum(values, 1, keep_dims=True)


@triton.jit
def largest(values: tl.tensor) -> tl.tensor:
    return tl.max(values, 1, keep_dims=True)


@triton.jit
def any_of(marks: tl.tensor) -> tl.tensor:
    return tl.max(tl.max(marks.to(tl.int32), 1), 0) > 0


@triton.jit
def clamp(values: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(values, low), high)


@triton.jit
def sigmoid(values: tl.tensor) -> tl.tensor:
    return 1 / (1 + tl.exp(-values))


@triton.jit
def sigmoid_grad(values: tl.tensor) -> tl.tensor:
    """Return the sigmoid's derivative."""
    small = tl.exp(-tl.abs(values))
    return small / ((1 + small) * (1 + small))


@triton.jit
def shifted(values: tl.tensor, delta: tl.tensor) -> tl.tensor:
    """Return the activations whose sigmoid is larger by ``delta``."""
    probability = tl.maximum(sigmoid(values) + delta, TINY)
    return tl.log(probability / tl.maximum(sigmoid(-values) - delta, TINY))
