// One label against its rivals as a row changes, and the loop over pairs that the searches share.
#pragma once

#include "box.h"
#include "duels.h"

namespace senn::SENN_ISA {

class Contest {
  public:
    explicit Contest(const Model& model)
        : network(model),
          box(model, network.start),
          activations(model.concepts()),
          slope(model.concepts()),
          metric(model.concepts()),
          model_(model),
          start_slope_(model.concepts()),
          changes_(model.concepts()),
          moved_blocks_(box.n_blocks),
          duels_(model) {}

    void load(const Rows& source, Index row) {
        network.load(source.activations + row * model_.concepts());
        box.load(source, row);
        for (int b = 0; b < box.n_blocks; ++b) {
            blocks(start_slope_)[b] = link(b, blocks(network.start)[b]).slope;
            blocks(metric)[b] = blocks(box.cost)[b] * blocks(box.cost)[b];
        }
    }

    void enter(int next) {
        label = next;
        duels_.forget();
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

    // The label's lead over its best rival, less the room for rounding: it wins at 0 and above.
    SENN_INLINE float lead_after(const Buffer& change) {
        move_to(change);
        Buffer& logits = network.logits;
        const float own = logits[label];
        // A masked store of the whole block: a scalar one would stall the vector loads behind it.
        Floats& block = blocks(logits)[label / kLanes];
        block = lane_numbers(Lanes{}) == label % kLanes ? splat(-kInfinity) : block;
        rival_ = argmax(logits, model_.labels());
        return own - logits[rival_] - rounding_;
    }

    // The gradient of the last lead, by the features.
    SENN_INLINE const Floats* lead_gradient() { return duels_.gradient(network, label, rival_); }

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

    SENN_INLINE Link link(int b, Floats activations) const {
        const Floats unit = blocks(box.unit)[b];
        if (!model_.sigmoid && !model_.probability) return {activations, unit};
        const auto [p, q] = odds_of(activations);
        if (!model_.sigmoid) return {activations, unit / max(p * q, 1e-6f)};
        return {p, model_.probability ? unit : unit * p * q};
    }

    const Model& model_;
    Buffer start_slope_;
    Terms changes_;
    std::vector<int> moved_blocks_;
    Duels duels_;
    float rounding_ = 0;
    int rival_ = 0;
};

// Runs a search, whose `run()` returns the size that it found and leaves the change in `best`.
template <class Search, class... Settings>
void search_pairs(const Model& model, const Pairs& pairs, Findings findings, Settings... settings) {
    RowModel row_model(model);
    Contest contest(row_model.current());
    Search search(contest, settings...);
    for (Index i = 0; i < pairs.count; ++i) {
        if (i == 0 || pairs.rows[i] != pairs.rows[i - 1]) {
            row_model.load(pairs.rows[i]);
            contest.load(pairs.source, pairs.rows[i]);
        }
        contest.enter(static_cast<int>(pairs.labels[i]));
        findings.sizes[i] = search.run();
        if (findings.witnesses) {
            contest.move_to(search.best);
            std::copy_n(contest.activations.data(), model.concepts(),
                        findings.witnesses + i * model.concepts());
        }
    }
}

}  // namespace senn::SENN_ISA
