// Sparse vectors, and their product with a matrix: the one loop behind every pass of a head.
#pragma once

#include "simd.h"

namespace senn::SENN_ISA {

class Terms {
  public:
    Terms() = default;
    explicit Terms(int capacity) : rows_(capacity + kLanes), factors_(capacity + kLanes) {}

    int size() const { return size_; }
    int row(int i) const { return rows_[i]; }
    float factor(int i) const { return factors_[i]; }

    void clear() { size_ = 0; }
    void add(int row, float factor) {
        rows_[size_] = row;
        factors_[size_++] = factor;
    }

    // Adds the lanes of one block that are not 0.
    SENN_INLINE void add_block(int block, Floats factors) {
        for (unsigned lanes = true_lanes(factors != 0); lanes; lanes &= lanes - 1) {
            const int lane = __builtin_ctz(lanes);
            add(block * kLanes + lane, factors[lane]);
        }
    }

    // Becomes the entries that are not 0. It has no branch, for patterns that are hard to predict.
    SENN_INLINE void assign(const Buffer& values, int size) {
        int* rows = rows_.data();
        float* factors = factors_.data();
        const float* from = values.data();
        int count = 0;
        for (int i = 0; i < size; ++i) {
            const auto bits = load<std::uint32_t>(from + i);
            rows[count] = i;
            factors[count] = from[i];
            count += (bits << 1) != 0;
        }
        size_ = count;
    }

    // Keeps the rows, and takes each one's factor from `values`.
    SENN_INLINE void set_factors(const Buffer& values) {
        for (int i = 0; i < size_; ++i) factors_[i] = values[rows_[i]];
    }

    // out = base + the sum of each factor times its row of the matrix. `base` may be null.
    void combine(const Matrix& matrix, const Buffer* base, Buffer& out) const {
        const int n = blocks_for(matrix.columns);
        for (int first = 0; first < n; first += kRegisters)
            combine_blocks<kRegisters>(matrix, base, first, n - first, out);
    }

  private:
    static constexpr int kRegisters = 8;

    template <int kCount>
    SENN_INLINE void combine_blocks(const Matrix& matrix, const Buffer* base, int first, int left,
                                    Buffer& out) const {
        if constexpr (kCount > 1)
            if (left < kCount) return combine_blocks<kCount - 1>(matrix, base, first, left, out);
        Floats sums[kCount];
#pragma GCC unroll 8
        for (int b = 0; b < kCount; ++b) sums[b] = base ? blocks(*base)[first + b] : Floats{};
        for (int i = 0; i < size_; ++i) {
            const Floats* row = blocks(matrix.row(rows_[i])) + first;
#pragma GCC unroll 8
            for (int b = 0; b < kCount; ++b) sums[b] += factors_[i] * row[b];
        }
#pragma GCC unroll 8
        for (int b = 0; b < kCount; ++b) blocks(out)[first + b] = sums[b];
    }

    std::vector<int> rows_;
    std::vector<float> factors_;
    int size_ = 0;
};

}  // namespace senn::SENN_ISA
