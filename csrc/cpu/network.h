// The head at one row: a dense forward pass, then sparse updates and backward passes from there.
#pragma once

#include "first_layer.h"
#include "layered_pass.h"
#include "row_model.h"
#include "sparse_vector.h"

namespace senn::SENN_ISA {

class Network {
  public:
    explicit Network(const PackedModel& model)
        : model(model),
          start(model.concepts()),
          features(model.concepts()),
          inputs(model.units()),
          logits(model.labels()),
          gradient(model.concepts()),
          start_inputs_(model.units()),
          hidden_(model.units()),
          dense_(model.concepts()),
          active_(model.units()) {
        if (model.program) layered_.emplace(model);
    }

    // Runs any head on one of the rows.
    void load(const Rows& source, Index row) {
        const float* activations = source.activations + row * model.concepts();
        if (!layered_) return load(activations);
        std::copy_n(activations, model.concepts(), start.data());
        layered_->row.load(activations, row);
        const Frame frame = layered_->row.start();
        forward_from_rows(*model.program, {frame});
        copy_blocks(frame.at(model.program->features), model.concepts(), features.data());
    }

    // Runs a fused head on a row. `first`, if it is given, is at this row. Never inlined: every
    // kernel must round a row's logits the same way.
    SENN_NOINLINE void load(const float* activations, const FirstLayer* first = nullptr) {
        std::copy_n(activations, model.concepts(), start.data());
        const Floats* known = first ? blocks(first->features()) : blocks(start);
        Floats error{};
        for (int b = 0; b < blocks_for(model.concepts()); ++b) {
            const Floats feature = model.sigmoid && !first ? sigmoid(known[b]) : known[b];
            blocks(features)[b] = feature;
            error += blocks(model.rounding_scale)[b] * abs(feature);
        }
        rounding = sum_of(error) + model.rounding_offset;
        if (first) {
            std::copy_n(first->outputs(), model.units(), start_inputs_.data());
        } else {
            dense_.clear();
            for (int j = 0; j < model.concepts(); ++j) dense_.add(j, features[j]);
            dense_.multiply(model.layers[0].by_input, &model.layers[0].bias, start_inputs_);
        }
        forward(SparseVector());
    }

    // Sets `logits` alone, for a fused head without a link. Zeros change none of its sums.
    SENN_NOINLINE void load(const CompressedRows& rows, Index row) {
        dense_.clear();
        for (Index k = rows.starts[row]; k < rows.starts[row + 1]; ++k)
            dense_.add(rows.columns[k], rows.values[k]);
        dense_.multiply(model.layers[0].by_input, &model.layers[0].bias, start_inputs_);
        forward(SparseVector());
    }

    // Sets `inputs` and `logits` for the row's features plus `changes`.
    SENN_INLINE void forward(const SparseVector& changes) {
        if (layered_) return forward_in_layers(changes);
        changes.multiply(model.layers[0].by_input, &start_inputs_,
                         model.has_hidden() ? inputs : logits);
        if (model.has_hidden()) {
            active_.clear();
            for (int b = 0; b < blocks_for(model.units()); ++b)
                active_.add_block(b, max(blocks(inputs)[b], 0.0f));
            active_.multiply(model.layers[1].by_input, &model.layers[1].bias, logits);
        }
        const int last = blocks_for(model.labels()) - 1;
        const Ints is_label = lane_numbers(Lanes{}) + last * kLanes < model.labels();
        blocks(logits)[last] = is_label ? blocks(logits)[last] : splat(-kInfinity);
    }

    // Sets `gradient` to that of a weighted sum of the logits, by the features.
    SENN_INLINE void backward(const SparseVector& weights) {
        if (layered_) return backward_in_layers(weights);
        if (!model.has_hidden() && model.layers[0].nonzeros) return backward_by_nonzeros(weights);
        if (model.has_hidden()) {
            weights.multiply(model.layers[1].by_output, nullptr, hidden_);
            active_.clear();
            for (int b = 0; b < blocks_for(model.units()); ++b)
                active_.add_block(b, where(blocks(inputs)[b] > 0, blocks(hidden_)[b]));
        }
        (model.has_hidden() ? active_ : weights)
            .multiply(model.layers[0].by_output, nullptr, gradient);
    }

    // How far a layered head's logits may be off, after a backward pass.
    float layered_rounding(const Buffer& magnitudes) const {
        return layered_->row.rounding(logits, magnitudes);
    }

    int n_active() const { return active_.size(); }

    const PackedModel& model;
    Buffer start, features;  // the row as it was loaded
    float rounding = 0;      // how far its logits may be off
    Buffer inputs;           // of the hidden units
    Buffer logits;           // padded with -inf
    Buffer gradient;

  private:
    struct Layered {
        explicit Layered(const PackedModel& model)
            : row(model), values(model.program->moving_size), now{row.frame_with(values)} {}
        LayeredRow row;
        Buffer values;
        Frames now;  // one frame, of `values`
    };

    SENN_NOINLINE void forward_in_layers(const SparseVector& changes) {
        auto& [row, values, now] = *layered_;
        row.move(row.start(), 0, 0, now[0]);
        for (int i = 0; i < changes.size(); ++i)
            row.move(now[0], changes.row(i), changes.factor(i), now[0]);
        forward_from_moves(*model.program, now);
        row.read_logits(now[0], logits);
    }

    // Skipping the weights that are 0 changes no sum.
    SENN_NOINLINE void backward_by_nonzeros(const SparseVector& weights) {
        const auto& [starts, concepts, values] = model.layers[0].nonzeros;
        gradient.clear();
        for (int i = 0; i < weights.size(); ++i)
            for (Index k = starts[weights.row(i)]; k < starts[weights.row(i) + 1]; ++k)
                gradient[concepts[k]] += weights.factor(i) * values[k];
    }

    SENN_NOINLINE void backward_in_layers(const SparseVector& weights) {
        float* by_logit = layered_->row.begin_gradient();
        for (int i = 0; i < weights.size(); ++i) by_logit[weights.row(i)] = weights.factor(i);
        backward_to_features(*model.program, layered_->now);
        copy_blocks(layered_->row.gradient(), model.concepts(), gradient.data());
    }

    std::optional<Layered> layered_;
    Buffer start_inputs_, hidden_;
    SparseVector dense_, active_;
};

void logits(const PackedModel& model, const float* activations, Index rows, float* out) {
    if (model.program) return layered_logits(model, activations, rows, out);
    RowModel row_model(model);
    const bool is_first_layer_all = !model.has_hidden() && !row_model.differs_by_row();
    if (is_first_layer_all && model.labels() == 2) {
        const Index done = two_units_of(model, activations, rows, out);
        activations += done * model.concepts(), out += 2 * done, rows -= done;
    }
    Network network(row_model.current());
    FirstLayer first(model, activations, rows);
    for (Index i = 0; i < rows; ++i) {
        row_model.load(i);
        const FirstLayer* known = first.advance(i);
        if (!is_first_layer_all) network.load(activations + i * model.concepts(), known);
        const float* own = is_first_layer_all ? first.outputs() : network.logits.data();
        std::copy_n(own, model.labels(), out + i * model.labels());
    }
}

void sparse_logits(const PackedModel& model, const CompressedRows& rows, float* out) {
    Network network(model);
    for (Index i = 0; i < rows.count; ++i) {
        network.load(rows, i);
        std::copy_n(network.logits.data(), model.labels(), out + i * model.labels());
    }
}

// For each row, the gradient by the features of a weighted sum of its logits.
void gradient(const PackedModel& model, const float* activations, const float* weights, Index rows,
              float* out) {
    if (model.program) return layered_gradient(model, activations, weights, rows, out);
    const int concepts = model.concepts(), labels = model.labels();
    RowModel row_model(model);
    Network network(row_model.current());
    FirstLayer first(model, activations, rows);
    Buffer padded(labels);
    SparseVector by_logit(labels);
    for (Index i = 0; i < rows; ++i) {
        row_model.load(i);
        if (model.has_hidden()) network.load(activations + i * concepts, first.advance(i));
        copy_short(weights + i * labels, labels, padded.data());
        by_logit.clear();
        for (int b = 0; b < blocks_for(labels); ++b) by_logit.add_block(b, blocks(padded)[b]);
        network.backward(by_logit);
        copy_short(network.gradient.data(), concepts, out + i * concepts);
    }
}

}  // namespace senn::SENN_ISA
