// The first layer for a tile of rows, so that each weight is read once for all of them.
// Every sum runs from the bias through the concepts in order, so no row depends on its tile.
// Sparse weights skip their zeros, which changes no sum.
#pragma once

#include "functions.h"

namespace senn::SENN_ISA {

class FirstLayer {
  public:
    // With `chosen`, it goes through those of the activations' rows, of which there are `rows`.
    FirstLayer(const PackedModel& model, const float* activations, Index rows,
               const Index* chosen = nullptr)
        : model_(model),
          activations_(activations),
          chosen_(chosen),
          rows_(rows),
          features_(round_up(std::min<Index>(rows, kTile)), model.concepts()),
          outputs_(features_.rows, model.units()),
          by_concept_(model.layers[0].nonzeros ? model.concepts() : 0, kSparseRows) {}

    // Moves to the next row, which the two below read. Returns null if rows share no weights.
    SENN_INLINE const FirstLayer* advance(Index row) {
        if (model_.row_weights) return nullptr;
        place_ = row % kTile;
        if (place_ == 0) compute(row, std::min<Index>(kTile, rows_ - row));
        return this;
    }
    const float* features() const { return features_.row(place_); }
    const float* outputs() const { return outputs_.row(place_); }

  private:
    // kRows x kBlocks sums fill most of the registers, and kDepth rows of weights fit the L1 cache.
    static constexpr int kRows = 6, kBlocks = kLanes == 16 ? 4 : 2, kDepth = 96, kTile = 10 * kRows;
    static constexpr int kSparseRows = 16;  // a cache line of each concept

    static int round_up(int rows) { return (rows + kRows - 1) / kRows * kRows; }

    SENN_NOINLINE void compute(Index first, int count) {
        const int concepts = model_.concepts(), n = blocks_for(model_.units());
        for (int i = 0; i < count; ++i) {
            const Index source = chosen_ ? chosen_[first + i] : first + i;
            std::copy_n(activations_ + source * concepts, concepts, features_.row(i));
            Floats* row = blocks(features_.row(i));
            for (int b = 0; model_.sigmoid && b < blocks_for(concepts); ++b)
                row[b] = sigmoid(row[b]);
        }
        if (model_.layers[0].nonzeros) {
            for (int i = 0; i < count; i += kSparseRows)
                multiply_sparse(i, std::min(kSparseRows, count - i));
            return;
        }
        for (int depth = 0; depth < concepts; depth += kDepth)
            for (int block = 0; block < n; block += kBlocks)
                add<kBlocks>(count, depth, std::min(concepts, depth + kDepth), block, n - block);
    }

    // Here each lane takes one row.
    SENN_NOINLINE void multiply_sparse(int first, int count) {
        const Layer& layer = model_.layers[0];
        const auto& [starts, concepts, weights] = layer.nonzeros;
        for (int j = 0; j < model_.concepts(); ++j)
            for (int i = 0; i < count; ++i) by_concept_.row(j)[i] = features_.row(first + i)[j];
        for (int unit = 0; unit < model_.units(); ++unit) {
            Floats sums[kSparseRows / kLanes];
            for (Floats& sum : sums) sum = splat(layer.bias[unit]);
            for (Index k = starts[unit]; k < starts[unit + 1]; ++k)
                for (int b = 0; b < kSparseRows / kLanes; ++b)
                    sums[b] += weights[k] * blocks(by_concept_.row(concepts[k]))[b];
            for (int i = 0; i < count; ++i)
                outputs_.row(first + i)[unit] = sums[i / kLanes][i % kLanes];
        }
    }

    template <int kCount>
    SENN_INLINE void add(int count, int begin, int end, int block, int left) {
        if constexpr (kCount > 1)
            if (left < kCount) return add<kCount - 1>(count, begin, end, block, left);
        const Layer& layer = model_.layers[0];
        for (int first = 0; first < count; first += kRows) {
            Floats sums[kRows][kCount];
#pragma GCC unroll 6
            for (int i = 0; i < kRows; ++i) {
                const Floats* from = begin ? blocks(outputs_.row(first + i)) : blocks(layer.bias);
#pragma GCC unroll 4
                for (int b = 0; b < kCount; ++b) sums[i][b] = from[block + b];
            }
            for (int j = begin; j < end; ++j) {
                const Floats* weights = blocks(layer.by_input.row(j)) + block;
                __builtin_prefetch(weights + kBlocks);  // the next call's, a whole row apart
#pragma GCC unroll 6
                for (int i = 0; i < kRows; ++i) {
                    const float feature = features_.row(first + i)[j];
#pragma GCC unroll 4
                    for (int b = 0; b < kCount; ++b) sums[i][b] += feature * weights[b];
                }
            }
#pragma GCC unroll 6
            for (int i = 0; i < kRows; ++i)
#pragma GCC unroll 4
                for (int b = 0; b < kCount; ++b)
                    blocks(outputs_.row(first + i))[block + b] = sums[i][b];
        }
    }

    const PackedModel& model_;
    const float* activations_;
    const Index* chosen_;
    const Index rows_;
    Matrix features_, outputs_, by_concept_;
    int place_ = 0;
};

// The same sums for a layer of two units, which would leave most lanes idle. Here each lane takes
// one row. It reads a little past each, so it leaves the last rows, and returns how many it did.
Index two_units_of(const PackedModel& model, const float* activations, Index rows, float* out) {
    constexpr int kGroups = 2, kRows = kGroups * kLanes;  // so that four sums overlap
    const Layer& layer = model.layers[0];
    const int concepts = model.concepts();
    Index row = 0;
    for (; row + kRows + 3 <= rows; row += kRows) {
        const float* own = activations + row * concepts;
        Floats sums[kGroups][2];
        for (auto& sum : sums) sum[0] = splat(layer.bias[0]), sum[1] = splat(layer.bias[1]);
        for (int first = 0; first < concepts; first += 4)
#pragma GCC unroll 2
            for (int group = 0; group < kGroups; ++group) {
                Floats columns[4];
                load_columns(own + Index{group} * kLanes * concepts + first, concepts, columns,
                             Lanes{});
#pragma GCC unroll 4
                for (int j = 0; j < 4; ++j) {
                    if (first + j == concepts) break;
                    const Floats feature = model.sigmoid ? sigmoid(columns[j]) : columns[j];
                    const float* weights = layer.by_input.row(first + j);
                    sums[group][0] += feature * weights[0], sums[group][1] += feature * weights[1];
                }
            }
        for (int i = 0; i < 2 * kRows; ++i)
            out[2 * row + i] = sums[i / 2 / kLanes][i % 2][i / 2 % kLanes];
    }
    return row;
}

}  // namespace senn::SENN_ISA
