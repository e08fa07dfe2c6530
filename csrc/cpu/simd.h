// Vectors of SENN_LANES floats, on the vector extensions of GCC and Clang.
#pragma once

#define SENN_INLINE inline __attribute__((always_inline))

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

template <int kDistance = kLanes / 2>
SENN_INLINE float max_of(Floats a) {
    if constexpr (kDistance == 0) return a[0];
    else return max_of<kDistance / 2>(max(a, swap_lanes<kDistance>(a, Lanes{})));
}

// The first index of the largest value. Padding must not hold it.
SENN_INLINE int argmax(const Buffer& values, int size) {
    const int n = blocks_for(size);
    Floats top = blocks(values)[0];
    for (int b = 1; b < n; ++b) top = max(top, blocks(values)[b]);
    const float largest = max_of(top);
    for (int b = 0; b < n; ++b)
        if (const unsigned hits = true_lanes(blocks(values)[b] == largest))
            return std::min(b * kLanes + __builtin_ctz(hits), size - 1);
    return 0;  // NaN
}

// Transposes a square of vectors by swapping its off-diagonal blocks at every scale.
template <int kDistance = kLanes / 2, int... I>
SENN_INLINE void transpose(Floats* rows, std::integer_sequence<int, I...> lanes) {
#pragma GCC unroll 16
    for (int i = 0; i < kLanes; ++i) {
        if (i & kDistance) continue;
        const Floats a = rows[i], b = rows[i + kDistance];
        rows[i] = shuffle<(I & kDistance ? kLanes + I - kDistance : I)...>(a, b);
        rows[i + kDistance] = shuffle<(I & kDistance ? kLanes + I : I + kDistance)...>(a, b);
    }
    if constexpr (kDistance > 1) transpose<kDistance / 2>(rows, lanes);
}

}  // namespace senn::SENN_ISA
