// The greedy search. A fused head has passes of its own, one pair at a time: they skip the units
// that a ReLU has turned off, and with many labels most of the gradient.
#pragma once

#include "layered_greedy.h"

namespace senn::SENN_ISA {

class FusedGreedy {
  public:
    FusedGreedy(const Network& network, Box& box, const GreedySettings& settings,
                const Schedule& schedule)
        : walk(network.model, network.start, box, settings, network.model.units()),
          model_(network.model),
          network_(network),
          gradient_(model_.concepts()),
          by_unit_(model_.units()),
          sparse_(std::max(model_.units(), model_.labels())),
          stalls_(model_, schedule) {
        if (GradientBounds::pay_for(model_)) bounds_.emplace(model_.layers[0]);
    }

    // Returns the label's radius. Never inlined: radii and sets must round alike.
    SENN_NOINLINE float run(const Rows& source, Index row, int label, StopRadius stop_radius) {
        walk.begin(label, network_.logits, stop_radius);
        walk.rounding = 2 * network_.rounding;
        while (walk.stage == Walk::kMoving || walk.stage == Walk::kBisecting) {
            if (walk.stage == Walk::kMoving) plan();
            for (int k = 0; k < walk.n_moves; ++k) try_move(walk.moves[k]);
            walk.conclude();
        }
        if (walk.stage == Walk::kStalled) stalls_.finish(walk, source, row);
        return walk.radius;
    }

    Walk walk;  // the values of its points are the hidden units' inputs

  private:
    SENN_INLINE const Floats* inputs_here() const {
        return blocks(walk.has_moved() ? walk.here->values : network_.inputs);
    }

    SENN_INLINE void plan() {
        if (bounds_) return walk.plan(*bounds_);
        sparse_.clear();
        for (int b = 0; b < blocks_for(model_.labels()); ++b) {
            const Ints is_label = lane_numbers(Lanes{}) + b * kLanes < model_.labels();
            sparse_.add_block(b, true_lanes(is_label), walk.logit_weights(b));
        }
        if (model_.has_hidden()) {
            sparse_.multiply(model_.layers[1].by_output, nullptr, by_unit_);
            sparse_.clear();
            const Floats* inputs = inputs_here();
            for (int b = 0, n = blocks_for(model_.units()); b < n; ++b)
                sparse_.add_block(b, true_lanes(inputs[b] > 0), blocks(by_unit_)[b]);
        }
        sparse_.multiply(model_.layers[0].by_output, nullptr, gradient_);
        walk.plan(gradient_.data());
    }

    // A move changes one feature, so it adds one row of weights to the first layer.
    SENN_INLINE void try_move(const Walk::Move& move) {
        const Floats* weights = blocks(model_.layers[0].by_input.row(move.concept_index));
        const float difference = move.difference;
        Walk::Point& there = *move.point;
        if (model_.has_hidden()) {
            sparse_.clear();
            const Floats* before = inputs_here();
            Floats* after = blocks(there.values);
            for (int b = 0, n = blocks_for(model_.units()); b < n; ++b) {
                const Floats input = after[b] = before[b] + difference * weights[b];
                sparse_.add_block(b, true_lanes(input > 0), input);
            }
            sparse_.multiply(model_.layers[1].by_input, &model_.layers[1].bias, there.logits);
        } else {
            const Floats* before = blocks(walk.here->logits);
            Floats* after = blocks(there.logits);
            for (int b = 0, n = blocks_for(model_.labels()); b < n; ++b)
                after[b] = before[b] + difference * weights[b];
        }
    }

    const PackedModel& model_;
    const Network& network_;
    Buffer gradient_, by_unit_;
    SparseVector sparse_;
    std::optional<GradientBounds> bounds_;
    Stalls stalls_;
};

void greedy(const PackedModel& model, const Pairs& pairs, const GreedySettings& settings,
            const Schedule& schedule, StopRadii stop_radii, SearchOutput output) {
    if (model.program) return layered_greedy(model, pairs, settings, schedule, stop_radii, output);
    RowModel row_model(model);
    Network network(row_model.current());
    Box box(row_model.current(), network.start);
    FusedGreedy search(network, box, settings, schedule);
    std::vector<Index> rows;
    std::unique_copy(pairs.rows, pairs.rows + pairs.count, std::back_inserter(rows));
    FirstLayer first(model, pairs.source.activations, rows.size(), rows.data());
    for (Index i = 0, n_loaded = 0; i < pairs.count; ++i) {
        const Index row = pairs.rows[i], concepts = model.concepts();
        if (i == 0 || row != pairs.rows[i - 1]) {
            search.walk.leave_row();
            row_model.load(row);
            network.load(pairs.source.activations + row * concepts, first.advance(n_loaded++));
            box.load(pairs.source, row);
        }
        output.sizes[i] =
            search.run(pairs.source, row, static_cast<int>(pairs.labels[i]), stop_radii[i]);
        if (output.witnesses)
            std::copy_n(search.walk.now.data(), concepts, output.witnesses + i * concepts);
    }
}

}  // namespace senn::SENN_ISA
