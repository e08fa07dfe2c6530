// Conversion, range check, hashing and sums of users' activations, for which NumPy is slow.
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
    Ints parts[4]{};  // for shorter chains
    Index i = 0;
    for (; i + 4 * kLanes <= size; i += 4 * kLanes)
        for (int k = 0; k < 4; ++k) {
            const Ints bits = load<Ints>(values + i + k * kLanes) & 0x7fffffff;
            parts[k] = parts[k] > bits ? parts[k] : bits;
        }
    std::int32_t largest = 0;
    for (; i < size; ++i) largest = std::max(largest, load<std::int32_t>(values + i) & 0x7fffffff);
    for (int lane = 0; size >= 4 * kLanes && lane < kLanes; ++lane)
        for (const Ints& part : parts) largest = std::max(largest, part[lane]);
    return load<float>(&largest);
}

// Computes each row times the keys, modulo 2^64. A key's high half needs only a 32-bit product.
void keyed_sums(const std::uint32_t* bits, Index rows, Index width, const std::uint64_t* keys,
                std::uint64_t* sums) {
    std::vector<std::uint32_t> low_keys(width), high_keys(width);
    for (Index j = 0; j < width; ++j) low_keys[j] = keys[j], high_keys[j] = keys[j] >> 32;
    for (Index i = 0; i < rows; ++i, bits += width) {
        std::uint64_t low = 0;
        std::uint32_t high = 0;
        for (Index j = 0; j < width; ++j)
            low += std::uint64_t{bits[j]} * low_keys[j], high += bits[j] * high_keys[j];
        sums[i] = low + (std::uint64_t{high} << 32);
    }
}

// Sums each column of `values * scale`, rounded to whole numbers. `scale` is a power of 2.
void rounded_sums(const float* values, Index rows, Index width, double scale,
                  double* __restrict sums) {
    constexpr double kDropsFraction = 0x1.8p52;
    std::fill_n(sums, width, 0.0);
    for (Index i = 0; i < rows; ++i, values += width)
        for (Index j = 0; j < width; ++j)
            sums[j] += values[j] * scale + kDropsFraction - kDropsFraction;
}

// Adds `kRows` rows to the five that `coarse_moments` describes. Rows that go together share the
// loads and stores of the totals.
template <int kRows, bool kAllChosen>
SENN_INLINE void add_coarse_moments(const MomentsTask& task, Index first, double* __restrict counts,
                                    double* __restrict sums, double* __restrict squares,
                                    float* __restrict lowest, float* __restrict highest) {
    const Index width = task.width;
    const float* __restrict values = task.values + first * width;
    const std::uint8_t* __restrict chosen = kAllChosen ? nullptr : task.chosen + first * width;
    const std::uint32_t half = 1u << (task.fine_bits - 1), kept = -2 * half;
    const double drops_fraction = 0x1.8p52 / task.scale;
    for (Index j = 0; j < width; ++j) {
        std::int32_t count = 0;
        double sum = 0, square = 0;
        float low = lowest[j], high = highest[j];
#pragma GCC unroll 4
        for (int i = 0; i < kRows; ++i) {
            const float value = values[i * width + j];
            const std::int32_t is_chosen = kAllChosen ? 1 : chosen[i * width + j] != 0;
            const std::uint32_t bits = (load<std::uint32_t>(&value) + half) & kept & -is_chosen;
            const double coarse = load<float>(&bits);
            count += is_chosen;
            sum += coarse + drops_fraction - drops_fraction;
            square += coarse * coarse + drops_fraction - drops_fraction;
            low = value < low ? value : low;
            high = value > high ? value : high;
        }
        if (!kAllChosen) counts[j] += count;
        sums[j] += sum;
        squares[j] += square;
        lowest[j] = low;
        highest[j] = high;
    }
}

template <bool kAllChosen>
SENN_INLINE void coarse_moments_of(const MomentsTask& task, double* moments) {
    const Index width = task.width;
    double *counts = moments, *sums = counts + width, *squares = sums + width;
    std::fill_n(counts, width, kAllChosen ? task.rows : 0);
    std::fill_n(sums, 2 * width, 0.0);
    std::vector<float> ends(2 * width, kInfinity);
    float *lowest = ends.data(), *highest = lowest + width;
    std::fill_n(highest, width, -kInfinity);
    Index i = 0;
    for (; i + 4 <= task.rows; i += 4)
        add_coarse_moments<4, kAllChosen>(task, i, counts, sums, squares, lowest, highest);
    for (; i < task.rows; ++i)
        add_coarse_moments<1, kAllChosen>(task, i, counts, sums, squares, lowest, highest);
    std::copy(ends.begin(), ends.end(), squares + width);
}

// senn_fast/_kernels/reading.py describes it.
void coarse_moments(const MomentsTask& task, double* moments) {
    if (task.chosen) coarse_moments_of<false>(task, moments);
    else coarse_moments_of<true>(task, moments);
}

}  // namespace senn::SENN_ISA
