// Vectors of SENN_LANES floats, on the vector extensions of GCC and Clang.
#pragma once

#define SENN_INLINE inline __attribute__((always_inline))
#define SENN_NOINLINE __attribute__((noinline))

namespace senn::SENN_ISA {

constexpr int kLanes = SENN_LANES;
using Floats = float __attribute__((vector_size(kLanes * sizeof(float))));
using Ints = std::int32_t __attribute__((vector_size(kLanes * sizeof(float))));
using Lanes = std::make_integer_sequence<int, kLanes>;

constexpr int blocks_for(int size) { return (size + kLanes - 1) / kLanes; }

// A padded, aligned array seen as vectors.
SENN_INLINE const Floats* blocks(const float* values) {
    return reinterpret_cast<const Floats*>(values);
}
SENN_INLINE const Floats* blocks(const Buffer& values) { return blocks(values.data()); }
SENN_INLINE Floats* blocks(float* values) { return reinterpret_cast<Floats*>(values); }
SENN_INLINE Floats* blocks(Buffer& values) { return blocks(values.data()); }

template <class Vector, class T>
SENN_INLINE Vector load(const T* values) {
    Vector result;
    std::memcpy(&result, values, sizeof result);
    return result;
}

// Copies a few values. The last block overlaps the one before, which is quicker than a call of
// memmove.
SENN_INLINE void copy_short(const float* from, int size, float* to) {
    if (size < kLanes) return void(std::copy_n(from, size, to));
    for (int i = 0; i < size - kLanes; i += kLanes) std::memcpy(to + i, from + i, sizeof(Floats));
    std::memcpy(to + size - kLanes, from + size - kLanes, sizeof(Floats));
}

SENN_INLINE Floats splat(float value) { return value - Floats{}; }
SENN_INLINE Floats min(Floats a, Floats b) { return a < b ? a : b; }
SENN_INLINE Floats max(Floats a, Floats b) { return a > b ? a : b; }
SENN_INLINE Floats min(Floats a, float b) { return min(a, splat(b)); }
SENN_INLINE Floats max(Floats a, float b) { return max(a, splat(b)); }
SENN_INLINE Floats abs(Floats a) { return (Floats)((Ints)a & 0x7fffffff); }
SENN_INLINE Floats where(Ints mask, Floats a) { return (Floats)(mask & (Ints)a); }  // else 0

template <class Limit>
SENN_INLINE Floats clamp(Floats a, Limit low, Limit high) {
    return min(max(a, low), high);
}

template <int... I>
SENN_INLINE Ints lane_numbers(std::integer_sequence<int, I...>) {
    return Ints{I...};
}

template <int... I>
SENN_INLINE Ints widen(const std::uint8_t* bytes, std::integer_sequence<int, I...>) {
    return Ints{bytes[I]...};
}

// Bit i is set if lane i of a comparison is true.
SENN_INLINE unsigned true_lanes(Ints mask) {
#ifdef SENN_SIGN_BITS
    return SENN_SIGN_BITS(mask);
#else
    unsigned bits = 0;
    for (int i = 0; i < kLanes; ++i) bits |= mask[i] & (1u << i);
    return bits;
#endif
}

// Lane i of the result is lane I[i] of a and b laid end to end.
template <int... I>
SENN_INLINE Floats shuffle(Floats a, Floats b) {
#ifdef __clang__
    return __builtin_shufflevector(a, b, I...);
#else
    return __builtin_shuffle(a, b, Ints{I...});
#endif
}

template <int kDistance, int... I>
SENN_INLINE Floats swap_lanes(Floats a, std::integer_sequence<int, I...>) {
    return shuffle<(I ^ kDistance)...>(a, a);
}

template <int kDistance = kLanes / 2>
SENN_INLINE float sum_of(Floats a) {
    if constexpr (kDistance == 0) return a[0];
    else return sum_of<kDistance / 2>(a + swap_lanes<kDistance>(a, Lanes{}));
}

// Lane i of the result is the sum of vector i, of kLanes. It overwrites them.
template <int kDistance = kLanes / 2, int... I>
SENN_INLINE Floats sums_of(Floats* vectors, std::integer_sequence<int, I...> lanes) {
    if constexpr (kDistance == 0) {
        return vectors[0];
    } else {
#pragma GCC unroll 8
        for (int k = 0; k < kDistance; ++k) {
            const Floats a = vectors[k], b = vectors[k + kDistance];
            const Floats staying = shuffle<(I & kDistance ? kLanes + I : I)...>(a, b);
            const Floats crossing = shuffle<(I & kDistance ? I : kLanes + I)...>(a, b);
            vectors[k] = staying + swap_lanes<kDistance>(crossing, lanes);
        }
        return sums_of<kDistance / 2>(vectors, lanes);
    }
}

template <int kDistance = kLanes / 2>
SENN_INLINE float max_of(Floats a) {
    if constexpr (kDistance == 0) return a[0];
    else return max_of<kDistance / 2>(max(a, swap_lanes<kDistance>(a, Lanes{})));
}

// The first index of the largest value. Padding must not hold it. It has no branch on the values,
// which would be hard to predict.
SENN_INLINE int argmax(const Buffer& values, int size) {
    Floats top = blocks(values)[0];
    Ints numbers = lane_numbers(Lanes{}), places = numbers;
    for (int b = 1, n = blocks_for(size); b < n; ++b) {
        numbers += kLanes;
        places = blocks(values)[b] > top ? numbers : places;
        top = max(blocks(values)[b], top);
    }
    const Floats negated = __builtin_convertvector(-places, Floats);
    return std::min<int>(-max_of(top == max_of(top) ? negated : splat(-size)), size - 1);
}

// The first four values of every fourth row, end to end.
SENN_INLINE Floats load_fours(const float* rows, Index width) {
    using Four = float __attribute__((vector_size(16)));
    const auto four = [&](int i) { return load<Four>(rows + 4 * i * width); };
#if SENN_LANES == 4
    return four(0);
#elif SENN_LANES == 8
    return _mm256_set_m128(four(1), four(0));
#else
    return _mm512_insertf32x8(_mm512_castps256_ps512(_mm256_set_m128(four(1), four(0))),
                              _mm256_set_m128(four(3), four(2)), 1);
#endif
}

// Reads four columns of kLanes rows: a transpose within each four lanes.
template <int... I>
SENN_INLINE void load_columns(const float* rows, Index width, Floats* columns,
                              std::integer_sequence<int, I...>) {
    const Floats a = load_fours(rows, width), b = load_fours(rows + width, width);
    const Floats c = load_fours(rows + 2 * width, width), d = load_fours(rows + 3 * width, width);
    const auto zip = [](Floats x, Floats y, Floats& low, Floats& high) {
        low = shuffle<(I / 4 * 4 + I % 4 / 2 + I % 2 * kLanes)...>(x, y);
        high = shuffle<(I / 4 * 4 + I % 4 / 2 + I % 2 * kLanes + 2)...>(x, y);
    };
    Floats ac[2], bd[2];
    zip(a, c, ac[0], ac[1]), zip(b, d, bd[0], bd[1]);
    zip(ac[0], bd[0], columns[0], columns[1]), zip(ac[1], bd[1], columns[2], columns[3]);
}

}  // namespace senn::SENN_ISA
