"""float32 arithmetic that LLVM can vectorise, which calls to libm and float maxima are not."""

import math
from typing import Any, TypeAlias

import numpy as np

from senn_fast._kernels.numba.jit import helper, scalar

Float: TypeAlias = Any
"""A float32. Constants are wrapped in ``f32``, since a bare one would widen the loop to float64."""

f32 = np.float32
ZERO, ONE, TINY, INF = f32(0), f32(1), f32(1e-30), f32(np.inf)
_LOG2_HIGH, _LOG2_LOW = f32(355 / 512), f32(math.log(2) - 355 / 512)
_SQRT_HALF_BITS = f32(math.sqrt(0.5)).view(np.int32)


@scalar
def minimum(a: Float, b: Float) -> Float:
    return a if a < b else b


@scalar
def maximum(a: Float, b: Float) -> Float:
    return a if a > b else b


@scalar
def clamp(value: Float, low: Float, high: Float) -> Float:
    return minimum(maximum(value, low), high)


@scalar
def exp_negative(x: Float) -> Float:
    """Return exp(x) for x <= 0. It levels off at exp(-60), clear of slow subnormals."""
    x = maximum(x, f32(-60))
    power = np.int32(x * f32(1.442695041) - f32(0.5))
    r = x - f32(power) * _LOG2_HIGH - f32(power) * _LOG2_LOW
    tail = f32(1 / 24) + r * (f32(1 / 120) + r * (f32(1 / 720) + r * f32(1 / 5040)))
    series = ONE + r * (ONE + r * (f32(0.5) + r * (f32(1 / 6) + r * tail)))
    return series * np.int32((power + 127) << 23).view(np.float32)


@scalar
def log(x: Float) -> Float:
    """Return log(x) for normal x > 0, as n log(2) + 2 atanh((m - 1) / (m + 1))."""
    bits = f32(x).view(np.int32)
    power = np.int32(np.int32(bits - _SQRT_HALF_BITS) >> 23)
    m = np.int32(bits - (power << 23)).view(np.float32)
    s = (m - ONE) / (m + ONE)
    s2 = s * s
    tail = f32(2 / 3) + s2 * (f32(2 / 5) + s2 * (f32(2 / 7) + s2 * f32(2 / 9)))
    return f32(power) * _LOG2_HIGH + (s * (f32(2) + s2 * tail) + f32(power) * _LOG2_LOW)


@scalar
def sigmoid_pair(x: Float) -> tuple[Float, Float]:
    """Return sigmoid(x) and sigmoid(-x), each accurate where it is small."""
    e = exp_negative(-abs(x))
    large = ONE / (ONE + e)
    return (large, e * large) if x >= 0 else (e * large, large)


@scalar
def sigmoid(x: Float) -> Float:
    return sigmoid_pair(x)[0]


@scalar
def shifted(p: Float, q: Float, delta: Float) -> Float:
    """Return the activation whose sigmoid is ``p + delta``."""
    return log(maximum(p + delta, TINY) / maximum(q - delta, TINY))


@helper
def largest(values: np.ndarray) -> Float:
    """Return the largest value, or 0 if none is positive. Positive floats order as their bits."""
    top = np.int32(0)
    for j in range(len(values)):
        top = np.int32(max(top, f32(values[j]).view(np.int32)))
    return np.int32(top).view(np.float32)


@helper
def argmax(values: np.ndarray) -> int:
    best, top = 0, values[0]
    for j in range(1, len(values)):
        if values[j] > top:
            best, top = j, values[j]
    return best


@helper
def l1_norm(values: np.ndarray) -> Float:
    total = ZERO
    for j in range(len(values)):
        total += abs(values[j])
    return total


@helper
def assign(out: np.ndarray, values: np.ndarray) -> None:
    for j in range(len(out)):
        out[j] = values[j]


@helper
def fill(out: np.ndarray, value: Float) -> None:
    for j in range(len(out)):
        out[j] = value


@helper
def add_row(out: np.ndarray, factor: Float, matrix: np.ndarray, row: int) -> None:
    for j in range(len(out)):
        out[j] += factor * matrix[row, j]


@helper
def affine(out: np.ndarray, matrix: np.ndarray, values: np.ndarray, bias: np.ndarray) -> None:
    for i in range(len(out)):
        total = ZERO
        for j in range(len(values)):
            total += matrix[i, j] * values[j]
        out[i] = total + bias[i]
