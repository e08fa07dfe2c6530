// Conversion, range check and hashing of users' activations, for which NumPy is slow.
#pragma once

#include "simd.h"

namespace senn::SENN_ISA {

// Converts float16 to float32. The compiler vectorises this, and it meets no slow subnormal.
void widen_halves(const std::uint16_t* halves, Index size, float* out) {
    for (Index i = 0; i < size; ++i) {
        const std::int32_t magnitude = halves[i] & 0x7fff;
        const float small = magnitude * 0x1p-24f;
        const std::int32_t large = (magnitude << 13) + ((magnitude < 0x7c00 ? 112 : 224) << 23);
        const std::int32_t is_small = -(magnitude < 0x400);
        const std::uint32_t bits = (load<std::int32_t>(&small) & is_small) | (large & ~is_small) |
                                   std::uint32_t{halves[i] & 0x8000u} << 16;
        out[i] = load<float>(&bits);
    }
}

// Returns the largest absolute value, or NaN if any is. Magnitudes order as their bits do.
float largest_size(const float* values, Index size) {
    std::int32_t largest = 0;
    for (Index i = 0; i < size; ++i)
        largest = std::max(largest, load<std::int32_t>(values + i) & 0x7fffffff);
    return load<float>(&largest);
}

// Computes each row times the keys, modulo 2^64.
void keyed_sums(const std::uint32_t* bits, Index rows, Index width, const std::uint64_t* keys,
                std::uint64_t* sums) {
    for (Index i = 0; i < rows; ++i) {
        std::uint64_t sum = 0;
        for (Index j = 0; j < width; ++j) sum += bits[i * width + j] * keys[j];
        sums[i] = sum;
    }
}

}  // namespace senn::SENN_ISA
