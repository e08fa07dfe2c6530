// Activation functions and their slopes on vectors, each within 3e-7 times max(1, |x|).
#pragma once

#include "functions.h"

namespace senn::SENN_ISA {

struct Activated {
    Floats value, slope;
};

SENN_INLINE Activated leaky_relu(Floats x, float negative_slope) {
    const Floats slope = x > 0 ? splat(1) : splat(negative_slope);
    return {x * slope, slope};
}

// The normal distribution's tail is from formula 7.1.26 of Abramowitz and Stegun.
SENN_INLINE Activated gelu(Floats x) {
    const Floats bell = exp_negative(-0.5f * x * x), t = 1.0f / (1.0f + 0.23164189f * abs(x));
    const Floats high = 0.7107068705f + t * (-0.7265760135f + t * 0.5307027145f);
    const Floats tail = bell * t * (0.127414796f + t * (-0.142248368f + t * high));
    const Floats below = x > 0 ? 1.0f - tail : tail;
    return {x * below, below + 0.39894228f * x * bell};
}

// x (1 + tanh(u)) / 2 is x sigmoid(2 u). Beyond 10 that sigmoid has levelled off.
SENN_INLINE Activated tanh_gelu(Floats x) {
    constexpr float kLinear = 1.59576912f, kCubic = 0.044715f * kLinear;
    const Floats near = clamp(x, -10.0f, 10.0f), square = near * near;
    const auto [p, q] = sigmoid_pair(near * (kLinear + kCubic * square));
    return {x * p, p + near * p * q * (kLinear + 3 * kCubic * square)};
}

SENN_INLINE Activated silu(Floats x) {
    const auto [p, q] = sigmoid_pair(x);
    return {x * p, p + x * p * q};
}

// Near 0 the difference of two sigmoids would cancel, so there it sums the series.
SENN_INLINE Activated hyperbolic_tangent(Floats x) {
    const auto [p, q] = sigmoid_pair(2.0f * x);
    const Floats square = x * x;
    const Floats tail = 2 / 15.0f + square * (-17 / 315.0f + square * (62 / 2835.0f));
    const Floats series = x + x * square * (-1 / 3.0f + square * tail);
    return {abs(x) < 0.3f ? series : p - q, 4.0f * p * q};
}

SENN_INLINE Activated logistic(Floats x) {
    const auto [p, q] = sigmoid_pair(x);
    return {p, p * q};
}

}  // namespace senn::SENN_ISA
