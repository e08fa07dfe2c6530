// The model at one row. Where each row has a layer of its own, that is copied in.
#pragma once

#include "simd.h"

namespace senn::SENN_ISA {

class RowModel {
  public:
    explicit RowModel(const PackedModel& model)
        : given_(model), own_(model.row_weights ? 1 : 0, model) {}

    const PackedModel& current() const { return differs_by_row() ? own_[0] : given_; }
    bool differs_by_row() const { return !own_.empty(); }

    SENN_INLINE void load(Index row) {
        if (differs_by_row()) copy_layer(own_[0], row);
    }

  private:
    static void copy_layer(PackedModel& model, Index row) {
        Layer& layer = model.layers[0];
        const int concepts = model.concepts(), labels = model.labels();
        const float* weights = model.row_weights + row * concepts * labels;
        for (int j = 0; j < concepts; ++j)
            copy_short(weights + j * labels, labels, layer.by_input.row(j));
        for (int m = 0; m < labels; ++m) {
            float* column = layer.by_output.row(m);
#pragma GCC unroll 4
            for (int j = 0; j < concepts; ++j) column[j] = weights[j * labels + m];
        }
        std::copy_n(model.row_biases + row * labels, labels, layer.bias.data());

        for (int b = 0; b < blocks_for(labels); ++b)
            blocks(layer.largest)[b] = largest_in_columns(layer.by_input, b);
        for (int b = 0; b < blocks_for(concepts); ++b)
            blocks(model.rounding_scale)[b] =
                model.relative_rounding * largest_in_columns(layer.by_output, b);
        model.rounding_offset = model.relative_rounding * largest_unmasked_bias(model);
    }

    static float largest_unmasked_bias(const PackedModel& model) {
        const float* bias = model.layers[0].bias.data();
        const float least = *std::max_element(bias, bias + model.labels()) - model.mask_gap;
        float largest = 0;
        for (int m = 0; m < model.labels(); ++m)
            largest = std::max(largest, bias[m] >= least ? std::abs(bias[m]) : 0);
        return largest;
    }

    static SENN_INLINE Floats largest_in_columns(const Matrix& matrix, int block) {
        Floats largest[4]{};  // for shorter chains
        for (int i = 0; i < matrix.rows; i += 4)
#pragma GCC unroll 4
            for (int k = 0; k < 4; ++k) {
                const float* row = matrix.row(std::min(i + k, matrix.rows - 1));
                largest[k] = max(largest[k], abs(blocks(row)[block]));
            }
        return max(max(largest[0], largest[1]), max(largest[2], largest[3]));
    }

    const PackedModel& given_;
    std::vector<PackedModel> own_;  // one copy, or none
};

}  // namespace senn::SENN_ISA
