// Proves labels unreachable within a radius; see _search/bound.py. A Lipschitz bound for
// each label, and then an interval for each hidden unit, rule out most at a fraction of the cost.
#pragma once

#include "network.h"
#include "vertices.h"

namespace senn::SENN_ISA {

class Bound {
  public:
    Bound(const PackedModel& model, float radius, const BoundSettings& settings)
        : network(model),
          box(model, network.start),
          model_(model),
          is_plain_(model.is_unbounded && !model.sigmoid && !model.probability),
          radius_(radius * (1 + settings.slack)),
          slack_(settings.slack),
          rival_weights_(std::min(settings.rivals, model.labels()),
                         model.layers.back().by_output.columns),
          rival_logits_(rival_weights_.rows),
          rise_(model.concepts(), settings),
          fall_(model.concepts(), settings),
          rise_gain_(model.concepts()),
          fall_gain_(model.concepts()),
          unit_rise_(model.units()),
          unit_fall_(model.units()),
          output_rise_(model.units()),
          output_fall_(model.units()),
          linear_(model.concepts()),
          unranked_(model.labels()),
          linearised_(model.units()),
          unstable_(model.units()) {}

    // For the rows that are loaded from now on.
    void set_radius(float radius) {
        radius *= 1 + slack_;
        are_vertices_stale_ |= radius != radius_;
        radius_ = radius;
    }

    void load(const Rows& source, Index row, const FirstLayer* first) {
        network.load(source.activations + row * model_.concepts(), first);
        if (are_vertices_stale_ || !is_plain_ || source.cost_stride) {
            are_vertices_stale_ = false;
            box.load(source, row);
            are_units_stale_ |= rise_.load(model_, network.start, box, radius_, 1);
            are_units_stale_ |= fall_.load(model_, network.start, box, radius_, -1);
        }
        top_label = argmax(network.logits, model_.labels());
        has_rivals_ = false;
    }

    // Sets `network`, `box` and `top_label` alone, for a caller that asks for no proof.
    void load_without_vertices(const Rows& source, Index row, const FirstLayer* first) {
        network.load(source.activations + row * model_.concepts(), first);
        box.load(source, row);
        top_label = argmax(network.logits, model_.labels());
    }

    // Returns the lanes of a block of labels that the Lipschitz bound cannot rule out.
    SENN_INLINE unsigned near_labels(int b) const {
        const Buffer& largest = model_.layers[0].largest;
        const Floats slope = model_.steepest.rows  ? blocks(model_.steepest.row(top_label))[b]
                             : model_.has_hidden() ? splat(kInfinity)
                                                   : blocks(largest)[b] + largest[top_label];
        const Floats gap = gap_between(network.logits[top_label], blocks(network.logits)[b]);
        return true_lanes(~(slope * std::max(rise_.longest, fall_.longest) < gap) &
                          (lane_numbers(Lanes{}) + b * kLanes < model_.labels()));
    }

    // Whether `near_labels` is as tight against the top label as any bound, if costs are equal.
    bool is_lipschitz_tight() const {
        return is_plain_ && !model_.has_hidden() && model_.steepest.rows;
    }

    SENN_INLINE bool rules_out(int label) {
        if (!has_rivals_) {
            average_rivals();
            if (model_.has_hidden()) bound_unit_outputs();
        }
        for (int rival = 0; rival < rival_weights_.rows; ++rival) {
            const float gap = gap_between(rival_logits_[rival], network.logits[label]);
            if (!(gap > 0)) return false;
            const Floats* own = blocks(model_.layers.back().by_output.row(label));
            const Floats* other = blocks(rival_weights_.row(rival));
            if (model_.has_hidden() && interval_gain(own, other) < gap) return true;
            const float largest =
                model_.has_hidden() ? hidden_gains(own, other) : linear_gains(own, other);
            if (largest < gap || (!is_plain_ && knapsack_falls_short(gap))) return true;
        }
        return false;
    }

    Network network;
    Box box;
    int top_label = 0;

  private:
    template <class Logits>
    SENN_INLINE Logits gap_between(float rival, Logits own) const {
        return (rival - own - 4 * network.rounding) * (1 - slack_);
    }

    static SENN_INLINE Floats relu_change(Floats at, Floats shift) {
        return max(shift + min(at, 0.0f), -max(at, 0.0f));
    }

    // Sets rival i to the mean of the row's top i + 1 labels.
    void average_rivals() {
        has_rivals_ = true;
        unranked_ = network.logits;
        for (int i = 0; i < rival_weights_.rows; ++i) {
            const int label = argmax(unranked_, model_.labels()), before = std::max(i - 1, 0);
            const float part = 1.0f / (i + 1), rest = 1 - part;
            rival_logits_[i] = part * unranked_[label] + rest * rival_logits_[before];
            const Floats* weights = blocks(model_.layers.back().by_output.row(label));
            for (int b = 0; b < blocks_for(rival_weights_.columns); ++b)
                blocks(rival_weights_.row(i))[b] =
                    part * weights[b] + rest * blocks(rival_weights_.row(before))[b];
            unranked_[label] = -kInfinity;
        }
    }

    void bound_unit_outputs() {
        if (are_units_stale_) bound_unit_inputs();
        for (int b = 0; b < blocks_for(model_.units()); ++b) {
            const Floats input = blocks(network.inputs)[b];
            blocks(output_rise_)[b] = relu_change(input, blocks(unit_rise_)[b]);
            blocks(output_fall_)[b] = relu_change(input, blocks(unit_fall_)[b]);
        }
    }

    // Bounds how far each hidden unit's input can rise and fall.
    void bound_unit_inputs() {
        are_units_stale_ = false;
        for (int b = 0; b < blocks_for(model_.units()); ++b) {
            Floats highs[2]{}, lows[2]{};  // one of each per direction, for shorter chains
            for (int j = 0; j < model_.concepts(); ++j) {
                const Floats weight = blocks(model_.layers[0].by_input.row(j))[b];
                const Floats raised = rise_.length[j] * weight, lowered = fall_.length[j] * weight;
                highs[0] = max(highs[0], raised);
                lows[0] = min(lows[0], raised);
                highs[1] = max(highs[1], lowered);
                lows[1] = min(lows[1], lowered);
            }
            blocks(unit_rise_)[b] = max(highs[0], -lows[1]);
            blocks(unit_fall_)[b] = min(lows[0], -highs[1]);
        }
    }

    SENN_INLINE float interval_gain(const Floats* own, const Floats* other) const {
        Floats gain{};
        for (int b = 0; b < blocks_for(model_.units()); ++b) {
            const Floats advantage = own[b] - other[b];
            gain += max(advantage * blocks(output_rise_)[b], advantage * blocks(output_fall_)[b]);
        }
        return sum_of(gain);
    }

    // These two set each vertex's gain, and return the largest.
    SENN_INLINE float linear_gains(const Floats* own, const Floats* other) {
        const Floats *rise = blocks(rise_.length), *fall = blocks(fall_.length);
        Floats *rise_gain = blocks(rise_gain_), *fall_gain = blocks(fall_gain_), largest{};
        for (int b = 0, n = box.n_blocks; b < n; ++b) {
            rise_gain[b] = (own[b] - other[b]) * rise[b];
            fall_gain[b] = (other[b] - own[b]) * fall[b];
            largest = max(largest, max(rise_gain[b], fall_gain[b]));
        }
        return max_of(largest);
    }

    float hidden_gains(const Floats* own, const Floats* other) {
        // Unstable units that help the label keep their ReLU; the other active ones are linearised.
        linearised_.clear();
        unstable_.clear();
        for (int b = 0; b < blocks_for(model_.units()); ++b) {
            const Floats advantage = own[b] - other[b], input = blocks(network.inputs)[b];
            const Ints is_unstable = (advantage > 0) & (input + blocks(unit_rise_)[b] > 0) &
                                     (input + blocks(unit_fall_)[b] < 0);
            unstable_.add_block(b, where(is_unstable, advantage));
            linearised_.add_block(b, where(~is_unstable & (input > 0), advantage));
        }
        const Matrix& weights = model_.layers[0].by_output;
        linearised_.multiply(weights, nullptr, linear_);

        Floats largest{};
        int first = 0;
        for (; first + 3 <= box.n_blocks; first += 3)
            largest = max(largest, add_unstable_units<3>(first));
        for (; first < box.n_blocks; ++first) largest = max(largest, add_unstable_units<1>(first));
        return max_of(largest);
    }

    // Sets the gains of some blocks of vertices, and returns the largest in each lane.
    template <int kCount>
    SENN_INLINE Floats add_unstable_units(int first) {
        const Floats *rise = blocks(rise_.length) + first, *fall = blocks(fall_.length) + first;
        Floats rises[kCount], falls[kCount], largest{};
        for (int b = 0; b < kCount; ++b) {
            rises[b] = blocks(linear_)[first + b] * rise[b];
            falls[b] = -blocks(linear_)[first + b] * fall[b];
        }
        float offset = 0;  // relu(input + shift) - relu(input) = max(shift, -input) + min(input, 0)
        for (int i = 0; i < unstable_.size(); ++i) {
            const Floats* weight = blocks(model_.layers[0].by_output.row(unstable_.row(i))) + first;
            const float advantage = unstable_.factor(i), input = network.inputs[unstable_.row(i)];
            offset += advantage * std::min(input, 0.0f);
            for (int b = 0; b < kCount; ++b) {
                rises[b] += advantage * max(weight[b] * rise[b], -input);
                falls[b] -= advantage * min(weight[b] * fall[b], input);
            }
        }
        for (int b = 0; b < kCount; ++b) {
            largest = max(largest, blocks(rise_gain_)[first + b] = rises[b] + offset);
            largest = max(largest, blocks(fall_gain_)[first + b] = falls[b] + offset);
        }
        return largest;
    }

    // Bisects for a dual bound on the knapsack that lies below the gap. Any price p >= 0 gives the
    // bound p + sum share * max(gain - p, 0). That is convex in p, and falls for as long as the
    // shares of the gains above p sum to more than 1.
    bool knapsack_falls_short(float gap) const {
        float price = gap / 2;
        for (float step = gap / 4; step > gap / 256; step /= 2) {
            Floats values{}, shares{};
            for (int b = 0; b < box.n_blocks; ++b) {
                const Floats rise = blocks(rise_gain_)[b] - price,
                             fall = blocks(fall_gain_)[b] - price;
                const Floats rise_share = where(rise > 0, blocks(rise_.share)[b]);
                const Floats fall_share = where(fall > 0, blocks(fall_.share)[b]);
                values += rise_share * rise + fall_share * fall;
                shares += rise_share + fall_share;
            }
            const float value = sum_of(values), share = sum_of(shares);
            if (price + value < gap) return true;
            // Those gains, scaled down to fit, are a mix: if it closes the gap, no price can help.
            if (value + price * share >= gap * std::max(share, 1.0f)) return false;
            price += share > 1 ? step : -step;
        }
        return false;
    }

    const PackedModel& model_;
    const bool is_plain_;  // no limit and no sigmoid, so one concept may take the whole radius
    float radius_;
    const float slack_;
    Matrix rival_weights_;
    Buffer rival_logits_;
    Vertices rise_, fall_;
    Buffer rise_gain_, fall_gain_;
    Buffer unit_rise_, unit_fall_, output_rise_, output_fall_;
    Buffer linear_, unranked_;
    SparseVector linearised_, unstable_;
    bool has_rivals_ = false, are_vertices_stale_ = true, are_units_stale_ = true;
};

}  // namespace senn::SENN_ISA
