// Sparse vectors, and their product with a matrix: the one loop behind every pass of a head.
#pragma once

#include "simd.h"

namespace senn::SENN_ISA {

// Adds the numbers of some lanes of a block to a list, and returns its new size. It may write up to
// four entries beyond that.
SENN_INLINE int append_lanes(int block, unsigned lanes, int* list, int size) {
    using Four = int __attribute__((vector_size(4 * sizeof(int))));
    static constexpr Four kSetBits[16] = {
        {},  {0},    {1},    {0, 1},    {2},    {0, 2},    {1, 2},    {0, 1, 2},
        {3}, {0, 3}, {1, 3}, {0, 1, 3}, {2, 3}, {0, 2, 3}, {1, 2, 3}, {0, 1, 2, 3}};
    constexpr std::uint64_t kBitCounts = 0x4332322132212110;
#pragma GCC unroll 4
    for (int first = 0; first < kLanes; first += 4) {
        const unsigned four = lanes >> first & 15;
        const Four numbers = kSetBits[four] + (block * kLanes + first);
        std::memcpy(list + size, &numbers, sizeof numbers);
        size += kBitCounts >> 4 * four & 15;
    }
    return size;
}

// A list of a matrix's rows, and a factor for each.
class SparseVector {
  public:
    SparseVector() = default;
    explicit SparseVector(int capacity) : rows_(capacity + 2 * kLanes), factors_(capacity) {}

    int size() const { return size_; }
    int row(int i) const { return rows_[i]; }
    float factor(int i) const { return factors_[rows_[i]]; }

    void clear() { size_ = 0; }
    void add(int row, float factor) {
        rows_[size_++] = row;
        factors_[row] = factor;
    }

    // Adds the lanes of one block that are not 0. It has no branch: the pattern is hard to predict.
    SENN_INLINE void add_block(int block, Floats factors) {
        add_block(block, true_lanes(factors != 0), factors);
    }

    // The same, if those lanes are known sooner than the factors are.
    SENN_INLINE void add_block(int block, unsigned lanes, Floats factors) {
        blocks(factors_)[block] = factors;
        size_ = append_lanes(block, lanes, rows_.data(), size_);
    }

    // out = base + the sum of each factor times its row of the matrix. `base` may be null.
    void multiply(const Matrix& matrix, const Buffer* base, Buffer& out) const {
        const int n = blocks_for(matrix.columns);
        for (int first = 0; first < n; first += kRegisters)
            multiply_blocks<kRegisters>(matrix, first, n - first,
                                        base ? blocks(*base) + first : nullptr,
                                        blocks(out) + first);
    }

  private:
    static constexpr int kRegisters = 14;

    template <int kCount>
    SENN_INLINE void multiply_blocks(const Matrix& matrix, int first, int left, const Floats* base,
                                     Floats* out) const {
        if constexpr (kCount > 1)
            if (left < kCount) return multiply_blocks<kCount - 1>(matrix, first, left, base, out);
        Floats sums[kCount];
#pragma GCC unroll 14
        for (int b = 0; b < kCount; ++b) sums[b] = base ? base[b] : Floats{};
        for (int i = 0; i < size_; ++i) {
            const Floats* row = blocks(matrix.row(rows_[i])) + first;
            asm("" : "+r"(row));  // or GCC spends a register on the offset of each block
            const float scale = factor(i);
#pragma GCC unroll 14
            for (int b = 0; b < kCount; ++b) sums[b] += scale * row[b];
        }
#pragma GCC unroll 14
        for (int b = 0; b < kCount; ++b) out[b] = sums[b];
    }

    std::vector<int> rows_;
    Buffer factors_;
    int size_ = 0;
};

}  // namespace senn::SENN_ISA
