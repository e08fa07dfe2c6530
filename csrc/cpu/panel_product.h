// The product of a few rows with a matrix, which reads each weight once for all of them. Every sum
// runs from its base through the inputs in order, so no row depends on which others are with it.
// Nor does it change a sum to skip an input that is 0 in all rows, as many are after a ReLU.
#pragma once

#include "sparse_vector.h"

namespace senn::SENN_ISA {

class PanelProduct {
  public:
    // It takes `depth` rows of the matrix, from `first` on.
    PanelProduct(const Panels& matrix, int first, int depth)
        : matrix_(matrix), first_(first), depth_(depth) {}
    // With `has_zeros` it looks for inputs to skip, which must then be aligned and padded.
    PanelProduct(const Panels& matrix, bool has_zeros) : PanelProduct(matrix, 0, matrix.rows) {
        skips_zeros_ = has_zeros && depth_ <= kLongestList;
    }

    // out = base + inputs times the matrix, once `finish` has been called. `base` may be `out`.
    SENN_INLINE void add_row(const float* inputs, const float* base, float* out) {
        rows_[held_++] = {inputs, base, out};
        if (held_ == kTileRows) finish();
    }

    SENN_INLINE void finish() {
        switch (std::exchange(held_, 0)) {
            case 1:
                return multiply<1>();
            case 2:
                return multiply<2>();
            case 3:
                return multiply<3>();
            case 4:
                return multiply<4>();
            case 5:
                return multiply<5>();
            case 6:
                return multiply<6>();
        }
    }

    static constexpr int kTileRows = 6;

  private:
    struct Row {
        const float *inputs, *base;
        float* out;
    };

    static constexpr int kLongestList = 4096;

    // Lists the inputs that are not 0 in some row, and returns whether that leaves out enough.
    template <int kRows>
    SENN_INLINE bool list_inputs() {
        int size = 0;
        for (int b = 0, n = blocks_for(depth_); b < n; ++b) {
            Ints bits{};
#pragma GCC unroll 6
            for (int i = 0; i < kRows; ++i) bits |= (Ints)blocks(rows_[i].inputs)[b];
            size = append_lanes(b, true_lanes((bits & 0x7fffffff) != 0), listed_, size);
        }
        n_listed_ = size;
        return 8 * size < 7 * depth_;
    }

    // The sums fill most of the registers.
    template <int kRows>
    SENN_NOINLINE void multiply() {
        constexpr int kSums = kLanes == 16 ? 24 : 12;
        constexpr int kBlocks = kRows == 1 ? 8 : std::min(4, kSums / kRows);
        const bool is_listed = skips_zeros_ && list_inputs<kRows>();
        for (int block = 0, n = blocks_for(matrix_.columns); block < n; block += kBlocks)
            if (is_listed) multiply_tile<kRows, kBlocks, true>(block, n - block);
            else multiply_tile<kRows, kBlocks, false>(block, n - block);
    }

    template <int kRows, int kBlocks, bool kIsListed>
    SENN_INLINE void multiply_tile(int block, int left) const {
        if constexpr (kBlocks > 1)
            if (left < kBlocks) return multiply_tile<kRows, kBlocks - 1, kIsListed>(block, left);
        const float *inputs[kRows], *weights[kBlocks];
        Floats sums[kRows][kBlocks];
#pragma GCC unroll 8
        for (int b = 0; b < kBlocks; ++b) weights[b] = matrix_.at(first_, (block + b) * kLanes);
#pragma GCC unroll 6
        for (int i = 0; i < kRows; ++i) {
            inputs[i] = rows_[i].inputs;
#pragma GCC unroll 8
            for (int b = 0; b < kBlocks; ++b) sums[i][b] = blocks(rows_[i].base)[block + b];
        }
#pragma GCC unroll 2
        for (Index k = 0, count = kIsListed ? n_listed_ : depth_; k < count; ++k) {
            const Index j = kIsListed ? listed_[k] : k;
#pragma GCC unroll 6
            for (int i = 0; i < kRows; ++i)
#pragma GCC unroll 8
                for (int b = 0; b < kBlocks; ++b)
                    sums[i][b] += inputs[i][j] * *blocks(weights[b] + j * Panels::kWidth);
        }
#pragma GCC unroll 6
        for (int i = 0; i < kRows; ++i)
#pragma GCC unroll 8
            for (int b = 0; b < kBlocks; ++b) blocks(rows_[i].out)[block + b] = sums[i][b];
    }

    const Panels& matrix_;
    const int first_, depth_;
    Row rows_[kTileRows];
    int held_ = 0, n_listed_ = 0;
    bool skips_zeros_ = false;
    int listed_[kLongestList + kLanes];
};

}  // namespace senn::SENN_ISA
