// A label's margin over its rivals as a row changes, and the searches' shared loop over pairs.
#pragma once

#include "box.h"
#include "rival_gradient_cache.h"

namespace senn::SENN_ISA {

class MarginObjective {
  public:
    explicit MarginObjective(const PackedModel& model)
        : network(model),
          box(model, network.start),
          activations(model.concepts()),
          slope(model.concepts()),
          metric(model.concepts()),
          model_(model),
          start_slope_(model.concepts()),
          changes_(model.concepts()),
          moved_blocks_(box.n_blocks),
          gradients_(model),
          margin_(model.program ? model.labels() : 0),
          magnitudes_(model.program ? model.concepts() : 0) {}

    void load(const Rows& source, Index row) {
        network.load(source, row);
        box.load(source, row);
        for (int b = 0; b < box.n_blocks; ++b) {
            blocks(start_slope_)[b] = link(b, blocks(network.start)[b]).slope;
            blocks(metric)[b] = blocks(box.cost)[b] * blocks(box.cost)[b];
        }
    }

    void set_label(int next) {
        label = next;
        gradients_.clear();
    }

    // Applies a change to the row. Few concepts move, so most blocks need no sigmoid.
    void move_to(const Buffer& change) {
        const Floats *steps = blocks(change), *start = blocks(network.start);
        const Floats* start_slope = blocks(start_slope_);
        Floats *now = blocks(activations), *slopes = blocks(slope), error{};
        int *moved = moved_blocks_.data(), n_moved = 0;
        for (int b = 0, n = box.n_blocks; b < n; ++b) {
            now[b] = start[b];
            slopes[b] = start_slope[b];
            moved[n_moved] = b;
            n_moved += true_lanes(steps[b] != 0) != 0;
        }
        changes_.clear();
        for (int i = 0; i < n_moved; ++i) {
            const int b = moved[i];
            now[b] = box.activations(b, steps[b]);
            const Link there = link(b, now[b]);
            const Floats difference =
                where(steps[b] != 0, there.feature - blocks(network.features)[b]);
            slopes[b] = there.slope;
            error += blocks(model_.rounding_scale)[b] * abs(difference);
            changes_.add_block(b, true_lanes(steps[b] != 0), difference);
        }
        rounding_ = network.rounding + sum_of(error);
        network.forward(changes_);
    }

    // Returns the margin over the best rival, less the room for rounding. It wins at 0 and above.
    SENN_INLINE float margin_after(const Buffer& change) {
        move_to(change);
        Buffer& logits = network.logits;
        const float own = logits[label];
        // A masked store of the whole block: a scalar one would stall the vector loads behind it.
        Floats& block = blocks(logits)[label / kLanes];
        block = lane_numbers(Lanes{}) == label % kLanes ? splat(-kInfinity) : block;
        rival_ = argmax(logits, model_.labels());
        return own - logits[rival_] - (model_.program ? layered_rounding(own) : rounding_);
    }

    // Returns the gradient of the last margin, by the features.
    SENN_INLINE const Floats* margin_gradient() {
        if (model_.program) return blocks(network.gradient);
        return gradients_.gradient(network, label, rival_);
    }

    Network network;
    Box box;
    int label = 0;
    Buffer activations;  // after the last change
    Buffer slope;        // of the features by the change, there
    Buffer metric;       // cost^2, which makes steps and projections those of the unweighted delta

  private:
    struct Link {
        Floats feature, slope;
    };

    // This rounding follows from the margin's gradient, which it leaves in the network.
    SENN_NOINLINE float layered_rounding(float own_logit) {
        margin_.clear();
        margin_.add(label, 1);
        margin_.add(rival_, -1);
        network.backward(margin_);
        network.logits[label] = own_logit;
        for (int b = 0; b < box.n_blocks; ++b)
            blocks(magnitudes_)[b] = abs(blocks(network.features)[b]);
        for (int i = 0; i < changes_.size(); ++i)
            magnitudes_[changes_.row(i)] += std::abs(changes_.factor(i));
        return network.layered_rounding(magnitudes_);
    }

    SENN_INLINE Link link(int b, Floats activations) const {
        const Floats scale = blocks(box.inverse_cost)[b];
        if (!model_.sigmoid && !model_.probability) return {activations, scale};
        const auto [p, q] = sigmoid_pair(activations);
        if (!model_.sigmoid) return {activations, scale / max(p * q, 1e-6f)};
        return {p, model_.probability ? scale : scale * p * q};
    }

    const PackedModel& model_;
    Buffer start_slope_;
    SparseVector changes_;
    std::vector<int> moved_blocks_;
    RivalGradientCache gradients_;
    SparseVector margin_;  // as weights of the logits
    Buffer magnitudes_;
    float rounding_ = 0;
    int rival_ = 0;
};

// Runs a search, whose `run()` returns the size that it found and leaves the change in `best`.
template <class Search, class... Settings>
void search_pairs(const PackedModel& model, const Pairs& pairs, SearchOutput output,
                  Settings... settings) {
    RowModel row_model(model);
    MarginObjective objective(row_model.current());
    Search search(objective, settings...);
    for (Index i = 0; i < pairs.count; ++i) {
        if (i == 0 || pairs.rows[i] != pairs.rows[i - 1]) {
            row_model.load(pairs.rows[i]);
            objective.load(pairs.source, pairs.rows[i]);
        }
        objective.set_label(static_cast<int>(pairs.labels[i]));
        output.sizes[i] = search.run();
        if (output.witnesses) {
            objective.move_to(search.best);
            std::copy_n(objective.activations.data(), model.concepts(),
                        output.witnesses + i * model.concepts());
        }
    }
}

}  // namespace senn::SENN_ISA
